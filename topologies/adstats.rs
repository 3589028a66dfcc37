//! Counts the views of each ad in 10-second windows.

use std::process::ExitCode;

use serde::Deserialize;
use summerhouse::{Batcher, Time, Topology, Tumbling, json};

/// Only the fields that the job uses. Each `&str` borrows from the record.
#[derive(Deserialize)]
struct AdEvent<'a> {
    ad_id: &'a str,
    event_type: &'a str,
    event_time: Time,
}

pub(crate) fn topology(t: &Topology<'_>) {
    t.spout("events", json(|event: &AdEvent| event.event_time))
        .filter(|event| event.event_type == "view")
        .map(|event| (event.ad_id, 1u64))
        .window(Tumbling::seconds(10))
        .sum_by_key(t.store("views", Batcher::minutes(1)));
}

fn main() -> ExitCode {
    summerhouse::main("adstats", topology)
}
