//! Offline runs, folds and rebuilds.

use serde_json::json;
use summerhouse::*;

use crate::manifests::with_second_store;
use crate::support::kafka::Topic;
use crate::support::*;

const MINUTE: i64 = 60_000;

/// Sums lines of `MILLIS WORD`, keyed by `key` of the word, in one-minute batches.
pub(crate) fn timed_words(key: fn(&str) -> &str) -> Plan {
    Plan::new(|t| {
        let lines = t.spout("lines", text().timed_by(|line| line.split(' ').next().unwrap_or_default().to_owned()));
        let words = lines.try_map(|line| line.split_once(' ').ok_or("no word")).map(move |(_, word)| (key(word), 1u64));
        words.sum_by_key(t.store("counts", Batcher::minutes(1)));
    })
    .unwrap()
}

/// Lines for [`timed_words`], from minutes and words.
pub(crate) fn timed(words: &[(i64, &str)]) -> String {
    lines(words.iter().map(|(minute, word)| format!("{} {word}", minute * MINUTE)))
}

pub(crate) async fn state(deployment: &Deployment, store: &str) -> (Option<i64>, usize) {
    let store = deployment.status().await.unwrap().stores.remove(store).unwrap();
    (store.frontier.map(|frontier| frontier.0.0), store.online_batches)
}

async fn complete_batches_move_into_the_snapshot(site: Site) {
    site.append("in", timed(&[(1, "a"), (2, "a"), (3, "b"), (1, "late"), (4, "a")]));
    let deployment = site.run(&timed_words(|word| word)).await.unwrap();
    assert_eq!(deployment.status().await.unwrap().stores["counts"].complete_batches, 3);
    let steps = [
        (Offline { dry_run: true, ..Offline::default() }, Some(4), (None, 4)),
        (Offline { until: Some(at(2 * MINUTE + 59_999)), ..Offline::default() }, Some(1), (Some(2), 3)),
        (by(Method::Recompute), Some(3), (Some(4), 1)),
        (by(Method::Recompute), None, (Some(4), 1)),
    ];
    for (request, records, after) in steps {
        assert_eq!(deployment.offline(&request).await.unwrap().first().and_then(|covered| covered.records), records);
        assert_eq!(state(&deployment, "counts").await, after);
        assert_eq!(counts(&deployment).await, "a=3 b=1 late=1");
    }
    site.append("in", timed(&[(0, "late"), (9, "b")]));
    finish(&deployment).await.unwrap();
    std::fs::remove_file(site.input("in")).unwrap();
    assert_fails(deployment.offline(&by(Method::Recompute)).await, "is gone");
    deployment.offline(&by(Method::Fold)).await.unwrap();
    assert_eq!(
        (counts(&deployment).await, state(&deployment, "counts").await),
        ("a=3 b=2 late=2".into(), (Some(9), 1))
    );
}

async fn a_run_folds_by_itself_and_keeps_the_last_batches(site: Site) {
    let words: Vec<_> = (0..200).map(|minute| (minute, "a")).collect();
    site.append("in", timed(&words[..60]));
    let deployment = site.deploy_with(&timed_words(|word| word), |settings| settings.until_end = false);
    during(&deployment, async {
        await_counts(&deployment, "a=60").await;
        site.append("in", timed(&words[60..]));
        eventually("it folded", async || state(&deployment, "counts").await == (Some(151), 49)).await;
    })
    .await;
    assert_eq!(counts(&deployment).await, "a=200");
}

