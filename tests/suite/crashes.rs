//! Totals stay exact through kills, other worker counts and old instances that wake up.

use std::time::Duration;

use nix::sys::signal::Signal;
use tokio::time::sleep;

use crate::support::kafka::Topic;
use crate::support::process::Running;
use crate::support::*;

async fn owner(site: &Site) -> Option<u32> {
    site.deploy_with(&adstats(), |settings| settings.spouts.default = None)
        .status()
        .await
        .ok()?
        .owner
        .map(|owner| owner.pid)
}

async fn await_owner(site: &Site, instance: &Running) {
    eventually("the instance took over", async || owner(site).await == Some(instance.child.id())).await;
}

/// Each round adds input, starts an instance, and ends it at a random moment of its work.
async fn survive(site: &Site, spout: &str, ledger: &str, rounds: usize, add: impl Fn(&[String])) {
    let seed = seed();
    let mut random = fastrand::Rng::with_seed(seed);
    let views = messy_views(&mut random, 8000 * rounds as i64);
    let reader = site.deploy_with(&adstats(), |settings| {
        settings.spouts.default = None;
        settings.ledger = ledger.parse().ok();
    });
    let (mut sleeper, mut cut_short, mut fenced) = (None::<Running>, 0, 0);
    for (round, more) in views.chunks(8000).enumerate() {
        add(more);
        let (workers, cache) = (random.u8(1..=4).to_string(), ["16KiB", "64MiB"][random.usize(..2)]);
        let args = [
            "run",
            "--spout",
            spout,
            "--ledger",
            ledger,
            "--workers",
            &workers,
            "--cache-size",
            cache,
            "--epoch",
            "2ms",
        ];
        let mut instance = site.spawn("adstats", &args);
        let records = async || {
            reader.status().await.map_or(0, |status| status.spouts.get("events").map_or(0, |spout| spout.records))
        };
        let before = records().await;
        // An instance that was paused inside an SQLite transaction holds up all others until it wakes.
        eventually("the instance made progress", async || {
            records().await > before || instance.log().contains("write lock")
        })
        .await;
        sleeper.iter().for_each(|old| old.signal(Signal::SIGCONT));
        sleep(Duration::from_millis(random.u64(..40))).await;
        assert!(!instance.has_ended() || sleeper.is_some(), "seed {seed}: {}", instance.log());
        if let Some(mut old) = sleeper.take().filter(|_| !instance.log().contains("write lock")) {
            fenced += 1;
            assert!(!old.end().await.success());
            assert_says(old.log(), "another instance has taken this deployment over");
        }
        if round % 4 == 1 {
            instance.signal(Signal::SIGSTOP);
            sleeper = Some(instance);
        } else {
            drop(instance);
        }
        cut_short += usize::from(records().await < 8000 * (round as u64 + 1));
    }
    drop(sleeper);
    assert!(fenced > 0 || site.is_embedded(), "seed {seed}: no old instance woke after a takeover");
    assert!(cut_short > 0, "seed {seed}: no instance was stopped in the middle of its work");
    site.call("adstats", &["run", "--until-end", "--spout", spout, "--ledger", ledger]).ok();
    assert!(
        dump(&reader, "views").await == expected(&adstats(), "events", &views, "views"),
        "seed {seed}: the totals differ"
    );
    assert_eq!(dead_letters(&reader).await.len(), views.iter().filter(|view| view.starts_with("garbage")).count());
}

fn into_files(site: &Site) -> impl Fn(&[String]) {
    |views| views.chunks(2700).enumerate().for_each(|(file, views)| site.append(&file.to_string(), lines(views)))
}

#[tokio::test]
async fn kills_and_pauses_leave_the_embedded_store_exact() {
    let site = Site::embedded();
    survive(&site, "input", &site.store, 12, into_files(&site)).await;
}

#[tokio::test]
async fn kills_and_pauses_leave_a_store_apart_from_its_ledger_exact() {
    let site = Site::embedded();
    survive(&site, "input", site.path("ledger").to_str().unwrap(), 12, into_files(&site)).await;
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn kills_and_pauses_leave_cassandra_exact() {
    let (site, topic) = (Site::cassandra().await, Topic::new(3).await);
    survive(&site, &topic.url(), &site.store, 12, |views| topic.send(views)).await;
}

async fn a_standby_waits_for_an_idle_owner_and_takes_over_when_it_leaves(site: Site) {
    site.append("in", lines([view("a", 1)]));
    let mut first = site.spawn("adstats", &["run", "--spout", "input"]);
    await_owner(&site, &first).await;
    let second = site.spawn("adstats", &["run", "--spout", "input"]);
    second.await_log("standing by").await;
    sleep(Duration::from_secs(4)).await;
    assert_eq!(owner(&site).await, Some(first.child.id()));

    first.signal(Signal::SIGTERM);
    assert!(first.end().await.success());
    await_owner(&site, &second).await;
    site.append("in", lines([view("a", 2)]));
    let reader = site.deploy(&adstats());
    eventually("both were counted", async || dump(&reader, "views").await.first().is_some_and(|row| row.value == "2"))
        .await;
}

on_both_stores!(a_standby_waits_for_an_idle_owner_and_takes_over_when_it_leaves);
