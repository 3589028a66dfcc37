//! Where sums are kept. Uses `codec`, `time` and `register`.

mod manifest;

pub(crate) use manifest::{Manifest, Schema};

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::codec::key;
pub use crate::codec::{Cell, Cells};
use crate::error::Result;
use crate::register::Registers;
use crate::time::{BatchId, Frontier, Time};

/// A set of cells in a store. Nothing has to be created before it is written to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    /// Drawn at random.
    pub id: i64,
    /// When it was made. Writes are stamped from here on.
    pub created: Time,
    /// How many parts its keys are hashed into.
    pub buckets: u16,
}

impl Table {
    /// A new, empty table.
    pub fn new(buckets: u16) -> Self {
        Self { id: crate::fresh_id(), created: Time::now(), buckets }
    }

    /// The bucket that holds `key`.
    pub fn bucket_of(&self, key: &[u8]) -> u16 {
        (key::hash(key) % u64::from(self.buckets.max(1))) as u16
    }

    /// Where `key` comes in a scan.
    pub fn bookmark(&self, key: &[u8]) -> Bookmark {
        Bookmark { bucket: self.bucket_of(key), key: key.to_vec() }
    }
}

/// What has been written to a table.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Written {
    /// The last epoch that was written whole.
    pub epoch: u64,
    /// The batches that have cells, in order.
    pub batches: Vec<BatchId>,
}

/// A point in a scan, which goes by bucket and then by key. The default is before every key.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bookmark {
    /// The bucket.
    pub bucket: u16,
    /// The encoded key.
    pub key: Vec<u8>,
}

/// Part of a scan.
#[derive(Debug, Clone, Default)]
pub struct Page {
    /// Every cell of the keys in the part, in any order.
    pub cells: Cells,
    /// Where the part ends, inclusive; `None` if it reaches the end of the table.
    pub through: Option<Bookmark>,
}

/// A place that keeps cells. It sees keys and values only as bytes.
#[async_trait]
pub trait Store: Registers {
    /// How many buckets a new table should have.
    fn buckets(&self) -> u16;

    /// Sets the given cells, each of which appears once. A write never undoes one of a later
    /// epoch, so repeating it is harmless.
    async fn write(&self, table: Table, epoch: u64, cells: Arc<[Cells]>) -> Result<()>;

    /// What has been written.
    async fn written(&self, table: Table) -> Result<Written>;

    /// Those of the `wanted` cells that exist, with their values, in any order.
    async fn load(&self, table: Table, wanted: Arc<Cells>) -> Result<Cells>;

    /// Every cell of `key` that `from` does not cover, in any order.
    async fn read(&self, table: Table, from: Frontier, key: &[u8]) -> Result<Cells>;

    /// The next keys after `after`, with their cells that `from` does not cover.
    async fn scan(&self, table: Table, from: Frontier, after: &Bookmark) -> Result<Page>;
}
