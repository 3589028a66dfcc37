//! Dead letters, and their shelves.

use std::sync::Arc;

use futures::Stream;
use serde::{Deserialize, Serialize};

use super::{Entry, Ledger, key_of, records};
use crate::codec::stored;
use crate::error::Result;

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
    /// The one store that lacks it, if it failed only in an offline run or came too late for file history.
    pub store: Option<String>,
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
    pub(crate) fn shelf(self) -> String {
        match self {
            Self::Online(position) => format!("dead-letters/{position}"),
            Self::Offline(attempt) => format!("offline-letters/{attempt}"),
        }
    }

    /// A letter's id is its position and offset, so keeping it twice is harmless.
    pub(crate) fn entry(self, position: usize, letter: &DeadLetter) -> Result<Entry> {
        Ok(Entry { shelf: self.shelf(), key: key_of([position as u64, letter.offset]), value: stored::encode(letter)? })
    }

    /// The letters in order. An online shelf is read from the offset `from` on.
    pub(crate) fn read(self, ledger: Arc<dyn Ledger>, from: u64) -> impl Stream<Item = Result<DeadLetter>> {
        let from = if let Self::Online(position) = self { key_of([position as u64, from]) } else { Vec::new() };
        records(ledger, self.shelf(), from)
    }
}
