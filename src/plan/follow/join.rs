//! A view that puts two stores' totals side by side. It needs no memory of its own, since both are known.

use std::sync::Arc;

use super::changes::Changes;
use super::view::{Derivation, Show, Sources, call};
use crate::codec::{Cell, Cells};
use crate::error::Result;
use crate::time::BatchId;

/// Makes a value from the encoded totals of the left store and of the right.
type Pair = Box<dyn Fn(&[u8], Option<&[u8]>) -> Result<serde_json::Value> + Send + Sync>;

pub(crate) struct Join {
    pub sources: [usize; 2],
    pub pair: Pair,
}

pub(super) struct Joiner {
    join: Arc<Join>,
    view: String,
    /// The totals that have changed since all were shown. Each has its source for a batch, and no value if it is gone.
    touched: Option<Cells>,
}

impl Joiner {
    pub(super) fn new(join: &Arc<Join>, view: &str) -> Self {
        Self { join: Arc::clone(join), view: view.into(), touched: None }
    }
}

impl Derivation for Joiner {
    fn take(&mut self, source: usize, changes: &Changes) -> Result<()> {
        let Some(touched) = &mut self.touched else { return Ok(()) };
        changes.each(|change| {
            let (batch, value) = (BatchId(source as i64), change.after().map_or(&[][..], |total| total.value));
            touched.push(Cell { key: change.key, window: change.window, batch, value });
            Ok(())
        })
    }

    fn settle(&mut self, sources: &Sources, show: Show<'_>) -> Result<bool> {
        let [left, right] = self.join.sources;
        let mut pair = |totals: &[Cell<'_>]| {
            let Cell { key, window, .. } = totals[0];
            let total_of = |source: usize| match totals.iter().find(|total| total.batch == BatchId(source as i64)) {
                Some(total) => Ok((!total.value.is_empty()).then(|| total.value.into())),
                None => sources[&source].total(key, window),
            };
            let right = total_of(right)?;
            let shown = total_of(left)?.map(|left| call(&self.view, key, || (self.join.pair)(&left, right.as_deref())));
            show(key, window, shown.transpose()?)
        };
        let Some(touched) = self.touched.replace(Cells::default()) else {
            let batch = BatchId(left as i64);
            return sources[&left].each_total(|total| pair(&[Cell { batch, ..total }])).map(|()| true);
        };
        let mut touched = Cells::unpack([&touched])?;
        touched.sort_by(Cell::cmp_address);
        touched.chunk_by(|a, b| (a.key, a.window) == (b.key, b.window)).try_for_each(pair).map(|()| false)
    }
}
