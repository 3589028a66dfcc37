//! Sums Wikipedia's edits by channel and by page, finds each channel's editors and top pages, and
//! rolls the edits up into Druid if that beam is bound.

use std::process::ExitCode;

use serde::{Deserialize, Serialize};
use summerhouse::algebra::Distinct;
use summerhouse::druid::{Aggregator, Druid, Granularity};
use summerhouse::{Batcher, Time, Topology, json};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Edit<'a> {
    timestamp: Time,
    channel: &'a str,
    page: &'a str,
    #[serde(skip_serializing)]
    user: Option<&'a str>,
    added: u64,
    deleted: u64,
    namespace: Option<&'a str>,
    is_robot: Option<bool>,
    country_name: Option<&'a str>,
}

summerhouse::semigroup! {
    #[derive(Serialize, Deserialize)]
    struct Activity {
        edits: u64,
        added: u64,
        deleted: u64,
    }
}

pub(crate) fn topology(t: &Topology<'_>) {
    let datasource = Druid::new()
        .dimensions(["channel", "namespace", "isRobot", "countryName"])
        .aggregators([
            Aggregator::count("edits"),
            Aggregator::long_sum("added", "added"),
            Aggregator::long_sum("deleted", "deleted"),
        ])
        .query_granularity(Granularity::Hour)
        .segment_granularity(Granularity::Day);

    let edits = t.spout("edits", json(|edit: &Edit| edit.timestamp));
    edits
        .clone()
        .map(|edit| (edit.channel, Activity { edits: 1, added: edit.added, deleted: edit.deleted }))
        .sum_by_key(t.store("channels", Batcher::hours(1)));
    edits.clone().map(|edit| (edit.page, 1u64)).sum_by_key(t.store("pages", Batcher::hours(1)));
    edits
        .clone()
        .map(|edit| (edit.channel, Distinct::of(edit.user)))
        .sum_by_key(t.store("editors", Batcher::hours(1)))
        .present(Distinct::estimate);
    edits.clone().map(|edit| (edit.channel, edit.page)).count(t.store("channel_pages", Batcher::hours(1))).top(
        10,
        |(channel, page), edits| (channel, page, edits),
        t.view("top_pages"),
    );
    edits.write(t.beam("druid").druid(datasource).optional());
}

fn main() -> ExitCode {
    summerhouse::main("wikipedia", topology)
}
