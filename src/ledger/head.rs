//! The head: the one register whose compare-and-set is the commit.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Closing, Ledger, Retries};
use crate::error::Result;
use crate::register::{self, Certainty, Versioned};
use crate::spout::Partition;
use crate::store::{Mark, Table};
use crate::time::{Batcher, Frontier, Time};

/// The name of the head's register.
pub(crate) const HEAD: &str = "head";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Head {
    /// The ledger's id, which its stores record.
    pub ledger: i64,
    pub owner: Option<Owner>,
    /// When the head last moved, by the mover's clock. Safety does not rest on it.
    pub moved: Time,
    /// The last committed epoch.
    pub epoch: u64,
    /// The committed epochs that may not have been applied everywhere, in order.
    pub pending: Vec<Attempt>,
    /// Every partition ever read. Its place in this list is its position number.
    pub positions: Vec<Position>,
    /// The least clock of the partitions being read. It never goes back.
    pub watermark: Time,
    pub stores: BTreeMap<String, StoreMark>,
    /// Every beam that has ever been bound.
    pub beams: BTreeMap<String, BeamMark>,
    /// By spout. A spout is listed from its first run on.
    pub tallies: BTreeMap<String, Tally>,
    /// The input that was lost with the user's leave, oldest first.
    pub gaps: Vec<Gap>,
    /// The user's counters.
    pub counters: BTreeMap<String, u64>,
    /// By store, for those whose closed windows are announced.
    pub closing: BTreeMap<String, Closing>,
    pub archive: Option<ArchiveMark>,
    /// The number of the last request for a cut that has been carried out.
    pub cut_request: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub instance: i64,
    pub pid: u32,
    pub since: Time,
}

impl Owner {
    /// An owner whose head has been still for this long is taken for dead.
    pub(crate) const LEASE: Duration = Duration::from_secs(3);

    /// Whether a sign of life at `seen` is within the lease. Clocks differ, so nothing may rest on it.
    pub(crate) fn is_recent(seen: Time) -> bool {
        Time::now().millis().abs_diff(seen.millis()) < Self::LEASE.as_millis() as u64
    }
}

/// Where an epoch's committed outputs lie.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub epoch: u64,
    pub id: i64,
    pub pieces: u32,
    /// The watermark that holds until the epoch is applied.
    pub watermark_before: Time,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub spout: String,
    pub partition: Partition,
    /// The offset at which reading began.
    pub first: u64,
    /// How many records have been read since.
    pub records: u64,
    /// The greatest event time so far.
    pub clock: Time,
}

/// Input that was gone before it had been counted, and that `--accept-loss` has passed over.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gap {
    /// The spout's name.
    pub spout: String,
    /// The topic or file.
    pub source: String,
    /// The partition's number.
    pub partition: u32,
    /// The first offset that is missing.
    pub from: u64,
    /// The first that is not, or the file's last known size. A compressed file has none.
    pub to: Option<u64>,
    /// When the loss was accepted.
    pub accepted: Time,
}

impl Position {
    /// Whether it has retried dead letters, and not the spout's own records.
    pub(crate) fn is_internal(&self) -> bool {
        self.partition.source == Retries::SOURCE
    }

    pub(crate) fn new(spout: &str, partition: Partition) -> Self {
        Self { spout: spout.into(), first: partition.offset, partition, records: 0, clock: Time::MIN }
    }
    pub(crate) fn mark(&self) -> Mark {
        Mark { offset: self.partition.offset, records: self.records }
    }

    pub(crate) fn first_mark(&self) -> Mark {
        Mark { offset: self.first, records: 0 }
    }
}

/// What the head knows of a store, to notice one that was swapped, emptied or left out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoreMark {
    pub table: Table,
    /// The last epoch that had cells for it.
    pub epoch: u64,
    /// If the topology no longer has the store, how many records had been read by then.
    pub left_at: Option<u64>,
    /// Oldest first.
    pub cuts: Vec<Cut>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct BeamMark {
    /// The last epoch that had messages for it.
    pub epoch: u64,
    /// If it was first bound after input had been read, the greatest clock by then.
    pub began: Option<Time>,
    /// If the topology no longer has the beam, how many records had been read by then.
    pub left_at: Option<u64>,
}

