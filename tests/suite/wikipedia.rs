//! A real day of Wikipedia edits, from the Apache Druid tutorial. It is not part of the project.

use std::io::Read;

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
}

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
