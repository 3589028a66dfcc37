//! A store's merged totals as followers know them, and how an epoch changes them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use hashbrown::HashMap;
use hashbrown::hash_map::EntryRef;

use super::changes::Changes;
use super::panes::{Panes, ShortBytes, reach, total};
use crate::codec::{Cell, Cells};
use crate::error::{Error, Result};
use crate::plan::table::WARMED_AT_ONCE;
use crate::plan::{Past, Plan, StorePlan};
use crate::store::{Bookmark, Lineage, Page, windows};
use crate::time::Window;

/// What a key costs besides its bytes.
const OVERHEAD: usize = 128;

/// The panes of `key`, which are made if need be. `bytes` keeps count of the memory.
fn panes_of<'m>(key: &[u8], keys: &'m mut HashMap<ShortBytes, Panes>, bytes: &mut usize) -> &'m mut Panes {
    match keys.entry_ref(key) {
        EntryRef::Occupied(known) => known.into_mut(),
        EntryRef::Vacant(place) => {
            *bytes += OVERHEAD + key.len();
            place.insert_with_key(ShortBytes::from(key), Panes::new())
        }
    }
}

pub(super) struct Known {
    plan: Plan,
    store: usize,
    past: Arc<dyn Past>,
    /// Once looked up. It is `None` while the store is incomplete.
    lineage: Option<Option<Lineage>>,
    keys: HashMap<ShortBytes, Panes>,
    /// Whether a key that is not here has no total.
    whole: bool,
    /// A view's source is kept whole, and may not outgrow `limit`. Others are forgotten when they do.
    viewed: bool,
    limit: usize,
    bytes: usize,
}

impl Known {
    pub(super) fn new(plan: &Plan, store: usize, past: &Arc<dyn Past>, cache_size: usize, view_size: usize) -> Self {
        let viewed = plan.is_viewed(store);
        let (plan, past, limit) = (plan.clone(), Arc::clone(past), if viewed { view_size } else { cache_size });
        Self { plan, store, past, lineage: None, keys: HashMap::new(), whole: false, viewed, limit, bytes: 0 }
    }

    fn store(&self) -> &StorePlan {
        &self.plan.stores[self.store]
    }

    pub(super) fn name(&self) -> &str {
        &self.store().name
    }

    pub(super) fn lineage(&self) -> Option<Lineage> {
        self.lineage.flatten()
    }

    /// Starts afresh if an offline run may have changed the totals. Call it first in each epoch.
    pub(super) fn check_lineage(&mut self) -> Result<()> {
        let (lineage, is_first) = (self.past.lineage(self.store)?, self.lineage.is_none());
        if self.lineage.replace(lineage) == Some(lineage) && (self.viewed || self.bytes <= self.limit) {
            return Ok(());
        }
        if is_first && lineage.is_none() {
            tracing::warn!("nothing follows from store `{}` until `offline --rebuild` has filled it", self.name());
        }
        (self.keys, self.bytes, self.whole) = (HashMap::new(), 0, false);
        if self.viewed && lineage.is_some() {
            Arc::clone(&self.past).each_page(self.store, |totals| self.remember(&Cells::unpack([&totals])?))?;
            self.whole = true;
        } else if is_first && lineage.is_some() {
            let Page { cells, through } = self.past.scan(self.store, Bookmark::default())?;
            self.whole = cells.is_empty() && through.is_none();
        }
        Ok(())
    }

