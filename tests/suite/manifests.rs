//! Changed code and changed places either fit what is stored, or are refused.

use serde::{Deserialize, Serialize};
use summerhouse::*;

use crate::support::*;

fn lengths<V: Value>(batcher: Batcher, value: fn() -> V) -> Plan {
    Plan::new(|t| _ = t.spout("lines", text()).map(move |line| (line.len(), value())).sum_by_key(t.store("s", batcher)))
        .unwrap()
}

async fn total(deployment: Deployment) -> String {
    deployment.get("s", "1", ..).await.unwrap().remove(0).value
}

async fn other_types_windows_and_batchers_are_refused(site: Site) {
    site.append("in", "a\n");
    site.run(&lengths(Batcher::hours(1), || 1u64)).await.unwrap();
    site.append("in", "b\n");
    let text_keys = Plan::new(|t| {
        _ = t.spout("lines", text()).map(|line| (line, 1u64)).sum_by_key(t.store("s", Batcher::hours(1)))
    });
    let windowed = Plan::new(|t| {
        t.spout("lines", text())
            .map(|line| (line.len(), 1u64))
            .window(Tumbling::hours(1))
            .sum_by_key(t.store("s", Batcher::hours(1)));
    });
    assert_fails(site.run(&text_keys.unwrap()).await, "has keys of u64, but this code has string");
    assert_fails(site.run(&windowed.unwrap()).await, "has no windows, but this code has 1h windows");
    assert_fails(site.run(&lengths(Batcher::hours(1), || 1f64)).await, "has values of u64, but this code has f64");
    assert_fails(site.run(&lengths(Batcher::hours(1), || 1u8)).await, "has values of u64");
    assert_fails(site.run(&lengths(Batcher::minutes(1), || 1u64)).await, "OLD.until(TIME, NEW)");
    assert_fails(
        site.run(&lengths(Batcher::hours(1).until(at(0), Batcher::minutes(1)), || 1u64)).await,
        "at a time after",
    );
    assert_fails(site.deploy(&lengths(Batcher::hours(1), || 1f64)).get("s", "1", ..).await, "has values of u64");

    let cutover = Batcher::hours(1).until(at(Time::now().millis() + 60_000), Batcher::minutes(1));
    assert_eq!(total(site.run(&lengths(cutover, || 1u128)).await.unwrap()).await, "2");
}

async fn a_value_may_gain_a_defaulted_field(site: Site) {
    semigroup! {
        #[derive(Serialize, Deserialize)]
        struct Old { a: u64 }
        #[derive(Serialize, Deserialize)]
        struct Required { a: u64, b: u64 }
        #[derive(Serialize, Deserialize)]
        struct Defaulted { #[serde(default)] b: u64, a: u64 }
    }
    site.append("in", "a\n");
    site.run(&lengths(Batcher::unit(), || Old { a: 1 })).await.unwrap();
    site.append("in", "b\n");
    assert_fails(site.run(&lengths(Batcher::unit(), || Required { a: 1, b: 1 })).await, "#[serde(default)]");
    let deployment = site.run(&lengths(Batcher::unit(), || Defaulted { a: 1, b: 1 })).await.unwrap();
    assert_eq!(total(deployment).await, r#"{"b":1,"a":2}"#);
    assert_fails(site.run(&lengths(Batcher::unit(), || Old { a: 1 })).await, "has values of {b: u64, a: u64}");
}

async fn a_store_and_its_ledger_belong_together(site: Site) {
    site.append("in", "a\n");
    site.run(&wordcount()).await.unwrap();
    let other_ledger =
        site.deploy_with(&wordcount(), |settings| settings.ledger = Some(Place::Path(site.path("other"))));
    assert_fails(finish(&other_ledger).await, "belongs to another ledger");
    let other_store = site.deploy_with(&wordcount(), |settings| {
        _ = settings.stores.named.insert("counts".into(), Place::Path(site.path("new")))
    });
    assert_fails(finish(&other_store).await, "is not the one that the ledger has written to");
}

#[tokio::test]
async fn a_renamed_spout_is_refused() {
    let site = Site::embedded();
    site.append("in", "a\n");
    site.run(&wordcount()).await.unwrap();
    let renamed = Plan::new(|t| {
        _ = t.spout("text", text()).map(|line| (line, 1u64)).sum_by_key(t.store("counts", Batcher::hours(1)))
    });
    assert_fails(site.run(&renamed.unwrap()).await, "which was read as spout `lines`");
}

pub(crate) fn with_second_store(starts_now: bool) -> Plan {
    Plan::new(|t| {
        let words = t.spout("lines", text()).flat_map(str::split_whitespace).map(|word| (word, 1u64));
        words.clone().sum_by_key(t.store("counts", Batcher::hours(1)));
        let added = t.store("added", Batcher::hours(1));
        words.sum_by_key(if starts_now { added.starting_now() } else { added });
    })
    .unwrap()
}

async fn an_added_store_does_not_pass_off_short_totals(site: Site) {
    site.append("in", "a\n");
    site.run(&wordcount()).await.unwrap();
    site.append("in", "a\n");
    let deployment = site.run(&with_second_store(false)).await.unwrap();
    assert_eq!(deployment.get("added", "a", ..).await, Err(Error::Incomplete("added".into())));
    assert_eq!(counts(&deployment).await, "a=2");
    let deployment = site.run(&with_second_store(true)).await.unwrap();
    assert_eq!(deployment.get("added", "a", ..).await.unwrap()[0].value, "1");

    site.append("in", "a\n");
    site.run(&wordcount()).await.unwrap();
    assert_fails(site.run(&with_second_store(true)).await, "missed records while it was left out");
}

#[tokio::test]
async fn a_store_or_ledger_from_an_older_backup_is_refused() {
    for (restored, says) in [("data", "it has lost writes"), ("ledger", "the ledger has lost commits")] {
        let site = Site::embedded();
        let run = async || {
            site.append("in", "a\n");
            finish(&site.deploy_with(&wordcount(), |settings| settings.ledger = Some(Place::Path(site.path("ledger")))))
                .await
        };
        let file = site.path(restored).join(format!("{}.sqlite", site.name));
        run().await.unwrap();
        rusqlite::Connection::open(&file).unwrap().execute("VACUUM INTO ?", [site.path("backup").to_str()]).unwrap();
        run().await.unwrap();
        std::fs::remove_dir_all(site.path(restored)).unwrap();
        std::fs::create_dir(site.path(restored)).unwrap();
        std::fs::rename(site.path("backup"), file).unwrap();
        assert_fails(run().await, says);
    }
}

on_both_stores!(
    other_types_windows_and_batchers_are_refused,
    a_value_may_gain_a_defaulted_field,
    a_store_and_its_ledger_belong_together,
    an_added_store_does_not_pass_off_short_totals,
);
