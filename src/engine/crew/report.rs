//! What a worker is given to read, and what it reports of its reading.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::beam::Messages;
use crate::codec::Cells;
use crate::ledger::{Boundary, Chunk, DeadLetter, Tally};
use crate::metrics::Summed;
use crate::plan::Plan;
use crate::spout::Partition;
use crate::time::{BatchId, Time};

/// A partition for a worker to read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::engine) struct Assignment {
    pub position: usize,
    pub spout: usize,
    /// Which of the job's sources it is read from.
    pub source: usize,
    pub partition: Partition,
    /// The offset in the head. It is behind the partition's if lost input is being skipped.
    pub committed: u64,
    /// How many records came before its offset.
    pub records: u64,
    pub until: Option<u64>,
    pub clock: Time,
    /// The clock starts no lower than this, so that complete batches stay complete.
    pub floor: Time,
    /// The offsets of records that are to be passed over, in order.
    pub skip: Vec<u64>,
}

/// Where a partition stands at the end of an epoch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::engine) struct Progress {
    pub position: usize,
    pub partition: Partition,
    pub records: u64,
    pub clock: Time,
    pub backlog: bool,
}

/// What was read in an epoch.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(in crate::engine) struct Report {
    /// Only the partitions that changed.
    pub progress: Vec<Progress>,
    pub boundaries: Vec<Boundary>,
    /// Each with its position number.
    pub dead_letters: Vec<(usize, DeadLetter)>,
    pub chunks: Vec<Chunk>,
    /// By store, for those that are followed.
    pub deltas: Vec<Vec<Cells>>,
    /// By store.
    pub summed: Vec<Summed>,
    /// By counter.
    pub counts: Vec<u64>,
    /// By beam.
    pub messages: Vec<Vec<Messages>>,
    /// How many messages were rolled into those.
    pub rolled_up: usize,
    /// The batches that had events, if the job asks.
    pub batches: BTreeSet<BatchId>,
    /// By spout.
    pub tallies: Vec<Tally>,
    /// Whether the input has ended.
    pub finished: bool,
}

impl Report {
    pub(super) fn new(plan: &Plan) -> Self {
        Self {
            tallies: vec![Tally::default(); plan.spouts.len()],
            messages: vec![Vec::new(); plan.beams.len()],
            deltas: vec![Vec::new(); plan.stores.len()],
            summed: vec![Summed::default(); plan.stores.len()],
            counts: vec![0; plan.counters.len()],
            finished: true,
            ..Self::default()
        }
    }

    pub(super) fn add_summed(&mut self, more: Vec<Summed>) {
        self.summed.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
    }

    pub(super) fn absorb(&mut self, other: Report) {
        self.progress.extend(other.progress);
        self.boundaries.extend(other.boundaries);
        self.dead_letters.extend(other.dead_letters);
        self.chunks.extend(other.chunks);
        self.messages.iter_mut().zip(other.messages).for_each(|(all, more)| all.extend(more));
        self.deltas.iter_mut().zip(other.deltas).for_each(|(all, more)| all.extend(more));
        self.counts.iter_mut().zip(other.counts).for_each(|(sum, count)| *sum = sum.saturating_add(count));
        self.add_summed(other.summed);
        self.rolled_up += other.rolled_up;
        self.batches.extend(other.batches);
        self.tallies.iter_mut().zip(other.tallies).for_each(|(sum, tally)| *sum += tally);
        self.finished &= other.finished;
    }
}

/// The two least committed clocks, each with its position number.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(in crate::engine) struct LeastClocks(pub [(Time, usize); 2]);

impl LeastClocks {
    pub(in crate::engine) fn of(clocks: impl IntoIterator<Item = (Time, usize)>) -> Self {
        let least = |[first, second]: [(Time, usize); 2], clock: (Time, usize)| {
            [first.min(clock), second.min(first.max(clock))]
        };
        Self(clocks.into_iter().fold([(Time::MAX, usize::MAX); 2], least))
    }

    /// The least clock of all partitions but one.
    #[inline]
    pub(super) fn besides(&self, position: usize) -> Time {
        self.0[usize::from(self.0[0].1 == position)].0
    }
}
