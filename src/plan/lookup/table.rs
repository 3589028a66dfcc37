//! Lookup tables: rows in memory, which one loader writes and all workers read.

use std::any::Any;
use std::cell::{Ref, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::{ArcRwLockReadGuard, RawRwLock, RwLock};

use super::cache::Key;
use super::{Finder, LookupPlan, MakeLoader, Source};
use crate::codec::{Framing, Shape};
use crate::error::Result;
use crate::plan::context::guarded;
use crate::plan::{Context, Feed};
use crate::spout::Record;

/// What a row costs besides its keys and value.
const ROW_OVERHEAD: usize = 96;

/// Each value comes with its weight in bytes.
pub(crate) struct Rows<W>(HashMap<Key, (W, usize)>);

impl<W> Rows<W> {
    #[inline]
    pub(super) fn get(&self, key: &[u8]) -> Option<&W> {
        self.0.get(key).map(|(value, _)| value)
    }
}

/// It takes the lock once a poll, not once an event.
pub(crate) struct TableReader<W> {
    rows: Arc<RwLock<Rows<W>>>,
    held: RefCell<Option<ArcRwLockReadGuard<RawRwLock, Rows<W>>>>,
}

impl<W> TableReader<W> {
    #[inline]
    pub(super) fn rows(&self) -> Ref<'_, Rows<W>> {
        loop {
            if let Ok(rows) = Ref::filter_map(self.held.borrow(), Option::as_deref) {
                return rows;
            }
            self.held.replace(Some(self.rows.read_arc()));
        }
    }

    pub(super) fn release(&self) {
        self.held.take();
    }
}

/// Turns records into a table's rows.
pub(crate) trait TableLoader {
    /// What [`Outside::tables`](crate::plan::Outside) holds.
    fn rows(&self) -> Arc<dyn Any + Send + Sync>;
    /// Reads a record of `source`. One with a key and no payload deletes that key's row.
    fn take(&mut self, record: &Record<'_>, source: &str) -> Result<()>;
    /// Takes the reasons of the bad rows that no later record has replaced.
    fn take_flaws(&mut self) -> Vec<String>;
    /// Shows workers what has been read, on top of the rows that they see or `in_their_place`.
    fn publish(&mut self, in_their_place: bool);
    /// Roughly the memory of the rows that are published, and of those that are not yet.
    fn bytes(&self) -> (usize, usize);
}

/// Where a table's operators leave the row that they made of a record.
pub(crate) type Staged<W> = Rc<RefCell<Option<(Key, W)>>>;

pub(crate) struct TableOf<'a, W> {
    feed: Feed<'a>,
    staged: Staged<W>,
    context: Context,
    rows: Arc<RwLock<Rows<W>>>,
    /// `None` deletes.
    changes: HashMap<Key, Option<(W, usize)>>,
    /// The row that each record key last made.
    owners: HashMap<Key, Key>,
    /// By record key or, for want of one, by order.
    flaws: BTreeMap<Result<Key, usize>, String>,
    bytes: (usize, usize),
}

impl<'a, W: Send + Sync + 'static> TableOf<'a, W> {
    pub(crate) fn loader(feed: Feed<'a>, staged: Staged<W>) -> Box<dyn TableLoader + 'a> {
        Box::new(Self {
            feed,
            staged,
            context: Context::new(),
            rows: Arc::new(Rows(HashMap::new()).into()),
            changes: HashMap::new(),
            owners: HashMap::new(),
            flaws: BTreeMap::new(),
            bytes: (0, 0),
        })
    }

    pub(crate) fn plan(name: &str, key: Shape, framing: Framing, loader: MakeLoader<'a>) -> LookupPlan<'a> {
        LookupPlan::new(name, Source::Table { key, framing, loader }, |_, wiring, index| {
            let rows = Arc::clone(wiring.outside.tables.get(&index)?).downcast().ok()?;
            Some(Finder::<W>::Table(TableReader { rows, held: None.into() }))
        })
    }

    fn change(&mut self, key: Key, row: Option<(W, usize)>) {
        self.bytes.1 += row.as_ref().map_or(0, |(_, weight)| *weight);
        self.bytes.1 -= self.changes.insert(key, row).flatten().map_or(0, |(_, weight)| weight);
    }
}

impl<W: Send + Sync + 'static> TableLoader for TableOf<'_, W> {
    fn rows(&self) -> Arc<dyn Any + Send + Sync> {
        Arc::clone(&self.rows) as _
    }

    fn take(&mut self, record: &Record<'_>, source: &str) -> Result<()> {
        let owner = record.envelope.key().map(Key::from);
        if let Some(owner) = &owner {
            self.flaws.remove(&Ok(owner.clone()));
            self.owners.remove(owner).into_iter().for_each(|key| self.change(key, None));
            if record.payload.is_empty() {
                return Ok(());
            }
        }
        let flawed = |flaw: &str| Err(flaw.to_owned());
        let outcome = record.flaw.map_or_else(|| guarded(|| (self.feed)(&mut self.context, record)), flawed);
        self.context.name_source(source);
        self.context.check()?;
        if let Err(reason) = outcome {
            self.flaws.insert(owner.ok_or(self.flaws.len()), format!("offset {} of {source}: {reason}", record.offset));
        } else if let Some((key, value)) = self.staged.take() {
            let weight = ROW_OVERHEAD + size_of::<W>() + 3 * key.len() + record.payload.len();
            self.owners.extend(owner.map(|owner| (owner, key.clone())));
            self.change(key, Some((value, weight)));
        }
        Ok(())
    }

    fn take_flaws(&mut self) -> Vec<String> {
        std::mem::take(&mut self.flaws).into_values().collect()
    }

    fn publish(&mut self, in_their_place: bool) {
        if self.changes.is_empty() && !in_their_place {
            return;
        }
        // A writer that waits shuts readers out, and they may hold a table for which another writer waits.
        let mut locked = loop {
            match self.rows.try_write_for(Duration::from_millis(100)) {
                Some(locked) => break locked,
                None => std::thread::sleep(Duration::from_millis(fastrand::u64(1..20))),
            }
        };
        let Rows(rows) = &mut *locked;
        if in_their_place {
            rows.clear();
        }
        self.bytes = (if in_their_place { 0 } else { self.bytes.0 } + self.bytes.1, 0);
        for (key, row) in std::mem::take(&mut self.changes) {
            let replaced = match row {
                Some(row) => rows.insert(key, row),
                None => rows.remove(&key),
            };
            self.bytes.0 -= replaced.map_or(0, |(_, weight)| weight);
        }
    }

    fn bytes(&self) -> (usize, usize) {
        self.bytes
    }
}
