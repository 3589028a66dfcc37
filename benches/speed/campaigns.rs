//! `campaigns` beside `adstats`, both from Kafka into Cassandra.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/suite/support/registry.rs"]
mod registry;

use serde::Deserialize;

use self::registry::Registry;
use crate::adstats::Ads;
use crate::program::Program;
use crate::rig::{Measure, Rig, generator_of, measure, output};
use crate::rounds::compare;

/// The generator's default.
const USERS: f64 = 1e6;
/// Six of a sketch's standard errors.
const USERS_TOLERANCE: f64 = 0.1;

pub(crate) fn beside_adstats(rig: &Rig) {
    let (ads, store) = (Ads::for_pairs(rig), rig.cassandra());
    let campaigns = Campaigns::load(rig, ads.events);
    compare(rig, [("`adstats`", &|| ads.run(&store)), ("`campaigns`", &|| campaigns.run(&store))]);
}

struct Campaigns {
    registry: Registry,
    /// Of the impressions, the clicks and the ads.
    urls: [String; 3],
    impressions: u64,
    clicks: u64,
}

impl Campaigns {
    fn load(rig: &Rig, impressions: u64) -> Self {
        let topics = ["impressions", "clicks", "ads"].map(|kind| format!("campaigns-{kind}-{impressions}"));
        let (registry, urls) = (Registry::start(), topics.each_ref().map(|topic| rig.kafka(topic)));
        let mut generate = generator_of("campaigns");
        generate.args(["--schema-registry", &registry.url()]);
        generate.args(
            [("impressions", &urls[0]), ("clicks", &urls[1])]
                .map(|(flag, url)| format!("--{flag}={url}?linger.ms=100")),
        );
        output(match rig.offsets(&topics[0]) {
            None => generate.args(["--events", &impressions.to_string(), "--ads-to", &urls[2]]),
            // The topics were kept, but the registry is new and needs their schemas.
            Some(_) => generate.args(["--events", "0"]),
        });
        assert_eq!(rig.offsets(&topics[0]), Some(impressions), "an earlier load was cut off; delete {topics:?}");
        Self { registry, urls, impressions, clicks: rig.offsets(&topics[1]).unwrap() }
    }

    fn run(&self, store: &str) -> Measure {
        let [impressions, clicks, ads] = &self.urls;
        let impressions = format!("impressions={impressions}");
        let program = Program::new(env!("CARGO_BIN_EXE_campaigns"), store, &impressions);
        let mut run = program.command(&["run", "--until-end", "--spout", &format!("clicks={clicks}"), "--table", ads]);
        let (run, _) = measure(run.args(["--schema-registry", &self.registry.url()]), self.impressions + self.clicks);
        for store in ["hourly", "daily"] {
            self.check(&program.sorted_dump(store));
        }
        assert!(!program.sorted_dump("top_campaigns").is_empty(), "no campaigns were ranked");
        run
    }

    fn check(&self, rows: &[String]) {
        #[derive(Deserialize)]
        struct Row<'a> {
            key: &'a str,
            value: Reach,
        }
        #[derive(Deserialize)]
        struct Reach {
            impressions: u64,
            clicks: u64,
            users: f64,
        }
        let (mut impressions, mut clicks) = (0, 0);
        for line in rows {
            let Row { key, value } = serde_json::from_str(line).unwrap();
            // So many different users are likely among users drawn at random.
            let likely = USERS * (1.0 - (-(value.impressions as f64) / USERS).exp());
            assert!(key != "unknown" && (value.users / likely - 1.0).abs() < USERS_TOLERANCE, "{line}");
            (impressions, clicks) = (impressions + value.impressions, clicks + value.clicks);
        }
        assert_eq!((impressions, clicks), (self.impressions, self.clicks), "the stored totals differ from the topics'");
    }
}
