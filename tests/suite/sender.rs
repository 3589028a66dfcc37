//! The direct API.

use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use summerhouse::druid::{Aggregator, Druid, TimeFormat};
use summerhouse::*;

use crate::beams::lines_in;
use crate::support::druid::{DRUID, Datasource, sums};
use crate::support::kafka::Topic;
use crate::support::*;

async fn a_resend_counts_once(url: &str, read_back: impl Fn() -> Vec<String>) {
    let first = Sender::builder("orders").open(url).await.unwrap();
    assert_eq!(
        [first.send_numbered(0, &0).await.await, first.send_numbered(1, &1).await.await],
        [Fate::Sent, Fate::Sent]
    );

    let second = Sender::builder("orders").open(url).await.unwrap();
    assert_eq!(second.resume_at(), 2);
    let deliveries =
        [second.send_numbered(1, &1).await, second.send_numbered(2, &2).await, second.send_numbered(2, &2).await];
    assert_eq!(join_all(deliveries).await, [Fate::Duplicate, Fate::Sent, Fate::Duplicate]);
    std::assert_matches!(second.send(&9).await.await, Fate::Rejected(_));
    second.close().await.unwrap();

    std::assert_matches!(first.send_numbered(2, &2).await.await, Fate::Failed(Error::Mismatch(_)));
    assert_fails(first.close().await, "another ledger or sender");
    assert_eq!(read_back(), ["0", "1", "2"]);
}

#[tokio::test]
async fn a_resend_to_files_counts_once() {
    let site = Site::embedded();
    a_resend_counts_once(site.path("out").to_str().unwrap(), || lines_in(&site.path("out"))).await;
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_resend_to_kafka_counts_once() {
    let topic = Topic::new(1).await;
    a_resend_counts_once(&topic.url(), || {
        topic.payloads().into_iter().map(|it| String::from_utf8(it).unwrap()).collect()
    })
    .await;
}

#[tokio::test]
async fn a_batch_lingers_until_it_is_flushed_or_the_memory_is_full() {
    let site = Site::embedded();
    let builder = Sender::builder("s").linger(Duration::from_secs(3600)).memory(1 << 20);
    let (sender, written) =
        (builder.open(site.path("out").to_str().unwrap()).await.unwrap(), || lines_in(&site.path("out")).len());
    let delivery = sender.send(&"lingers").await;
    tokio::time::sleep(Duration::from_millis(100)).await;
    assert_eq!(written(), 0);
    sender.flush().await.unwrap();
    assert_eq!((delivery.await, written()), (Fate::Sent, 1));

    let send_many = async {
        for _ in 0..50 {
            sender.send(&"x".repeat(100_000)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), send_many).await.unwrap();
    assert!(written() > 40, "more than the memory was held back");
    assert!(
        matches!(sender.send(&"x".repeat(1 << 20)).await.await, Fate::Rejected(reason) if reason.contains("over the limit"))
    );
    sender.close().await.unwrap();
    assert_eq!(written(), 51);
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn each_event_that_druid_does_not_get_has_a_reason() {
    let (_shared, datasource) = (DRUID.read().await, Datasource::new());
    let druid = Druid::new()
        .timestamp("at", TimeFormat::Posix)
        .aggregators([Aggregator::long_sum("n", "n")])
        .window_period(Duration::from_secs(600));
    let (sender, now) =
        (Sender::builder("s").druid(druid).open(&datasource.url()).await.unwrap(), Time::now().millis() / 1000);
    let events = [
        (json!({"at": now - 3600, "kind": "late", "n": 1}), "too late"),
        (json!({"at": now + 3600, "kind": "early", "n": 1}), "in the future"),
        (json!({"at": "noon", "kind": "untimed", "n": 1}), "`at` is not a time"),
        (json!({"at": now, "kind": "wordy", "n": "many"}), "`n` is not a long"),
        (json!([1]), "must be a JSON object"),
        (json!({"at": now, "kind": "valid", "n": "7"}), "Sent"),
    ];
    for (event, fate) in events {
        assert_says(format!("{:?}", sender.send(&event).await.await), fate);
    }
    sender.close().await.unwrap();
    datasource.await_sums("kind", &["n"], &sums(&[("valid", [7])])).await;
    datasource.terminate().await;
}

/// apache/flink#8967
#[tokio::test]
async fn an_event_that_cannot_be_written_holds_up_no_other() {
    let site = Site::embedded();
    let sender = Sender::builder("s").memory(1 << 20).open(site.path("out").to_str().unwrap()).await.unwrap();
    // JSON has no such keys. Together these are more than the sender's memory.
    let unwritable = ("x".repeat(400_000), std::collections::BTreeMap::from([((0, 0), 0)]));
    for _ in 0..4 {
        std::assert_matches!(sender.send(&unwritable).await.await, Fate::Rejected(_));
    }
    let _delivery = sender.send(&1).await;
    sender.flush().await.unwrap();
    assert_eq!(lines_in(&site.path("out")), ["1"]);
}
