//! A real day of Wikipedia edits, from the Apache Druid tutorial. It is not part of the project.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::support::kafka::Topic;
use crate::support::*;

pub(crate) fn file() -> String {
    format!("{}/wikipedia-2016-06-27.jsonl.gz", env("SUMMERHOUSE_TEST_DATA"))
}

pub(crate) fn edits() -> Vec<String> {
    let mut text = String::new();
    flate2::read::GzDecoder::new(std::fs::File::open(file()).unwrap()).read_to_string(&mut text).unwrap();
    text.lines().map(Into::into).collect()
}

pub(crate) fn check_figures(site: &Site) {
    let call = |args: &[&str]| site.call("wikipedia", args).ok().json();
    let (channels, pages) = (call(&["dump", "channels"]), call(&["dump", "pages"]));
    let sum = |field| channels.iter().map(|row| row["value"][field].as_u64().unwrap()).sum::<u64>();
    assert_eq!((channels.len(), pages.len()), (51, 22_383));
    assert_eq!(["edits", "added", "deleted"].map(sum), [24_433, 11_774_265, 278_288]);
    assert_eq!(pages.iter().map(|row| row["value"].as_u64().unwrap()).sum::<u64>(), 24_433);
    for (channel, edits) in [("#en.wikipedia", 6650), ("#sh.wikipedia", 3969), ("#sv.wikipedia", 1867)] {
        assert_eq!(call(&["get", "channels", channel])[0]["value"]["edits"], edits);
    }
    let most_edited = pages.iter().max_by_key(|row| row["value"].as_u64());
    assert_eq!(most_edited, Some(&json!({"key": "Copa América Centenario", "value": 29})));
    assert_eq!(call(&["dead-letters"]), Vec::<Value>::new());

    let (editors, top_pages) = (call(&["dump", "editors"]), call(&["dump", "top_pages"]));
    assert_eq!((editors.len(), top_pages.len()), (51, 51));
    for row in editors {
        let (estimate, exact) = (row["value"].as_f64().unwrap(), CHANNELS[row["key"].as_str().unwrap()].0.len() as f64);
        assert!((estimate - exact).abs() <= 0.05 * exact, "{row} against {exact}");
    }
    for row in top_pages {
        let mut pages = Vec::from_iter(&CHANNELS[row["key"].as_str().unwrap()].1);
        pages.sort_by_key(|(_, edits)| Reverse(**edits));
        assert_eq!(
            row["value"],
            Value::from_iter(pages.iter().take(10).map(|(page, edits)| json!({"key": page, "value": edits})))
        );
    }
}

/// A channel's users, and the edits of each of its pages.
type Channel = (BTreeSet<String>, BTreeMap<String, u64>);

static CHANNELS: LazyLock<BTreeMap<String, Channel>> = LazyLock::new(|| {
    let mut channels = BTreeMap::<_, Channel>::new();
    for edit in edits().iter().map(|edit| serde_json::from_str::<Value>(edit).unwrap()) {
        let text = |field: &str| edit[field].as_str().unwrap().to_owned();
        let (users, pages) = channels.entry(text("channel")).or_default();
        users.insert(text("user"));
        *pages.entry(text("page")).or_default() += 1;
    }
    channels
});

#[test]
#[ignore = "needs the edits: set SUMMERHOUSE_TEST_DATA and run scripts/test"]
fn public_data_from_the_file_into_the_embedded_store() {
    let site = Site::embedded();
    site.call("wikipedia", &["run", "--until-end", "--spout", &file()]).ok();
    check_figures(&site);
}

#[tokio::test]
#[ignore = "needs the edits: set SUMMERHOUSE_TEST_DATA and run scripts/test"]
async fn public_data_from_kafka_into_cassandra() {
    let (site, topic) = (Site::cassandra().await, Topic::new(4).await);
    topic.send(edits());
    site.call("wikipedia", &["run", "--until-end", "--spout", &topic.url()]).ok();
    check_figures(&site);
}

/// Goes through every offline state, and checks the figures in each.
async fn figures_hold_in_every_state(site: Site, spout: &str) {
    let call = |args: &[&str]| site.call("wikipedia", &[args, &["--spout", spout]].concat()).ok();
    let check = async |most_online: usize| {
        check_figures(&site);
        let store = call(&["status", "--json"]).json()[0]["stores"]["pages"].clone();
        let batches = site.online_batches_seen_directly().await;
        assert!(batches.iter().all(|batch| Some(*batch) >= store["frontier"].as_i64()), "{batches:?} outlive {store}");
        assert!(
            batches.len() <= most_online && store["online_batches"] == batches.len(),
            "{batches:?} against {store}"
        );
    };
    call(&["run", "--until-end"]);
    check(22).await;
    call(&["offline", "--until", "2016-06-27T06:30:00Z"]);
    check(16).await;
    call(&["offline", "--fold", "--until", "2016-06-27T12:00:00Z"]);
    check(10).await;
    call(&["offline"]);
    check(1).await;
    assert_eq!(call(&["offline", "--rebuild", "--dry-run"]).json()[0]["changes"]["keys"], 0);
    call(&["offline", "--rebuild"]);
    check(0).await;
}

fn in_order_and_shuffled() -> [Vec<String>; 2] {
    let mut shuffled = edits();
    fastrand::Rng::with_seed(7).shuffle(&mut shuffled);
    [edits(), shuffled]
}

#[tokio::test]
#[ignore = "needs the edits: set SUMMERHOUSE_TEST_DATA and run scripts/test"]
async fn public_data_offline_on_the_embedded_store() {
    for edits in in_order_and_shuffled() {
        let site = Site::embedded();
        site.append("edits", lines(edits));
        figures_hold_in_every_state(site, "input").await;
    }
}

#[tokio::test]
#[ignore = "needs the edits: set SUMMERHOUSE_TEST_DATA and run scripts/test"]
async fn public_data_offline_on_cassandra() {
    for edits in in_order_and_shuffled() {
        let (topic, keyspace) = (Topic::new(4).await, fresh_name().replace('-', "_"));
        topic.send(edits);
        figures_hold_in_every_state(
            Site { store: format!("cassandra://{}/{keyspace}", host()), ..Site::embedded() },
            &topic.url(),
        )
        .await;
    }
}
