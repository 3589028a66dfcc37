//! Hopping and calendar windows, sessions, and sums that depend on order.

use std::time::Duration;

use summerhouse::testing::{Fed, Harness};
use summerhouse::*;

use crate::support::*;

fn times<'a>(t: &Topology<'a>) -> Stream<'a, &'a str> {
    t.spout("times", json(|time: &Time| *time)).map(|_| "k")
}

/// The start and end of the window that each of `instants` falls in, if they are all different.
fn spans(window: Window, instants: &[&str]) -> Vec<String> {
    let mut harness = Harness::new(|t| {
        let closed = times(t).window(window).count(t.store("counts", Batcher::hours(1))).closed();
        closed.map(|it| format!("{} {}", it.window, it.end)).write(t.beam("closed"));
    })
    .unwrap();
    harness.feed("times", instants.iter().chain(&["2026-06-01T00:00:00Z"]).map(|time| format!("{time:?}"))).unwrap();
    harness.beam("closed").unwrap().iter().map(|span| span.trim_matches('"').replace(":00Z", "")).collect()
}

#[test]
fn local_days_and_months_follow_the_clocks() {
    let days = spans(Window::local_days("America/New_York"), &["2024-03-10T12:00:00Z", "2024-11-04T04:59:59Z"]);
    assert_eq!(days, ["2024-03-10T05:00 2024-03-11T04:00", "2024-11-03T04:00 2024-11-04T05:00"]);
    // Midnight did not exist on the first day, and the last hour of the second came twice.
    let days = spans(Window::local_days("America/Sao_Paulo"), &["2017-10-15T12:00:00Z", "2018-02-18T02:30:00Z"]);
    assert_eq!(days, ["2017-10-15T03:00 2017-10-16T02:00", "2018-02-17T02:00 2018-02-18T03:00"]);
    let months = spans(Window::local_months("Europe/Paris"), &["2024-02-29T22:59:59Z", "2024-02-29T23:00:00Z"]);
    assert_eq!(months, ["2024-01-31T23:00 2024-02-29T23:00", "2024-02-29T23:00 2024-03-31T22:00"]);
}

#[test]
fn local_hours_follow_odd_offsets_and_changes() {
    assert_eq!(
        spans(Window::local_hours("Asia/Kathmandu"), &["2024-01-01T00:00:00Z"]),
        ["2023-12-31T23:15 2024-01-01T00:15"]
    );
    let repeated = spans(Window::local_hours("America/New_York"), &["2024-11-03T05:30:00Z", "2024-11-03T06:30:00Z"]);
    assert_eq!(repeated, ["2024-11-03T05:00 2024-11-03T06:00", "2024-11-03T06:00 2024-11-03T07:00"]);
    let halved = spans(Window::local_hours("Australia/Lord_Howe"), &["2024-04-06T14:59:00Z", "2024-04-06T15:00:00Z"]);
    assert_eq!(halved, ["2024-04-06T14:00 2024-04-06T15:00", "2024-04-06T15:00 2024-04-06T15:30"]);
}

#[test]
fn windows_that_cannot_work_are_refused() {
    let seconds = Duration::from_secs;
    for (window, problem) in [
        (Window::hopping(seconds(5), seconds(6)), "at most the window's width"),
        (Window::hopping(seconds(5), seconds(0)), "at least 1ms"),
        (Window::hopping(Duration::MAX, seconds(1)), "1/10000"),
        (Window::local_days("Mars/Olympus"), "no time zone"),
    ] {
        assert_fails(Plan::new(|t| _ = times(t).window(window).count(t.store("s", Batcher::unit()))), problem);
    }
}

#[test]
fn hopping_windows_of_any_overlap_hold_their_events_in_order() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed());
    for (width, hop) in [(3, 1), (40, 1), (50, 3), (97, 2)] {
        let plan = Plan::new(|t| {
            let window = Window::hopping(Duration::from_millis(width), Duration::from_millis(hop));
            let times = t.spout("times", json(|time: &i64| *time)).map(|time| (0, vec![time]));
            times.window(window).sum_by_key(t.store("lists", Batcher::unit()));
        })?;
        let times = Vec::from_iter((-150..150).filter(|_| random.u8(..4) > 0));
        let due = (-300..150).filter(|start| start % hop as i64 == 0).filter_map(|start| {
            let held = Vec::from_iter(times.iter().filter(|time| (start..start + width as i64).contains(*time)));
            let value = serde_json::to_string(&held).unwrap();
            (!held.is_empty()).then(|| Row { key: "0".into(), window: Some(at(start)), value })
        });
        assert_eq!(expected(&plan, "times", times.iter().map(i64::to_string), "lists"), Vec::from_iter(due));
    }
    Ok(())
}

async fn a_range_of_windows_is_read_whole(site: Site) {
    let plan = Plan::new(|t| {
        let (times, seconds) = (times(t), Duration::from_secs);
        times.clone().window(Window::hopping(seconds(60), seconds(1))).count(t.store("hopping", Batcher::seconds(7)));
        times.map(|key| (key, 1u64)).sessions(seconds(5)).sum_by_key(t.store("sessions", Batcher::seconds(7)));
    })
    .unwrap();
    site.append("times", lines([0, 4000, 8000, 13_000, 17_999, 22_000, 70_000].map(|time| time.to_string())));
    let deployment = site.run(&plan).await.unwrap();
    assert_eq!(deployment.metrics().cells.get(), 7 + 6, "an event is summed into one pane of each store");
    deployment.offline(&Offline { until: Some(at(15_000)), ..by(Method::Recompute) }).await.unwrap();

    let hopping = Client::<String, u64>::open(&site.settings(), "hopping").await.unwrap();
    assert_eq!(
        hopping.windows("k", at(8000)..at(12_000)).await.unwrap(),
        [(8000, 4), (9000, 3), (10_000, 3), (11_000, 4)].map(|(start, count)| (at(start), count))
    );
    let sessions = Client::<String, Session<u64>>::open(&site.settings(), "sessions").await.unwrap();
    let session = Session { first: at(13_000), last: at(22_000), value: 3 };
    assert_eq!(sessions.windows("k", at(1)..=at(13_000)).await.unwrap(), [(at(13_000), session)]);
}

on_both_stores!(a_range_of_windows_is_read_whole);

#[test]
fn a_sum_that_depends_on_order_keeps_it_or_is_refused() -> Result<()> {
    let letters = |t: &Topology<'_>| {
        let letters =
            t.spout("letters", json(|(_, time): &(&str, i64)| *time)).map(|(letter, _)| ("k", letter.to_owned()));
        letters.sum_by_key(t.store("word", Batcher::seconds(1)));
    };
    let mut harness = Harness::new(letters)?;
    harness.settings().workers = 3.try_into().unwrap();
    for (records, method) in
        [([r#"["s",5000]"#, r#"["u",0]"#], Method::Rebuild), ([r#"["m",9000]"#, r#"["s",99000]"#], Method::Recompute)]
    {
        harness.feed("letters", records)?;
        harness.offline(method)?;
    }
    assert_eq!(harness.get("word", "k")?, "sums");
    harness.feed("letters", [Fed::from(r#"["x",0]"#).partition(1)])?;
    assert_fails(harness.run(), "depends on order, which 2 partitions");

    let merged = Plan::new(|t| {
        let lines = t.spout("a", text()).merge(t.spout("b", text()));
        lines.map(|line| (0, (1u64, vec![line.len()]))).sum_by_key(t.store("sizes", Batcher::unit()));
    });
    assert_fails(merged, "depends on order");
    Ok(())
}
