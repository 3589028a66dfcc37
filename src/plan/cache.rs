//! A summer's cache of one store's cells. The store itself is the summer's state.
//!
//! The cache has two generations. A cell that is touched moves to the young one, and the old one
//! is evicted whole, so eviction needs no bookkeeping for each cell.

use std::collections::BTreeMap;

use super::StorePlan;
use super::table::{Address, CellTable, WARMED_AT_ONCE};
use crate::codec::{Cell, Cells, Value, value};
use crate::error::{Error, Result};
use crate::time::BatchId;

/// A cache without its value type. An epoch is `add`s, then `restore`s, then `finish`.
pub(crate) trait Cache {
    /// Adds partial sums. Lists in `missing` the cells that may have a value only in the store.
    fn add(&mut self, deltas: &Cells, missing: &mut Cells) -> Result<()>;
    /// Adds what the store had for the missing cells. Only a cell's first value counts.
    fn restore(&mut self, stored: &Cells) -> Result<()>;
    /// The new value of each cell that the epoch changed, and how many there are.
    fn finish(&mut self) -> Result<(Cells, usize)>;
    /// The memory that the young generation holds.
    fn young_bytes(&self) -> usize;
    /// Evicts the old generation, all of whose changes must have been applied, and ages the young.
    fn age(&mut self);
}

pub(super) fn new<V: Value>(store: &StorePlan, uncached: Uncached) -> Box<dyn Cache> {
    Box::new(Generations::<V> {
        store: store.name.clone(),
        seed: foldhash::fast::RandomState::default(),
        young: CellTable::default(),
        old: CellTable::default(),
        changed: Vec::new(),
        heap_bytes: 0,
        uncached,
    })
}

/// Which cells may be in the store without being in the cache. For all others a read is skipped.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct Uncached {
    /// Any cell up to this batch.
    through: BatchId,
    /// In later batches, cells up to the last window that has been evicted.
    last_windows: BTreeMap<BatchId, i64>,
}

impl Uncached {
    const MOST_BATCHES: usize = 256;

    /// For online cells, of which the store has none after the batch `last`.
    pub(crate) fn online(last: Option<BatchId>) -> Self {
        Self { through: last.unwrap_or(BatchId(i64::MIN)), last_windows: BTreeMap::new() }
    }

    /// For totals, of which the store has none after the window `last`.
    pub(crate) fn totals(last: Option<i64>) -> Self {
        Self { last_windows: last.map(|window| (BatchId(0), window)).into_iter().collect(), ..Self::online(None) }
    }

    #[inline]
    fn may_hold(&self, Address { batch, window, .. }: Address<'_>) -> bool {
        batch <= self.through || self.last_windows.get(&batch).is_some_and(|last| window <= *last)
    }

    fn evict(&mut self, address: Address<'_>) {
        if !self.may_hold(address) {
            self.last_windows.insert(address.batch, address.window);
            if self.last_windows.len() > Self::MOST_BATCHES {
                self.through = self.last_windows.pop_first().map_or(self.through, |(batch, _)| batch);
            }
        }
    }
}

struct Cached<V> {
    /// `None` once it has moved to the young generation.
    total: Option<V>,
    changed: bool,
    restored: bool,
}

struct Generations<V> {
    store: String,
    seed: foldhash::fast::RandomState,
    young: CellTable<Cached<V>>,
    old: CellTable<Cached<V>>,
    /// The young cells that this epoch has changed.
    changed: Vec<usize>,
    /// What the young totals hold outside the table, apart from those that this epoch has changed.
    heap_bytes: usize,
    uncached: Uncached,
}

impl<V: Value> Generations<V> {
    #[inline]
    fn add_one(&mut self, hash: u32, delta: Cell<'_>, missing: &mut Cells) -> Result<()> {
        let address = Address::from(delta);
        let found = self.young.find(hash, address);
        if let Some(cached) = found.map(|entry| self.young.get(entry).1).filter(|cached| !cached.changed) {
            self.heap_bytes = self.heap_bytes.saturating_sub(cached.total.as_ref().map_or(0, V::heap_bytes));
        }
        let entry = found.unwrap_or_else(|| {
            let total = self.old.find(hash, address).and_then(|entry| self.old.value_mut(entry).total.take());
            if total.is_none() && self.uncached.may_hold(address) {
                missing.push(address.with(&[]));
            }
            self.young.insert(hash, address, Cached { total, changed: false, restored: false })
        });
        let cached = self.young.value_mut(entry);
        value::add(&mut cached.total, Some(value::decode(delta.value)?), &self.store, delta.key)?;
        if !std::mem::replace(&mut cached.changed, true) {
            self.changed.push(entry);
        }
        Ok(())
    }
}

impl<V: Value> Cache for Generations<V> {
    fn add(&mut self, deltas: &Cells, missing: &mut Cells) -> Result<()> {
        let (mut deltas, mut hashed) = (deltas.iter().peekable(), Vec::new());
        while deltas.peek().is_some() {
            for delta in deltas.by_ref().take(WARMED_AT_ONCE) {
                hashed.push(delta.map(|delta| (Address::from(delta).hash(&self.seed), delta))?);
            }
            [&self.young, &self.old].into_iter().for_each(|table| table.warm(hashed.iter().map(|(hash, _)| *hash)));
            hashed.drain(..).try_for_each(|(hash, delta)| self.add_one(hash, delta, missing))?;
        }
        Ok(())
    }

    fn restore(&mut self, stored: &Cells) -> Result<()> {
        stored.iter().try_for_each(|cell| {
            let cell = cell?;
            let address = Address::from(cell);
            let entry = self.young.find(address.hash(&self.seed), address);
            let entry = entry.ok_or_else(|| Error::damaged("a store returned a cell that was not asked for"))?;
            let Cached { total, restored, .. } = self.young.value_mut(entry);
            if std::mem::replace(restored, true) {
                return Ok(());
            }
            let deltas = total.replace(value::decode(cell.value)?);
            value::add(total, deltas, &self.store, cell.key)
        })
    }

    fn finish(&mut self) -> Result<(Cells, usize)> {
        let (mut cells, mut encoded, count) = (Cells::default(), Vec::new(), self.changed.len());
        for entry in self.changed.drain(..) {
            self.young.value_mut(entry).changed = false;
            if let (address, Cached { total: Some(total), .. }) = self.young.get(entry) {
                self.heap_bytes += total.heap_bytes();
                value::encode(total, &mut encoded)?;
                value::check_size(&encoded, &self.store, address.key)?;
                cells.push(address.with(&encoded));
            }
        }
        Ok((cells, count))
    }

    fn young_bytes(&self) -> usize {
        self.young.bytes() + self.heap_bytes
    }

    fn age(&mut self) {
        let evicted = self.old.iter().filter(|(_, cached)| cached.total.is_some());
        evicted.for_each(|(address, _)| self.uncached.evict(address));
        self.old.clear();
        self.heap_bytes = 0;
        std::mem::swap(&mut self.young, &mut self.old);
    }
}
