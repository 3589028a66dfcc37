//! Lookups against a store of the same topology.
//!
//! A worker reads on only once every earlier epoch has been applied. So the store, plus the
//! worker's own partial sums, is exactly the earlier epochs and the worker's earlier records.

use std::any::TypeId;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::cache::{Cache, Key};
use super::{Finder, LookupPlan, Source};
use crate::codec::{Cell, Cells, Value, value};
use crate::error::Result;
use crate::plan::partial::Partial;
use crate::plan::{Context, Rejection};
use crate::time::{BatchId, Window};

const CACHED_KEYS: usize = 100_000;

/// Adds an encoded value to the sum that a store has for a key.
type Add<W> = fn(&mut Option<W>, &[u8], &str, &[u8]) -> Result<()>;

pub(crate) struct Stored<W> {
    name: String,
    window: Option<Window>,
    /// Encoded totals, by pane and key.
    pub(super) cache: RefCell<Cache<Vec<u8>>>,
    own: Rc<RefCell<dyn Partial>>,
    add: Add<W>,
}

fn address(pane: i64, key: &[u8]) -> Key {
    [&pane.to_le_bytes(), key].concat().into()
}

impl<V: Value> Stored<V> {
    pub(crate) fn plan<'a>(name: &str) -> LookupPlan<'a> {
        LookupPlan::new(name, Source::Store { value: TypeId::of::<V>() }, |plan, wiring, index| {
            let name = plan.lookups[index].name.clone();
            let (store, past) = (plan.store(&name).ok()?, Arc::clone(&wiring.outside.past));
            let fetch =
                move |wanted: &hashbrown::HashSet<Key>| {
                    let cells = wanted.iter().filter_map(|address| address.split_first_chunk()).map(|(pane, key)| {
                        Cell { key, window: i64::from_le_bytes(*pane), batch: BatchId(0), value: &[] }
                    });
                    let totals: Cells = past.load(store, cells.collect())?;
                    totals.iter().map(|total| total.map(|it| (address(it.window, it.key), it.value.to_vec()))).collect()
                };
            Some(Finder::Store(Self {
                name,
                window: plan.stores[store].schema.window.clone(),
                cache: Cache::new(Box::new(fetch), CACHED_KEYS, Duration::MAX).into(),
                own: Rc::clone(&wiring.partials[store].erased),
                add: |sum, bytes, store, key| value::add(sum, Some(value::decode(bytes)?), store, key),
            }))
        })
    }
}

impl<W> Stored<W> {
    /// The total of `key` in the window of the event's time, unless that is not known yet.
    pub(super) fn get(&self, context: &mut Context, key: &[u8]) -> Result<Option<Option<W>>, Rejection> {
        let pane = match &self.window {
            Some(window) => window.pane_of(context.known_time()?).start.millis(),
            None => 0,
        };
        let Some(earlier) = self.cache.borrow_mut().get(context, &address(pane, key))? else { return Ok(None) };
        let mut total = None;
        let mut add = |bytes: &[u8]| (self.add)(&mut total, bytes, &self.name, key);
        let added =
            earlier.map_or(Ok(()), |bytes| add(&bytes)).and_then(|()| self.own.borrow().peek(key, pane, &mut add));
        added.map_err(|error| context.stop(error))?;
        Ok(Some(total))
    }
}
