//! An epoch's outputs, and their shelves in the ledger.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Attempt, Chunk, DeadLetter, Entry, Ledger, Onset, key_of};
use crate::beam::Messages;
use crate::codec::{Cells, stored};
use crate::error::{Error, Result};
use crate::store::Mark;
use crate::time::Time;

/// Outputs are stored in pieces that any server takes in one write.
pub(super) const PIECE: usize = 1 << 20;

/// Where a partition's clock entered a new batch of some store, or stood when a run began.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Boundary {
    pub position: usize,
    pub mark: Mark,
    pub clock: Time,
    /// Whether re-ingestion needs it, as the start of an hour. A copy of it is then never swept.
    pub hourly: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Outputs {
    /// The new value of each changed cell, by store name.
    pub cells: Vec<(String, Arc<[Cells]>)>,
    /// The last epoch before this one that had cells, by store name.
    #[serde(default)]
    pub follows: BTreeMap<String, u64>,
    /// By beam name.
    pub messages: Vec<(String, Arc<[Messages]>)>,
    pub onsets: Vec<Onset>,
    pub dead_letters: Vec<DeadLetter>,
    pub boundaries: Vec<Boundary>,
    /// Raw records for the archive, and the id of their segment.
    pub chunks: (i64, Vec<Chunk>),
}

impl Outputs {
    pub(crate) fn is_empty(&self) -> bool {
        self.cells.is_empty()
            && self.messages.is_empty()
            && self.dead_letters.is_empty()
            && self.boundaries.is_empty()
            && self.chunks.1.is_empty()
    }

    /// What applying these outputs adds to the ledger.
    pub(crate) fn entries(&self) -> Result<Vec<Entry>> {
        let letters = self.dead_letters.iter().map(DeadLetter::entry);
        let hours = self.boundaries.iter().filter(|it| it.hourly).map(|it| it.entry(Boundary::HOURS));
        let chunks = self.chunks.1.iter().map(|chunk| chunk.entries(self.chunks.0)).collect::<Result<Vec<_>>>()?;
        letters
            .chain(self.boundaries.iter().map(|it| it.entry(Boundary::BATCHES)))
            .chain(hours)
            .chain(self.onsets.iter().map(Onset::entry))
            .chain(chunks.into_iter().flatten().map(Ok))
            .collect()
    }

    /// A fresh attempt at `epoch`, and the entries that hold these outputs under it.
    pub(crate) fn attempt(&self, epoch: u64) -> Result<(Attempt, Vec<Entry>)> {
        let blob = stored::encode(self)?;
        let attempt = Attempt {
            epoch,
            id: crate::fresh_id(),
            pieces: blob.len().div_ceil(PIECE) as u32,
            watermark_before: Time::MIN,
        };
        let entry = |(piece, bytes): (u32, &[u8])| Entry {
            shelf: Attempt::shelf(epoch),
            key: attempt.key(piece),
            value: bytes.to_vec(),
        };
        Ok((attempt, (0..).zip(blob.chunks(PIECE)).map(entry).collect()))
    }

    pub(crate) async fn read(ledger: &dyn Ledger, attempt: Attempt) -> Result<Self> {
        let mut blob = Vec::new();
        for piece in 0..attempt.pieces {
            let key = attempt.key(piece);
            let found = ledger.list(&Attempt::shelf(attempt.epoch), &key, 1).await?;
            let entry = found.first().filter(|entry| entry.key == key).ok_or_else(|| {
                Error::damaged(format!("the ledger has lost the committed outputs of epoch {}", attempt.epoch))
            })?;
            blob.extend_from_slice(&entry.value);
        }
        stored::decode(&blob)
    }
}

impl Attempt {
    pub(crate) const SHELVES: &str = "outputs/";

    /// All attempts at an epoch share a shelf, so that clearing it also sweeps those that lost.
    pub(crate) fn shelf(epoch: u64) -> String {
        format!("{}{epoch}", Self::SHELVES)
    }

    fn key(self, piece: u32) -> Vec<u8> {
        key_of([self.id as u64, piece.into()])
    }
}

impl Boundary {
    pub(crate) const BATCHES: &str = "boundaries";
    pub(crate) const HOURS: &str = "hours";

    fn entry(&self, kind: &str) -> Result<Entry> {
        Ok(Entry {
            shelf: Self::shelf(kind, self.position),
            key: Self::key(self.clock, self.mark.offset),
            value: stored::encode(self)?,
        })
    }

    /// Where the clock of `position` first reached `time`, which must be the start of a batch or
    /// of an hour, as `kind` says.
    pub(crate) async fn find(ledger: &dyn Ledger, kind: &str, position: usize, time: Time) -> Result<Option<Mark>> {
        let found = ledger.list(&Self::shelf(kind, position), &Self::key(time, 0), 1).await?;
        found.first().map(|entry| stored::decode(&entry.value).map(|boundary: Self| boundary.mark)).transpose()
    }

    /// After this, only batches that begin at `before` or later can be found.
    pub(crate) async fn sweep(ledger: &dyn Ledger, position: usize, before: Time) -> Result<()> {
        ledger.trim(&Self::shelf(Self::BATCHES, position), &Self::key(before, 0)).await
    }

    fn shelf(kind: &str, position: usize) -> String {
        format!("{kind}/{position}")
    }

    fn key(clock: Time, offset: u64) -> Vec<u8> {
        key_of([clock.millis().abs_diff(Time::MIN.millis()), offset])
    }
}
