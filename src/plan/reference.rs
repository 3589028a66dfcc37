//! The reference executor: a plan run one record at a time, with no workers, epochs or stores.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::follow::{Followers, News};
use super::lookup::{Source, TableLoader};
use super::{Outside, Past, Pipeline, Plan, Row};
use crate::beam::Messages;
use crate::codec::{Cell, Cells};
use crate::error::{Error, Result};
use crate::ledger::{Closing, Entry};
use crate::retry::Waiter;
use crate::spout::Record;
use crate::store::{Bookmark, Lineage, Page, windows};
use crate::time::{BatchId, Time};

/// Runs a plan sequentially in memory. Whatever happens to a real run, its totals equal these.
///
/// ```
/// # use summerhouse::*;
/// let plan = Plan::new(|t| {
///     let words = t.spout("lines", text()).flat_map(str::split_whitespace);
///     words.map(|word| (word, 1u64)).sum_by_key(t.store("counts", Batcher::hours(1)));
/// })?;
/// let mut reference = Reference::new(&plan);
/// reference.feed("lines", "to be or not to be")?;
/// assert_eq!(reference.totals("counts")?[0].to_string(), r#"{"key":"be","value":2}"#);
/// # Ok::<(), Error>(())
/// ```
pub struct Reference {
    plan: Plan,
    pipeline: Pipeline,
    followers: Followers,
    tables: BTreeMap<String, Box<dyn TableLoader>>,
    memory: Arc<Memory>,
    /// The greatest event time so far, which is also the watermark.
    clock: Time,
    records: u64,
    closing: BTreeMap<String, Closing>,
    payloads: Vec<Vec<Vec<u8>>>,
    failures: Vec<String>,
}

impl Reference {
    /// An executor that has seen no record.
    pub fn new(plan: &Plan) -> Self {
        let (memory, mut tables) = (Arc::new(Memory::default()), BTreeMap::new());
        let (waiter, past) = (Waiter::standalone(), Arc::clone(&memory));
        let mut outside = Outside {
            waiter,
            schemas: None,
            tables: BTreeMap::new(),
            past,
            idle: Default::default(),
            cache_size: usize::MAX,
        };
        for (index, lookup) in plan.lookups.iter().enumerate() {
            if let Source::Table { loader, .. } = &lookup.source {
                outside.tables.insert(index, tables.entry(lookup.name.clone()).or_insert(loader(None)).rows());
            }
        }
        Self {
            plan: plan.clone(),
            pipeline: Pipeline::new(plan, &outside),
            followers: Followers::new(plan, &outside, &vec![true; plan.beams.len()], 0, usize::MAX),
            tables,
            memory,
            clock: Time::MIN,
            records: 0,
            closing: BTreeMap::new(),
            payloads: vec![Vec::new(); plan.beams.len()],
            failures: Vec::new(),
        }
    }

    /// Runs one record of the spout `name` through the topology, or adds it to the table of that name.
    ///
    /// # Errors
    /// If there is no such spout, or a real run would stop. A spout's record that fails is not an error.
    pub fn feed(&mut self, name: &str, payload: impl AsRef<[u8]>) -> Result<()> {
        let (record, before) = (Record::plain(0, self.records, payload.as_ref()), self.clock);
        self.records += 1;
        if let Some(table) = self.tables.get_mut(name) {
            table.take(&record, name)?;
            table.publish(false);
            return table.take_flaws().pop().map_or(Ok(()), |flaw| Err(Error::Usage(flaw)));
        }
        self.pipeline.tick();
        self.failures.extend(self.pipeline.feed(self.plan.spout(name)?, &record, &mut self.clock).err());
        self.pipeline.combine()?;
        let mut deltas = vec![vec![Cells::default()]; self.plan.stores.len()];
        deltas.iter_mut().enumerate().try_for_each(|(store, deltas)| self.pipeline.drain(store, deltas).map(drop))?;
        self.pipeline.end_epoch();
        for beam in 0..self.plan.beams.len() {
            let (messages, _) = self.pipeline.drain_beam(beam)?;
            self.write(beam, &messages)?;
        }
        let mut watermarks = (before, self.clock);
        while self.follow(std::mem::take(&mut deltas), watermarks)? {
            watermarks.0 = self.clock;
        }
        Ok(())
    }

