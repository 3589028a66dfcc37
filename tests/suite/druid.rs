//! The Druid beam, on the real Druid.

use std::time::Duration;

use rdkafka::producer::Producer;
use serde_json::{Value, json};
use summerhouse::druid::{Aggregator, Dimension, Druid, Granularity, TimeFormat};
use summerhouse::*;

use crate::beams::{beaming, lines_in};
use crate::support::druid::{DRUID, Datasource, sums};
use crate::support::kafka::{PATIENCE, Topic};
use crate::support::*;

pub(crate) const HOUR: i64 = 3_600_000;
pub(crate) const DAY: i64 = 24 * HOUR;
/// A midnight in 2020.
pub(crate) const START: i64 = 18_300 * DAY;

pub(crate) fn plan_with(druid: Druid, change: fn(Value) -> Option<Value>) -> Result<Plan> {
    Plan::new(|t| {
        let events = t.spout("events", json(|event: &Value| event["at"].as_i64().unwrap_or(START)));
        events.flat_map(change).write(t.beam("druid").druid(druid));
    })
}

pub(crate) fn plan(druid: Druid) -> Plan {
    plan_with(druid, Some).unwrap()
}

pub(crate) fn counting() -> Druid {
    Druid::new()
        .dimensions(["kind"])
        .aggregators([Aggregator::count("n")])
        .query_granularity(Granularity::Hour)
        .segment_granularity(Granularity::Day)
}

pub(crate) fn add(site: &Site, kind: &str, after_start: i64, count: usize) {
    site.append("in", lines(vec![json!({"at": START + after_start, "kind": kind}).to_string(); count]));
}

/// The rows that `events` make, in a folder.
async fn rows(druid: Druid, events: &[Value]) -> (Vec<Value>, Vec<String>) {
    let site = Site::embedded();
    site.append("in", lines(events.iter().map(Value::to_string)));
    let deployment = beaming(&site, &plan(druid), site.path("out").to_str().unwrap());
    finish(&deployment).await.unwrap();
    let rows = lines_in(&site.path("out")).iter().map(|row| serde_json::from_str(row).unwrap()).collect();
    (rows, dead_letters(&deployment).await.into_iter().map(|letter| letter.reason).collect())
}

#[tokio::test]
async fn rows_roll_up_and_still_count_their_events() {
    let metrics = [Aggregator::count("n"), Aggregator::long_sum("sum", "x"), Aggregator::double_max("most", "x")];
    let druid = Druid::new().schemaless(["at"]).aggregators(metrics).query_granularity(Granularity::Hour);
    let events = [
        json!({"at": 1, "a": 1, "b": 2, "x": 2.5}),
        json!({"b": 2, "a": 1, "c": null, "at": 2, "x": "4"}),
        json!({"at": HOUR}),
    ];
    let wanted = [
        json!({"__time": 0, "a": 1, "b": 2, "summerhouse:n": 2, "summerhouse:sum": 6, "summerhouse:most": 4.0}),
        json!({"__time": HOUR, "summerhouse:n": 1}),
    ];
    assert_eq!(rows(druid.clone(), &events).await.0, wanted);
    assert_eq!(rows(druid.clone().without_rollup(), &events).await.0.len(), 3);
    assert_eq!(rows(druid, &[json!({"x": i64::MAX}), json!({"x": 1})]).await.0.len(), 2);
}

#[tokio::test]
async fn a_numeric_dimension_reaches_druid_as_a_number() {
    let druid = Druid::new().dimensions([Dimension::long("a"), Dimension::long("b"), "c".into()]);
    let (rows, _) = rows(druid, &[json!({"at": 0, "a": "1.5", "b": "+2", "c": "3"})]).await;
    assert_eq!(rows, [json!({"__time": 0, "a": 1.5, "b": 2, "c": "3"})]);
}

#[tokio::test]
async fn late_rows_are_delivered_unless_there_is_a_window_period() {
    let events = [HOUR, HOUR - 1000, 0, Time::now().millis() + DAY].map(|at| json!({"at": at}));
    assert_eq!(rows(Druid::new(), &events).await.0.len(), 4);
    let (rows, reasons) = rows(Druid::new().window_period(Duration::from_secs(600)), &events).await;
    assert_eq!((rows.len(), reasons.len()), (2, 2));
    assert_says(&reasons[0], "1970-01-01T00:00:00Z is too late for the watermark 1970-01-01T01:00:00Z");
    assert_says(&reasons[1], "too far in the future");
}

