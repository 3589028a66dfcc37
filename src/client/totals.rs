//! Merges a store's cells into totals.

use std::sync::Arc;

use futures::Stream;

use crate::codec::value::ValueType;
use crate::codec::{Cell, Cells};
use crate::error::{Error, Result};
use crate::register::Certainty;
use crate::store::{Bookmark, Manifest, Store};
use crate::time::Frontier;

/// One store, read as bytes. The cells that it returns are totals, sorted by key and window.
pub(crate) struct Totals {
    place: Arc<dyn Store>,
    name: String,
    value: ValueType,
    pub manifest: Manifest,
}

impl Totals {
    pub(crate) async fn open(place: Arc<dyn Store>, name: &str, value: ValueType) -> Result<Self> {
        let manifest = Manifest::read(&*place, name, Certainty::Acknowledged).await?;
        let missing =
            || Error::NotFound(format!("no run has created store `{name}` there; check --store and --deployment"));
        match manifest.ok_or_else(missing)?.value {
            manifest if manifest.incomplete => Err(Error::Incomplete(name.into())),
            manifest => Ok(Self { place, name: name.into(), value, manifest }),
        }
    }

    pub(crate) async fn get(&self, key: &[u8]) -> Result<Cells> {
        self.merge(&self.place.read(self.manifest.online, Frontier::START, key).await?)
    }

    pub(crate) fn scan(self) -> impl Stream<Item = Result<Cells>> {
        futures::stream::try_unfold((self, Some(Bookmark::default())), |(this, after)| async move {
            let Some(after) = after else { return Ok(None) };
            let page = this.place.scan(this.manifest.online, Frontier::START, &after).await?;
            Ok(Some((this.merge(&page.cells)?, (this, page.through))))
        })
    }

    fn merge(&self, cells: &Cells) -> Result<Cells> {
        let mut cells = Cells::unpack([cells])?;
        cells.sort_by(Cell::cmp_address);
        let mut totals = Cells::default();
        for parts in cells.chunk_by(|a, b| a.window == b.window && a.key == b.key) {
            match parts {
                [first, rest @ ..] if !rest.is_empty() => {
                    let sum =
                        (self.value.sum)(&self.name, first.key, first.value, &mut rest.iter().map(|cell| cell.value))?;
                    totals.push(Cell { value: &sum, ..*first });
                }
                only => totals.extend(only.iter().copied()),
            }
        }
        Ok(totals)
    }
}
