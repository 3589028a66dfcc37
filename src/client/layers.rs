//! The tables that make up a store's totals at one moment.

use std::ops::{Range, RangeInclusive};

use futures::future::try_join_all;

use crate::codec::value::Summation;
use crate::codec::{Cell, Cells};
use crate::error::Result;
use crate::store::{Bookmark, Manifest, Page, Store, Table};
use crate::time::{BatchId, Frontier};

/// It returns totals, sorted by key and window, whose batch is 0.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Layers {
    /// The online cells, and which of their batches count.
    pub online: Option<(Table, Range<Frontier>)>,
    pub base: Option<Table>,
    /// Its totals replace the base's.
    pub overlay: Option<Table>,
    /// The panes before this one have expired.
    pub horizon: i64,
}

impl Layers {
    pub(crate) fn of(manifest: &Manifest) -> Self {
        let (online, snapshot) =
            (Some((manifest.online, manifest.frontier()..Frontier::END)), manifest.snapshot.as_ref());
        Self {
            online,
            base: snapshot.map(|it| it.base),
            overlay: snapshot.and_then(|it| it.overlay),
            horizon: manifest.horizon(),
        }
    }

    pub(super) async fn key(
        &self,
        place: &dyn Store,
        summation: &Summation<'_>,
        key: &[u8],
        windows: RangeInclusive<i64>,
    ) -> Result<Cells> {
        let overlay = match self.overlay {
            Some(overlay) => place.read(overlay, Frontier::START, key, windows.clone()).await?,
            None => Cells::default(),
        };
        let read = |(table, from)| place.read(table, from, key, windows.clone());
        let rest = try_join_all(self.rest().into_iter().map(read)).await?;
        let mut layers =
            [&overlay].into_iter().chain(&rest).map(|cells| Cells::unpack([cells])).collect::<Result<Vec<_>>>()?;
        layers.iter_mut().for_each(|cells| cells.retain(|cell| windows.contains(&cell.window)));
        self.merge(summation, layers)
    }

    /// The totals at the keys and panes of `wanted`, whose batch is 0.
    pub(super) async fn load(&self, place: &dyn Store, summation: &Summation<'_>, wanted: &Cells) -> Result<Cells> {
        let mut layers = vec![match self.overlay {
            Some(overlay) => place.load(overlay, wanted.clone().into()).await?,
            None => Cells::default(),
        }];
        for (table, _) in self.rest() {
            let batches = if table.batched { place.written(table).await?.batches } else { vec![BatchId(0)] };
            let mut cells = Cells::default();
            for cell in Cells::unpack([wanted])? {
                cells.extend(batches.iter().map(|&batch| Cell { batch, ..cell }));
            }
            layers.push(place.load(table, cells.into()).await?);
        }
        self.merge(summation, layers.iter().map(|cells| Cells::unpack([cells])).collect::<Result<_>>()?)
    }

    pub(crate) async fn page(&self, place: &dyn Store, summation: &Summation<'_>, after: &Bookmark) -> Result<Page> {
        let mut pages = match self.overlay {
            Some(overlay) => vec![place.scan(overlay, Frontier::START, after).await?],
            None => vec![Page::default()],
        };
        let rest = self.rest();
        pages.extend(try_join_all(rest.iter().map(|(table, from)| place.scan(*table, *from, after))).await?);
        let through = pages.iter().fold(None, |end, page| Bookmark::earlier(end, page.through.clone()));
        let Some((table, _)) = rest.first() else { return Ok(Page::default()) };
        let layers = pages.iter().map(|page| page.cells_through(*table, through.as_ref())).collect::<Result<_>>()?;
        Ok(Page { cells: self.merge(summation, layers)?, through })
    }

    /// The base, then the online cells. They are read after the overlay, which may be moving into
    /// the base meanwhile.
    fn rest(&self) -> Vec<(Table, Frontier)> {
        let online = self.online.as_ref().map(|(table, batches)| (*table, batches.start));
        self.base.map(|base| (base, Frontier::START)).into_iter().chain(online).collect()
    }

    /// Merges the cells of the overlay and of the rest.
    fn merge(&self, summation: &Summation<'_>, mut layers: Vec<Vec<Cell<'_>>>) -> Result<Cells> {
        let mut online = Vec::new();
        if let Some((_, batches)) = &self.online {
            online = layers.pop().unwrap_or_default();
            // An empty value is one that a view has taken back.
            online.retain(|cell| batches.contains(&Frontier(cell.batch)) && !cell.value.is_empty());
        }
        let mut cells = layers.concat();
        cells.sort_by(Cell::cmp_address);
        cells.dedup_by(|base, overlay| base.cmp_address(overlay).is_eq());
        cells.iter_mut().for_each(|total| total.batch = BatchId(i64::MIN));
        cells.append(&mut online);
        cells.retain(|cell| cell.window >= self.horizon);
        summation.merge(cells)
    }
}
