//! Retrying dead letters, forgetting keys, expiring windows, deleting stores and accepting loss.

use std::time::Duration;

use futures::TryStreamExt;
use rdkafka::Offset;
use summerhouse::testing::Harness;
use summerhouse::*;

use crate::support::kafka::Topic;
use crate::support::*;

/// Counts `[word, time]`, and fails on the word `refused`.
fn words(refused: &'static str) -> Plan {
    Plan::new(|t| {
        let words = t.spout("words", json(|(_, time): &(&str, i64)| *time)).keys();
        let counts = words
            .try_map(move |word| if word == refused { Err("refused") } else { Ok(word) })
            .count(t.store("counts", Batcher::seconds(1)));
        counts.top(1, |word, count| (0, word, count), t.view("best"));
    })
    .unwrap()
}

fn timed(words: &str, first: i64) -> String {
    lines(words.split(' ').zip(first..).map(|(word, second)| format!(r#"["{word}",{}]"#, second * 1000)))
}

fn live(site: &Site, plan: &Plan) -> Deployment {
    site.deploy_with(plan, |settings| settings.until_end = false)
}

async fn holds_in_every_offline_state(deployment: &Deployment, wanted: &str) {
    for method in [Method::Recompute, Method::Rebuild, Method::Fold, Method::Rebuild] {
        deployment.offline(&by(method)).await.unwrap();
        assert_eq!(counts(deployment).await, wanted, "after {method:?}");
    }
}

async fn a_retried_letter_counts_once_and_a_discarded_one_never(site: Site) {
    site.append("words", timed("a b a b b", 0) + "garbage\n");
    let broken = site.run(&words("b")).await.unwrap();
    assert_eq!(broken.settle_dead_letters(Settlement::Retry, |letter| letter.offset < 20).await.unwrap(), 1);
    finish(&broken).await.unwrap();
    let letters = dead_letters(&broken).await;
    assert_eq!(
        (letters.len(), &letters[3].source[..], counts(&broken).await),
        (4, "retried dead letters", "a=2".into())
    );

    let mended = live(&site, &words(""));
    during(&mended, async {
        assert_eq!(
            mended.settle_dead_letters(Settlement::Discard, |letter| letter.id == letters[0].id).await.unwrap(),
            1
        );
        let retry = || mended.settle_dead_letters(Settlement::Retry, |letter| letter.reason.contains("refused"));
        let rivals = futures::future::try_join_all([retry(), retry(), retry()]).await.unwrap();
        assert_eq!(rivals.iter().sum::<u64>(), 2);
        site.append("words", timed("c", 9));
        await_counts(&mended, "a=2 b=2 c=1").await;
        holds_in_every_offline_state(&mended, "a=2 b=2 c=1").await;
    })
    .await;
    assert_eq!(dead_letters(&site.run(&words("")).await.unwrap()).await, letters[2..3]);
    assert_eq!(counts(&mended).await, "a=2 b=2 c=1");
}

async fn a_forgotten_key_stays_gone_and_then_counts_afresh(site: Site) {
    site.append("words", timed("secret a secret secret", 0));
    let deployment = site
        .deploy_with(&words(""), |it| (it.until_end, it.archive) = (false, Some(Place::Path(site.path("archive")))));
    during(&deployment, async {
        await_counts(&deployment, "a=1 secret=3").await;
        deployment.offline(&Offline { until: Some(at(1500)), ..Offline::default() }).await.unwrap();
        let Erased { totals, remains, .. } = deployment.forget("counts", &["secret", "unknown"]).await.unwrap();
        assert_eq!((totals, counts(&deployment).await), (1, "a=1".into()));
        assert!(
            matches!(
                &remains[..],
                [Remains::Input { from: 0, to: 56, .. }, Remains::Archive { place: Some(_) }, Remains::Store { .. }]
            ),
            "{remains:?}"
        );
        eventually("the view forgot", async || {
            dump(&deployment, "best").await[0].value == r#"[{"key":"a","value":1}]"#
        })
        .await;
        holds_in_every_offline_state(&deployment, "a=1").await;

        site.append("words", timed("secret a", 0));
        await_counts(&deployment, "a=2 secret=1").await;
        holds_in_every_offline_state(&deployment, "a=2 secret=1").await;
    })
    .await;
    deployment.forget("counts", &["a"]).await.unwrap();
    holds_in_every_offline_state(&deployment, "secret=1").await;
    assert_fails(deployment.forget("best", &["0"]).await, "is a view");
}

fn retaining(t: &Topology<'_>) {
    let words = t.spout("words", json(|(_, time): &(&str, i64)| *time)).keys();
    let window = Window::hopping(Duration::from_secs(20), Duration::from_secs(10));
    words
        .clone()
        .window(window)
        .count(t.store("recent", Batcher::seconds(10)).retain(Duration::from_secs(100)))
        .totals()
        .write(t.beam("totals").optional());
    words.count(t.store("counts", Batcher::seconds(10)));
}

async fn old_windows_expire_and_nothing_else_does(site: Site) {
    let deployment = live(&site, &Plan::new(retaining).unwrap());
    let recent = async || {
        Vec::from_iter(
            try_dump(&deployment, "recent")
                .await
                .unwrap_or_default()
                .iter()
                .map(|row| (row.window.unwrap().millis() / 1000, row.value.clone())),
        )
    };
    let due = |first: i64| {
        Vec::from_iter((first..=290).step_by(10).map(|start| (start, if start < 290 { "20" } else { "10" }.to_owned())))
    };
    site.append("words", timed(&["a"; 300].join(" "), 0));
    during(&deployment, async {
        eventually("old windows expired", async || recent().await == due(180)).await;
        site.append("words", timed("a", 5));
        await_counts(&deployment, "a=301").await;
        deployment.offline(&by(Method::Rebuild)).await.unwrap();
        assert_eq!((recent().await, counts(&deployment).await), (due(180), "a=301".into()));
    })
    .await;
}

#[test]
fn a_late_event_announces_no_part_of_an_expired_window() -> Result<()> {
    let mut harness = Harness::new(retaining)?;
    harness.feed("words", timed("a", 0).lines().chain(timed("a", 900).lines()))?;
    let announced = harness.beam("totals")?;
    harness.feed("words", timed("a", 1).lines())?;
    assert_eq!((harness.beam("totals")?, harness.dump("recent")?.len()), (announced, 2));
    let timeless = Plan::new(|t| _ = t.spout("s", text()).count(t.store("s", Batcher::hours(1)).retain(Duration::MAX)));
    assert_fails(timeless, "`retain` needs windows");
    Ok(())
}

async fn a_removed_store_is_kept_until_it_is_deleted_by_name(site: Site) {
    let without =
        Plan::new(|t| _ = t.spout("words", text()).count(t.store("lines", Batcher::hours(1)).starting_now())).unwrap();
    site.append("words", timed("a b", 0));
    let first = site.run(&words("")).await.unwrap();
    first.offline(&Offline::default()).await.unwrap();
    let second = live(&site, &without);
    assert_fails(second.delete_store("counts", None).await, "is in use");
    site.append("words", timed("a", 2));
    during(&second, async {
        eventually("it ran", async || try_dump(&second, "lines").await.is_ok_and(|rows| rows.len() == 1)).await;
        assert_eq!(counts(&first).await, "a=1 b=1");
        for name in ["counts", "best", "counts"] {
            second.delete_store(name, None).await.unwrap();
        }
        assert_fails(try_dump(&first, "counts").await, "no run has created");
        assert!(second.check().await.unwrap().findings.iter().all(|finding| finding.name != "counts"));
        assert_fails(second.delete_store("typo", None).await, "never had");
    })
    .await;
    let third = site.run(&words("")).await.unwrap();
    assert_fails(try_dump(&third, "counts").await, "incomplete");
    finish(&third).await.unwrap();
    third.offline(&by(Method::Rebuild)).await.unwrap();
    assert_eq!(counts(&third).await, "a=2 b=1");
}

async fn boundaries_are_swept_once_no_store_needs_them(site: Site) {
    let plan = Plan::new(|t| {
        let words = t.spout("words", json(|(_, time): &(&str, i64)| *time)).keys();
        words.clone().count(t.store("counts", Batcher::minutes(1)));
        words.count(t.store("ever", Batcher::unit()));
    })
    .unwrap();
    site.append("words", lines((0..600).map(|minute| format!(r#"["a",{}]"#, minute * 60_000))));
    let deployment = site.run(&plan).await.unwrap();
    let boundaries = site.database().await.ledger.list("boundaries/0", &[], 256).await.unwrap().len();
    assert_eq!(boundaries, 60, "those of the watermark's hour are left");
    for method in [Method::Recompute, Method::Rebuild] {
        deployment.offline(&by(method)).await.unwrap();
        assert_eq!((counts(&deployment).await, &dump(&deployment, "ever").await[0].value[..]), ("a=600".into(), "600"));
    }
}

async fn a_discard_erases_every_try_at_a_record(site: Site) {
    site.append("words", timed("a secret", 0));
    let deployment = site.run(&words("secret")).await.unwrap();
    let copies = async || {
        let (ledger, mut copies) = (site.database().await.ledger, 0);
        for shelf in ["dead-letters/0", "dead-letters/1", "retried/words"] {
            let entries = ledger.list(shelf, &[], 256).await.unwrap();
            copies += entries.iter().filter(|entry| String::from_utf8_lossy(&entry.value).contains("secret")).count();
        }
        copies
    };
    for (settlement, left) in [(Settlement::Retry, 3), (Settlement::Retry, 5), (Settlement::Discard, 0)] {
        assert_eq!(deployment.settle_dead_letters(settlement, |_| true).await.unwrap(), 1);
        finish(&deployment).await.unwrap();
        assert_eq!(copies().await, left);
    }
    holds_in_every_offline_state(&site.run(&words("")).await.unwrap(), "a=1").await;
}

async fn a_run_finishes_a_retry_that_was_interrupted(site: Site) {
    site.append("words", timed(&["a b"; 600].join(" "), 0));
    let broken = site.run(&words("b")).await.unwrap();
    let ledger = site.database().await.ledger;
    let has_begun = async { while ledger.list("settled-dead-letters/0", &[], 1).await.unwrap().is_empty() {} };
    tokio::select! {
        _ = broken.settle_dead_letters(Settlement::Retry, |_| true) => panic!("it was not interrupted"),
        () = has_begun => {}
    }
    let mended = site.run(&words("")).await.unwrap();
    assert_eq!((counts(&mended).await, dead_letters(&mended).await.len()), ("a=600 b=600".into(), 0));
}

#[tokio::test]
async fn a_check_says_which_windows_a_new_retention_deletes() {
    let plan = |seconds| {
        Plan::new(|t| {
            let words = t.spout("words", json(|(_, time): &(&str, i64)| *time)).keys().window(Tumbling::seconds(10));
            words.count(t.store("counts", Batcher::seconds(10)).retain(Duration::from_secs(seconds)));
        })
    };
    let site = Site::embedded();
    site.append("words", timed(&["a"; 301].join(" "), 0));
    site.run(&plan(200).unwrap()).await.unwrap();
    for (seconds, advice) in [(200, ""), (60, "it deletes its windows before 1970-01-01T00:04:00Z for good")] {
        assert_eq!(site.deploy(&plan(seconds).unwrap()).check().await.unwrap().findings[1].advice, advice);
    }
}

#[test]
fn a_removed_store_is_deleted_at_the_place_that_is_named_for_it() {
    let site = Site::embedded();
    site.append("events", lines([view("a", 0)]));
    let places = ["--store", "views=elsewhere", "--ledger", &site.store, "--spout", "input"];
    site.call("adstats", &[&["run", "--until-end"], &places[..]].concat()).ok();
    std::fs::write(site.path("book"), "word\n").unwrap();
    site.call("wordcount", &["run", "--until-end", "--spout", "book"]).ok();
    site.call("wordcount", &["delete-store", "views"]).fails("is not there");
    site.call("wordcount", &["delete-store", "views", "--store", "views=elsewhere"]).ok();
    site.call("adstats", &[&["dump", "views"], &places[..]].concat()).fails("no run has created");
}

on_both_stores!(
    a_discard_erases_every_try_at_a_record,
    a_run_finishes_a_retry_that_was_interrupted,
    a_retried_letter_counts_once_and_a_discarded_one_never,
    a_forgotten_key_stays_gone_and_then_counts_afresh,
    old_windows_expire_and_nothing_else_does,
    a_removed_store_is_kept_until_it_is_deleted_by_name,
    boundaries_are_swept_once_no_store_needs_them,
);

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn what_is_forgotten_expired_or_deleted_is_in_no_row_of_cassandra() {
    let keyspace = fresh_name().replace('-', "_");
    let site = Site { store: format!("cassandra://{}/{keyspace}", host()), ..Site::embedded() };
    let session = scylla::client::session_builder::SessionBuilder::new().known_node(host()).build().await.unwrap();
    let rows_with = async |word: &str| {
        let rows = session.query_iter(format!("SELECT key FROM {keyspace}.cells"), ()).await.unwrap();
        let keys: Vec<(Vec<u8>,)> = rows.rows_stream().unwrap().try_collect().await.unwrap();
        keys.iter().filter(|(key,)| String::from_utf8_lossy(key).contains(word)).count()
    };
    site.append("words", timed("old", 0) + &timed("new secret", 900));
    let deployment = site.run(&Plan::new(retaining).unwrap()).await.unwrap();
    assert_eq!([rows_with("old").await, rows_with("secret").await], [1, 2]);
    for store in ["recent", "counts"] {
        deployment.forget(store, &["secret"]).await.unwrap();
    }
    assert_eq!([rows_with("new").await, rows_with("secret").await], [2, 0]);
    let emptied = Plan::new(|t| _ = t.spout("words", text()).count(t.store("none", Batcher::unit()))).unwrap();
    site.run(&emptied).await.unwrap().delete_store("counts", None).await.unwrap();
    assert_eq!([rows_with("old").await, rows_with("new").await], [0, 1]);
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn an_accepted_gap_is_recorded_and_the_run_goes_on() {
    let (site, topic) = (Site::cassandra().await, Topic::new(1).await);
    let call = |args: &[&str]| site.call("wordcount", &[args, &["--spout", &topic.url()]].concat());
    topic.send(["a"]);
    call(&["run", "--until-end"]).ok();
    topic.send(["lost", "lost"]);
    topic.expire(Offset::End).await;
    call(&["run", "--until-end"]).fails("--accept-loss");
    call(&["run", "--until-end", "--accept-loss"]).ok();
    topic.send(["a"]);
    call(&["run", "--until-end"]).ok();
    assert_eq!(counts(&site.deploy(&wordcount())).await, "a=2");
    let gaps = &call(&["status", "--json"]).ok().json()[0]["gaps"];
    assert_eq!((gaps.as_array().unwrap().len(), &gaps[0]["from"], &gaps[0]["to"]), (1, &1.into(), &3.into()));
    assert_says(call(&["status"]).ok().out, "offsets 1 to 2");
}

#[test]
fn the_commands_retry_discard_and_forget() {
    let site = Site::embedded();
    let call = |args: &[&str]| site.call("adstats", &[args, &["--spout", "input"]].concat());
    site.append("events", lines([view("a", 0), "first".into(), view("b", 0), "{}".into()]));
    call(&["run", "--until-end"]).ok();
    let letters = call(&["dead-letters", "--reason", "not one JSON"]).ok().json();
    let (1, id) = (letters.len(), letters[0]["id"].as_str().unwrap()) else { panic!("{letters:?}") };
    call(&["dead-letters", "--of-spout", "typo"]).fails("no spout `typo`");
    call(&["dead-letters", "discard"]).fails("say which");
    assert_says(call(&["dead-letters", "discard", id]).ok().err, "discarded 1 dead letter");
    call(&["dead-letters", "retry", id]).fails("there is no dead letter");
    assert_says(call(&["dead-letters", "retry", "--all"]).ok().err, "retried 1 dead letter");
    assert_eq!(call(&["dead-letters"]).ok().out, "");
    call(&["run", "--until-end"]).ok();
    assert_eq!(call(&["dead-letters"]).ok().json()[0]["payload"], "{}");

    let remains = call(&["forget", "views", "a"]).ok().json();
    assert_eq!(Vec::from_iter(remains.iter().map(|place| &place["in"])), ["input", "input", "dead_letters"]);
    assert_eq!(Vec::from_iter(call(&["dump", "views"]).ok().json().iter().map(|row| &row["key"])), ["b"]);
    call(&["delete-store", "views"]).fails("is in use");
}
