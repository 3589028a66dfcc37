//! Map-side partial sums: one store's changes on one worker, combined by (key, window, batch).

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use serde::Serialize;

use super::context::MOST_FAN_OUT;
use super::table::{Address, CellTable, WARMED_AT_ONCE};
use super::{Context, Rejection, StorePlan};
use crate::codec::{Cells, Value, key, value};
use crate::error::{Error, Result};
use crate::ledger::{Digest, Forgotten};
use crate::time::{BatchId, Batcher, Frontier, Time, Window};

/// What a store's pairs are summed for.
#[derive(Debug, Clone, Serialize, serde::Deserialize)]
pub(crate) enum Purpose {
    /// For online cells, none of them below `floor`. A pair that belongs there joins the floor's
    /// batch or, in a store with file history, is too late.
    Online { floor: Frontier },
    /// For totals. With `times`, only of the events within them.
    Snapshot {
        times: Option<Range<Time>>,
        /// Keys that count only from an offset on, by the record's position number.
        forgotten: BTreeMap<Digest, Vec<u64>>,
    },
}

impl Purpose {
    /// For a store that a run passes by.
    pub(crate) const NONE: Self = Self::Snapshot { times: Some(Time::MIN..Time::MIN), forgotten: BTreeMap::new() };
}

/// [`PartialSums`] without its value type.
pub(super) trait Partial {
    /// Nothing may be staged at the time.
    fn set_purpose(&mut self, purpose: Purpose);
    /// Forgets what the record `serial` has staged.
    fn undo(&mut self, serial: u64);
    /// Adds what is staged to the sums, with no clock before `least_clock`. Returns the bytes that they hold.
    fn combine(&mut self, least_clock: Time) -> Result<usize>;
    /// Hands `each` the encoded sums of a key and pane, oldest first, without what is staged.
    fn peek(&self, key: &[u8], pane: i64, each: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;
    /// Moves each sum to the part of the summer that owns its key. Returns how many pairs made them.
    fn drain(&mut self, parts: &mut [Cells]) -> Result<u64>;
}

/// One [`PartialSums`], as the operators and as the pipeline see it.
pub(super) struct Shared {
    pub typed: Rc<dyn Any>,
    pub erased: Rc<RefCell<dyn Partial>>,
}

/// A pair that waits until its record is known to have succeeded: a sum cannot be undone.
struct Staged<V> {
    serial: u64,
    key_end: usize,
    time: Time,
    clock: Time,
    value: V,
}

/// Finds a pair's pane and batch. The next pair is nearly always in the same ones, so it keeps the last.
struct Placer {
    window: Option<Window>,
    batcher: Batcher,
    from_history: bool,
    purpose: Purpose,
    pane: Range<Time>,
    batch: (Range<Time>, BatchId),
}

impl Placer {
    /// `None` if the pair needs a window, and its time is not known.
    #[inline]
    fn place<'k>(&mut self, key: &'k [u8], time: Time, clock: Time) -> Option<Address<'k>> {
        let clock = if self.from_history { time } else { clock };
        match self.purpose {
            Purpose::Online { floor } if !self.batch.0.contains(&clock) => {
                let batch = self.batcher.batch_of(clock);
                self.batch = (self.batcher.span_of(batch), batch.max(floor.0));
            }
            Purpose::Snapshot { .. } if time == Time::UNKNOWN && self.window.is_some() => return None,
            _ => {}
        }
        let window = self.window.as_ref().map_or(0, |window| {
            if !self.pane.contains(&time) {
                self.pane = window.pane_of(time);
            }
            self.pane.start.millis()
        });
        Some(Address { key, window, batch: self.batch.1 })
    }
}

pub(crate) struct PartialSums<V> {
    store: String,
    placer: Placer,
    /// The event times that are summed, if not all are.
    times: Option<Range<Time>>,
    staged: Vec<Staged<V>>,
    staged_keys: Vec<u8>,
    /// The heap bytes of the staged values, before the last record's and with them.
    staged_heap: Range<usize>,
    /// While `staged_bytes` is no more than this, no record can have fanned out too far.
    safe_keys: usize,
    seed: foldhash::fast::RandomState,
    sums: CellTable<V>,
    /// The batches that `sums` may have.
    batches: Vec<BatchId>,
    heap_bytes: usize,
    pairs: u64,
}

