//! Wide rows: the little that the object store asks of a database.
//!
//! A partition holds rows in the order of their keys' bytes. Each row has a stamp, and of two
//! writes to a row the higher stamp wins, whichever arrives last.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;

use crate::error::Result;
use crate::time::Time;

/// The expiry of a row that is kept for good.
pub(crate) const NEVER: Time = Time::MAX;

/// A row, as it is read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Row {
    /// Its place in the partition.
    pub key: Vec<u8>,
    /// What it holds.
    pub value: Vec<u8>,
}

/// A write that takes effect unless the row has a higher stamp.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Put {
    /// The row's partition.
    pub partition: Vec<u8>,
    /// The row's key.
    pub key: Vec<u8>,
    /// `None` removes the row. The stamp of a removed or expired row holds for some days more.
    pub value: Option<Arc<[u8]>>,
    /// Less than the microseconds since 1970.
    pub stamp: i64,
    /// When the row may vanish. It can outlast this. [`Time::MAX`] keeps it for good.
    pub expires: Time,
}

/// A write that takes effect if the row is as expected. No [`Put`] overrides it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Swap {
    /// The row's key.
    pub key: Vec<u8>,
    /// What the row must hold, or `None` if it must be absent.
    pub expected: Option<Arc<[u8]>>,
    /// What it holds afterwards.
    pub value: Arc<[u8]>,
    /// When the row may vanish. It can outlast this. [`Time::MAX`] keeps it for good.
    pub expires: Time,
}

/// Some rows of a partition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Slice {
    /// The partition.
    pub partition: Vec<u8>,
    /// The keys to read, which are not an empty range.
    pub keys: Range<Vec<u8>>,
    /// Whether to begin at the greatest key.
    pub descending: bool,
    /// Fewer rows than this mean that there are no more.
    pub limit: u16,
}

/// A place that keeps wide rows. A read sees every write that was acknowledged before it began.
#[async_trait]
pub trait WideRows: Send + Sync {
    /// Writes rows in any order. After an error any of them may have been written.
    async fn put(&self, puts: &[Put]) -> Result<()>;

    /// Makes all of `swaps` or none, and says which. After an error they may have been made.
    async fn swap(&self, partition: &[u8], swaps: &[Swap]) -> Result<bool>;

    /// Those of up to 100 `keys` that have rows, in any order.
    async fn get(&self, partition: &[u8], keys: &[&[u8]]) -> Result<Vec<Row>>;

    /// Reads rows in order.
    async fn slice(&self, slice: &Slice) -> Result<Vec<Row>>;

    /// The next few partitions in an order of the place's own; none at the end.
    async fn partitions(&self, after: Option<&[u8]>) -> Result<Vec<Vec<u8>>>;

    /// Removes a partition that is never written again.
    async fn remove(&self, partition: &[u8]) -> Result<()>;
}
