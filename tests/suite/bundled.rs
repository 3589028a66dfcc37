//! The bundled topologies: each in the harness, and `campaigns` on the real servers.

#![allow(dead_code, reason = "each topology has a `main`")]

#[path = "../../topologies/adstats.rs"]
mod adstats;
#[path = "../../topologies/campaigns.rs"]
mod campaigns;
#[path = "../../topologies/homeruns.rs"]
mod homeruns;
#[path = "../../templates/src/main.rs"]
pub(crate) mod template;
#[path = "../../topologies/wikipedia.rs"]
mod wikipedia;
#[path = "../../topologies/wordcount.rs"]
mod wordcount;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use summerhouse::testing::Harness;
use summerhouse::{Method, Result};

use crate::support::druid::{DRUID, Datasource};
use crate::support::kafka::Topic;
use crate::support::process::{Outcome, program};
use crate::support::registry::Registry;
use crate::support::{Site, at, view};

#[test]
fn wordcount_counts_words() -> Result<()> {
    let mut harness = Harness::new(wordcount::topology)?;
    harness.feed("lines", ["to be or", "not to be"])?;
    harness.crash()?;
    assert_eq!((harness.get("counts", "be")?, harness.get("counts", "question")?), (json!(2), json!(null)));
    Ok(())
}

#[test]
fn adstats_counts_views_by_window() -> Result<()> {
    let mut harness = Harness::new(adstats::topology)?;
    harness
        .feed("events", [view("a", 0), view("a", 70_000), view("a", 9999), view("a", 5).replace("view", "click")])?;
    assert_eq!(harness.offline(Method::Recompute)?[0].dropped_batches, 1);
    assert_eq!(harness.windows("views", "a")?, [(Some(at(0)), json!(2)), (Some(at(70_000)), json!(1))]);
    Ok(())
}

#[test]
fn wikipedia_finds_editors_and_top_pages() -> Result<()> {
    let mut harness = Harness::new(wikipedia::topology)?;
    let edit = |(user, page)| {
        json!({"timestamp": 0, "channel": "#en", "user": user, "page": page, "added": 2, "deleted": 0}).to_string()
    };
    harness.feed("edits", [("u1", "A"), ("u2", "B"), ("u1", "B")].map(edit))?;
    assert_eq!(harness.get("editors", "#en")?, 2);
    assert_eq!(harness.get("top_pages", "#en")?, json!([{"key": "B", "value": 2}, {"key": "A", "value": 1}]));
    assert_eq!((harness.get("channels", "#en")?["added"].clone(), harness.beam("druid")?.len()), (json!(6), 1));
    Ok(())
}

#[test]
fn homeruns_writes_objects_that_fit() -> Result<()> {
    let keyspace = include_str!("../../topologies/homeruns.json").parse()?;
    let mut harness = Harness::new(|t| homeruns::topology(t, keyspace))?;
    let run = json!({"time": 1_400_000_000_000i64, "player_name": "p1", "players_on_base": 1, "player_team": "t", "baseball_stadium": "s", "pitcher_name": "p2"});
    harness.feed("home_runs", [run.to_string(), "{}".into()])?;
    assert_eq!((harness.beam("objects")?.len(), harness.dead_letters()?.len()), (1, 1));
    Ok(())
}