impl<V: Value> PartialSums<V> {
    /// The most that is staged for each byte of a key.
    const MOST_PER_BYTE: usize = size_of::<Staged<V>>() + 1;
    const SAFE_KEYS: usize = MOST_FAN_OUT / Self::MOST_PER_BYTE;

    pub(super) fn shared(store: &StorePlan) -> Shared {
        let sums = Rc::new(RefCell::new(Self {
            store: store.name.clone(),
            placer: Placer {
                window: store.schema.window.clone(),
                batcher: store.schema.batcher.clone(),
                from_history: store.schema.from_history,
                purpose: Purpose::Online { floor: Frontier::START },
                pane: Time::MIN..Time::MIN,
                batch: (Time::MIN..Time::MIN, BatchId(0)),
            },
            batches: Vec::new(),
            heap_bytes: 0,
            pairs: 0,
            times: None,
            staged: Vec::new(),
            staged_keys: Vec::new(),
            staged_heap: 0..0,
            safe_keys: Self::SAFE_KEYS,
            seed: foldhash::fast::RandomState::default(),
            sums: CellTable::default(),
        }));
        Shared { typed: sums.clone(), erased: sums }
    }

    #[inline]
    pub(crate) fn stage(&mut self, context: &mut Context, key: &impl Serialize, value: V) -> Result<(), Rejection> {
        if self.times.as_ref().is_some_and(|times| !times.contains(&context.time)) {
            if let Purpose::Online { .. } = self.placer.purpose {
                context.late_for = Some(self.store.clone());
            }
            return Ok(());
        }
        let key_start = self.staged_keys.len();
        key::encode(key, &mut self.staged_keys).map_err(|error| format!("store `{}`: {error}", self.store))?;
        if let Purpose::Snapshot { forgotten, .. } = &self.placer.purpose
            && !forgotten.is_empty()
            && let Some(offsets) = forgotten.get(&Forgotten::digest(&self.staged_keys[key_start..]))
            && offsets.get(context.origin.0).is_some_and(|from| context.origin.1 < *from)
        {
            self.staged_keys.truncate(key_start);
            return Ok(());
        }
        let Context { serial, time, clock, .. } = *context;
        if std::mem::needs_drop::<V>() {
            if self.staged.last().is_none_or(|staged| staged.serial != serial) {
                self.staged_heap.start = self.staged_heap.end;
            }
            self.staged_heap.end += value.heap_bytes();
        }
        self.staged.push(Staged { serial, key_end: self.staged_keys.len(), time, clock, value });
        if self.staged_bytes() > self.safe_keys { self.check_fan_out(context) } else { Ok(()) }
    }

    /// The bytes of the staged keys, and those that the values hold on the heap.
    #[inline]
    fn staged_bytes(&self) -> usize {
        self.staged_keys.len() + if std::mem::needs_drop::<V>() { self.staged_heap.end } else { 0 }
    }

    #[cold]
    fn check_fan_out(&mut self, context: &mut Context) -> Result<(), Rejection> {
        context.crowded = true;
        let (earlier, own) = self.staged.split_at(self.staged.partition_point(|it| it.serial < context.serial));
        let keys = self.staged_keys.len() - earlier.last().map_or(0, |staged| staged.key_end);
        let bytes = size_of_val(own) + keys + self.staged_heap.len();
        self.safe_keys = self.staged_bytes() + MOST_FAN_OUT.saturating_sub(bytes) / Self::MOST_PER_BYTE;
        // Doubling could overshoot the limit by as much again.
        if (MOST_FAN_OUT / 8..MOST_FAN_OUT).contains(&bytes) {
            self.staged.reserve_exact((MOST_FAN_OUT - bytes) / size_of::<Staged<V>>() + 1);
        }
        if bytes > MOST_FAN_OUT { context.refuse_fan_out("store", &self.store) } else { Ok(()) }
    }

