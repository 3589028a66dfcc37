//! Lookups against a store of the same topology.
//!
//! A worker reads on only once every earlier epoch has been applied. So the store, plus the
//! worker's own partial sums, is exactly the earlier epochs and the worker's earlier records.

use std::any::TypeId;
use std::cell::RefCell;
use std::rc::Rc;

use super::earlier::Earlier;
use super::{Finder, LookupPlan, Source};
use crate::codec::{Value, value};
use crate::error::Result;
use crate::plan::partial::Partial;
use crate::plan::{Context, Rejection};
use crate::time::Window;

/// Adds an encoded value to the sum that a store has for a key.
type Add<W> = fn(&mut Option<W>, &[u8], &str, &[u8]) -> Result<()>;

pub(crate) struct Stored<W> {
    name: String,
    window: Option<Window>,
    pub(super) earlier: RefCell<Earlier>,
    own: Rc<RefCell<dyn Partial>>,
    add: Add<W>,
}

impl<V: Value> Stored<V> {
    pub(crate) fn plan<'a>(name: &str) -> LookupPlan<'a> {
        LookupPlan::new(name, Source::Store { value: TypeId::of::<V>() }, |plan, wiring, index| {
            let name = plan.lookups[index].name.clone();
            let store = plan.store(&name).ok()?;
            let share = wiring.outside.cache_size / plan.lookups.iter().filter(|it| it.is_store()).count();
            Some(Finder::Store(Self {
                name,
                window: plan.stores[store].schema.window.clone(),
                earlier: Earlier::new(&wiring.outside.past, store, share).into(),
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
        let mut earlier = self.earlier.borrow_mut();
        let Some(earlier) = earlier.get(context, key, pane)? else { return Ok(None) };
        let mut total = None;
        let mut add = |bytes: &[u8]| (self.add)(&mut total, bytes, &self.name, key);
        let added = earlier.map_or(Ok(()), &mut add).and_then(|()| self.own.borrow().peek(key, pane, &mut add));
        added.map_err(|error| context.stop(error))?;
        Ok(Some(total))
    }
}
