//! Live figures of a run.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::time::Time;

/// A number that one thread updates and others watch.
#[derive(Debug, Default)]
pub struct Figure(AtomicU64);

impl Figure {
    /// The present value.
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(crate) fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }
}

/// What a run has committed so far.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Metrics {
    /// Records read, dead letters included.
    pub records: Figure,
    /// Records that went to the dead letters.
    pub dead_letters: Figure,
    /// Cells written to the stores.
    pub cells: Figure,
    /// Messages written to the beams.
    pub messages: Figure,
    /// Messages that were saved by rolling them into others.
    pub rolled_up: Figure,
    /// Offsets read: records in Kafka, bytes in files.
    pub advance: Figure,
    /// One more than the lag, so that the default is "unknown".
    lag: Figure,
    pub(crate) detail: Mutex<Detail>,
}

/// What a run is doing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Phase {
    /// Checking its places and loading its tables.
    #[default]
    Starting,
    /// Waiting for another owner to end.
    Standby,
    /// Recovering, or reading as owner.
    Owner,
}

/// The figures that change once an epoch. Each map goes by name.
#[derive(Debug, Clone, Default)]
pub(crate) struct Detail {
    pub phase: Phase,
    /// Whether process 0 lacks another process of its cluster.
    pub awaits_peers: bool,
    pub epoch: u64,
    pub watermark: Option<Time>,
    /// Records and dead letters.
    pub spouts: BTreeMap<String, (u64, u64)>,
    pub stores: BTreeMap<String, Summed>,
    /// Messages.
    pub beams: BTreeMap<String, u64>,
    /// The user's, since the deployment began.
    pub counters: BTreeMap<String, u64>,
    pub commits: Timings,
    pub applies: Timings,
}

/// The work of one store's summers.
#[derive(Debug, Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Summed {
    /// The pairs that went in.
    pub pairs: u64,
    /// The cells that came out.
    pub cells: u64,
    /// How many of those had to be looked for in the store, since the cache did not have them.
    pub misses: u64,
}

impl std::ops::AddAssign for Summed {
    fn add_assign(&mut self, other: Self) {
        *self = Self {
            pairs: self.pairs + other.pairs,
            cells: self.cells + other.cells,
            misses: self.misses + other.misses,
        };
    }
}

/// A histogram of durations.
#[derive(Debug, Clone, Default)]
pub(crate) struct Timings {
    /// How many were within each of `BOUNDS` but not the one before, and then how many were longer.
    pub counts: [u64; Self::BOUNDS.len() + 1],
    pub sum: Duration,
}

impl Timings {
    /// In milliseconds.
    pub(crate) const BOUNDS: [u64; 11] = [1, 2, 5, 10, 25, 50, 100, 250, 1000, 5000, 30_000];

    pub(crate) fn add(&mut self, took: Duration) {
        self.counts[Self::BOUNDS.partition_point(|bound| Duration::from_millis(*bound) < took)] += 1;
        self.sum += took;
    }
}

/// What one epoch amounts to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Counts {
    pub records: u64,
    pub dead_letters: u64,
    pub cells: u64,
    pub messages: u64,
    pub rolled_up: u64,
}

impl Metrics {
    pub(crate) fn count(&self, epoch: Counts, advance: u64, lag: Option<u64>) {
        self.records.add(epoch.records);
        self.dead_letters.add(epoch.dead_letters);
        self.cells.add(epoch.cells);
        self.messages.add(epoch.messages);
        self.rolled_up.add(epoch.rolled_up);
        self.advance.add(advance);
        self.set_lag(lag);
    }

    /// How many offsets are left, if that is known.
    pub fn lag(&self) -> Option<u64> {
        self.lag.get().checked_sub(1)
    }

    pub(crate) fn set_lag(&self, lag: Option<u64>) {
        self.lag.set(lag.map_or(0, |lag| lag + 1));
    }
}
