//! Sums Wikipedia's edits by channel and by page, and rolls them up into Druid if that beam is bound.

use std::process::ExitCode;

use serde::{Deserialize, Serialize};
use summerhouse::druid::{Aggregator, Druid, Granularity};
use summerhouse::{Batcher, Time, json};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Edit<'a> {
    timestamp: Time,
    channel: &'a str,
    page: &'a str,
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

fn main() -> ExitCode {
    let datasource = Druid::new()
        .dimensions(["channel", "namespace", "isRobot", "countryName"])
        .aggregators([
            Aggregator::count("edits"),
            Aggregator::long_sum("added", "added"),
            Aggregator::long_sum("deleted", "deleted"),
        ])
        .query_granularity(Granularity::Hour)
        .segment_granularity(Granularity::Day);

    summerhouse::main("wikipedia", |t| {
        let edits = t.spout("edits", json(|edit: &Edit| edit.timestamp));
        edits
            .clone()
            .map(|edit| (edit.channel, Activity { edits: 1, added: edit.added, deleted: edit.deleted }))
            .sum_by_key(t.store("channels", Batcher::hours(1)));
        edits.clone().map(|edit| (edit.page, 1u64)).sum_by_key(t.store("pages", Batcher::hours(1)));
        edits.write(t.beam("druid").druid(datasource).optional());
    })
}
