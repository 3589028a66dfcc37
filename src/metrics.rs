//! Live figures of a run.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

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