    /// Gives back the memory that a large fan-out took, once its pairs are gone.
    fn shrink(&mut self) {
        if std::mem::replace(&mut self.safe_keys, Self::SAFE_KEYS) != Self::SAFE_KEYS {
            self.staged.shrink_to_fit();
            self.staged_keys.shrink_to_fit();
        }
    }
}

impl<V: Value> Partial for PartialSums<V> {
    fn set_purpose(&mut self, purpose: Purpose) {
        let placer = &mut self.placer;
        self.times = match &purpose {
            Purpose::Online { floor } => placer.from_history.then(|| placer.batcher.start_of(floor.0)..Time::MAX),
            Purpose::Snapshot { times, .. } => times.clone(),
        };
        (placer.purpose, placer.batch) = (purpose, (Time::MIN..Time::MIN, BatchId(0)));
    }

    fn undo(&mut self, serial: u64) {
        while self.staged.pop_if(|staged| staged.serial == serial).is_some() {
            self.staged_heap.end = self.staged_heap.start;
        }
        self.staged_keys.truncate(self.staged.last().map_or(0, |staged| staged.key_end));
        self.shrink();
    }

    fn combine(&mut self, least_clock: Time) -> Result<usize> {
        self.pairs += self.staged.len() as u64;
        let (mut staged, mut key_start, mut placed) = (self.staged.drain(..), 0, Vec::new());
        while !staged.as_slice().is_empty() {
            placed.reserve(WARMED_AT_ONCE);
            for &Staged { key_end, time, clock, .. } in staged.as_slice().iter().take(WARMED_AT_ONCE) {
                let key = &self.staged_keys[std::mem::replace(&mut key_start, key_end)..key_end];
                let address =
                    self.placer.place(key, time, clock.max(least_clock)).ok_or_else(|| needs_archive(&self.store))?;
                placed.push((address.hash(&self.seed), address));
            }
            self.sums.warm(placed.iter().map(|(hash, _)| *hash));
            for ((hash, address), Staged { value, .. }) in placed.drain(..).zip(&mut staged) {
                if let Some(entry) = self.sums.find(hash, address) {
                    let sum = self.sums.value_mut(entry);
                    let before = sum.heap_bytes();
                    value::add(sum, value, &self.store, address.key)?;
                    self.heap_bytes = (self.heap_bytes + sum.heap_bytes()).saturating_sub(before);
                    continue;
                }
                if self.batches.last() != Some(&address.batch)
                    && let Err(at) = self.batches.binary_search(&address.batch)
                {
                    self.batches.insert(at, address.batch);
                }
                self.heap_bytes += value.heap_bytes();
                self.sums.insert(hash, address, value);
            }
        }
        drop(staged);
        self.staged_keys.clear();
        self.staged_heap = 0..0;
        self.shrink();
        Ok(self.sums.bytes() + self.heap_bytes)
    }

    fn peek(&self, key: &[u8], window: i64, each: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (addresses, mut encoded) = (self.batches.iter().map(|&batch| Address { key, window, batch }), Vec::new());
        for entry in addresses.filter_map(|address| self.sums.find(address.hash(&self.seed), address)) {
            value::encode(self.sums.get(entry).1, &mut encoded)?;
            each(&encoded)?;
        }
        Ok(())
    }

    fn drain(&mut self, parts: &mut [Cells]) -> Result<u64> {
        self.combine(Time::MIN)?;
        let mut encoded = Vec::new();
        for (address, sum) in self.sums.iter() {
            value::encode(sum, &mut encoded)?;
            let summer = ((key::hash(address.key) >> 32) * parts.len() as u64) >> 32;
            parts[summer as usize].push(address.with(&encoded));
        }
        self.sums.clear();
        self.batches.clear();
        self.heap_bytes = 0;
        Ok(std::mem::take(&mut self.pairs))
    }
}

#[cold]
fn needs_archive(store: &str) -> Error {
    Error::InputLost(format!(
        "store `{store}` has windows by the time of reading, which only an --archive keeps; use that, or --fold"
    ))
}
