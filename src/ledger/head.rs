//! The head: the one register whose compare-and-set is the commit.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Ledger;
use crate::error::Result;
use crate::register::{self, Certainty, Versioned};
use crate::spout::Partition;
use crate::store::Table;
use crate::time::Time;

/// The name of the head's register.
pub(crate) const HEAD: &str = "head";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Head {
    /// The ledger's id, which its stores record.
    pub ledger: i64,
    pub owner: Option<Owner>,
    /// When the head last moved, by the mover's clock. Only people read it.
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
    /// By spout. A spout is listed from its first run on.
    pub tallies: BTreeMap<String, Tally>,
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
}

/// Where an epoch's committed outputs lie.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub epoch: u64,
    pub id: i64,
    pub chunks: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub spout: String,
    pub partition: Partition,
    /// The offset at which reading began.
    pub first: u64,
    /// The greatest event time so far.
    pub clock: Time,
}

/// What the head knows of a store, to notice one that was swapped, emptied or left out.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoreMark {
    pub table: Table,
    /// The last epoch that had cells for it.
    pub epoch: u64,
    /// If the topology no longer has the store, how many records had been read by then.
    pub left_at: Option<u64>,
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
            tallies: BTreeMap::new(),
        }
    }

    pub(crate) async fn read(ledger: &dyn Ledger, certainty: Certainty) -> Result<Option<Versioned<Self>>> {
        register::read(ledger, HEAD, certainty).await
    }

    /// The last epoch that is known to have been applied everywhere.
    pub(crate) fn settled_epoch(&self) -> u64 {
        self.pending.first().map_or(self.epoch, |oldest| oldest.epoch - 1)
    }

    /// The greatest clock. No cell lies in a batch after this time's.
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
        self.positions.iter().filter(|at| at.spout == spout).map(|at| at.partition.clone()).collect()
    }
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.records += other.records;
        self.dead_letters += other.dead_letters;
    }
}
