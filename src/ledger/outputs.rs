//! An epoch's outputs, and their shelves in the ledger.

use std::sync::Arc;

use futures::{Stream, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{Attempt, Entry, Ledger, pages};
use crate::codec::{Cells, stored};
use crate::error::{Error, Result};
use crate::time::Time;

/// Outputs are stored in pieces that any server takes in one write.
const CHUNK: usize = 1 << 20;

/// A record that could not be counted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The spout's name.
    pub spout: String,
    /// The topic or file.
    pub source: String,
    /// The partition's number.
    pub partition: u32,
    /// The record's offset.
    pub offset: u64,
    /// Why it failed.
    pub reason: String,
    /// Its bytes.
    #[serde(with = "serde_bytes")]
    pub payload: Vec<u8>,
}

/// The offset at which a partition's clock entered a new batch of some store.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Boundary {
    pub position: usize,
    pub offset: u64,
    pub clock: Time,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Outputs {
    /// The new value of each changed cell, by store name.
    pub cells: Vec<(String, Arc<[Cells]>)>,
    /// Each with its position number.
    pub dead_letters: Vec<(usize, DeadLetter)>,
    pub boundaries: Vec<Boundary>,
}

impl Outputs {
    pub(crate) fn is_empty(&self) -> bool {
        self.cells.is_empty() && self.dead_letters.is_empty() && self.boundaries.is_empty()
    }

    /// What applying these outputs adds to the ledger.
    pub(crate) fn entries(&self) -> Result<Vec<Entry>> {
        let letters = self.dead_letters.iter().map(|(position, letter)| {
            let key = letter.offset.to_be_bytes().into();
            Ok(Entry { shelf: letters_shelf(*position), key, value: stored::encode(letter)? })
        });
        let boundaries = self.boundaries.iter().map(|boundary| {
            let key = boundary.clock.millis().abs_diff(Time::MIN.millis()).to_be_bytes().into();
            Ok(Entry { shelf: format!("boundaries/{}", boundary.position), key, value: stored::encode(boundary)? })
        });
        letters.chain(boundaries).collect()
    }

    /// A fresh attempt at `epoch`, and the entries that hold these outputs under it.
    pub(crate) fn attempt(&self, epoch: u64) -> Result<(Attempt, Vec<Entry>)> {
        let blob = stored::encode(self)?;
        let attempt = Attempt { epoch, id: crate::fresh_id(), chunks: blob.len().div_ceil(CHUNK) as u32 };
        let entry = |(chunk, bytes): (u32, &[u8])| Entry {
            shelf: Attempt::shelf(epoch),
            key: attempt.key(chunk),
            value: bytes.to_vec(),
        };
        Ok((attempt, (0..).zip(blob.chunks(CHUNK)).map(entry).collect()))
    }

    pub(crate) async fn read(ledger: &dyn Ledger, attempt: Attempt) -> Result<Self> {
        let mut blob = Vec::new();
        for chunk in 0..attempt.chunks {
            let key = attempt.key(chunk);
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
    /// All attempts at an epoch share a shelf, so that clearing it also sweeps those that lost.
    pub(crate) fn shelf(epoch: u64) -> String {
        format!("outputs/{epoch}")
    }

    fn key(self, chunk: u32) -> Vec<u8> {
        [&self.id.to_be_bytes()[..], &chunk.to_be_bytes()].concat()
    }
}

fn letters_shelf(position: usize) -> String {
    format!("dead-letters/{position}")
}

/// The dead letters of one position, by offset.
pub(crate) fn dead_letters_of(ledger: Arc<dyn Ledger>, position: usize) -> impl Stream<Item = Result<DeadLetter>> {
    pages(ledger, letters_shelf(position), Vec::new())
        .map_ok(|page| stream::iter(page.into_iter().map(|entry| stored::decode(&entry.value))))
        .try_flatten()
}
