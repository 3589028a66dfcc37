//! Sketches that are built here and merged by Druid.

use serde::Serialize;
use serde_json::{Value, json};
use summerhouse::algebra::{Distinct, Quantiles, Theta};
use summerhouse::druid::{Aggregator, Druid, Granularity};
use summerhouse::*;

use crate::algebra::{assert_near, sum};
use crate::beams::{beaming, lines_in};
use crate::druid::{START, plan, plan_with};
use crate::support::druid::{DRUID, Datasource, sums};
use crate::support::*;

summerhouse::semigroup! {
    #[derive(Clone, Serialize, serde::Deserialize)]
    struct Sketches { events: u64, users: Distinct, audience: Theta, millis: Quantiles }
}

impl Sketches {
    fn of(event: &Value) -> Self {
        let (user, millis) = (event["user"].as_str(), event["took"].as_f64().unwrap_or(f64::NAN));
        Self { events: 1, users: Distinct::of(user), audience: Theta::of(user), millis: Quantiles::of(millis) }
    }
}

fn metrics() -> Vec<Aggregator> {
    vec![
        Aggregator::long_sum("events", "events"),
        Aggregator::sketch::<Distinct>("users", "users"),
        Aggregator::sketch::<Theta>("audience", "audience"),
        Aggregator::sketch::<Quantiles>("millis", "millis"),
    ]
}

fn by_kind(metrics: Vec<Aggregator>) -> Druid {
    Druid::new().dimensions(["kind"]).aggregators(metrics).query_granularity(Granularity::Hour)
}

fn with_sketches(mut event: Value) -> Option<Value> {
    let Value::Object(sketches) = json!(Sketches::of(&event)) else { return None };
    event.as_object_mut()?.extend(sketches);
    Some(event)
}

fn visits(kind: &str, users: std::ops::Range<u32>) -> Vec<Value> {
    users.map(|user| json!({"at": START, "kind": kind, "user": format!("usér {user}"), "took": user})).collect()
}

fn add(site: &Site, events: &[Value]) {
    site.append("in", lines(events.iter().map(Value::to_string)));
}

/// What Druid makes of the rows of a kind: `users` and `audience` are estimates, and `millis` a count.
async fn merged(datasource: &Datasource, kind: &str, more: &[Value], after: &[Value]) -> Value {
    let mut aggregations = vec![
        json!({"type": "HLLSketchMerge", "name": "users", "fieldName": "users", "round": true}),
        json!({"type": "thetaSketch", "name": "audience", "fieldName": "audience", "size": 1024}),
        json!({"type": "quantilesDoublesSketch", "name": "millis", "fieldName": "millis"}),
    ];
    aggregations.extend_from_slice(more);
    let field = json!({"type": "fieldAccess", "fieldName": "millis"});
    let median = json!({"type": "quantilesDoublesSketchToQuantile", "name": "median", "fraction": 0.5, "field": field});
    let query = json!({
        "queryType": "timeseries",
        "filter": {"type": "selector", "dimension": "kind", "value": kind},
        "aggregations": aggregations,
        "postAggregations": ([&[median], after].concat()),
    });
    datasource.query(query).await.unwrap()[0]["result"].take()
}

#[tokio::test]
async fn rollup_merges_sketches_and_bad_ones_are_dead_letters() {
    let site = Site::embedded();
    let good: Vec<_> = [visits("k", 0..100), visits("k", 50..150)].concat();
    let bad = [json!(Distinct::<14>::sized("a")), json!(Theta::of("a")), json!("ada lovelace"), json!(7)];
    add(&site, &[json!({"at": START, "kind": "k", "users": null})]);
    add(&site, &good.iter().cloned().filter_map(with_sketches).collect::<Vec<_>>());
    add(&site, &bad.map(|users| json!({"at": START, "kind": "k", "events": 1, "users": users})));
    let deployment = beaming(&site, &plan(by_kind(metrics())), site.path("out").to_str().unwrap());
    finish(&deployment).await.unwrap();

    let rows = lines_in(&site.path("out"));
    assert!(rows.len() < 10, "{} rows", rows.len());
    let read = |row: &String| serde_json::from_str::<Sketches>(&row.replace("summerhouse:", "")).unwrap();
    assert_eq!(json!(sum(rows.iter().map(read))), json!(sum(good.iter().map(Sketches::of))));
    let reasons: Vec<_> = dead_letters(&deployment).await.into_iter().map(|letter| letter.reason).collect();
    assert_eq!(reasons.len(), 4);
    assert_says(&reasons[0], "`users` is not a Distinct<12> sketch: it is of another kind or size");
    assert_says(&reasons[2], "not base64");
}

