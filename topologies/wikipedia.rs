//! Sums Wikipedia's edits by channel and by page: one stream, fanned out to two stores.

use std::process::ExitCode;

use serde::{Deserialize, Serialize};
use summerhouse::{Batcher, Time, json};

#[derive(Clone, Deserialize)]
struct Edit<'a> {
    timestamp: Time,
    channel: &'a str,
    page: &'a str,
    added: u64,
    deleted: u64,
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
    summerhouse::main("wikipedia", |t| {
        let edits = t.spout("edits", json(|edit: &Edit| edit.timestamp));
        edits
            .clone()
            .map(|edit| (edit.channel, Activity { edits: 1, added: edit.added, deleted: edit.deleted }))
            .sum_by_key(t.store("channels", Batcher::hours(1)));
        edits.map(|edit| (edit.page, 1u64)).sum_by_key(t.store("pages", Batcher::hours(1)));
    })
}
