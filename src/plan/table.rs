//! A hash table of cells whose keys lie in one arena, so that a cell costs no allocation.

use std::hash::{BuildHasher, Hasher};

use hashbrown::HashTable;

use crate::codec::Cell;
use crate::time::BatchId;

/// How many cells are best [warmed](CellTable::warm) together.
pub(super) const WARMED_AT_ONCE: usize = 64;
/// A table of fewer cells stays in the processor's cache by itself.
const FEW_CELLS: usize = 4096;

/// What tells one cell from another.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Address<'k> {
    pub key: &'k [u8],
    pub window: i64,
    pub batch: BatchId,
}

impl<'k> Address<'k> {
    pub(super) fn with(self, value: &'k [u8]) -> Cell<'k> {
        Cell { key: self.key, window: self.window, batch: self.batch, value }
    }

    /// The seed is drawn for each process, so input cannot be made to collide.
    #[inline]
    pub(super) fn hash(&self, seed: &foldhash::fast::RandomState) -> u32 {
        let mut hasher = seed.build_hasher();
        hasher.write_i64(self.window);
        hasher.write_i64(self.batch.0);
        hasher.write(self.key);
        hasher.finish() as u32
    }
}

impl<'k> From<Cell<'k>> for Address<'k> {
    fn from(Cell { key, window, batch, .. }: Cell<'k>) -> Self {
        Self { key, window, batch }
    }
}

struct Entry<V> {
    key_start: usize,
    key_size: u32,
    window: i64,
    batch: BatchId,
    value: V,
}

#[derive(Clone, Copy)]
struct Slot {
    hash: u32,
    entry: u32,
}

/// Cells, numbered in the order of insertion.
pub(super) struct CellTable<V> {
    slots: HashTable<Slot>,
    entries: Vec<Entry<V>>,
    keys: Vec<u8>,
}

/// hashbrown takes its tag from the top bits and its bucket from the bottom ones.
#[inline]
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl<V> Default for CellTable<V> {
    fn default() -> Self {
        Self { slots: HashTable::new(), entries: Vec::new(), keys: Vec::new() }
    }
}

impl<V> CellTable<V> {
    /// Draws the cells of `hashes` into the processor's cache. A search waits for three reads in a
    /// row, whereas here the reads for many cells overlap.
    #[inline]
    pub(super) fn warm(&self, hashes: impl Iterator<Item = u32>) {
        if self.entries.len() < FEW_CELLS {
            return;
        }
        let mut likely = [0; WARMED_AT_ONCE];
        for (entry, hash) in likely.iter_mut().zip(hashes) {
            *entry = self.slots.find(spread(hash), |slot| slot.hash == hash).map_or(0, |slot| slot.entry);
        }
        for Entry { key_start, key_size, window, .. } in likely.iter().map(|entry| &self.entries[*entry as usize]) {
            std::hint::black_box((self.keys.get(*key_start).copied(), *key_size, *window));
        }
    }

    #[inline(always)]
    pub(super) fn find(&self, hash: u32, address: Address<'_>) -> Option<usize> {
        let mut alike = self.slots.iter_hash(spread(hash)).filter(|slot| slot.hash == hash);
        alike.find(|slot| self.get(slot.entry as usize).0 == address).map(|slot| slot.entry as usize)
    }

    /// Adds a cell that is not in the table, and returns its number.
    #[inline]
    pub(super) fn insert(&mut self, hash: u32, Address { key, window, batch }: Address<'_>, value: V) -> usize {
        let entry = self.entries.len();
        self.slots.insert_unique(spread(hash), Slot { hash, entry: entry as u32 }, |slot| spread(slot.hash));
        self.entries.push(Entry { key_start: self.keys.len(), key_size: key.len() as u32, window, batch, value });
        self.keys.extend_from_slice(key);
        entry
    }

    #[inline]
    pub(super) fn get(&self, entry: usize) -> (Address<'_>, &V) {
        let Entry { key_start, key_size, window, batch, value } = &self.entries[entry];
        (Address { key: &self.keys[*key_start..][..*key_size as usize], window: *window, batch: *batch }, value)
    }

    #[inline]
    pub(super) fn value_mut(&mut self, entry: usize) -> &mut V {
        &mut self.entries[entry].value
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Address<'_>, &V)> {
        (0..self.entries.len()).map(|entry| self.get(entry))
    }

    /// Roughly the memory in use.
    pub(super) fn bytes(&self) -> usize {
        self.keys.len() + self.entries.len() * (size_of::<Entry<V>>() + 2 * size_of::<Slot>())
    }

    /// Empties the table. It keeps room for as much as it just held, but not for an earlier burst.
    pub(super) fn clear(&mut self) {
        let (entries, keys) = (self.entries.len(), self.keys.len());
        self.slots.clear();
        self.entries.clear();
        self.keys.clear();
        if self.entries.capacity() > 8 * entries.max(1024) {
            self.slots.shrink_to(entries, |slot| spread(slot.hash));
            self.entries.shrink_to(entries);
            self.keys.shrink_to(keys);
        }
    }
}
