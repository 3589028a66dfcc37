//! `summerhouse generate`.

use std::collections::{BTreeMap, BTreeSet};

use rdkafka::Message;
use serde::Deserialize;
use summerhouse::*;

use crate::formats::{outcome, showing};
use crate::support::kafka::Topic;
use crate::support::process::{Outcome, program};
use crate::support::registry::Registry;
use crate::support::*;

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn generated_campaigns_are_seeded_and_fit_together() {
    #[derive(Deserialize)]
    struct Event<'a> {
        ad_id: &'a str,
        user_id: &'a str,
        time: Time,
    }
    let plan = showing!(avro(|event: &Event| event.time), |event| {
        format!("{},{},{}", event.ad_id, event.user_id, event.time.millis())
    });
    let (registry, site) = (Registry::start(), Site::embedded());
    let generate = async |seed: &str, ads_to: &str| {
        let topics = [Topic::new(2).await, Topic::new(2).await];
        let mut command = program("summerhouse");
        command.args(["generate", "campaigns", "--events=4000", "--ads=30", "--campaigns=7", "--per-second=100"]);
        command.args([
            "--from=1970-01-01T00:00:05Z",
            "--seed",
            seed,
            "--ads-to",
            ads_to,
            "--schema-registry",
            &registry.url(),
        ]);
        Outcome::of(command.args(["--impressions", &topics[0].url(), "--clicks", &topics[1].url()])).ok();
        let mut both = Vec::new();
        for topic in topics {
            let site = Site::embedded();
            let deployment = site.deploy_with(&plan, |settings| {
                settings.spouts.bind(&topic.url()).unwrap();
                settings.schema_registry = Some(registry.url().parse().unwrap());
            });
            let (counts, reasons) = outcome(&deployment).await.unwrap();
            assert_eq!(reasons, [""; 0]);
            let event = |count: &str| {
                let (who, time) = count.strip_suffix("=1").unwrap().rsplit_once(',').unwrap();
                (who.to_owned(), time.parse().unwrap())
            };
            both.push(counts.split(' ').map(event).collect::<BTreeMap<String, i64>>());
        }
        both
    };
    let table = Topic { name: fresh_name(), partitions: 4, broker: format!("{}:9092", host()) };
    let events = generate("3", &table.url()).await;
    assert_eq!(events, generate("3", site.input("ads").to_str().unwrap()).await);
    assert_ne!(events, generate("4", "-").await);

    let (impressions, clicks) = (&events[0], &events[1]);
    assert_eq!(impressions.values().copied().collect::<BTreeSet<_>>(), (5000..45_000).step_by(10).collect());
    assert!((150..250).contains(&clicks.len()), "{} clicks", clicks.len());
    assert!(clicks.iter().all(|(who, time)| (100..=5000).contains(&(time - impressions[who]))));

    let (mut campaigns, file) = (BTreeMap::new(), std::fs::read_to_string(site.input("ads")).unwrap());
    for record in table.read_all() {
        let row: BTreeMap<&str, String> = serde_json::from_slice(record.payload().unwrap()).unwrap();
        assert_eq!(record.key(), Some(row["ad_id"].as_bytes()));
        assert!(file.lines().any(|line| Some(line.as_bytes()) == record.payload()));
        campaigns.insert(row["ad_id"].clone(), row["campaign"].clone());
    }
    assert_eq!((campaigns.len(), campaigns.values().collect::<BTreeSet<_>>().len()), (30, 7));
    assert!(impressions.keys().all(|who| campaigns.contains_key(who.split(',').next().unwrap())));

    let admin: rdkafka::admin::AdminClient<_> = table.config().create().unwrap();
    let (wanted, options) =
        (rdkafka::admin::ResourceSpecifier::Topic(&table.name), rdkafka::admin::AdminOptions::new());
    let config = admin.describe_configs([&wanted], &options).await.unwrap().remove(0).unwrap();
    assert_eq!(config.get("cleanup.policy").unwrap().value.as_deref(), Some("compact"));
}
