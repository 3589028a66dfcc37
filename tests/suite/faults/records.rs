//! Records that carry their identity, and a total that says exactly which of them it holds.

use serde::{Deserialize, Serialize};
use summerhouse::druid::{Aggregator, Druid, Granularity};
use summerhouse::*;

use crate::druid::START;

pub(super) const PARTITIONS: usize = 3;
/// Event time runs this much faster than the feed, so that batches, generations and hours all pass.
const HASTE: u64 = 120;

/// A number for each partition.
pub(super) type Counts = [u64; PARTITIONS];

/// The `index`th record that `partition` has for `key`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Event {
    pub partition: usize,
    pub key: u64,
    pub index: u64,
    at: i64,
}

impl Event {
    pub(super) fn id(key: u64, partition: usize, index: u64) -> String {
        format!("{key}/{partition}/{index}")
    }
}

/// What the input holds at each offset. Keys take turns.
#[derive(Debug, Clone, Copy)]
pub(super) struct Script {
    pub keys: u64,
    /// For each partition.
    pub per_second: u64,
    /// Whether key 0's turns are taken by malformed records.
    pub flawed: bool,
}

impl Script {
    pub(super) const SLOW: Self = Self { keys: 24, per_second: 60, flawed: true };

    pub(super) fn record(self, partition: usize, offset: u64) -> String {
        let (key, index) = (offset % self.keys, offset / self.keys);
        if self.flawed && key == 0 {
            return format!("garbage {partition} {index}");
        }
        let late = if offset.is_multiple_of(7) { 200_000 } else { 0 };
        let at = START + (offset * 1000 * HASTE / self.per_second) as i64 - late;
        format!(r#"{{"partition":{partition},"key":{key},"index":{index},"at":{at}}}"#)
    }

    pub(super) fn good_keys(self) -> std::ops::Range<u64> {
        u64::from(self.flawed)..self.keys
    }

    /// How many records of `key` lie before `offset`.
    pub(super) fn due(self, key: u64, offset: u64) -> u64 {
        offset.saturating_sub(key).div_ceil(self.keys)
    }
}

/// Runs of indexes: a partition, the first, and the one after the last. Only runs that touch are
/// joined, so a lost record leaves a hole and a doubled one an overlap, and neither hides the other.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Held(Vec<(usize, u64, u64)>);

impl Semigroup for Held {
    fn plus(&mut self, other: Self) -> Result<(), Overflow> {
        self.0.extend(other.0);
        self.0.sort_unstable();
        self.0.dedup_by(|next, run| {
            let touches = (run.0, run.2) == (next.0, next.1);
            if touches {
                run.2 = next.2;
            }
            touches
        });
        Ok(())
    }
}

impl Held {
    /// How many records it has of each partition. They must be the first ones, each once.
    pub(super) fn counts(&self, key: u64) -> Counts {
        let mut counts = Counts::default();
        for &(partition, first, end) in &self.0 {
            assert!(first == 0 && counts[partition] == 0, "key {key} misses a record or holds one twice: {self:?}");
            counts[partition] = end;
        }
        counts
    }
}

pub(super) fn plan() -> Plan {
    Plan::new(|t| {
        let events = t.spout("events", json(|event: &Event| event.at));
        events.clone().write(t.beam("kafka").key(|event: &Event| event.key.to_string()).optional());
        let rows = events.clone().map(|it| serde_json::json!({"id": Event::id(it.key, it.partition, it.index)}));
        let druid = Druid::new().dimensions(["id"]).aggregators([Aggregator::count("n")]);
        rows.write(t.beam("druid").druid(druid.segment_granularity(Granularity::Day)).optional());
        let held = events.map(|it| (it.key, Held(vec![(it.partition, it.index, it.index + 1)])));
        held.sum_by_key(t.store("held", Batcher::minutes(1)));
    })
    .unwrap()
}