    /// Shows followers the deltas, and then adds them to the totals. Returns whether there is more to announce.
    fn follow(&mut self, deltas: Vec<Vec<Cells>>, watermarks: (Time, Time)) -> Result<bool> {
        let (closing, watermarks) = (std::mem::take(&mut self.closing), Some(watermarks));
        let followed =
            self.followers.step(News { epoch: self.records, deltas: deltas.clone(), watermarks, closing })?;
        self.closing = followed.closing;
        followed.messages.iter().enumerate().try_for_each(|(beam, messages)| self.write(beam, messages))?;
        let views = followed.cells.into_iter().map(|(view, cells)| (view, vec![cells]));
        for (store, changes) in deltas.into_iter().enumerate().chain(views) {
            let (plan, totals) = (&self.plan.stores[store], &mut *self.memory.totals.lock());
            for Cell { key, window, value, .. } in Cells::unpack(&changes)? {
                let address = (store, key.to_vec(), window);
                let total = match totals.remove(&address).filter(|_| !plan.schema.is_view) {
                    Some(total) => (plan.value.sum)(&plan.name, key, &total, &mut [value].into_iter())?,
                    None => value.to_vec(),
                };
                totals.extend((!total.is_empty()).then_some((address, total)));
            }
        }
        Ok(followed.backlog)
    }

    fn write(&mut self, beam: usize, messages: &Messages) -> Result<()> {
        messages.iter().try_for_each(|message| message.map(|it| self.payloads[beam].push(it.payload.to_vec())))
    }

    /// The payloads that a beam has been given, in order.
    ///
    /// # Errors
    /// If there is no such beam.
    pub fn payloads(&self, beam: &str) -> Result<&[Vec<u8>]> {
        Ok(&self.payloads[self.plan.beam(beam)?])
    }

    /// The totals of a store or view, in the order of key and window.
    ///
    /// # Errors
    /// If there is no such store.
    pub fn totals(&self, store: &str) -> Result<Vec<Row>> {
        let index = self.plan.store(store)?;
        let (store, panes) = (&self.plan.stores[index], self.memory.scan(index, Bookmark::default())?.cells);
        let totals = windows::assemble(store.schema.window.as_ref(), &store.summation(), panes, windows::ALL)?;
        totals.iter().map(|total| store.row(total?)).collect()
    }

    /// The reason of each record that would be a dead letter, in order.
    pub fn failures(&self) -> &[String] {
        &self.failures
    }
}

/// A store's place in the plan, a key and a pane.
type Address = (usize, Vec<u8>, i64);

#[derive(Default)]
struct Memory {
    totals: Mutex<BTreeMap<Address, Vec<u8>>>,
    shelves: Mutex<BTreeMap<String, BTreeMap<Vec<u8>, Entry>>>,
}

impl Memory {
    fn between(&self, first: Address, last: Address) -> Cells {
        let totals = self.totals.lock();
        totals
            .range(first..=last)
            .map(|((_, key, window), value)| Cell { key, window: *window, batch: BatchId(0), value })
            .collect()
    }

    fn find(&self, store: usize, wanted: &Cells, last: fn(i64) -> i64) -> Result<Cells> {
        let find = |it: Cell| self.between((store, it.key.into(), it.window), (store, it.key.into(), last(it.window)));
        Ok(Cells::concat(wanted.iter().map(|cell| cell.map(find)).collect::<Result<_>>()?))
    }
}

impl Past for Memory {
    fn load(&self, store: usize, wanted: Cells) -> Result<Cells> {
        self.find(store, &wanted, |pane| pane)
    }

    fn load_from(&self, store: usize, wanted: Cells) -> Result<Cells> {
        self.find(store, &wanted, |_| i64::MAX)
    }

    fn scan(&self, store: usize, _: Bookmark) -> Result<Page> {
        Ok(Page { cells: self.between((store, Vec::new(), 0), (store + 1, Vec::new(), 0)), through: None })
    }

    fn lineage(&self, _: usize) -> Result<Option<Lineage>> {
        Ok(Some(Lineage { id: 0, horizon: i64::MIN }))
    }

    fn put(&self, entries: Vec<Entry>) -> Result<()> {
        for entry in entries {
            self.shelves.lock().entry(entry.shelf.clone()).or_default().insert(entry.key.clone(), entry);
        }
        Ok(())
    }

    fn list(&self, shelf: String, from: Vec<u8>, limit: u16) -> Result<Vec<Entry>> {
        let mut shelves = self.shelves.lock();
        Ok(shelves.entry(shelf).or_default().range(from..).take(limit.into()).map(|(_, it)| it.clone()).collect())
    }

    fn clear(&self, shelf: String) -> Result<()> {
        self.shelves.lock().remove(&shelf);
        Ok(())
    }
}
