//! Map-side partial sums: one store's changes on one worker, combined by (key, window, batch).

use std::any::Any;
use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use serde::Serialize;

use super::table::{Address, CellTable};
use super::{Context, Rejection, StorePlan};
use crate::codec::{Cells, Value, key, value};
use crate::error::Result;
use crate::time::{BatchId, Batcher, Time, Tumbling};

/// [`PartialSums`] without its value type.
pub(super) trait Partial {
    /// Forgets what the record `serial` has staged.
    fn undo(&mut self, serial: u32);
    /// Adds what is staged to the sums, and returns the bytes that they hold.
    fn combine(&mut self) -> Result<usize>;
    /// Moves each sum to the part of the summer that owns its key.
    fn drain(&mut self, parts: &mut [Cells]) -> Result<()>;
}

/// One [`PartialSums`], as the operators and as the pipeline see it.
pub(super) struct Shared {
    pub typed: Rc<dyn Any>,
    pub erased: Rc<RefCell<dyn Partial>>,
}

/// A pair that waits until its record is known to have succeeded: a sum cannot be undone.
struct Staged<V> {
    serial: u32,
    key_end: usize,
    time: Time,
    clock: Time,
    value: V,
}

pub(crate) struct PartialSums<V> {
    store: String,
    window: Option<Tumbling>,
    batcher: Batcher,
    /// The last batch looked up. The next pair is nearly always in it too.
    batch: (Range<Time>, BatchId),
    staged: Vec<Staged<V>>,
    staged_keys: Vec<u8>,
    seed: foldhash::fast::RandomState,
    sums: CellTable<V>,
}

impl<V: Value> PartialSums<V> {
    pub(super) fn shared(store: &StorePlan) -> Shared {
        let sums = Rc::new(RefCell::new(Self {
            store: store.name.clone(),
            window: store.schema.window,
            batcher: store.schema.batcher.clone(),
            batch: (Time::MIN..Time::MIN, BatchId(0)),
            staged: Vec::new(),
            staged_keys: Vec::new(),
            seed: foldhash::fast::RandomState::default(),
            sums: CellTable::default(),
        }));
        Shared { typed: sums.clone(), erased: sums }
    }

    #[inline]
    pub(crate) fn stage(&mut self, context: &Context, key: &impl Serialize, value: V) -> Result<(), Rejection> {
        key::encode(key, &mut self.staged_keys).map_err(|error| format!("store `{}`: {error}", self.store))?;
        let Context { serial, time, clock, .. } = *context;
        self.staged.push(Staged { serial, key_end: self.staged_keys.len(), time, clock, value });
        Ok(())
    }
}

impl<V: Value> Partial for PartialSums<V> {
    fn undo(&mut self, serial: u32) {
        while self.staged.pop_if(|staged| staged.serial == serial).is_some() {}
        self.staged_keys.truncate(self.staged.last().map_or(0, |staged| staged.key_end));
    }

    fn combine(&mut self) -> Result<usize> {
        let mut key_start = 0;
        for Staged { key_end, time, clock, value, .. } in self.staged.drain(..) {
            if !self.batch.0.contains(&clock) {
                let batch = self.batcher.batch_of(clock);
                self.batch = (self.batcher.span_of(batch), batch);
            }
            let key = &self.staged_keys[std::mem::replace(&mut key_start, key_end)..key_end];
            let window = self.window.map_or(0, |window| window.start_of(time).millis());
            let address = Address { key, window, batch: self.batch.1 };
            let hash = address.hash(&self.seed);
            match self.sums.find(hash, address) {
                Some(entry) => value::add(self.sums.value_mut(entry), value, &self.store, key)?,
                None => _ = self.sums.insert(hash, address, value),
            }
        }
        self.staged_keys.clear();
        Ok(self.sums.bytes())
    }

    fn drain(&mut self, parts: &mut [Cells]) -> Result<()> {
        self.combine()?;
        let mut encoded = Vec::new();
        for (address, sum) in self.sums.iter() {
            value::encode(sum, &mut encoded)?;
            let summer = ((key::hash(address.key) >> 32) * parts.len() as u64) >> 32;
            parts[summer as usize].push(address.with(&encoded));
        }
        self.sums.clear();
        Ok(())
    }
}
