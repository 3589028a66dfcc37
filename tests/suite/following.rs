//! Running totals, closed windows and views.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;
use summerhouse::testing::Harness;
use summerhouse::*;

use crate::support::*;

fn amounts<'a>(t: &Topology<'a>) -> Stream<'a, (&'a str, i64)> {
    t.spout("events", json(|event: &(&str, i64, i64)| event.2)).map(|(key, amount, _)| (key, amount))
}

fn events(events: &[(&str, i64, i64)]) -> Vec<String> {
    events.iter().map(|event| json!(event).to_string()).collect()
}

fn seconds<'a>(t: &Topology<'a>) -> Summed<'a, &'a str, i64> {
    amounts(t).window(Tumbling::seconds(1)).sum_by_key(t.store("sums", Batcher::seconds(2)))
}

fn brief(window: Closed<&str, i64>) -> String {
    format!("{}@{}={}{}", window.key, window.window.millis(), window.value, if window.correction { "!" } else { "" })
}

fn announced(harness: &mut Harness) -> Result<String> {
    Ok(harness.beam("closed")?.join(" ").replace('"', ""))
}

#[test]
fn a_window_closes_once_after_its_grace_and_is_then_corrected() -> Result<()> {
    let mut harness =
        Harness::new(|t| seconds(t).closed_after(Duration::from_millis(500)).map(brief).write(t.beam("closed")))?;
    harness.feed("events", events(&[("a", 1, 0), ("a", 2, 1499), ("a", 4, 999)]))?;
    assert_eq!(announced(&mut harness)?, "");
    harness.feed("events", events(&[("b", 1, 1500)]))?;
    harness.crash()?;
    harness.offline(Method::Rebuild)?;
    assert_eq!(announced(&mut harness)?, "a@0=5");
    harness.feed("events", events(&[("a", 8, 10), ("c", 1, 20), ("b", 1, 9000)]))?;
    assert_eq!(announced(&mut harness)?, "a@0=5 a@0=13! c@0=1! a@1000=2 b@1000=1");
    Ok(())
}

#[test]
fn a_session_that_grows_after_it_closed_comes_again_as_a_correction() -> Result<()> {
    let mut harness = Harness::new(|t| {
        let closed = amounts(t).sessions(Duration::from_secs(1)).sum_by_key(t.store("sums", Batcher::unit())).closed();
        closed.map(|it| (it.key, it.end.millis(), it.value.value, it.correction)).write(t.beam("closed"));
    })?;
    for round in [&[("a", 1, 0), ("b", 1, 1100)][..], &[("a", 2, 900)], &[("a", 4, 1800)], &[("c", 0, 9000)]] {
        harness.feed("events", events(round))?;
        harness.run()?;
    }
    assert_eq!(announced(&mut harness)?, "[a,1000,1,false] [b,2100,1,false] [a,2800,7,true]");
    Ok(())
}

#[test]
fn closing_that_is_added_later_announces_the_windows_still_open() -> Result<()> {
    let mut harness = Harness::new(|t| _ = seconds(t))?;
    harness.feed("events", events(&[("a", 1, 0), ("b", 2, 1000)]))?;
    harness.redeploy(|t| seconds(t).closed().map(brief).write(t.beam("closed")))?;
    harness.feed("events", events(&[("c", 1, 5000)]))?;
    assert_eq!(announced(&mut harness)?, "b@1000=2");
    Ok(())
}

