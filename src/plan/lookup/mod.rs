//! Lookups: what a key finds in a table, a service or a store.
//!
//! No event waits in a buffer. When a lookup misses its cache, the worker first *scouts* the rest
//! of the records that it has polled, fetches all their keys at once, and then runs them for good.

mod cache;
mod earlier;
mod service;
mod stored;
mod table;

pub use service::ServiceLimits;
pub(crate) use service::service;
pub(crate) use stored::Stored;
pub(crate) use table::{Staged, TableLoader, TableOf};

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::rc::Rc;

use self::cache::Cache;
use self::table::TableReader;
use super::{Context, Plan, Rejection, Wiring};
use crate::codec::{Framing, Schemas, Shape};
use crate::error::Result;

type MakeLoader<'a> = Box<dyn Fn(Option<std::sync::Arc<dyn Schemas>>) -> Box<dyn TableLoader + 'a> + Send + Sync + 'a>;
type MakeFinder = Box<dyn Fn(&Plan, &Wiring, usize) -> Shared + Send + Sync>;

pub(crate) struct LookupPlan<'a> {
    pub name: String,
    pub source: Source<'a>,
    /// Makes one worker's finder, given the lookup's place in the plan.
    pub instantiate: MakeFinder,
}

pub(crate) enum Source<'a> {
    Table {
        key: Shape,
        framing: Framing,
        loader: MakeLoader<'a>,
    },
    Service {
        key: Shape,
    },
    /// The store of the lookup's name, which must have values of this type.
    Store {
        value: TypeId,
    },
}

/// One [`Finder`], as the operators and as the pipeline see it.
pub(crate) struct Shared {
    pub typed: Rc<dyn Any>,
    pub erased: Rc<dyn Upkeep>,
}

/// What is done for a finder between records.
pub(crate) trait Upkeep {
    /// Fetches the keys that scouting has missed, and says whether there were any.
    fn fetch(&self) -> Result<bool>;
    /// Lets go of a table, and forgets what has grown stale. With `new_epoch`, totals have.
    fn refresh(&self, new_epoch: bool);
}

/// One worker's way into a lookup.
pub(crate) enum Finder<W> {
    Table(TableReader<W>),
    Service(RefCell<Cache<W>>),
    Store(Stored<W>),
    Idle,
}

impl<W: 'static> Finder<W> {
    fn shared(self) -> Shared {
        let finder = Rc::new(self);
        Shared { typed: finder.clone(), erased: finder }
    }

    /// Calls `then` with what the encoded `key` finds, unless that is not known yet while scouting.
    /// The value stays where it is until the next record.
    #[inline]
    pub(crate) fn with(
        &self,
        context: &mut Context,
        key: &[u8],
        then: impl FnOnce(&mut Context, Option<&W>) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        let found = match self {
            Self::Table(table) => return then(context, table.rows().get(key)),
            Self::Service(cache) => cache.borrow_mut().get(context, key)?,
            Self::Store(stored) => stored.get(context, key)?.map(|total| total.map(Rc::new)),
            Self::Idle => None,
        };
        let Some(found) = found else { return Ok(()) };
        context.found.extend(found.clone().map(|value| value as _));
        then(context, found.as_deref())
    }
}

impl<W> Upkeep for Finder<W> {
    fn fetch(&self) -> Result<bool> {
        match self {
            Self::Service(cache) => cache.borrow_mut().fetch(),
            Self::Store(stored) => stored.earlier.borrow_mut().fetch(),
            Self::Table(_) | Self::Idle => Ok(false),
        }
    }

    fn refresh(&self, new_epoch: bool) {
        match self {
            Self::Table(table) => table.release(),
            Self::Service(cache) => cache.borrow_mut().age(),
            Self::Store(stored) => stored.earlier.borrow_mut().refresh(new_epoch),
            Self::Idle => {}
        }
    }
}

impl<'a> LookupPlan<'a> {
    fn new<W: 'static>(
        name: &str,
        source: Source<'a>,
        finder: impl Fn(&Plan, &Wiring, usize) -> Option<Finder<W>> + Send + Sync + 'static,
    ) -> Self {
        let instantiate = move |plan: &Plan, wiring: &Wiring, index: usize| {
            let used = !wiring.outside.idle.lookups.contains(&index);
            used.then(|| finder(plan, wiring, index)).flatten().unwrap_or(Finder::Idle).shared()
        };
        Self { name: name.into(), source, instantiate: Box::new(instantiate) }
    }

    pub(crate) fn is_table(&self) -> bool {
        matches!(self.source, Source::Table { .. })
    }

    pub(crate) fn is_store(&self) -> bool {
        matches!(self.source, Source::Store { .. })
    }
}
