//! The reference executor: a plan run one record at a time, with no workers, epochs or stores.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::{Pipeline, Plan, Row};
use crate::codec::Cells;
use crate::error::Result;
use crate::spout::Record;
use crate::time::Time;

/// One store's encoded totals, by key and window.
type Totals = BTreeMap<(Vec<u8>, i64), Vec<u8>>;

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
    totals: Vec<Totals>,
    payloads: Vec<Vec<Vec<u8>>>,
    failures: Vec<String>,
}

impl Reference {
    /// An executor that has seen no record.
    pub fn new(plan: &Plan) -> Self {
        let totals = vec![Totals::new(); plan.stores.len()];
        Self {
            plan: plan.clone(),
            pipeline: Pipeline::new(plan, &Default::default()),
            totals,
            payloads: vec![Vec::new(); plan.beams.len()],
            failures: Vec::new(),
        }
    }

    /// Runs one record through the topology.
    ///
    /// # Errors
    /// If there is no such spout, or a sum overflows. A record that fails is not an error.
    pub fn feed(&mut self, spout: &str, payload: impl AsRef<[u8]>) -> Result<()> {
        let record = Record::plain(0, 0, payload.as_ref());
        self.pipeline.tick();
        self.failures.extend(self.pipeline.feed(self.plan.spout(spout)?, &record, &mut { Time::MIN }).err());
        self.pipeline.check()?;
        for (index, (store, totals)) in self.plan.stores.iter().zip(&mut self.totals).enumerate() {
            let mut changes = [Cells::default()];
            self.pipeline.drain(index, &mut changes)?;
            for change in Cells::unpack(&changes)? {
                match totals.entry((change.key.to_vec(), change.window)) {
                    Entry::Vacant(total) => _ = total.insert(change.value.to_vec()),
                    Entry::Occupied(mut total) => {
                        let rest = &mut [change.value].into_iter();
                        *total.get_mut() = (store.value.sum)(&store.name, change.key, total.get(), rest)?;
                    }
                }
            }
        }
        for (beam, payloads) in self.payloads.iter_mut().enumerate() {
            self.pipeline
                .drain_beam(beam)?
                .0
                .iter()
                .try_for_each(|message| message.map(|it| payloads.push(it.payload.to_vec())))?;
        }
        Ok(())
    }

    /// The payloads that a beam has been given, in order.
    ///
    /// # Errors
    /// If there is no such beam.
    pub fn payloads(&self, beam: &str) -> Result<&[Vec<u8>]> {
        Ok(&self.payloads[self.plan.beam(beam)?])
    }

    /// A store's totals, in the order of key and window.
    ///
    /// # Errors
    /// If there is no such store.
    pub fn totals(&self, store: &str) -> Result<Vec<Row>> {
        let index = self.plan.store(store)?;
        let row =
            |((key, window), value): (&(Vec<u8>, i64), &Vec<u8>)| self.plan.stores[index].row(key, *window, value);
        self.totals[index].iter().map(row).collect()
    }

    /// The reason of each record that would be a dead letter, in order.
    pub fn failures(&self) -> &[String] {
        &self.failures
    }
}
