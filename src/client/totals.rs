//! Merged reads that stay whole while snapshots are published and batches are dropped.

use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use futures::Stream;
use parking_lot::Mutex;

use super::View;
use crate::codec::value::{Summation, ValueType};
use crate::codec::{Cells, Shape};
use crate::error::{Error, Result};
use crate::register::Certainty;
use crate::store::{Bookmark, Manifest, Store};
use crate::time::Time;

/// One store, read as bytes. It returns totals, sorted by key and window.
pub(crate) struct Totals {
    place: Arc<dyn Store>,
    name: String,
    key: Shape,
    value: ValueType,
    /// As last seen. A read starts from it, and counts only if it is still the same afterwards.
    manifest: Mutex<Arc<Manifest>>,
}

impl Totals {
    pub(crate) async fn open(place: Arc<dyn Store>, name: &str, key: Shape, value: ValueType) -> Result<Arc<Self>> {
        let manifest = Manifest::current(&*place, name, Certainty::Acknowledged).await?.value;
        manifest.schema.check_types(name, &key, &value)?;
        Ok(Arc::new(Self { place, name: name.into(), key, value, manifest: Mutex::new(manifest.into()) }))
    }

    pub(crate) fn manifest(&self) -> Arc<Manifest> {
        Arc::clone(&self.manifest.lock())
    }

    fn summation(&self) -> Summation<'_> {
        Summation { store: &self.name, value: &self.value }
    }

    /// Whether what was read through `view` is whole. Batches are dropped only after a
    /// publication, so it is if nothing has been published since.
    async fn recheck(&self, view: &View) -> Result<bool> {
        let now = Manifest::current(&*self.place, &self.name, Certainty::Acknowledged).await?.value;
        if now.schema != self.manifest().schema {
            now.schema.check_types(&self.name, &self.key, &self.value)?;
        }
        if now.incomplete.is_some() {
            return Err(Error::Incomplete(self.name.clone()));
        }
        let same = View::of(&now) == *view;
        *self.manifest.lock() = now.into();
        Ok(same)
    }

    /// The totals of `key` in the windows that start within `windows`.
    pub(crate) async fn get(&self, key: &[u8], windows: impl RangeBounds<Time>) -> Result<Cells> {
        let edge = |bound: Bound<&Time>, inward: i64, open: i64| match bound {
            Bound::Included(time) => time.millis(),
            Bound::Excluded(time) => time.millis() + inward,
            Bound::Unbounded => open,
        };
        let windows = edge(windows.start_bound(), 1, i64::MIN)..=edge(windows.end_bound(), -1, i64::MAX);
        if windows.is_empty() {
            return Ok(Cells::default());
        }
        loop {
            let view = View::of(&self.manifest());
            let totals = view.key(&*self.place, &self.summation(), key, windows.clone()).await;
            if self.recheck(&view).await? {
                return totals;
            }
        }
    }

    pub(crate) fn scan(self: Arc<Self>) -> impl Stream<Item = Result<Cells>> {
        futures::stream::try_unfold((self, Some(Bookmark::default())), |(this, after)| async move {
            let Some(after) = after else { return Ok(None) };
            loop {
                let view = View::of(&this.manifest());
                let page = view.page(&*this.place, &this.summation(), &after).await;
                if this.recheck(&view).await? {
                    return page.map(|page| Some((page.cells, (this, page.through))));
                }
            }
        })
    }
}

pub(crate) fn no_windows(store: &str) -> Error {
    Error::Usage(format!("store `{store}` has no windows, so it cannot be read by time"))
}