#[test]
fn sketches_too_big_for_a_row_are_refused() {
    assert_fails(plan_with(by_kind(vec![Aggregator::sketch::<Theta<20>>("a", "a")]), Some), "use smaller ones");
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn druid_merges_the_sketches_of_deltas_and_counts_no_nulls() {
    let (_shared, site, datasource) = (DRUID.read().await, Site::embedded(), Datasource::new());
    let plan = Plan::new(|t| {
        let events = t.spout("events", json(|_: &Value| START));
        let pairs = events.map(|event| (json!({"kind": event["kind"]}), Sketches::of(&event)));
        let totals = pairs.sum_by_key(t.store("sketches", Batcher::hours(1)));
        totals.deltas().write(t.beam("druid").druid(by_kind(metrics())));
    })
    .unwrap();
    let nobody = [json!({"kind": "nobody", "user": null}), json!({"kind": "nobody", "user": ""})];
    let halves = [(0..1, 0..5, 0..6000), (0..1, 3..100, 4000..12_000)].map(|(one, few, many)| {
        [visits("one", one), visits("few", few), visits("many", many), nobody.to_vec()].concat()
    });
    for half in &halves {
        add(&site, half);
        finish(&beaming(&site, &plan, &datasource.url())).await.unwrap();
    }
    let events = sums(&[("one", [2]), ("few", [102]), ("many", [14_000]), ("nobody", [4])]);
    datasource.await_sums("kind", &["events"], &events).await;

    let exact = [("nobody", 0.0, 0), ("one", 1.0, 2), ("few", 100.0, 102)];
    for (kind, users, numbers) in exact {
        let found = merged(&datasource, kind, &[], &[]).await;
        assert_eq!((found["users"].as_f64(), found["audience"].as_f64()), (Some(users), Some(users)), "{kind}");
        assert_eq!(found["millis"], numbers);
    }
    let (found, ours) =
        (merged(&datasource, "many", &[], &[]).await, sum(visits("", 0..12_000).iter().map(Sketches::of)));
    assert_near(found["users"].as_f64().unwrap(), ours.users.estimate() as f64, 1e-3);
    assert_near(found["audience"].as_f64().unwrap(), ours.audience.estimate() as f64, 1e-3);
    assert_near(found["median"].as_f64().unwrap(), 5500.0, 0.03);
    assert_eq!(found["millis"], 14_000);
    datasource.terminate().await;
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn sketches_in_events_hash_as_druids_own_do() {
    let (_shared, site, datasource) = (DRUID.read().await, Site::embedded(), Datasource::new());
    let own = [
        json!({"type": "HLLSketchBuild", "name": "own_users", "fieldName": "user", "stringEncoding": "utf8"}),
        json!({"type": "thetaSketch", "name": "own_audience", "fieldName": "user"}),
        json!({"type": "HLLSketchBuild", "name": "utf16", "fieldName": "user"}),
    ];
    let druid = by_kind([metrics(), own.map(Aggregator::native).to_vec()].concat());
    let change = |event: Value| if event["kind"] == "absent" { Some(event) } else { with_sketches(event) };
    add(
        &site,
        &[visits("k", 0..200), vec![json!({"kind": "absent", "events": 1, "users": null, "audience": null}); 3]]
            .concat(),
    );
    finish(&beaming(&site, &plan_with(druid, change).unwrap(), &datasource.url())).await.unwrap();
    datasource.await_sums("kind", &["events"], &sums(&[("k", [200]), ("absent", [3])])).await;

    let own = [
        json!({"type": "HLLSketchMerge", "name": "own_users", "fieldName": "own_users", "round": true}),
        json!({"type": "thetaSketch", "name": "own_audience", "fieldName": "own_audience"}),
        json!({"type": "HLLSketchMerge", "name": "utf16", "fieldName": "utf16"}),
    ];
    let both = |one: &str, other: &str| [one, other].map(|field| json!({"type": "fieldAccess", "fieldName": field}));
    let unions = [
        json!({"type": "HLLSketchEstimate", "name": "all_users", "round": true,
            "field": {"type": "HLLSketchUnion", "name": "union", "fields": both("users", "own_users")}}),
        json!({"type": "HLLSketchEstimate", "name": "with_utf16", "round": true,
            "field": {"type": "HLLSketchUnion", "name": "union", "fields": both("users", "utf16")}}),
        json!({"type": "thetaSketchEstimate", "name": "all_audience",
            "field": {"type": "thetaSketchSetOp", "name": "union", "func": "UNION", "fields": both("audience", "own_audience")}}),
    ];
    let assert_counts = async || {
        let found = merged(&datasource, "k", &own, &unions).await;
        for name in ["users", "own_users", "all_users", "audience", "own_audience", "all_audience", "millis"] {
            assert_eq!(found[name].as_f64(), Some(200.0), "{name} in {found}");
        }
        assert_near(found["with_utf16"].as_f64().unwrap(), 400.0, 0.05);
        let found = merged(&datasource, "absent", &[], &[]).await;
        assert_eq!(["users", "audience", "millis"].map(|name| found[name].as_f64()), [Some(0.0); 3]);
    };
    assert_counts().await;

    // A published segment is read by other code than a task's rows are.
    datasource.overlord("POST", "supervisor/$/suspend").await;
    eventually("the task had published", async || datasource.tasks("index_kafka").await.is_empty()).await;
    datasource.await_sums("kind", &["events"], &sums(&[("k", [200]), ("absent", [3])])).await;
    assert_counts().await;
    datasource.terminate().await;
}
