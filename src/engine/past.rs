//! The stores and the ledger, as operators on other threads read them.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::client::Totals;
use crate::codec::{Cell, Cells};
use crate::error::{Error, Result};
use crate::ledger::{Entry, Ledger};
use crate::plan::Past;
use crate::retry::{self, Waiter};
use crate::store::{Bookmark, Lineage, Page, Store, Table};
use crate::time::Frontier;

/// By store.
pub(super) type Scratch = BTreeMap<usize, (Arc<dyn Store>, Table)>;

pub(super) struct Applied {
    pub waiter: Waiter,
    pub ledger: Arc<dyn Ledger>,
    pub totals: BTreeMap<usize, Arc<Totals>>,
    pub scratch: Scratch,
}

impl Applied {
    /// Waits for `request`, which is repeated with a copy of `input` while its server is down.
    fn ask<I: Clone + Send + 'static, T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        input: I,
        request: fn(I) -> F,
    ) -> Result<T> {
        self.waiter.wait(retry::forever(move || request(input.clone())))
    }

    fn totals(&self, store: usize) -> Result<Arc<Totals>> {
        self.totals.get(&store).cloned().ok_or_else(|| Error::NotFound("a store is new; `run` this code first".into()))
    }
}

impl Past for Applied {
    fn load(&self, store: usize, wanted: Cells) -> Result<Cells> {
        match self.scratch.get(&store) {
            Some(target) => self.ask((target.clone(), Arc::new(wanted)), |((place, table), wanted)| async move {
                place.load(table, wanted).await
            }),
            None => {
                self.ask((self.totals(store)?, wanted), |(totals, wanted)| async move { totals.load(&wanted).await })
            }
        }
    }

    fn load_from(&self, store: usize, wanted: Cells) -> Result<Cells> {
        self.ask((self.totals(store)?, wanted), |(totals, wanted)| async move {
            let mut reads = Vec::new();
            for Cell { key, window, .. } in Cells::unpack([&wanted])? {
                reads.push(totals.panes(key, window..=i64::MAX));
            }
            retry::concurrently(reads).await.map(Cells::concat)
        })
    }

    fn scan(&self, store: usize, after: Bookmark) -> Result<Page> {
        match self.scratch.get(&store) {
            Some(target) => self.ask((target.clone(), after), |((place, table), after)| async move {
                place.scan(table, Frontier::START, &after).await
            }),
            None => self.ask((self.totals(store)?, after), |(totals, after)| async move { totals.page(&after).await }),
        }
    }

    fn lineage(&self, store: usize) -> Result<Option<Lineage>> {
        self.ask(self.totals(store)?, |totals| async move { totals.lineage().await })
    }

    fn put(&self, entries: Vec<Entry>) -> Result<()> {
        self.ask((Arc::clone(&self.ledger), Arc::new(entries)), |(ledger, entries)| async move {
            ledger.put(&entries).await
        })
    }

    fn list(&self, shelf: String, from: Vec<u8>, limit: u16) -> Result<Vec<Entry>> {
        self.ask((Arc::clone(&self.ledger), shelf, from, limit), |(ledger, shelf, from, limit)| async move {
            ledger.list(&shelf, &from, limit).await
        })
    }

    fn clear(&self, shelf: String) -> Result<()> {
        self.ask((Arc::clone(&self.ledger), shelf), |(ledger, shelf)| async move { ledger.clear(&shelf).await })
    }
}