#[test]
fn totals_cannot_go_to_druid_and_a_panic_in_them_commits_nothing() -> Result<()> {
    let druid = summerhouse::druid::Druid::new().dimensions(["key"]);
    assert_fails(Plan::new(|t| seconds(t).totals().write(t.beam("rows").druid(druid))), "Druid adds rows up");
    assert_fails(
        Plan::new(|t| amounts(t).sum_by_key(t.store("s", Batcher::unit())).closed().write(t.beam("b"))),
        "has none to close",
    );

    let mut harness = Harness::new(|t| seconds(t).totals().map(|total| 10 / total.value).write(t.beam("shares")))?;
    harness.feed("events", events(&[("a\"", 0, 0)]))?;
    assert_fails(harness.run(), r#"the total of "a\"" failed: panicked"#);
    harness.feed("events", events(&[("a\"", 5, 0)]))?;
    assert_eq!(harness.beam("shares")?, ["2"]);
    Ok(())
}

async fn more_windows_than_one_epoch_takes_close_once_each(site: Site) {
    let plan = Plan::new(|t| seconds(t).closed().map(|window| window.key).write(t.beam("closed"))).unwrap();
    let mut keys: Vec<String> = (0..22_000).map(|key| format!("\"{key}\"")).collect();
    // The first windows wait on the shelves. The others open among them, in the epoch in which all are due.
    let [first, others] =
        [&keys[1000..], &keys[..1000]].map(|keys| lines(keys.iter().map(|key| format!("[{key},1,0]"))));
    for events in [first, others + "[\"last\",1,1000]\n", String::new()] {
        site.append("events", events);
        finish(&site.deploy_with(&plan, |settings| settings.beams.default = Some(Place::Path(site.path("out")))))
            .await
            .unwrap();
    }
    let files = walkdir::WalkDir::new(site.path("out")).into_iter().map(|file| file.unwrap().into_path());
    let written: String = files
        .filter(|it| it.extension().is_some_and(|it| it == "jsonl"))
        .map(|it| std::fs::read_to_string(it).unwrap())
        .collect();
    let mut written = Vec::from_iter(written.lines());
    written.sort_unstable();
    keys.sort_unstable();
    assert!(written == keys, "{} windows were announced", written.len());
}

/// The best key, and each key's sum beside its count, of amounts that are multiplied by `scale`.
fn with_views(scale: i64, skipped: &'static str) -> Plan {
    Plan::new(|t| {
        let amounts = amounts(t).filter_keys(move |key| *key != skipped).map_values(move |amount| amount * scale);
        let sums = amounts.clone().sum_by_key(t.store("sums", Batcher::seconds(1)));
        let gains = amounts.filter_values(|amount| *amount > 0).keys().count(t.store("gains", Batcher::seconds(1)));
        sums.top(1, |key, sum| ("all", key, sum), t.view("best"));
        sums.join(&gains, |sum, gains| (sum, gains), t.view("both"));
    })
    .unwrap()
}

async fn shown(deployment: &Deployment) -> String {
    let rows = [try_dump(deployment, "best").await, try_dump(deployment, "both").await];
    Vec::from_iter(rows.into_iter().flatten().flatten().map(|row| format!("{}={}", row.key, row.value)))
        .join(" ")
        .replace('"', "")
}

async fn views_follow_falls_restarts_and_rebuilds(site: Site) {
    site.append("events", lines(events(&[("a", 5, 0), ("b", 3, 1000), ("c", -1, 2000)])));
    let deployment = site.run(&with_views(1, "")).await.unwrap();
    assert_eq!(shown(&deployment).await, "all=[{key:a,value:5}] a=[5,1] b=[3,1] c=[-1,null]");

    site.append("events", lines(events(&[("a", -4, 3000)])));
    site.run(&with_views(1, "")).await.unwrap();
    let best = Client::<String, Viewed<Vec<Ranked<String, i64>>>>::open(&site.settings(), "best").await.unwrap();
    assert_eq!(best.get("all").await.unwrap(), Some(Viewed(vec![Ranked { key: "b".into(), value: 3 }])));

    site.deploy(&with_views(-1, "b")).offline(&by(Method::Rebuild)).await.unwrap();
    assert_eq!(shown(&deployment).await, "all=[{key:c,value:1}] a=[-1,1] c=[1,1]");

    let live = site.deploy_with(&with_views(2, ""), |settings| settings.until_end = false);
    during(&live, async {
        eventually("it ran", async || live.status().await.unwrap().owner.is_some()).await;
        live.offline(&by(Method::Rebuild)).await.unwrap();
        eventually("the views followed", async || {
            shown(&live).await == "all=[{key:b,value:6}] a=[2,1] b=[6,1] c=[-2,null]"
        })
        .await;
    })
    .await;
}

#[tokio::test]
async fn crowded_groups_have_the_right_leaders_as_scores_rise_and_fall() {
    let plan = Plan::new(|t| {
        let sums = amounts(t).sum_by_key(t.store("sums", Batcher::unit()));
        sums.top(3, |key, sum| (key.len(), key, sum), t.view("best"));
    });
    let (site, mut random) = (Site::embedded(), fastrand::Rng::with_seed(seed()));
    let mut sums: BTreeMap<String, i64> = (0..3000).map(|key| (key.to_string(), 0)).collect();
    let ranking = |sums: &BTreeMap<String, i64>, group: usize| {
        let items = sums.iter().filter(|(key, _)| key.len() == group);
        let mut items = Vec::from_iter(items.map(|(key, sum)| Ranked { key: key.clone(), value: *sum }));
        items.sort_by_key(|item| -item.value);
        items
    };
    site.append("events", lines(sums.keys().map(|key| json!((key, 0, 0)).to_string())));
    let live = site.deploy_with(&plan.unwrap(), |settings| settings.until_end = false);
    during(&live, async {
        // A view has no ranks in reserve at first. Later falls are of fewer than it has, and of more.
        for falling in [0, 0, 2, 40, 0, 2, 600, 0] {
            let leaders = (1..=4).flat_map(|group| ranking(&sums, group).into_iter().take(falling));
            let mut changes = Vec::from_iter(leaders.map(|leader| (leader.key, -1000)));
            changes
                .extend((0..1500).filter(|_| falling == 0).map(|_| (random.u32(..3000).to_string(), random.i64(1..9))));
            changes.iter().for_each(|(key, amount)| *sums.get_mut(key).unwrap() += amount);
            site.append("events", lines(changes.iter().map(|(key, amount)| json!((key, amount, 0)).to_string())));
            let due = Vec::from_iter((1..=4).map(|group| json!(ranking(&sums, group)[..3]).to_string()));
            let shown = async || try_dump(&live, "best").await.map(sorted).unwrap_or_default();
            eventually("the right leaders", async || shown().await.iter().map(|row| &row.value).eq(&due)).await;
        }
    })
    .await;
}

on_both_stores!(more_windows_than_one_epoch_takes_close_once_each, views_follow_falls_restarts_and_rebuilds);

/// The reference executor makes an epoch of each record, so the views are changed, not made anew.
#[test]
fn join_views_follow_hopping_windows_and_sessions_that_merge() -> Result<()> {
    let plan = Plan::new(|t| {
        let (amounts, store) = (amounts(t), |name| t.store(name, Batcher::unit()));
        let hopping = || Window::hopping(Duration::from_secs(2), Duration::from_secs(1));
        let gains = amounts.clone().filter_values(|amount| *amount > 0).window(hopping()).sum_by_key(store("gains"));
        let sums = amounts.clone().window(hopping()).sum_by_key(store("sums"));
        gains.join(&sums, |gains, sum| (gains, sum), t.view("left-still"));
        sums.join(&gains, |sum, gains| (sum, gains), t.view("right-still"));
        let visits = amounts.sessions(Duration::from_secs(1)).sum_by_key(store("visits"));
        visits.join(&visits, |one, same| (one.value, same.map(|same| same.value)), t.view("itself"));
    })?;
    let mut reference = Reference::new(&plan);
    let mut shown_after = |event: (&str, i64, i64)| -> Result<Vec<String>> {
        reference.feed("events", json!(event).to_string())?;
        let brief = |row: &Row| format!("{}={}", row.window.unwrap().millis(), row.value);
        let shown = |view| Ok(Vec::from_iter(reference.totals(view)?.iter().map(brief)).join(" "));
        ["left-still", "right-still", "itself"].into_iter().map(shown).collect()
    };
    shown_after(("a", 5, 1000))?;
    let apart = ["0=[5,5] 1000=[5,3]", "0=[5,5] 1000=[3,5] 2000=[-2,null]", "1000=[5,5] 2500=[-2,-2]"];
    assert_eq!(shown_after(("a", -2, 2500))?, apart);
    let merged = ["0=[9,9] 1000=[9,7]", "0=[9,9] 1000=[7,9] 2000=[-2,null]", "1000=[7,7]"];
    assert_eq!(shown_after(("a", 4, 1800))?, merged);
    Ok(())
}

#[test]
fn a_view_is_incomplete_for_as_long_as_its_source_is() -> Result<()> {
    let mut harness = Harness::new(|t| _ = seconds(t))?;
    harness.feed("events", events(&[("a", 1, 0)]))?;
    harness.redeploy(|t| {
        let old = seconds(t);
        old.top(1, |key, sum| (0, key, sum), t.view("of-old"));
        old.deltas().all_time().sum_by_key(t.store("new", Batcher::hours(1))).top(
            1,
            |key, sum| (0, key, sum),
            t.view("of-new"),
        );
    })?;
    assert_eq!(harness.windows("of-old", "0")?, [(Some(at(0)), json!([{"key": "a", "value": 1}]))]);
    assert_fails(harness.get("of-new", "0"), "incomplete");
    harness.offline(Method::Rebuild)?;
    assert_eq!(harness.get("of-new", "0")?, json!([{"key": "a", "value": 1}]));

    harness.settings().table_size = 10_000;
    harness.feed("events", (0..1000).map(|key| format!(r#"["{key}",1,0]"#)))?;
    assert_fails(harness.run(), "--table-size");
    Ok(())
}

#[test]
fn a_window_that_a_rebuild_has_opened_is_closed() -> Result<()> {
    let closing = |key: &'static str| {
        move |t: &Topology<'_>| {
            let seconds = amounts(t).map_keys(move |_| key).window(Tumbling::seconds(1));
            seconds.sum_by_key(t.store("sums", Batcher::seconds(2))).closed().map(brief).write(t.beam("closed"));
        }
    };
    let mut harness = Harness::new(closing("wrong"))?;
    harness.feed("events", events(&[("a", 1, 0)]))?;
    harness.redeploy(closing("right"))?;
    harness.offline(Method::Rebuild)?;
    harness.feed("events", events(&[("a", 2, 5000)]))?;
    assert_eq!(announced(&mut harness)?, "right@0=1");
    Ok(())
}

#[test]
fn a_new_store_announces_nothing_until_it_has_been_filled() -> Result<()> {
    let mut harness = Harness::new(|t| _ = amounts(t).sum_by_key(t.store("old", Batcher::hours(1))))?;
    harness.feed("events", events(&[("a", 1, 0)]))?;
    harness.redeploy(|t| seconds(t).totals().map(|total| total.value).write(t.beam("totals")))?;
    harness.feed("events", events(&[("a", 2, 0)]))?;
    harness.offline(Method::Rebuild)?;
    harness.feed("events", events(&[("a", 4, 0)]))?;
    assert_eq!(harness.beam("totals")?, ["7"]);
    Ok(())
}

#[test]
fn times_and_floats_rank_by_their_value_and_nan_does_not_rank() -> Result<()> {
    let mut harness = Harness::new(|t| {
        let sums = amounts(t).sum_by_key(t.store("sums", Batcher::hours(1)));
        sums.top(9, |key, sum| (0, key, at(1000 + sum)), t.view("times"));
        sums.top(9, |key, sum| (0, key, sum as f64 / (sum * (sum - 7)) as f64), t.view("floats"));
    })?;
    harness.feed("events", events(&[("a", 0, 0), ("b", 7, 0), ("c", 6, 0), ("d", 5, 0), ("e", 9, 0)]))?;
    for (view, order) in [("times", "ebcda"), ("floats", "bedc")] {
        let ranked = harness.get(view, "0")?;
        assert_eq!(String::from_iter(ranked.as_array().unwrap().iter().map(|it| it["key"].as_str().unwrap())), order);
    }
    Ok(())
}

#[test]
fn an_offline_run_has_a_view_loaded_again_only_if_it_changes_a_total() -> Result<()> {
    static RANKED: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
    let ranked = |more| RANKED.fetch_add(more, std::sync::atomic::Ordering::SeqCst);
    let scaled = |scale: i64| {
        move |t: &Topology<'_>| {
            let sums =
                amounts(t).map_values(move |amount| amount * scale).sum_by_key(t.store("sums", Batcher::seconds(1)));
            sums.top(1, move |key, sum| (ranked(1), (0, key, sum)).1, t.view("best"));
        }
    };
    let mut harness = Harness::new(scaled(1))?;
    for (second, scale, loads) in [(0, 1, false), (2, 1, false), (4, 10, true)] {
        harness.feed("events", events(&[("a", 1, second * 1000), ("b", 0, second * 1000 + 1000)]))?;
        harness.redeploy(scaled(scale))?;
        harness.run()?;
        let before = ranked(0);
        assert_eq!((harness.offline(Method::Recompute)?.len(), ranked(0) > before), (1, loads));
    }
    assert_eq!(harness.get("best", "0")?, json!([{"key": "a", "value": 12}]));
    Ok(())
}

/// apache/kafka#6694. Each of the harness's runs is a restart.
#[test]
fn the_watermark_outlasts_a_restart() -> Result<()> {
    let mut harness = Harness::new(|t| seconds(t).closed().map(brief).write(t.beam("closed")))?;
    harness.feed("events", events(&[("a", 1, 100), ("a", 1, 2500)]))?;
    assert_eq!(announced(&mut harness)?, "a@0=1");
    harness.feed("events", events(&[("a", 1, 200)]))?;
    assert_eq!(announced(&mut harness)?, "a@0=1 a@0=2!");
    harness.feed("events", events(&[("b", 1, 9000)]))?;
    assert_eq!(announced(&mut harness)?, "a@0=1 a@0=2! a@2000=1");
    Ok(())
}
