//! A view that puts two stores' totals side by side. It needs no memory of its own, since both are known.

use std::sync::Arc;

use super::changes::Changes;
use super::panes::total;
use super::view::{Derivation, Show, Sources, call};
use crate::codec::{Cell, Cells};
use crate::error::Result;

/// Makes a value from the encoded totals of the left store and of the right.
type Pair = Box<dyn Fn(&[u8], Option<&[u8]>) -> Result<serde_json::Value> + Send + Sync>;

pub(crate) struct Join {
    pub sources: [usize; 2],
    pub pair: Pair,
}

pub(super) struct Joiner {
    join: Arc<Join>,
    view: String,
    /// The keys and windows that have changed since all were shown.
    touched: Option<Cells>,
}

impl Joiner {
    pub(super) fn new(join: &Arc<Join>, view: &str) -> Self {
        Self { join: Arc::clone(join), view: view.into(), touched: None }
    }
}

impl Derivation for Joiner {
    fn take(&mut self, changes: &Changes) -> Result<()> {
        let Some(touched) = &mut self.touched else { return Ok(()) };
        changes.each(|change| {
            touched.push(total(change.key, change.window, &[]));
            Ok(())
        })
    }

    fn settle(&mut self, sources: &Sources, show: Show<'_>) -> Result<bool> {
        let [left, right] = self.join.sources.map(|source| &sources[&source]);
        let mut pair = |Cell { key, window, .. }: Cell<'_>, left: Option<&[u8]>| {
            let right = right.total(key, window)?;
            let shown = left.map(|left| call(&self.view, key, || (self.join.pair)(left, right.as_deref())));
            show(key, window, shown.transpose()?)
        };
        let Some(touched) = self.touched.replace(Cells::default()) else {
            return left.each_total(|total| pair(total, Some(total.value))).map(|()| true);
        };
        let mut touched = Cells::unpack([&touched])?;
        touched.sort_by(Cell::cmp_address);
        touched.dedup();
        touched.into_iter().try_for_each(|at| pair(at, left.total(at.key, at.window)?.as_deref())).map(|()| false)
    }
}
