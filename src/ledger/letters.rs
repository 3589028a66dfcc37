//! Dead letters, and their shelves.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use futures::{Stream, TryFutureExt, TryStreamExt, future};
use serde::{Deserialize, Serialize};

use super::{Entry, Ledger, entries, entry_at, key_of};
use crate::codec::stored;
use crate::error::{Error, Result};
use crate::spout::{OwnedEnvelope, Record};
use crate::time::Time;

/// A record that could not be counted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeadLetter {
    /// What names it for a retry or a discard.
    pub id: LetterId,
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
    /// The one store that lacks it, if it failed only in an offline run or came too late for file history.
    pub store: Option<String>,
    /// The rest of the record, for a retry.
    pub(crate) time: Option<Time>,
    pub(crate) flaw: Option<String>,
    pub(crate) envelope: OwnedEnvelope,
}

impl DeadLetter {
    /// The record as it was read, now at `offset` of the reader's partition `slot`.
    pub(crate) fn record(&self, slot: usize, offset: u64) -> Record<'_> {
        Record {
            slot,
            offset,
            time: self.time,
            payload: &self.payload,
            flaw: self.flaw.as_deref(),
            envelope: &self.envelope,
        }
    }

    /// Its id is where it lies, so keeping it twice is harmless.
    pub(crate) fn entry(&self) -> Result<Entry> {
        Ok(Entry { shelf: self.id.letters().shelf(), key: self.id.key(), value: stored::encode(self)? })
    }
}

/// A dead letter's id, such as `3-1207`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LetterId {
    /// The offline attempt that found it.
    pub(crate) attempt: Option<i64>,
    pub(crate) position: usize,
    pub(crate) offset: u64,
}

impl LetterId {
    fn letters(self) -> Letters {
        self.attempt.map_or(Letters::Online(self.position), Letters::Offline)
    }

    fn key(self) -> Vec<u8> {
        key_of([self.position as u64, self.offset])
    }

    /// Says that the letter has been retried or discarded. It has a shelf of its own, since
    /// applying the letter's epoch again would undo any change to the letter.
    pub(crate) fn settlement(self) -> Entry {
        Entry { shelf: self.letters().settlements(), key: self.key(), value: Vec::new() }
    }

    pub(crate) async fn find(self, ledger: &dyn Ledger) -> Result<Option<DeadLetter>> {
        let found = entry_at(ledger, &self.letters().shelf(), &self.key()).await?;
        found.map(|entry| stored::decode(&entry.value)).transpose()
    }

    pub(crate) async fn is_settled(self, ledger: &dyn Ledger) -> Result<bool> {
        Ok(entry_at(ledger, &self.letters().settlements(), &self.key()).await?.is_some())
    }
}

impl fmt::Display for LetterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.position, self.offset)?;
        self.attempt.map_or(Ok(()), |attempt| write!(f, "-{attempt}"))
    }
}

impl FromStr for LetterId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split('-').map(str::parse).collect::<Result<Vec<u64>, _>>().as_deref() {
            Ok(&[position, offset, ref attempt @ ..]) if attempt.len() <= 1 => {
                Ok(Self { attempt: attempt.first().map(|id| *id as i64), position: position as usize, offset })
            }
            _ => Err(Error::Usage(format!("`{text}` is not an id that `dead-letters` prints, such as 3-1207"))),
        }
    }
}

/// A shelf of dead letters.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Letters {
    /// Those that the running topology found at a position.
    Online(usize),
    /// Those that an offline attempt found. They count once the attempt is published.
    Offline(i64),
}

impl Letters {
    pub(super) fn shelf(self) -> String {
        match self {
            Self::Online(position) => format!("dead-letters/{position}"),
            Self::Offline(attempt) => format!("offline-letters/{attempt}"),
        }
    }

    fn settlements(self) -> String {
        format!("settled-{}", self.shelf())
    }

    /// Deletes the shelf, which is never to be used again.
    pub(crate) async fn clear(self, ledger: &dyn Ledger) -> Result<()> {
        let (letters, settlements) = (self.shelf(), self.settlements());
        crate::retry::forever(|| future::try_join(ledger.clear(&letters), ledger.clear(&settlements))).await.map(drop)
    }

    fn start(self, from: u64) -> Vec<u8> {
        if let Self::Online(position) = self { key_of([position as u64, from]) } else { Vec::new() }
    }

    /// The letters in order, settled ones too. An online shelf is read from the offset `from` on.
    pub(crate) fn read_all(self, ledger: Arc<dyn Ledger>, from: u64) -> impl Stream<Item = Result<DeadLetter>> {
        super::records(ledger, self.shelf(), self.start(from))
    }

    /// Like `read_all`, without those that have been retried or discarded.
    pub(crate) fn read(self, ledger: Arc<dyn Ledger>, from: u64) -> impl Stream<Item = Result<DeadLetter>> {
        let settled =
            entries(Arc::clone(&ledger), self.settlements(), self.start(from)).map_ok(|entry| entry.key).try_collect();
        let open = move |settled: BTreeSet<Vec<u8>>| {
            self.read_all(ledger, from).try_filter(move |letter| future::ready(!settled.contains(&letter.id.key())))
        };
        settled.map_ok(open).try_flatten_stream()
    }
}
