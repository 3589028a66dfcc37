//! The windows of a store that have yet to be announced as closed.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Entry, key_of};
use crate::codec::stored;
use crate::error::Result;

/// A shelf holds the windows that end within so many milliseconds, and is cleared whole.
const SHELF_SPAN: i64 = 6 * 3_600_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct OpenWindow {
    #[serde(with = "serde_bytes")]
    pub key: Vec<u8>,
    pub start: i64,
    pub end: i64,
    /// Whether it is a session that has swallowed one that was announced.
    pub corrects: bool,
}

impl OpenWindow {
    pub(crate) fn read(entry: &Entry) -> Result<Self> {
        stored::decode(&entry.value)
    }

    /// Where it comes in the order of announcement.
    pub(crate) fn place(&self) -> Vec<u8> {
        [&Self::place_after(self.end - 1)[..], &self.key].concat()
    }

    /// A place after each window that ends by `time`, and before all others.
    pub(crate) fn place_after(time: i64) -> Vec<u8> {
        key_of([(time + 1).abs_diff(i64::MIN)])
    }
}

/// What the head knows of one store's closed windows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Closing {
    /// Drawn at random, since a shelf that has been cleared cannot be used again.
    id: i64,
    /// Every window up to this place has been announced.
    #[serde(with = "serde_bytes")]
    pub cursor: Vec<u8>,
    shelves: BTreeSet<i64>,
    /// No window that ends later is a correction.
    pub corrections_until: i64,
    /// The store's lineage when all its open windows were last shelved.
    pub lineage: Option<i64>,
}

impl Closing {
    pub(crate) fn new(watermark: i64) -> Self {
        let cursor = OpenWindow::place_after(watermark);
        Self { id: crate::fresh_id(), cursor, shelves: BTreeSet::new(), corrections_until: i64::MIN, lineage: None }
    }

    pub(crate) fn has_passed(&self, window: &OpenWindow) -> bool {
        window.place() <= self.cursor
    }

    pub(crate) fn pass(&mut self, place: Vec<u8>) {
        self.cursor = std::mem::take(&mut self.cursor).max(place);
    }

    /// The entry that shelves `window`, which it takes note of.
    pub(crate) fn entry(&mut self, window: &OpenWindow) -> Result<Entry> {
        self.shelves.insert(window.end.div_euclid(SHELF_SPAN));
        self.corrections_until = self.corrections_until.max(if window.corrects { window.end } else { i64::MIN });
        Ok(Entry { shelf: self.shelf_of(window.end), key: window.place(), value: stored::encode(window)? })
    }

    pub(crate) fn shelf_of(&self, end: i64) -> String {
        format!("open-windows/{}/{}", self.id, end.div_euclid(SHELF_SPAN))
    }

    /// The shelves that may have windows which end by `time`.
    pub(crate) fn shelves_until(&self, time: i64) -> impl Iterator<Item = String> {
        self.shelves.range(..=time.div_euclid(SHELF_SPAN)).map(|shelf| self.shelf_of(shelf * SHELF_SPAN))
    }

    /// Forgets the shelves that the cursor has left, and returns their names.
    pub(crate) fn take_spent_shelves(&mut self) -> Vec<String> {
        let is_spent = |shelf: &i64| OpenWindow::place_after((shelf + 1) * SHELF_SPAN - 1) <= self.cursor;
        let spent: Vec<i64> = self.shelves.extract_if(.., is_spent).collect();
        spent.into_iter().map(|shelf| self.shelf_of(shelf * SHELF_SPAN)).collect()
    }
}
