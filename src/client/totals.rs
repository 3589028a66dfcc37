//! Merged reads that stay whole while snapshots are published and batches are dropped.

use std::ops::{Bound, RangeBounds, RangeInclusive};
use std::sync::Arc;

use futures::{FutureExt, Stream};
use parking_lot::Mutex;

use super::Layers;
use crate::codec::value::{Summation, ValueType};
use crate::codec::{Cells, Shape};
use crate::error::{Error, Result};
use crate::store::{Bookmark, Lineage, Manifest, ManifestReader, Page, Store, windows};
use crate::time::Time;

/// One store, read as bytes. It returns totals, sorted by key and window.
pub(crate) struct Totals {
    place: Arc<dyn Store>,
    name: String,
    key: Shape,
    value: ValueType,
    /// Whether an incomplete view may be read.
    pub fills: bool,
    reader: ManifestReader,
    /// As last seen. A read starts from it, and counts only if it is still the same afterwards.
    manifest: Mutex<Arc<Manifest>>,
}

impl Totals {
    pub(crate) async fn open(place: Arc<dyn Store>, name: &str, key: Shape, value: ValueType) -> Result<Self> {
        let reader = ManifestReader::new(name);
        let manifest = reader.current(&*place).await?;
        manifest.schema.check_types(name, &key, &value)?;
        Ok(Self { place, name: name.into(), key, value, fills: false, reader, manifest: Mutex::new(manifest) })
    }

    pub(crate) fn manifest(&self) -> Arc<Manifest> {
        Arc::clone(&self.manifest.lock())
    }

    fn summation(&self) -> Summation<'_> {
        Summation { store: &self.name, value: &self.value }
    }

    /// Whether what was read through `layers` is whole. Batches are dropped only after a
    /// publication, so it is if nothing has been published since.
    async fn recheck(&self, layers: &Layers) -> Result<bool> {
        let (now, before) = (self.reader.current(&*self.place).await?, self.manifest());
        if !Arc::ptr_eq(&now, &before) && now.schema != before.schema {
            now.schema.check_types(&self.name, &self.key, &self.value)?;
        }
        // Followers read a view in order to fill it.
        if now.incomplete.is_some() && !(self.fills && now.schema.is_view) {
            return Err(Error::Incomplete(self.name.clone()));
        }
        let same = Layers::of(&now) == *layers;
        *self.manifest.lock() = now;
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
        let panes = self.manifest().schema.window.as_ref().map_or(windows::ALL, |window| window.panes_for(&windows));
        self.assemble(self.panes(key, panes).await?, windows)
    }

    /// Each page is read while the one before is in use.
    pub(crate) fn scan(self: Arc<Self>) -> impl Stream<Item = Result<Cells>> {
        let read = |this: Arc<Self>, after: Bookmark| async move {
            let Page { cells, through } = this.page(&after).await?;
            Ok::<_, Error>((this.assemble(cells, windows::ALL)?, through.map(|through| (this, through))))
        };
        futures::stream::try_unfold(Some(read(self, Bookmark::default()).boxed()), move |page| async move {
            let Some(page) = page else { return Ok(None) };
            let (totals, rest) = page.await?;
            let next = rest.map(|(this, after)| tokio::spawn(read(this, after)));
            Ok(Some((totals, next.map(|next| async { next.await.map_err(Error::worker)? }.boxed()))))
        })
    }

    fn assemble(&self, panes: Cells, starts: RangeInclusive<i64>) -> Result<Cells> {
        let manifest = self.manifest();
        windows::assemble(
            manifest.schema.window.as_ref(),
            &self.summation(),
            panes,
            manifest.horizon().max(*starts.start())..=*starts.end(),
        )
    }

    /// Repeats `read` until it is whole.
    async fn whole<T, F: Future<Output = Result<T>>>(&self, read: impl Fn(Layers) -> F) -> Result<T> {
        loop {
            let layers = Layers::of(&self.manifest());
            let outcome = read(layers.clone()).await;
            if self.recheck(&layers).await? {
                return outcome;
            }
        }
    }

    /// The totals of `key` by pane.
    pub(crate) async fn panes(&self, key: &[u8], panes: RangeInclusive<i64>) -> Result<Cells> {
        let panes = &panes;
        self.whole(|layers| async move { layers.key(&*self.place, &self.summation(), key, panes.clone()).await }).await
    }

    /// The totals at the keys and panes of `wanted`.
    pub(crate) async fn load(&self, wanted: &Cells) -> Result<Cells> {
        self.whole(|layers| async move { layers.load(&*self.place, &self.summation(), wanted).await }).await
    }

    /// The totals of the next keys, by pane.
    pub(crate) async fn page(&self, after: &Bookmark) -> Result<Page> {
        self.whole(|layers| async move { layers.page(&*self.place, &self.summation(), after).await }).await
    }

    pub(crate) async fn lineage(&self) -> Result<Option<Lineage>> {
        Ok(self.reader.current(&*self.place).await?.lineage())
    }
}

pub(crate) fn no_windows(store: &str) -> Error {
    Error::Usage(format!("store `{store}` has no windows, so it cannot be read by time"))
}
