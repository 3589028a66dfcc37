//! What operators need from whoever runs them.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::codec::{Cells, Schemas};
use crate::error::Result;
use crate::ledger::Entry;
use crate::retry::Waiter;
use crate::store::{Bookmark, Lineage, Page};

#[derive(Clone)]
pub(crate) struct Outside {
    pub waiter: Waiter,
    pub schemas: Option<Arc<dyn Schemas>>,
    /// The rows of each lookup table, by its place among the plan's lookups.
    pub tables: BTreeMap<usize, Arc<dyn Any + Send + Sync>>,
    pub past: Arc<dyn Past>,
    pub idle: Idle,
    /// The bytes of looked-up totals that each worker may keep.
    pub cache_size: usize,
}

/// The part of a plan that leads to nothing that this run makes.
#[derive(Clone, Default)]
pub(crate) struct Idle {
    pub steps: Vec<usize>,
    /// The lookups that are not even opened. Events go no further than these.
    pub lookups: Vec<usize>,
}

/// What earlier epochs have left. Its methods block, and totals come by pane, sorted.
pub(crate) trait Past: Send + Sync {
    /// The totals at the keys and panes of `wanted`.
    fn load(&self, store: usize, wanted: Cells) -> Result<Cells>;

    /// The totals of each key of `wanted`, from its pane on.
    fn load_from(&self, store: usize, wanted: Cells) -> Result<Cells>;

    /// The totals of the next keys.
    fn scan(&self, store: usize, after: Bookmark) -> Result<Page>;

    /// `None` while the totals are incomplete.
    fn lineage(&self, store: usize) -> Result<Option<Lineage>>;

    /// Sets entries of the ledger.
    fn put(&self, entries: Vec<Entry>) -> Result<()>;

    /// The first few entries of a shelf from the key `from` on.
    fn list(&self, shelf: String, from: Vec<u8>, limit: u16) -> Result<Vec<Entry>>;

    fn clear(&self, shelf: String) -> Result<()>;
}

impl dyn Past {
    /// Hands `each` all totals of a store, a page at a time.
    pub(super) fn each_page(&self, store: usize, mut each: impl FnMut(Cells) -> Result<()>) -> Result<()> {
        let mut next = Some(Bookmark::default());
        while let Some(after) = next {
            let page = self.scan(store, after)?;
            each(page.cells)?;
            next = page.through;
        }
        Ok(())
    }
}
