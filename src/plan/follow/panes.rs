//! One key's totals by pane, and the windows that they make.

use std::ops::RangeInclusive;

use smallvec::SmallVec;

use crate::codec::value::Summation;
use crate::codec::{Cell, Cells};
use crate::error::Result;
use crate::plan::StorePlan;
use crate::store::windows;
use crate::time::{BatchId, Window};

/// What a pane costs besides its bytes.
const OVERHEAD: usize = 64;

/// Most keys and totals are short, and most keys have one pane. Those then cost no allocation.
pub(super) type ShortBytes = SmallVec<u8, 24>;

pub(super) struct Panes {
    /// All of the key's panes from this one on are here.
    pub from: i64,
    /// In order.
    totals: SmallVec<(i64, ShortBytes), 1>,
}

impl Panes {
    pub(super) fn new() -> Self {
        Self { from: i64::MIN, totals: SmallVec::new() }
    }

    /// Adds `cells`, each of another pane, in order. `bytes` keeps count of the memory.
    pub(super) fn add(&mut self, cells: &[Cell<'_>], summation: &Summation<'_>, bytes: &mut usize) -> Result<()> {
        let (known, mut displaced) = (self.totals.len(), None);
        for cell in cells {
            match self.totals[..known].binary_search_by_key(&cell.window, |(pane, _)| *pane) {
                Ok(at) => {
                    let total = &mut self.totals[at].1;
                    let sum = summation.add(cell.key, total, cell.value)?;
                    *bytes = *bytes + sum.len() - total.len();
                    *total = ShortBytes::from(&sum[..]);
                }
                Err(at) => {
                    displaced.get_or_insert(at);
                    *bytes += OVERHEAD + cell.value.len();
                    self.totals.push((cell.window, ShortBytes::from(cell.value)));
                }
            }
        }
        // This merges two runs, whereas inserting each pane could move all others each time.
        self.totals[displaced.unwrap_or(known)..].sort_by_key(|(pane, _)| *pane);
        Ok(())
    }

    /// Appends to `out` the totals of the windows that begin within `starts`, or of the sessions around them.
    pub(super) fn assemble(
        &self,
        store: &StorePlan,
        horizon: i64,
        key: &[u8],
        starts: RangeInclusive<i64>,
        out: &mut Cells,
    ) -> Result<()> {
        // What is left of an expired window is not its total.
        let mut starts = horizon.max(*starts.start())..=*starts.end();
        let (totals, window) = (&self.totals[..], store.schema.window.as_ref());
        if starts.is_empty() || totals.is_empty() {
            return Ok(());
        }
        let (mut first, mut last) = (*starts.start(), starts.end().saturating_add(reach(window)));
        let mut begin = totals.partition_point(|(pane, _)| *pane < first);
        let mut end = totals.partition_point(|(pane, _)| *pane <= last);
        if let Some(gap) = window.and_then(Window::gap) {
            // A session's panes are neighbours.
            while let Some((pane, _)) = totals[..begin].last().filter(|(pane, _)| first - pane <= gap) {
                (first, begin) = (*pane, begin - 1);
            }
            while let Some((pane, _)) = totals.get(end).filter(|(pane, _)| pane - last <= gap) {
                (last, end) = (*pane, end + 1);
            }
            starts = windows::ALL;
        }
        let panes: SmallVec<Cell, 8> = totals[begin..end].iter().map(|(pane, sum)| total(key, *pane, sum)).collect();
        windows::assemble_key(window, &store.summation(), &panes, &starts, out)
    }
}

pub(super) fn total<'t>(key: &'t [u8], window: i64, value: &'t [u8]) -> Cell<'t> {
    Cell { key, window, batch: BatchId(0), value }
}

/// How far a pane can be from another of the same hopping window.
pub(super) fn reach(window: Option<&Window>) -> i64 {
    window.and_then(Window::overlap).map_or(0, |(width, _)| width - 1)
}
