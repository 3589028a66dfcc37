//! What Summingbird's users reported, each as the behaviour that they expected.

use summerhouse::algebra::Max;
use summerhouse::testing::Harness;
use summerhouse::*;

const HOUR: i64 = 3_600_000;

fn amounts<'a>(t: &Topology<'a>) -> Stream<'a, (&'a str, u64)> {
    t.spout("events", json(|event: &(&str, u64, i64)| event.2)).map(|(key, amount, _)| (key, amount))
}

fn event(amount: u64, hour: i64) -> String {
    format!(r#"["k",{amount},{}]"#, hour * HOUR)
}

/// twitter/summingbird#71
#[test]
fn a_read_is_whole_however_far_the_offline_side_lags() -> Result<()> {
    let mut harness = Harness::new(|t| _ = amounts(t).sum_by_key(t.store("sums", Batcher::hours(1))))?;
    harness.settings().keep_batches = 2;
    harness.feed("events", (4..=5).map(|hour| event(1, hour)))?;
    assert_eq!(harness.offline(Method::Recompute)?[0].frontier, Frontier(BatchId(5)));
    harness.feed("events", (6..=12).map(|hour| event(1, hour)))?;
    assert_eq!(harness.get("sums", "k")?, 9);
    Ok(())
}

/// twitter/summingbird#459
#[test]
fn a_running_total_includes_the_snapshot() -> Result<()> {
    let mut harness = Harness::new(|t| {
        amounts(t).sum_by_key(t.store("sums", Batcher::hours(1))).totals().map(|it| it.value).write(t.beam("totals"));
    })?;
    harness.feed("events", [event(100, 0)])?;
    assert_eq!(harness.offline(Method::Rebuild)?[0].dropped_batches, 1);
    harness.feed("events", [event(1, 1)])?;
    assert_eq!(harness.beam("totals")?, ["100", "101"]);
    Ok(())
}

/// twitter/summingbird#733
#[test]
fn sibling_summers_keep_their_own_batchers_and_sums() -> Result<()> {
    let mut harness = Harness::new(|t| {
        let amounts = amounts(t).flat_map_values(|amount| [amount, amount + 1]);
        amounts.clone().sum_by_key(t.store("hourly", Batcher::hours(1)));
        amounts.map_values(Max).sum_by_key(t.store("daily", Batcher::days(1, "UTC")));
    })?;
    harness.feed("events", [event(3, 0), event(7, 1), event(5, 25)])?;
    let dropped: Vec<_> = harness.offline(Method::Fold)?.iter().map(|store| store.dropped_batches).collect();
    assert_eq!((dropped, harness.get("hourly", "k")?, harness.get("daily", "k")?), (vec![2, 1], 33.into(), 8.into()));
    Ok(())
}

/// twitter/summingbird#631
#[test]
fn a_summer_that_others_derive_from_is_written_once() -> Result<()> {
    let mut harness = Harness::new(|t| {
        let first = amounts(t).counter("events").sum_by_key(t.store("b", Batcher::hours(1)));
        first.deltas().map_keys(|_| "all").sum_by_key(t.store("c", Batcher::hours(1)));
        first.deltas().map_keys(str::len).write(t.beam("d"));
    })?;
    harness.feed("events", [event(2, 0)])?;
    assert_eq!((harness.get("b", "k")?, harness.get("c", "all")?, harness.counter("events")?), (2.into(), 2.into(), 1));
    assert_eq!(harness.beam("d")?, [r#"{"key":1,"value":2}"#]);
    Ok(())
}

/// twitter/summingbird#237
#[test]
fn merging_a_stream_with_itself_doubles_it() -> Result<()> {
    let mut harness = Harness::new(|t| {
        let amounts = amounts(t);
        amounts.clone().merge(amounts).sum_by_key(t.store("sums", Batcher::hours(1)));
    })?;
    harness.feed("events", [event(3, 0)])?;
    assert_eq!(harness.get("sums", "k")?, 6);
    Ok(())
}

/// twitter/summingbird#568
#[test]
fn a_lookup_sees_what_has_not_been_flushed() -> Result<()> {
    let mut harness = Harness::new(|t| {
        let joined = amounts(t).left_join(t.stored::<u64>("sums"));
        joined.clone().map(|(_, (_, before))| before.copied()).write(t.beam("seen"));
        joined.map_values(|(amount, _)| amount).sum_by_key(t.store("sums", Batcher::hours(1)));
    })?;
    harness.feed("events", [event(3, 0), event(4, 1), event(5, 1)])?;
    assert_eq!(harness.beam("seen")?, ["null", "3", "7"]);
    Ok(())
}

/// twitter/summingbird#651
#[test]
fn deltas_add_up_to_the_total_however_many_there_are() -> Result<()> {
    let build =
        |t: &Topology<'_>| amounts(t).sum_by_key(t.store("sums", Batcher::hours(1))).deltas().write(t.beam("deltas"));
    let (mut harness, mut reference) = (Harness::new(build)?, Reference::new(&Plan::new(build)?));
    let events = [event(1, 0), event(2, 0), event(4, 0)];
    events.iter().try_for_each(|event| reference.feed("events", event))?;
    harness.feed("events", events)?;
    harness.offline(Method::Rebuild)?;
    assert_eq!(harness.beam("deltas")?, [r#"{"key":"k","value":7}"#]);
    assert_eq!(
        reference.payloads("deltas")?,
        [1, 2, 4].map(|delta| format!(r#"{{"key":"k","value":{delta}}}"#).into_bytes())
    );
    Ok(())
}

/// twitter/summingbird#671
#[test]
fn a_name_or_option_applies_only_where_it_is_written() -> Result<()> {
    let plan = Plan::new(|t| {
        let amounts = amounts(t).flat_map(|pair| [pair]).name("first").filter(|_| true).name("second");
        amounts.clone().sum_by_key(t.store("fine", Batcher::seconds(10)));
        amounts.sum_by_key(t.store("coarse", Batcher::seconds(20)));
    })?
    .to_string();
    for part in
        ["─ map  ", "flat_map (first) ", "filter (second) ", "fine (string → u64, 10s", "coarse (string → u64, 20s"]
    {
        crate::support::assert_says(&plan, part);
    }
    Ok(())
}
