//! The record of what a deployment has decided. Uses `spout`, `store` and what lies below them.
//!
//! A [`Ledger`] is only registers and shelves of bytes; the protocol on top is written once, here.

mod chunk;
mod closing;
mod forgotten;
mod head;
mod letters;
mod onset;
mod outputs;
mod recent;
mod retries;

pub(crate) use chunk::{Chunk, Recorder};
pub(crate) use closing::{Closing, OpenWindow};
pub(crate) use forgotten::{Digest, Forgotten};
pub use head::Gap;
pub(crate) use head::{ArchiveMark, Attempt, BeamMark, Cut, HEAD, Head, Owner, Position, Segment, StoreMark, Tally};
pub(crate) use letters::Letters;
pub use letters::{DeadLetter, LetterId};
pub(crate) use onset::Onset;
pub(crate) use outputs::{Boundary, Outputs};
pub(crate) use recent::recent_letters;
pub(crate) use retries::Retries;
pub use retries::Settlement;

use std::sync::Arc;

use async_trait::async_trait;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;

use crate::codec::{Cells, stored, successor};
use crate::error::{Error, Result};
use crate::register::Registers;
use crate::store::Table;

/// A value on a shelf.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// The shelf's name.
    pub shelf: String,
    /// The key, by whose bytes a shelf is ordered.
    pub key: Vec<u8>,
    /// The value.
    pub value: Vec<u8>,
}

/// What an epoch writes, apart from the head.
#[derive(Debug, Clone, Default)]
pub(crate) struct Writes {
    /// The epoch.
    pub epoch: u64,
    /// Entries for the ledger.
    pub entries: Vec<Entry>,
    /// Cells for the stores.
    pub cells: Vec<(Table, Arc<[Cells]>)>,
}

/// A place that keeps a ledger.
#[async_trait]
pub trait Ledger: Registers {
    /// Sets entries. Repeating it is harmless.
    async fn put(&self, entries: &[Entry]) -> Result<()>;

    /// The first few entries of `shelf` from the key `from` on, at most `limit`. None means the end.
    async fn list(&self, shelf: &str, from: &[u8], limit: u16) -> Result<Vec<Entry>>;

    /// Deletes a shelf that is never to be used again.
    async fn clear(&self, shelf: &str) -> Result<()>;

    /// Deletes the entries of `shelf` before the key `before`.
    async fn trim(&self, shelf: &str, before: &[u8]) -> Result<()>;

    /// Enrols this process as one that may write. Returns `true` only if it is certain that no
    /// other is alive, so that a dead owner need not be waited for.
    async fn enrol(&self) -> Result<bool> {
        Ok(false)
    }
}

/// A place that can swap a register and write to its own ledger and store in one transaction.
#[async_trait]
pub(crate) trait Transactional: Send + Sync {
    /// Does all of it if the register's version is `expected`, or none, and says which.
    async fn swap_with(&self, name: &str, expected: u64, value: &[u8], writes: Writes) -> Result<bool>;
}

/// The records on `shelf` from the key `from` on.
fn records<T: DeserializeOwned>(
    ledger: Arc<dyn Ledger>,
    shelf: String,
    from: Vec<u8>,
) -> impl Stream<Item = Result<T>> {
    entries(ledger, shelf, from).map(|entry| stored::decode(&entry?.value))
}

fn entries(ledger: Arc<dyn Ledger>, shelf: String, from: Vec<u8>) -> impl Stream<Item = Result<Entry>> {
    let pages = stream::try_unfold((ledger, shelf, from), |(ledger, shelf, from)| async move {
        let page = ledger.list(&shelf, &from, u16::MAX).await?;
        let next = page.last().map(|last| successor(&last.key));
        Ok::<_, Error>(next.map(|next| (page, (ledger, shelf, next))))
    });
    pages.map_ok(|page| stream::iter(page).map(Ok)).try_flatten()
}

/// A key that sorts by its numbers.
fn key_of<const N: usize>(numbers: [u64; N]) -> Vec<u8> {
    numbers.map(u64::to_be_bytes).concat()
}

/// The entry of `shelf` at just `key`.
async fn entry_at(ledger: &dyn Ledger, shelf: &str, key: &[u8]) -> Result<Option<Entry>> {
    Ok(ledger.list(shelf, key, 1).await?.into_iter().find(|entry| entry.key == key))
}
