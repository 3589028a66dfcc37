//! What one worker has read, in this epoch, of the totals that earlier epochs left in a store.
//!
//! Totals are fetched as they are missed. Once that has cost as much as a scan would, the store is
//! scanned too, and if it all fits, nothing is missed any more.

use std::ops::Range;
use std::sync::Arc;

use crate::codec::Cells;
use crate::error::Result;
use crate::plan::table::{Address, CellTable};
use crate::plan::{Context, Past, Rejection};
use crate::store::{Bookmark, Page};
use crate::time::BatchId;

/// What a missed total and the request for a page cost, in scanned cells.
const MISS_COST: isize = 16;
const PAGE_COST: isize = 512;
/// An epoch with fewer misses scans nothing, since a page may be large.
const FREE_MISSES: isize = 4096;

pub(super) struct Earlier {
    past: Arc<dyn Past>,
    store: usize,
    limit: usize,
    seed: foldhash::fast::RandomState,
    /// Where each total lies in `values`, if it exists.
    totals: CellTable<Option<Range<usize>>>,
    values: Vec<u8>,
    /// The totals from this number on have been missed, and not yet fetched.
    answered: usize,
    scan: Scan,
    /// How many cells the misses so far have paid for.
    credit: isize,
}

enum Scan {
    /// With how many totals it has brought.
    After(Bookmark, usize),
    Whole,
    /// The store has once been found not to fit.
    GivenUp,
}

impl Earlier {
    /// It holds about `limit` bytes.
    pub(super) fn new(past: &Arc<dyn Past>, store: usize, limit: usize) -> Self {
        Self {
            past: Arc::clone(past),
            store,
            limit,
            seed: foldhash::fast::RandomState::default(),
            totals: CellTable::default(),
            values: Vec::new(),
            answered: 0,
            scan: Scan::After(Bookmark::default(), 0),
            credit: -FREE_MISSES * MISS_COST,
        }
    }

    /// The encoded total of `key` in a pane. While scouting, one that is not here is only noted.
    pub(super) fn get(
        &mut self,
        context: &mut Context,
        key: &[u8],
        window: i64,
    ) -> Result<Option<Option<&[u8]>>, Rejection> {
        let address = Address { key, window, batch: BatchId(0) };
        let hash = address.hash(&self.seed);
        let entry = match self.totals.find(hash, address) {
            Some(entry) => entry,
            None if matches!(self.scan, Scan::Whole) => return Ok(Some(None)),
            None => self.totals.insert(hash, address, None),
        };
        if entry >= self.answered {
            if !context.waits_for_lookup() {
                return Ok(None);
            }
            self.fetch().map_err(|error| context.stop(error))?;
        }
        Ok(Some(self.totals.get(entry).1.clone().map(|value| &self.values[value])))
    }

    /// Fetches the totals that have been missed, and says whether there were any.
    pub(super) fn fetch(&mut self) -> Result<bool> {
        let missed = self.answered..self.totals.len();
        if missed.is_empty() {
            return Ok(false);
        }
        self.credit += missed.len() as isize * MISS_COST;
        let found = self.past.load(self.store, missed.map(|entry| self.totals.get(entry).0.with(&[])).collect())?;
        self.remember(&found)?;
        while self.credit > 0
            && !self.is_full()
            && let Scan::After(after, before) = &self.scan
        {
            let (before, Page { cells, through }) = (*before, self.past.scan(self.store, after.clone())?);
            let count = self.remember(&cells)?;
            self.credit -= PAGE_COST + count as isize;
            self.scan = match through {
                // Keys that have no total take room too, and say nothing of the store's size.
                _ if self.is_full() && 2 * (before + count) > self.totals.len() => Scan::GivenUp,
                Some(through) => Scan::After(through, before + count),
                None => Scan::Whole,
            };
        }
        self.answered = self.totals.len();
        Ok(true)
    }

    /// Returns how many `totals` there were.
    fn remember(&mut self, totals: &Cells) -> Result<usize> {
        totals.iter().try_fold(0, |count, total| {
            let total = total?;
            let (address, start) = (Address::from(total), self.values.len());
            let hash = address.hash(&self.seed);
            let entry = self.totals.find(hash, address).unwrap_or_else(|| self.totals.insert(hash, address, None));
            self.totals.value_mut(entry).get_or_insert_with(|| {
                self.values.extend_from_slice(total.value);
                start..self.values.len()
            });
            Ok(count + 1)
        })
    }

    fn is_full(&self) -> bool {
        self.totals.bytes() + self.values.len() > self.limit
    }

    /// Forgets all totals if they are stale or too many.
    pub(super) fn refresh(&mut self, new_epoch: bool) {
        if new_epoch || self.is_full() {
            self.totals.clear();
            (self.values, self.answered, self.credit) = (Vec::new(), 0, -FREE_MISSES * MISS_COST);
            if !matches!(self.scan, Scan::GivenUp) {
                self.scan = Scan::After(Bookmark::default(), 0);
            }
        }
    }
}
