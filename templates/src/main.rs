//! Counts each page's visits by the minute.

use std::process::ExitCode;

use serde::Deserialize;
use summerhouse::{Batcher, Time, Topology, Tumbling, json};

#[derive(Deserialize)]
struct Visit<'a> {
    page: &'a str,
    time: Time,
}

pub(crate) fn topology(t: &Topology<'_>) {
    t.spout("visits", json(|visit: &Visit| visit.time))
        .map(|visit| visit.page)
        .window(Tumbling::minutes(1))
        .count(t.store("pages", Batcher::hours(1)));
}

fn main() -> ExitCode {
    summerhouse::main(env!("CARGO_PKG_NAME"), topology)
}

#[test]
fn visits_count_once_through_a_crash() -> summerhouse::Result<()> {
    let mut harness = summerhouse::testing::Harness::new(topology)?;
    harness.feed("visits", include_str!("../visits.jsonl").lines())?;
    harness.crash()?;
    let (_, visits) = &harness.windows("pages", "/home")?[0];
    assert_eq!(*visits, 2);
    Ok(())
}
