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
    /// Offsets read: records in Kafka, bytes in files.
    pub advance: Figure,
    /// Offsets known to be left.
    pub lag: Figure,
}
