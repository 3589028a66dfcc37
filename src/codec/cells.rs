//! Cells packed back to back: what workers exchange, the ledger keeps and stores take.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::time::BatchId;

/// The value of one key, in one window and one batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cell<'a> {
    /// The encoded key.
    #[serde(borrow, with = "serde_bytes")]
    pub key: &'a [u8],
    /// The window's start in epoch milliseconds, or 0 in a store without windows.
    pub window: i64,
    /// The batch.
    pub batch: BatchId,
    /// The encoded value.
    #[serde(borrow, with = "serde_bytes")]
    pub value: &'a [u8],
}

impl Cell<'_> {
    /// Orders by key, then window, then batch.
    #[inline]
    pub(crate) fn cmp_address(&self, other: &Cell<'_>) -> Ordering {
        self.key.cmp(other.key).then(self.window.cmp(&other.window)).then(self.batch.cmp(&other.batch))
    }

    /// A stable sort by address, for many cells that are in no order.
    pub(crate) fn sorted(cells: &[Self]) -> Vec<Self> {
        // Comparing integers made of the first bytes that differ spares a cache miss for each comparison.
        let first = cells.first().map_or(&[][..], |cell| cell.key);
        let shared = cells.iter().fold(first.len(), |most, cell| super::shared_prefix(&first[..most], cell.key));
        let abbreviate = |cell: &Cell| {
            let (rest, mut bytes) = (&cell.key[shared..], [0; 8]);
            bytes[..rest.len().min(8)].copy_from_slice(&rest[..rest.len().min(8)]);
            u64::from_be_bytes(bytes)
        };
        let mut order: Vec<(u64, usize)> = cells.iter().map(abbreviate).zip(0..).collect();
        order.sort_unstable_by_key(|(abbreviation, _)| *abbreviation);
        for tied in order.chunk_by_mut(|a, b| a.0 == b.0) {
            tied.sort_unstable_by(|a, b| cells[a.1].cmp_address(&cells[b.1]).then(a.cmp(b)));
        }
        order.into_iter().map(|(_, index)| cells[index]).collect()
    }
}

/// A sequence of cells in one buffer.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cells(#[serde(with = "serde_bytes")] Vec<u8>);

impl Cells {
    /// Appends `cell`.
    #[inline]
    pub fn push(&mut self, cell: Cell<'_>) {
        // Neither bytes and integers nor a growable buffer can fail.
        let _ = postcard::to_extend(&cell, &mut self.0);
    }

    /// The cells in order. An item is an error where the buffer is damaged.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Result<Cell<'_>>> {
        Self::parse(&self.0)
    }

    /// Whether there are no cells.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn concat(parts: Vec<Cells>) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect::<Vec<_>>().concat())
    }

    /// The cells of all `parts`, in order.
    pub(crate) fn unpack<'a>(parts: impl IntoIterator<Item = &'a Cells>) -> Result<Vec<Cell<'a>>> {
        parts.into_iter().flat_map(Cells::iter).collect()
    }

    #[inline]
    pub(crate) fn parse(bytes: &[u8]) -> impl Iterator<Item = Result<Cell<'_>>> {
        super::unpack(bytes)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn truncate(&mut self, bytes: usize) {
        self.0.truncate(bytes);
    }
}

impl<'a> Extend<Cell<'a>> for Cells {
    fn extend<I: IntoIterator<Item = Cell<'a>>>(&mut self, cells: I) {
        cells.into_iter().for_each(|cell| self.push(cell));
    }
}

impl<'a> FromIterator<Cell<'a>> for Cells {
    fn from_iter<I: IntoIterator<Item = Cell<'a>>>(cells: I) -> Self {
        let mut packed = Self::default();
        packed.extend(cells);
        packed
    }
}