/// The point at which a rebuild closed a store's open batches.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cut {
    /// Records after the cut join this batch or a later one.
    pub floor: Frontier,
    /// By position number.
    pub marks: Vec<Mark>,
}

impl StoreMark {
    pub(crate) fn floor(&self) -> Frontier {
        self.cuts.last().map_or(Frontier::START, |cut| cut.floor)
    }
}

/// What the head knows of the archive. Raw records gather in the ledger, a segment at a time, and
/// each sealed segment then becomes objects.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ArchiveMark {
    pub id: i64,
    /// Where it began, by position number. Later partitions are whole.
    pub began: Vec<Mark>,
    /// Oldest first.
    pub sealed: Vec<Segment>,
    pub open: Segment,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Segment {
    /// Drawn at random.
    pub id: i64,
    pub chunks: usize,
    pub bytes: usize,
    pub opened: Time,
    pub last_epoch: u64,
}

impl Segment {
    pub(crate) fn new() -> Self {
        Self { id: crate::fresh_id(), chunks: 0, bytes: 0, opened: Time::now(), last_epoch: 0 }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub records: u64,
    pub dead_letters: u64,
}

impl Head {
    pub(crate) fn new() -> Self {
        Self {
            ledger: crate::fresh_id(),
            owner: None,
            moved: Time::now(),
            epoch: 0,
            pending: Vec::new(),
            positions: Vec::new(),
            watermark: Time::MIN,
            stores: BTreeMap::new(),
            beams: BTreeMap::new(),
            tallies: BTreeMap::new(),
            gaps: Vec::new(),
            counters: BTreeMap::new(),
            closing: BTreeMap::new(),
            archive: None,
            cut_request: 0,
        }
    }

    pub(crate) async fn read(ledger: &dyn Ledger, certainty: Certainty) -> Result<Option<Versioned<Self>>> {
        register::read(ledger, HEAD, certainty).await
    }

    /// The last epoch that is known to have been applied everywhere.
    pub(crate) fn settled_epoch(&self) -> u64 {
        self.pending.first().map_or(self.epoch, |oldest| oldest.epoch - 1)
    }

    /// The watermark of what can be read.
    pub(crate) fn settled_watermark(&self) -> Time {
        self.pending.first().map_or(self.watermark, |oldest| oldest.watermark_before)
    }

    pub(crate) fn has_live_owner(&self) -> bool {
        self.owner.is_some() && Owner::is_recent(self.moved)
    }

    /// The first batch of `store` that may still get records.
    pub(crate) fn complete(&self, store: &str, batcher: &Batcher) -> Frontier {
        Frontier(batcher.batch_of(self.watermark)).max(self.stores.get(store).map_or(Frontier::START, StoreMark::floor))
    }

    pub(crate) fn lag(&self) -> u64 {
        self.positions.iter().filter_map(|at| at.partition.lag()).sum()
    }

    pub(crate) fn marks(&self) -> Vec<Mark> {
        self.positions.iter().map(Position::mark).collect()
    }

    /// The mark of `position` among `marks`, which may be older than the partition.
    pub(crate) fn mark_among(&self, marks: &[Mark], position: usize) -> Mark {
        marks.get(position).copied().unwrap_or_else(|| self.positions[position].first_mark())
    }

    pub(crate) fn greatest_clock(&self) -> Time {
        self.positions.iter().map(|position| position.clock).max().unwrap_or(Time::MIN)
    }

    /// How many records have been read in all.
    pub(crate) fn records(&self) -> u64 {
        self.tallies.values().map(|tally| tally.records).sum()
    }

    pub(crate) fn records_of(&self, spout: &str) -> u64 {
        self.tallies.get(spout).map_or(0, |tally| tally.records)
    }

    pub(crate) fn partitions_of(&self, spout: &str) -> Vec<Partition> {
        self.positions
            .iter()
            .filter(|at| at.spout == spout && !at.is_internal())
            .map(|at| at.partition.clone())
            .collect()
    }
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.records += other.records;
        self.dead_letters += other.dead_letters;
    }
}