async fn a_rebuild_repairs_all_history_and_the_run_goes_on(site: Site) {
    site.append("in", timed(&[(1, "ab"), (2, "ac"), (3, "b"), (3, "ad")]));
    site.run(&timed_words(|word| word)).await.unwrap().offline(&by(Method::Fold)).await.unwrap();
    let fixed = site.deploy(&timed_words(|word| &word[..1]));
    let changes =
        fixed.offline(&Offline { dry_run: true, ..by(Method::Rebuild) }).await.unwrap().remove(0).changes.unwrap();
    assert_eq!(changes.keys, 4);
    let examples = serde_json::to_value(changes.examples).unwrap();
    assert!(examples.as_array().unwrap().contains(&json!({"key": "a", "before": null, "after": 3})), "{examples}");
    assert_eq!(counts(&fixed).await, "ab=1 ac=1 ad=1 b=1");

    fixed.offline(&by(Method::Rebuild)).await.unwrap();
    assert_eq!(counts(&fixed).await, "a=3 b=1");
    for (minute, wanted) in [(3, "a=4 b=1"), (4, "a=5 b=1"), (7, "a=6 b=1")] {
        site.append("in", timed(&[(minute, "az")]));
        finish(&fixed).await.unwrap();
        fixed.offline(&by(Method::Recompute)).await.unwrap();
        assert_eq!(counts(&fixed).await, wanted);
    }
    fixed.offline(&Offline { until: Some(at(0)), ..by(Method::Rebuild) }).await.unwrap();
    assert_eq!((counts(&fixed).await, state(&fixed, "counts").await), ("a=6 b=1".into(), (Some(7), 1)));
}

async fn a_rebuild_fills_an_added_store(site: Site) {
    site.append("in", "a b\n");
    site.run(&wordcount()).await.unwrap();
    site.append("later", "a\n");
    let deployment = site.deploy_with(&with_second_store(false), |settings| settings.until_end = false);
    during(&deployment, async {
        await_counts(&deployment, "a=2 b=1").await;
        deployment.offline(&by(Method::Recompute)).await.unwrap();
        assert_fails(try_dump(&deployment, "added").await, "incomplete");
        deployment.offline(&by(Method::Rebuild)).await.unwrap();
        assert_eq!(dump(&deployment, "added").await, dump(&deployment, "counts").await);
    })
    .await;
}

#[tokio::test]
async fn a_store_that_starts_now_is_rebuilt_from_then_on() {
    let site = Site::embedded();
    site.append("in", "a\n");
    site.run(&wordcount()).await.unwrap();
    site.append("in", "b\n");
    let deployment = site.run(&with_second_store(true)).await.unwrap();
    deployment.offline(&by(Method::Rebuild)).await.unwrap();
    assert_eq!(dump(&deployment, "added").await, expected(&wordcount(), "lines", ["b"], "counts"));
}

#[tokio::test]
async fn only_a_rebuild_makes_an_added_store_whole() {
    let (site, lines) = (Site::embedded(), |minutes: [i64; 2]| lines(minutes.map(|minute| view("a", minute * MINUTE))));
    let renamed = Plan::new(|t| {
        let times = t.spout("events", json(|event: &serde_json::Value| event["event_time"].as_i64().unwrap()));
        times.map(|_| ("a", 1u64)).sum_by_key(t.store("counts", Batcher::minutes(1)));
    });
    site.append("finished", lines([0, 1]));
    site.run(&adstats()).await.unwrap();
    site.append("next", lines([2, 3]));
    let deployment = site.run(&renamed.unwrap()).await.unwrap();
    assert_eq!(deployment.offline(&by(Method::Fold)).await.unwrap().len(), 1);
    assert_fails(try_dump(&deployment, "counts").await, "incomplete");
    deployment.offline(&by(Method::Rebuild)).await.unwrap();
    assert_eq!(counts(&deployment).await, "a=4");
}

async fn a_rebuild_beside_a_live_run_covers_its_open_batch_too(site: Site) {
    site.append("in", timed(&[(1, "ab"), (2, "ac")]));
    site.run(&timed_words(|word| word)).await.unwrap();
    site.append("in", timed(&[(2, "ad")]));
    let fixed = site.deploy_with(&timed_words(|word| &word[..1]), |settings| settings.until_end = false);
    during(&fixed, async {
        await_counts(&fixed, "a=1 ab=1 ac=1").await;
        fixed.offline(&by(Method::Rebuild)).await.unwrap();
        assert_eq!(counts(&fixed).await, "a=3");
        site.append("in", timed(&[(2, "ae")]));
        await_counts(&fixed, "a=4").await;
    })
    .await;
}

