//! Lookups in tables, services and stores, and joins of two streams.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use rdkafka::producer::{BaseRecord, Producer};
use summerhouse::testing::{Fed, Harness};
use summerhouse::*;

use crate::support::kafka::{PATIENCE, Topic};
use crate::support::*;

/// Counts each line under what the table makes of it.
fn by_team(t: &Topology<'_>) {
    let teams = t.table("teams", json(untimed()), |(player, team): (&str, String)| (player, team));
    let teams = t.spout("lines", text()).lookup(teams).map(|(_, team)| team.map_or("none", String::as_str));
    teams.count(t.store("counts", Batcher::hours(1)));
}

/// Adds `player` until it counts under `team`.
async fn await_team(site: &Site, deployment: &Deployment, player: &str, team: &str) {
    eventually(&format!("{player} played for {team}"), async || {
        site.append("lines", format!("{player}\n"));
        counts(deployment).await.contains(team)
    })
    .await;
}

#[tokio::test]
async fn a_file_table_is_loaded_first_and_read_again_when_it_is_edited() {
    let site = Site::embedded();
    let save = |text: &str| std::fs::write(site.path("teams"), text).unwrap();
    save(
        &(lines((0..30_000).map(|filler| format!(r#"["{filler}","x"]"#)))
            + "[\"bob\",\"red\"]\r\n\r\n[\"ann\",\"red\"]"),
    );
    site.append("lines", "ann\nbob\n");
    let deployment = site.deploy_with(&Plan::new(by_team).unwrap(), |settings| {
        (settings.until_end, settings.tables.default) = (false, Some(Place::Path(site.path("teams"))));
    });
    during(&deployment, async {
        await_counts(&deployment, "red=2").await;
        tokio::time::sleep(Duration::from_millis(1200)).await;
        site.append("lines", "bob\n");
        await_counts(&deployment, "red=3").await;
        site.append("../teams", "\n[\"cy\",\"ash\"]\n");
        await_team(&site, &deployment, "cy", "ash").await;
        save(r#"["ann","tan"]"#);
        await_team(&site, &deployment, "ann", "tan").await;
        save(r#"["ann","sky"]"#);
        await_team(&site, &deployment, "ann", "sky").await;
        await_team(&site, &deployment, "bob", "none").await;
    })
    .await;
    save("[\"ann\",\"red\"]\n[\"bob\"]\n");
    assert_fails(finish(&deployment).await, "table `teams` has 1 bad row(s); the first, at offset 14");
    assert_fails(site.run(&Plan::new(by_team).unwrap()).await, "pass --table teams=PATH");
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_topic_table_is_loaded_first_and_follows_updates_and_tombstones() {
    let (site, topic) = (Site::embedded(), Topic::new(3).await);
    let producer = topic.producer(&[]);
    let send = |player: &str, row: Option<&str>| {
        producer.send(BaseRecord { payload: row, ..BaseRecord::to(&topic.name).key(player) }).unwrap();
        producer.flush(PATIENCE).unwrap();
    };
    topic.send((0..30_000).map(|filler| format!(r#"["{filler}","x"]"#)));
    for (key, row) in [("ann", "mended later"), ("ann", r#"["ann","red"]"#), ("bob", r#"["bob","red"]"#)] {
        send(key, Some(row));
    }
    site.append("lines", "ann\nbob\n");
    let deployment = site.deploy_with(&Plan::new(by_team).unwrap(), |settings| {
        (settings.until_end, settings.tables.default) = (false, Some(topic.url().parse().unwrap()));
    });
    during(&deployment, async {
        await_counts(&deployment, "red=2").await;
        send("ann", Some(r#"["ann","tan"]"#));
        await_team(&site, &deployment, "ann", "tan").await;
        send("bob", None);
        await_team(&site, &deployment, "bob", "none").await;
    })
    .await;
}

#[test]
fn an_offline_run_sees_the_table_as_it_is_now_and_a_fold_does_not() -> Result<()> {
    for (method, team) in [(Method::Fold, "red"), (Method::Recompute, "tan")] {
        let mut harness = Harness::new(by_team)?;
        harness.feed("teams", [r#"["ann","red"]"#])?;
        harness.feed("lines", [Fed::from("ann").at(at(0)), Fed::from("bob")])?;
        harness.feed("teams", [r#"["ann","tan"]"#])?;
        harness.offline(method)?;
        assert_eq!((harness.get("counts", team)?, harness.dump("counts")?.len()), (1.into(), 2));
    }
    Ok(())
}

#[test]
fn lookups_that_cannot_work_are_refused() -> Result<()> {
    let refused = |build: fn(&Topology<'_>), problem| assert_fails(Plan::new(build), problem);
    refused(
        |t| t.spout("s", text()).lookup(t.table("t", json(untimed()), |row: (u64, u64)| row)).write(t.beam("b")),
        "keys of string would never be found",
    );
    refused(|t| t.spout("s", text()).lookup(t.stored::<u64>("typo")).write(t.beam("b")), "no store `typo`");
    refused(
        |t| _ = t.spout("s", text()).lookup(t.stored::<i64>("c")).keys().count(t.store("c", Batcher::unit())),
        "another value type: u64",
    );

    let mut harness = Harness::new(by_team)?;
    harness.settings().table_size = 10_000;
    harness.feed("teams", (0..1000).map(|_| Fed::from(r#"["ann","red"]"#).key("ann")))?;
    harness.feed("teams", (0..1000).map(|player| format!(r#"["{player}","red"]"#)))?;
    assert_fails(harness.run(), "table `teams` exceeds --table-size");
    Ok(())
}

#[test]
fn a_service_is_asked_in_batches_once_a_key_and_its_outage_loses_nothing() -> Result<()> {
    let (calls, inspected) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(0)));
    let (log, seen) = (Arc::clone(&calls), Arc::clone(&inspected));
    let limits = ServiceLimits { keys_per_call: 100, timeout: Duration::from_millis(50), ..ServiceLimits::default() };
    let mut harness = Harness::new(|t| {
        let halves = t.service_within("halves", limits, move |keys: Vec<u64>| {
            log.lock().push(keys.len());
            let call = log.lock().len();
            async move {
                match call {
                    1 => Err("down"),
                    2 => std::future::pending().await,
                    _ => Ok(keys.into_iter().filter(|key| key % 2 == 0).map(|key| (key, key / 2))),
                }
            }
        });
        let numbers = t.spout("numbers", json(untimed::<u64>())).inspect(move |_| *seen.lock() += 1).counter("numbers");
        let shifted = numbers.lookup(halves).filter_map(|(_, half)| Some(half? + 1000));
        shifted.lookup(halves).map(|(_, half)| half.is_some()).count(t.store("found", Batcher::hours(1)));
    })?;
    harness.feed("numbers", (0..3000).map(|number| (number % 1000).to_string()))?;
    assert_eq!((harness.get("found", "true")?, harness.get("found", "false")?), (750.into(), 750.into()));
    assert_eq!((harness.dead_letters()?.len(), harness.counter("numbers")?, *inspected.lock()), (0, 3000, 3000));
    let calls = calls.lock();
    assert!(calls.len() <= 20 && calls.iter().all(|keys| *keys <= 100), "{calls:?}");
    assert_eq!(calls[2..].iter().sum::<usize>(), 1500);
    Ok(())
}

/// Each key has one partition, so its events come in order.
async fn joins_with_stores_match_a_scan_of_each_key(site: Site) {
    let plan = Plan::new(|t| {
        let events = t.spout("events", json(|event: &(u8, i64, i64)| event.2)).map(|(key, amount, _)| (key, amount));
        events.clone().filter_values(|amount| *amount > 0).sum_by_key(t.store("gains", Batcher::seconds(3)));
        let scaled = events
            .clone()
            .left_join(t.stored::<i64>("gains"))
            .map_values(|(amount, gains)| amount * gains.unwrap_or(&0));
        scaled.sum_by_key(t.store("scaled", Batcher::seconds(5)));
        // A balance that refuses to be overdrawn.
        let allowed = events
            .left_join(t.stored::<i64>("balance"))
            .filter_values(|(amount, balance)| amount + balance.unwrap_or(&0) >= 0);
        allowed.flat_map_values(|(amount, _)| [amount, 0]).sum_by_key(t.store("balance", Batcher::seconds(2)));
    })
    .unwrap();
    let (mut random, mut due) = (Rng::with_seed(seed()), BTreeMap::<&str, BTreeMap<u8, i64>>::new());
    for (round, method) in [Method::Recompute, Method::Rebuild, Method::Fold].into_iter().enumerate() {
        for index in 0..900 {
            let (key, amount) = (random.u8(..20), random.i64(-9..9));
            site.append(&format!("part{}", key % 3), format!("[{key},{amount},{}]\n", (round * 900 + index) * 10));
            let total = |store| due.get(store).and_then(|totals| totals.get(&key)).copied().unwrap_or(0);
            let adds = [
                ("gains", amount, amount > 0),
                ("scaled", amount * total("gains"), true),
                ("balance", amount, amount + total("balance") >= 0),
            ];
            adds.into_iter()
                .filter(|add| add.2)
                .for_each(|(store, add, _)| *due.entry(store).or_default().entry(key).or_default() += add);
        }
        let deployment = site.deploy_with(&plan, |settings| settings.cache_size = 1 << (10 + 5 * round));
        finish(&deployment).await.unwrap();
        deployment.offline(&by(method)).await.unwrap();
        for (store, totals) in &due {
            let rows =
                totals.iter().map(|(key, total)| Row { key: key.to_string(), window: None, value: total.to_string() });
            assert_eq!(dump(&deployment, store).await, sorted(rows.collect()), "{store}");
        }
        assert_fails(
            deployment.offline(&Offline { stores: vec!["balance".into()], ..by(Method::Rebuild) }).await,
            "cannot be rebuilt",
        );
    }
}

async fn two_streams_are_joined_once_across_restarts_and_rebuilds(site: Site) {
    let plan = Plan::new(|t| {
        let events = t.spout("events", json(|event: &(&str, &str, i64)| event.2));
        let side = |kind| events.clone().filter(move |event| event.0 == kind).map(|(_, ad, _)| (ad, ad));
        let pairs =
            side("shown").join(side("clicked"), Duration::from_secs(10), t.store("waiting", Batcher::seconds(5)));
        pairs.map(|(_, (ad, _))| ad).count(t.store("counts", Batcher::seconds(5)));
    })
    .unwrap();
    let rounds = [
        (r#"["clicked","a",9000] ["shown","b",0] ["shown","a",1000]"#, Method::Recompute, "a=1"),
        (r#"["clicked","b",10000] ["clicked","b",10001] ["shown","a",19000]"#, Method::Rebuild, "a=2 b=1"),
        (r#"["shown","c",900000] ["clicked","a",10000] ["clicked","c",900001]"#, Method::Recompute, "a=4 b=1 c=1"),
    ];
    for (events, method, wanted) in rounds {
        events.split(' ').enumerate().for_each(|(file, event)| site.append(&file.to_string(), format!("{event}\n")));
        let deployment = site.run(&plan).await.unwrap();
        assert_eq!(counts(&deployment).await, wanted);
        deployment.offline(&by(method)).await.unwrap();
        assert_eq!(counts(&deployment).await, wanted);
    }
}

/// So many misses have a worker scan the store, which fits its cache or does not.
async fn thousands_of_keys_find_their_totals_and_partners(site: Site) {
    let plan = Plan::new(|t| {
        let keys = t.spout("keys", json(|(_, time): &(u32, i64)| *time)).keys();
        let earlier = keys.clone().lookup(t.stored::<u64>("seen")).map(|(_, seen)| seen.unwrap_or(&0).to_string());
        let side = || keys.clone().map(|key| (key, ()));
        let pairs = side().join(side(), Duration::from_secs(10), t.store("waiting", Batcher::seconds(1)));
        earlier.count(t.store("counts", Batcher::seconds(1)));
        pairs.map(|_| "all").count(t.store("pairs", Batcher::seconds(1)));
        keys.count(t.store("seen", Batcher::seconds(1)));
    })
    .unwrap();
    let rounds = [
        (0..9000, 64 << 20, "0=9000", 0),
        (3000..12_000, 64 << 20, "0=12000 1=6000", 12_000),
        (6000..15_000, 5 << 20, "0=15000 1=9000 2=3000", 30_000),
    ];
    for (second, (keys, cache_size, wanted, pairs)) in rounds.into_iter().enumerate() {
        site.append("keys", lines(keys.map(|key| format!("[{key},{}]", second * 1000))));
        let deployment = site.deploy_with(&plan, |it| (it.cache_size, it.epoch) = (cache_size, Duration::from_secs(5)));
        finish(&deployment).await.unwrap();
        assert_eq!(counts(&deployment).await, wanted);
        let paired = async || dump(&deployment, "pairs").await.pop().map_or(0, |row| row.value.parse().unwrap());
        assert_eq!(paired().await, pairs);
        if second == 2 {
            site.deploy(&plan).offline(&by(Method::Rebuild)).await.unwrap();
            assert_eq!(paired().await, pairs);
        }
    }
}

on_both_stores!(
    thousands_of_keys_find_their_totals_and_partners,
    joins_with_stores_match_a_scan_of_each_key,
    two_streams_are_joined_once_across_restarts_and_rebuilds
);

fn clicks<'a>(t: &Topology<'a>, waiting: StoreSpec<'a>) -> Stream<'a, &'a str> {
    let events = |name| t.spout(name, json(|(_, time): &(&str, i64)| *time));
    events("shown").join(events("clicked"), Duration::from_secs(10), waiting).keys()
}

#[test]
fn a_rebuild_fills_a_join_that_was_added_late() -> Result<()> {
    let mut harness = Harness::new(|t| _ = t.spout("shown", text()).count(t.store("lines", Batcher::hours(1))))?;
    harness.feed("shown", [r#"["a",1000]"#])?;
    harness.redeploy(|t| {
        _ = clicks(t, t.store("waiting", Batcher::hours(1))).count(t.store("pairs", Batcher::hours(1)))
    })?;
    harness.feed("clicked", [r#"["a",2000]"#])?;
    harness.offline(Method::Rebuild)?;
    harness.feed("clicked", [r#"["a",3000]"#])?;
    assert_eq!(harness.get("pairs", "a")?, 2);
    Ok(())
}

#[test]
fn a_store_that_starts_late_after_a_join_keeps_its_pairs_through_a_rebuild() -> Result<()> {
    let hourly = || Batcher::hours(1);
    let mut harness = Harness::new(|t| _ = clicks(t, t.store("waiting", hourly())).count(t.store("all", hourly())))?;
    harness.feed("shown", [r#"["a",1000]"#])?;
    harness.redeploy(|t| {
        let clicks = clicks(t, t.store("waiting", hourly()));
        clicks.clone().count(t.store("all", hourly()));
        clicks.count(t.store("late", hourly()).starting_now());
    })?;
    harness.feed("clicked", [r#"["a",2000]"#])?;
    harness.offline(Method::Rebuild)?;
    assert_eq!((harness.get("all", "a")?, harness.get("late", "a")?), (1.into(), 1.into()));
    Ok(())
}

#[test]
fn a_join_lets_go_of_what_it_does_not_retain() -> Result<()> {
    let mut harness = Harness::new(|t| {
        let waiting = t.store("waiting", Batcher::seconds(10)).retain(Duration::from_secs(60));
        clicks(t, waiting).count(t.store("pairs", Batcher::hours(1)));
    })?;
    harness.feed("shown", [r#"["old",0]"#, r#"["new",500000]"#])?;
    harness.feed("clicked", [r#"["other",500000]"#])?;
    assert_eq!(harness.dump("waiting")?.len(), 2);
    harness.feed("clicked", [r#"["old",1]"#, r#"["new",500001]"#])?;
    assert_eq!(Vec::from_iter(harness.dump("pairs")?.into_iter().map(|row| row.key)), [r#""new""#]);
    let hasty = Plan::new(|t| {
        clicks(t, t.store("waiting", Batcher::seconds(10)).retain(Duration::from_secs(9))).write(t.beam("pairs"));
    });
    assert_fails(hasty, "for at least its `within`");
    Ok(())
}

#[test]
fn a_looked_up_value_that_reaches_another_branch_is_still_there() -> Result<()> {
    let mut harness = Harness::new(|t| {
        let lines = t.spout("lines", text());
        lines.clone().map(|line| (line, line.repeat(9))).sum_by_key(t.store("texts", Batcher::hours(1)));
        let shared = lines.map(|line| (line, std::rc::Rc::new(std::cell::Cell::new(""))));
        let found = shared.clone().left_join(t.stored::<String>("texts"));
        found.map_values(|(cell, text)| cell.set(text.map_or("", String::as_str))).write(t.beam("first"));
        shared.map(|(_, cell)| ("?".repeat(9), cell.get().to_owned())).write(t.beam("second"));
    })?;
    harness.feed("lines", ["a", "a"])?;
    assert_eq!(harness.beam("second")?[1], r#"["?????????","aaaaaaaaa"]"#);
    Ok(())
}

#[test]
fn a_key_that_a_service_cannot_take_is_not_found() -> Result<()> {
    let mut harness = Harness::new(|t| {
        let all = t.service("all", async |keys: Vec<u64>| Ok::<_, Error>(keys.into_iter().map(|key| (key, ()))));
        t.spout("numbers", json(untimed::<i64>()))
            .lookup(all)
            .map_values(|found| found.is_some())
            .write(t.beam("found"));
    })?;
    harness.feed("numbers", ["-1", "1"])?;
    assert_eq!(harness.beam("found")?, ["[-1,false]", "[1,true]"]);
    Ok(())
}

#[test]
fn a_store_that_lacks_its_earlier_input_cannot_be_looked_up() -> Result<()> {
    let mut harness = Harness::new(|t| _ = t.spout("lines", text()).count(t.store("old", Batcher::hours(1))))?;
    harness.feed("lines", ["a"])?;
    harness.redeploy(|t| {
        _ = t.spout("lines", text()).lookup(t.stored::<u64>("new")).keys().count(t.store("new", Batcher::hours(1)));
    })?;
    assert_fails(harness.run(), "deploy it without the lookup");
    Ok(())
}

#[test]
fn borrowed_bytes_are_refused_where_they_would_have_to_be_read_back() {
    let totals = Plan::new(|t| {
        let counts = t.spout("lines", text()).map(str::as_bytes).count(t.store("counts", Batcher::hours(1)));
        counts.totals().write(t.beam("totals"));
    });
    assert_fails(totals, "use an owned type");
    let join = Plan::new(|t| {
        let side = |name| t.spout(name, text()).map(|line| (0, line.as_bytes()));
        side("a").join(side("b"), Duration::from_secs(1), t.store("waiting", Batcher::hours(1))).write(t.beam("pairs"));
    });
    assert_fails(join, "use an owned type");
}

#[tokio::test]
async fn the_time_of_reading_on_another_branch_does_not_hinder_a_rebuild() {
    let plan = Plan::new(|t| {
        let lines = t.spout("lines", text());
        lines.clone().with_time().write(t.beam("stamped"));
        lines.count(t.store("counts", Batcher::hours(1)));
    });
    let site = Site::embedded();
    site.append("lines", "a\na\n");
    let deployment = site.deploy_with(&plan.unwrap(), |it| it.beams.default = Some(Place::Path(site.path("out"))));
    finish(&deployment).await.unwrap();
    assert_eq!(deployment.offline(&by(Method::Rebuild)).await.unwrap()[0].records, Some(2));
    assert_eq!(counts(&deployment).await, "a=2");
}