#[test]
fn campaigns_looks_ads_up_as_they_were() -> Result<()> {
    let mut harness = Harness::new(campaigns::topology)?;
    let fields = [("ad_id", "string"), ("user_id", "string"), ("time", "long")]
        .map(|(name, of)| json!({"name": name, "type": of}));
    harness.register_schema(1, &json!({"type": "record", "name": "Event", "fields": fields}).to_string());
    let event = |user: u8| [0, 0, 0, 0, 1, 2, b'a', 2, user, 0];
    harness.feed("ads", [r#"{"ad_id":"a","campaign":"spring"}"#])?;
    harness.feed("impressions", b"xyxx".map(event))?;
    harness.feed("clicks", [event(b'x')])?;
    harness.feed("ads", [r#"{"ad_id":"a","campaign":"fall"}"#])?;
    harness.feed("clicks", b"xy".map(event))?;
    let (day, spring) = (Some(at(-19 * HOUR)), json!({"impressions": 4, "clicks": 1, "click_rate": 0.25, "users": 2}));
    assert_eq!(harness.windows("daily", "spring")?, [(day, spring)]);
    assert_eq!(
        harness.windows("top_campaigns", "clicks")?,
        [(day, json!([{"key": "fall", "value": 2}, {"key": "spring", "value": 1}]))]
    );
    Ok(())
}

const HOUR: i64 = 3_600_000;

/// The first three fields of a generated event, read without an Avro library.
fn decode(record: &[u8]) -> (String, String, i64) {
    fn long(bytes: &mut &[u8]) -> i64 {
        let digits = bytes.split_off(..=bytes.iter().position(|byte| byte & 0x80 == 0).unwrap()).unwrap();
        digits.iter().rev().fold(0, |sum, byte| sum << 7 | i64::from(byte & 0x7f)) >> 1
    }
    let text = |bytes: &mut &[u8]| {
        let size = long(bytes) as usize;
        String::from_utf8(bytes.split_off(..size).unwrap().to_vec()).unwrap()
    };
    let bytes = &mut &record[5..];
    (text(bytes), text(bytes), long(bytes))
}

/// Impressions and clicks, and users.
type Reach = ([i64; 2], BTreeSet<String>);

fn assert_close(estimate: &Value, users: &BTreeSet<String>) {
    let exact = users.len() as f64;
    assert!((estimate.as_f64().unwrap() - exact).abs() <= 0.05 * exact, "{estimate} users against {exact}");
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn campaigns_from_kafka_into_cassandra_and_druid_agrees_with_a_plain_count() {
    let (site, registry, datasource, _druid) =
        (Site::cassandra().await, Registry::start(), Datasource::new(), DRUID.read().await);
    let [impressions, clicks, ads] = [Topic::new(3).await, Topic::new(2).await, Topic::new(2).await];
    let mut generate = program("summerhouse");
    generate.args([
        "generate",
        "campaigns",
        "--events",
        "60000",
        "--campaigns",
        "12",
        "--users",
        "9000",
        "--per-second",
        "5",
    ]);
    generate.args(["--from", "2024-01-10T03:30:00Z", "--schema-registry", &registry.url(), "--ads-to", &ads.url()]);
    Outcome::of(generate.args(["--impressions", &impressions.url(), "--clicks", &clicks.url()])).ok();
    let places = [
        format!("--spout=impressions={}", impressions.url()),
        format!("--spout=clicks={}", clicks.url()),
        format!("--table={}", ads.url()),
        format!("--schema-registry={}", registry.url()),
        format!("--beam={}", datasource.url()),
    ];
    let call = |args: &[&str]| Outcome::of(site.command("campaigns", args).args(&places)).ok().json();
    call(&["run", "--until-end"]);

    let ads = ads.payloads().into_iter().map(|ad| serde_json::from_slice::<BTreeMap<String, String>>(&ad).unwrap());
    let campaign_of: BTreeMap<String, String> = ads.map(|ad| (ad["ad_id"].clone(), ad["campaign"].clone())).collect();
    let mut due = BTreeMap::<&str, BTreeMap<(String, String), Reach>>::new();
    for (kind, topic) in [impressions, clicks].iter().enumerate() {
        for (ad, user, time) in topic.payloads().iter().map(|record| decode(record)) {
            // New York is five hours behind in January.
            for (store, start) in
                [("hourly", time - time % HOUR), ("daily", time - (time - 5 * HOUR) % (24 * HOUR)), ("ever", 0)]
            {
                let reach =
                    due.entry(store).or_default().entry((at(start).to_string(), campaign_of[&ad].clone())).or_default();
                reach.0[kind] += 1;
                reach.1.insert(user.clone());
            }
        }
    }
    assert_eq!((due["hourly"].len(), due["daily"].len()), (4 * 12, 2 * 12));
    for command in [&["status", "--json"][..], &["offline"]] {
        call(command);
        for store in ["hourly", "daily"] {
            let rows = call(&["dump", store]);
            assert_eq!(rows.len(), due[store].len());
            for row in rows {
                let (value, text) = (&row["value"], |field: &str| row[field].as_str().unwrap().to_owned());
                let ([impressions, clicks], users) = &due[store][&(text("window"), text("key"))];
                assert_eq!(
                    json!([value["impressions"], value["clicks"], value["click_rate"]]),
                    json!([impressions, clicks, *clicks as f64 / *impressions as f64])
                );
                assert_close(&value["users"], users);
            }
        }
        let days = call(&["get", "top_campaigns", "clicks"]);
        assert_eq!(days.len(), 2);
        for day in days {
            let mut ranked = Vec::from_iter(due["daily"].iter().filter(|((window, _), _)| *window == day["window"]));
            ranked.sort_by_key(|(_, ([_, clicks], _))| Reverse(*clicks));
            assert_eq!(
                day["value"],
                Value::from_iter(
                    ranked[..10].iter().map(|((_, key), (counts, _))| json!({"key": key, "value": counts[1]}))
                )
            );
        }
    }

    let sums = due["ever"].iter().map(|((_, campaign), (counts, _))| (campaign.clone(), counts.to_vec())).collect();
    datasource.await_sums("key", &["impressions", "clicks"], &sums).await;
    let users = json!([{"type": "HLLSketchMerge", "name": "users", "fieldName": "users"}]);
    let rows =
        datasource.query(json!({"queryType": "groupBy", "dimensions": ["key"], "aggregations": users})).await.unwrap();
    assert_eq!(rows.len(), 12);
    rows.iter().zip(due["ever"].values()).for_each(|(row, (_, users))| assert_close(&row["event"]["users"], users));
    datasource.terminate().await;
}