async fn dead_letters_are_skipped_and_new_ones_are_published(site: Site) {
    site.append("in", timed(&[(1, "a"), (1, "é"), (1, "")]) + "no time\n" + &timed(&[(2, "b")]));
    site.run(&timed_words(|word| if word.is_empty() { panic!("empty") } else { word })).await.unwrap();
    let changed = site.deploy(&timed_words(|word| if word == "é" { panic!("accent") } else { word }));
    assert_eq!(changed.offline(&by(Method::Recompute)).await.unwrap()[0].new_dead_letters, 1);
    assert_eq!(counts(&changed).await, "a=1 b=1");
    let stores =
        async |deployment| dead_letters(deployment).await.into_iter().map(|letter| letter.store).collect::<Vec<_>>();
    assert_eq!(stores(&changed).await, [None, None, Some("counts".into())]);

    assert_fails(site.deploy(&timed_words(|_| panic!("broken"))).offline(&by(Method::Rebuild)).await, "broken");
    assert_eq!(counts(&changed).await, "a=1 b=1");
    let mended = site.deploy(&timed_words(|word| word));
    mended.offline(&by(Method::Rebuild)).await.unwrap();
    assert_eq!((counts(&mended).await, stores(&mended).await), ("a=1 b=1 é=1".into(), vec![None, None]));
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_rebuild_refuses_if_input_has_expired() {
    let (site, topic) = (Site::embedded(), Topic::new(1).await);
    topic.send(timed(&[(1, "a"), (2, "a"), (3, "a")]).lines());
    let deployment = site.deploy_with(&timed_words(|word| word), |settings| _ = settings.spouts.bind(&topic.url()));
    finish(&deployment).await.unwrap();
    topic.expire(rdkafka::Offset::Offset(1)).await;
    assert_fails(deployment.offline(&by(Method::Rebuild)).await, "no longer has offset 0");
    assert_eq!(counts(&deployment).await, "a=3");
}

#[tokio::test]
async fn the_command_says_what_it_does_and_can_repeat() {
    let site = Site::embedded();
    let call = |args: &[&str]| site.call("adstats", &[args, &["--spout", "input"]].concat());
    call(&["offline"]).fails("`run` it first");
    site.append("in", lines([view("a", 0), view("a", MINUTE)]));
    call(&["run", "--until-end"]).ok();
    assert_says(
        call(&["offline", "--dry-run"]).ok().err,
        "would cover 1 record before 1970-01-01T00:01:00Z; would drop 1 online batch",
    );
    assert_eq!(call(&["offline"]).ok().json()[0]["frontier"], 1);
    assert_says(call(&["offline"]).ok().err, "nothing to do");
    call(&["offline", "--history", "input", "--until", "2020-01-01"]).fails("is not declared `.with_file_history()`");

    let mut repeating = site.spawn("adstats", &["offline", "--every", "100ms", "--spout", "input"]);
    site.append("in", lines([view("a", 5 * MINUTE)]));
    call(&["run", "--until-end"]).ok();
    repeating.await_log("before 1970-01-01T00:05:00Z").await;
    repeating.signal(nix::sys::signal::Signal::SIGTERM);
    assert!(repeating.end().await.success());
}

on_both_stores!(
    complete_batches_move_into_the_snapshot,
    a_run_folds_by_itself_and_keeps_the_last_batches,
    a_rebuild_repairs_all_history_and_the_run_goes_on,
    a_rebuild_fills_an_added_store,
    a_rebuild_beside_a_live_run_covers_its_open_batch_too,
    dead_letters_are_skipped_and_new_ones_are_published,
);