#[tokio::test]
async fn timestamps_are_read_in_their_format() {
    let cases = [
        (TimeFormat::Auto, json!("1970-01-02T00:00:00Z")),
        (TimeFormat::Posix, json!("86400")),
        (TimeFormat::Micro, json!(DAY * 1000)),
        (TimeFormat::Nano, json!(DAY * 1_000_000)),
        (TimeFormat::Pattern("%d/%m/%Y %H:%M"), json!("02/01/1970 00:00")),
    ];
    for (format, time) in cases {
        assert_eq!(
            rows(Druid::new().timestamp("when", format), &[json!({"when": time})]).await.0,
            [json!({"__time": DAY})],
            "{format:?}"
        );
    }
}

#[test]
fn a_declaration_that_cannot_work_is_refused() {
    assert_fails(plan_with(counting().dimensions(["n"]), Some), "a name of its own");
    assert_fails(plan_with(counting().query_granularity(Granularity::Month), Some), "coarser");
    let counted_deltas = Plan::new(|t| {
        let totals = t.spout("lines", text()).map(|line| (line, 1u64)).sum_by_key(t.store("s", Batcher::hours(1)));
        totals.deltas().write(t.beam("druid").druid(counting()));
    });
    assert_fails(counted_deltas, "deltas can only be added up");
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn every_kind_of_column_reaches_druid() {
    let (_shared, site, datasource) = (DRUID.read().await, Site::embedded(), Datasource::new());
    let users = Aggregator::native(json!({"type": "HLLSketchBuild", "name": "users", "fieldName": "user"}));
    let metrics = [Aggregator::count("n"), Aggregator::double_min("least", "price"), users];
    let druid =
        Druid::new().dimensions([Dimension::long("size")]).schemaless(["at", "secret"]).spatial("place", ["x", "y"]);
    let event = |user, x, price| json!({"at": START, "kind": "k", "size": 3, "user": user, "x": x, "y": 2, "price": price, "secret": "s"});
    site.append(
        "in",
        lines([event("a", 1, 2.5), event("b", 1, 1.5), event("c", 50, 0.5)].map(|event| event.to_string())),
    );
    finish(&beaming(&site, &plan(druid.aggregators(metrics).partitions(2).replicants(1)), &datasource.url()))
        .await
        .unwrap();

    datasource.await_sums("kind", &["n"], &sums(&[("k", [3])])).await;
    assert_eq!(datasource.sums("secret", &["n"]).await, sums(&[("null", [3])]));
    let near =
        json!({"type": "spatial", "dimension": "place", "bound": {"type": "radius", "coords": [1, 2], "radius": 5}});
    let wanted = json!([
        {"type": "doubleMin", "name": "least", "fieldName": "least"},
        {"type": "longMax", "name": "size", "fieldName": "size"},
        {"type": "HLLSketchMerge", "name": "users", "fieldName": "users", "round": true},
    ]);
    let answer =
        datasource.query(json!({"queryType": "timeseries", "filter": near, "aggregations": wanted})).await.unwrap();
    assert_eq!(answer[0]["result"], json!({"least": 1.5, "size": 3, "users": 2}));
    datasource.terminate().await;
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn deltas_are_rows_too() {
    let (_shared, site, datasource) = (DRUID.read().await, Site::embedded(), Datasource::new());
    let plan = Plan::new(|t| {
        let words = t.spout("lines", text()).flat_map(str::split_whitespace).map(|word| (word, 1u64));
        let druid = Druid::new().aggregators([Aggregator::long_sum("n", "value")]);
        words.sum_by_key(t.store("counts", Batcher::hours(1))).deltas().write(t.beam("druid").druid(druid));
    });
    site.append("in", "a b a\n");
    finish(&beaming(&site, &plan.unwrap(), &datasource.url())).await.unwrap();
    datasource.await_sums("key", &["n"], &sums(&[("a", [2]), ("b", [1])])).await;
    datasource.terminate().await;
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn druids_own_rejection_reaches_the_user() {
    let (_shared, site) = (DRUID.read().await, Site::embedded());
    let unknown = Aggregator::native(json!({"type": "noSuchAggregator", "name": "x"}));
    assert_fails(
        finish(&beaming(&site, &plan(counting().aggregators([unknown])), &Datasource::new().url())).await,
        "noSuchAggregator",
    );
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_drain_ends_at_transaction_markers_and_status_shows_bad_rows() {
    let (_shared, site, datasource, topic) =
        (DRUID.read().await, Site::embedded(), Datasource::new(), Topic::new(1).await);
    let deployment = beaming(&site, &plan(counting()), &format!("{}&topic={}", datasource.url(), topic.name));
    topic.send(["not a row"]);
    add(&site, "kept", 0, 2);
    finish(&deployment).await.unwrap();
    let producer = topic.producer(&[("transactional.id", &topic.name)]);
    producer.init_transactions(PATIENCE).and_then(|()| producer.begin_transaction()).unwrap();
    topic.send_with(&producer, [json!({"__time": START, "kind": "aborted", "summerhouse:n": 1}).to_string()]);
    producer.abort_transaction(PATIENCE).unwrap();

    let tasks = datasource.tasks("index_kafka").await;
    finish(&deployment).await.unwrap();
    assert_eq!(datasource.tasks("index_kafka").await, tasks, "an unchanged spec restarts nothing");
    assert_eq!(datasource.overlord("GET", "supervisor/$/history").await.as_array().unwrap().len(), 1);
    datasource.await_sums("kind", &["n"], &sums(&[("kept", [2])])).await;
    let status = deployment.status().await.unwrap().beams.remove("druid").unwrap();
    assert_eq!(["healthy", "lag", "unparseable"].map(|field| status[field].clone()), [json!(true), json!(0), json!(1)]);
    datasource.terminate().await;
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn another_topic_or_stale_offsets_are_refused_beforehand() {
    let (_shared, site, datasource, topic) =
        (DRUID.read().await, Site::embedded(), Datasource::new(), Topic::new(1).await);
    let url = format!("{}&topic={}", datasource.url(), topic.name);
    add(&site, "old", 0, 1);
    finish(&beaming(&site, &plan(counting()), &url)).await.unwrap();
    assert_fails(
        finish(&beaming(&site, &plan(counting()), &datasource.url())).await,
        "Druid holds offsets of the topic",
    );
    let retyped = counting().aggregators([Aggregator::double_max("n", "n")]);
    assert_fails(finish(&beaming(&site, &plan(retyped), &url)).await, "column `n`");

    datasource.terminate().await;
    eventually("the task published", async || datasource.tasks("index_kafka").await.is_empty()).await;
    topic.recreate().await;
    let fresh = Site::embedded();
    add(&fresh, "new", 0, 1);
    assert_fails(finish(&beaming(&fresh, &plan(counting()), &url)).await, "offsets of an earlier topic");
    finish(&beaming(&fresh, &plan(counting()), &format!("{url}&reset-offsets=true"))).await.unwrap();
    datasource.await_sums("kind", &["n"], &sums(&[("new", [1]), ("old", [1])])).await;
    datasource.terminate().await;
}

/// druid-io/tranquility#282
#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_killed_task_does_not_close_its_hour() {
    let (_shared, site, datasource) = (DRUID.read().await, Site::embedded(), Datasource::new());
    let deployment = beaming(&site, &plan(counting()), &datasource.url());
    add(&site, "k", 0, 2);
    finish(&deployment).await.unwrap();
    datasource.await_sums("kind", &["n"], &sums(&[("k", [2])])).await;
    let task = datasource.tasks("index_kafka").await.remove(0);
    datasource.overlord("POST", &format!("task/{task}/shutdown")).await;
    eventually("the task had gone", async || !datasource.tasks("index_kafka").await.contains(&task)).await;
    add(&site, "k", 1, 3);
    finish(&deployment).await.unwrap();
    datasource.await_sums("kind", &["n"], &sums(&[("k", [5])])).await;
    datasource.terminate().await;
}
