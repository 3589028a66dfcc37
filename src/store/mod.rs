//! Where sums are kept. Uses `codec`, `time` and `register`.

mod manifest;
mod schema;
pub(crate) mod windows;

pub(crate) use manifest::{Attempt, Lineage, Manifest, ManifestReader, Mark, Snapshot};
pub(crate) use schema::Schema;
pub use windows::Session;

use std::ops::RangeInclusive;
use std::sync::Arc;

pub use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::codec::key;
pub use crate::codec::{Cell, Cells};
use crate::error::Result;
use crate::register::Registers;
use crate::time::{BatchId, Frontier};

/// A set of cells in a store. Nothing has to be created before it is written to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    /// Drawn at random.
    pub id: i64,
    /// How many parts its keys are hashed into.
    pub buckets: u16,
    /// Whether it holds online cells. Otherwise it holds totals, whose batch is always 0.
    pub batched: bool,
}

impl Table {
    /// A new, empty table for online cells.
    pub fn online(buckets: u16) -> Self {
        Self { id: crate::fresh_id(), buckets, batched: true }
    }

    /// A new, empty table for totals, which is scanned in the same order as this one.
    #[must_use]
    pub fn for_totals(&self) -> Self {
        Self { id: crate::fresh_id(), buckets: self.buckets, batched: false }
    }

    /// The bucket that holds `key`.
    pub(crate) fn bucket_of(&self, key: &[u8]) -> u16 {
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

/// How far the writes to a table have come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Epochs {
    /// The last epoch that was written whole.
    pub whole: u64,
    /// In a table of online cells, the last of which any part may have been written.
    pub begun: u64,
}

/// A point in a scan, which goes by bucket and then by key. The default is before every key.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bookmark {
    /// The bucket.
    pub bucket: u16,
    /// The encoded key.
    pub key: Vec<u8>,
}

impl Bookmark {
    /// The earlier end of two pages.
    pub(crate) fn earlier(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        a.into_iter().chain(b).min()
    }
}

/// Part of a scan.
#[derive(Debug, Clone, Default)]
pub struct Page {
    /// Every cell of the keys in the part, in any order.
    pub cells: Cells,
    /// Where the part ends, inclusive; `None` if it reaches the end of the table.
    pub through: Option<Bookmark>,
}

impl Page {
    /// The cells of a table like `table` up to `through`, which is no later than the page's end.
    pub(crate) fn cells_through(&self, table: Table, through: Option<&Bookmark>) -> Result<Vec<Cell<'_>>> {
        let mut cells = Cells::unpack([&self.cells])?;
        if let Some(end) = through.filter(|end| self.through.as_ref() != Some(end)) {
            cells.retain(|cell| (table.bucket_of(cell.key), cell.key) <= (end.bucket, &end.key));
        }
        Ok(cells)
    }
}

/// A place that keeps cells. It sees keys and values only as bytes.
///
/// Return [`Error::Unavailable`](crate::Error::Unavailable) for a failure that a retry may cure.
/// This one keeps them in memory:
///
/// ```
#[doc = include_str!("../testing/memory_store.rs")]
///
/// # #[tokio::main] async fn main() -> Result<()> {
/// # use summerhouse::*;
/// let plan = Plan::new(|t| {
///     t.spout("lines", text()).count(t.store("counts", Batcher::hours(1)).custom(MemoryStore::default()));
/// })?;
/// # let (mut settings, folder) = (Settings::new("lines"), tempfile::tempdir().unwrap());
/// # std::fs::write(folder.path().join("lines"), "be\nbe\n").unwrap();
/// # settings.spouts.default = Some(Place::Path(folder.path().join("lines")));
/// # (settings.ledger, settings.until_end) = (Some(Place::Path(folder.path().into())), true);
/// let deployment = Deployment::new(plan, settings)?;
/// deployment.run(std::future::pending()).await?;
/// assert_eq!(deployment.get("counts", "be", ..).await?[0].value, "2");
/// # Ok(()) }
/// ```
#[async_trait]
pub trait Store: Registers {
    /// How many buckets a new table should have.
    fn buckets(&self) -> u16;

    /// Sets the given cells, each of which appears once. A write never undoes one of a later
    /// epoch, so repeating it is harmless.
    async fn write(&self, table: Table, epoch: u64, cells: Arc<[Cells]>) -> Result<()>;

    /// What has been written to a table. Only online cells' batches need be listed.
    async fn written(&self, table: Table) -> Result<Written>;

    /// It is asked before each write, to notice lost ones. The default suits a store that writes
    /// an epoch in one transaction.
    async fn epochs(&self, table: Table) -> Result<Epochs> {
        self.written(table).await.map(|written| Epochs { whole: written.epoch, begun: written.epoch })
    }

    /// Those of the `wanted` cells that exist, with their values, in any order.
    async fn load(&self, table: Table, wanted: Arc<Cells>) -> Result<Cells>;

    /// The cells of `key` in `windows` that `from` does not cover, in any order. Cells of other
    /// windows may come along.
    async fn read(&self, table: Table, from: Frontier, key: &[u8], windows: RangeInclusive<i64>) -> Result<Cells>;

    /// The next keys after `after`, with their cells that `from` does not cover.
    async fn scan(&self, table: Table, from: Frontier, after: &Bookmark) -> Result<Page>;

    /// Deletes the batches that `frontier` covers. Repeating their writes does not bring them back.
    async fn drop_below(&self, table: Table, frontier: Frontier) -> Result<()>;

    /// Writes all totals of `overlay`, which is the newer table, into `base` as its `epoch`. The
    /// overlay may lose its totals, but only once the base has all of them.
    async fn absorb(&self, base: Table, epoch: u64, overlay: Table) -> Result<()>;

    /// Deletes a table of totals. Later writes to it are ignored.
    async fn delete(&self, table: Table) -> Result<()>;
}