    /// Takes panes that are not known yet, with those of a key together and in order.
    fn remember(&mut self, totals: &[Cell<'_>]) -> Result<()> {
        let summation = self.plan.stores[self.store].summation();
        for totals in totals.chunk_by(|a, b| a.key == b.key) {
            panes_of(totals[0].key, &mut self.keys, &mut self.bytes).add(totals, &summation, &mut self.bytes)?;
        }
        self.check_size()
    }

    fn check_size(&self) -> Result<()> {
        if self.viewed && self.bytes > self.limit { Err(too_large(self.name())) } else { Ok(()) }
    }

    /// Makes sure that all windows which hold the `wanted` panes, or later ones, are known.
    pub(super) fn load<'k>(&mut self, wanted: impl Iterator<Item = (&'k [u8], i64)>) -> Result<()> {
        let (mut missing, window) = (BTreeMap::<&[u8], i64>::new(), self.store().schema.window.as_ref());
        for (key, pane) in wanted.filter(|_| !self.whole) {
            let from = if window.and_then(Window::gap).is_some() { i64::MIN } else { pane - reach(window) };
            if self.keys.get(key).is_none_or(|panes| panes.from > from) {
                missing.entry(key).and_modify(|least| *least = from.min(*least)).or_insert(from);
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        let found =
            self.past.load_from(self.store, missing.iter().map(|(key, from)| total(key, *from, &[])).collect())?;
        // Panes that are known already may be ahead of the store, by this epoch.
        let is_new = |cell: &Cell| self.keys.get(cell.key).is_none_or(|panes| cell.window < panes.from);
        let found: Vec<_> = Cells::unpack([&found])?.into_iter().filter(is_new).collect();
        for (key, from) in missing {
            panes_of(key, &mut self.keys, &mut self.bytes).from = from;
        }
        self.remember(&found)
    }

    /// The totals of the windows of `key` that begin within `starts`, or of its sessions around them.
    pub(super) fn windows(&self, key: &[u8], starts: RangeInclusive<i64>) -> Result<Cells> {
        let mut windows = Cells::default();
        if let Some(panes) = self.keys.get(key) {
            panes.assemble(self.store(), self.horizon(), key, starts, &mut windows)?;
        }
        Ok(windows)
    }

    /// The total of the window of `key` that begins at `start`.
    pub(super) fn total(&self, key: &[u8], start: i64) -> Result<Option<ShortBytes>> {
        let windows = self.windows(key, start..=start)?;
        let total = windows.iter().find(|total| !total.as_ref().is_ok_and(|total| total.window != start));
        Ok(total.transpose()?.map(|total| ShortBytes::from(total.value)))
    }

    fn horizon(&self) -> i64 {
        self.lineage().map_or(i64::MIN, |it| it.horizon)
    }

    /// Hands `each` every total of a view's source.
    pub(super) fn each_total(&self, mut each: impl FnMut(Cell<'_>) -> Result<()>) -> Result<()> {
        let mut windows = Cells::default();
        self.keys.iter().try_for_each(|(key, panes)| {
            windows.truncate(0);
            panes.assemble(self.store(), self.horizon(), key, windows::ALL, &mut windows)?;
            windows.iter().try_for_each(|total| each(total?))
        })
    }

    /// Adds an epoch's deltas, and returns the totals that they may have changed.
    pub(super) fn advance(&mut self, deltas: &[Cells]) -> Result<Changes> {
        let (plan, horizon, mut changes) = (self.plan.clone(), self.horizon(), Changes::default());
        let store = &plan.stores[self.store];
        let (summation, reach) = (store.summation(), reach(store.schema.window.as_ref()));
        let deltas = summation.merge(Cell::sorted(&Cells::unpack(deltas)?))?;
        let deltas = Cells::unpack([&deltas])?;
        self.load(deltas.iter().map(|delta| (delta.key, delta.window)))?;
        let mut ahead = deltas.chunk_by(|a, b| a.key == b.key);
        for (number, deltas) in ahead.clone().enumerate() {
            if number % WARMED_AT_ONCE == 0 {
                // Searches that follow each other wait for memory together.
                let known = ahead.by_ref().take(WARMED_AT_ONCE).filter_map(|deltas| self.keys.get(deltas[0].key));
                std::hint::black_box(known.map(|panes| panes.from).max());
            }
            let (key, starts) = (deltas[0].key, deltas[0].window - reach..=deltas[deltas.len() - 1].window);
            let panes = panes_of(key, &mut self.keys, &mut self.bytes);
            panes.assemble(store, horizon, key, starts.clone(), &mut changes.before)?;
            panes.add(deltas, &summation, &mut self.bytes)?;
            panes.assemble(store, horizon, key, starts, &mut changes.after)?;
        }
        self.check_size().map(|()| changes)
    }
}

pub(super) fn too_large(store: &str) -> Error {
    Error::Usage(format!(
        "a view keeps all totals of store `{store}` in memory, and they exceed --table-size; raise it, or `retain` fewer windows"
    ))
}
