//! One worker's copy of the operators: a record goes in, and its effects are all kept or all undone.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use super::context::{FOLLOWERS, guarded};
use super::follow::{Announce, Announcement};
use super::lookup::{self, Finder};
use super::{Context, Outbox, Outside, PartialSums, Plan, Purpose, Rejection, partial};
use crate::beam::{Message, Messages};
use crate::codec::{Cells, Value, key};
use crate::error::{Error, Result};
use crate::spout::Record;
use crate::time::Time;

/// A spout's format with everything downstream of it.
pub(crate) type Feed<'a> = Box<dyn FnMut(&mut Context, &Record<'_>) -> Result<(), Rejection> + 'a>;

/// The clock at which some records have ended, once that is known.
pub(crate) type Baton = Arc<OnceLock<Time>>;

/// The ends of one worker's operators, for those upstream to connect to.
pub(crate) struct Wiring {
    pub outside: Outside,
    pub(super) partials: Vec<partial::Shared>,
    outboxes: Vec<Rc<RefCell<Outbox>>>,
    finders: Vec<lookup::Shared>,
}

impl Wiring {
    pub(crate) fn outbox(&self, beam: usize) -> Rc<RefCell<Outbox>> {
        Rc::clone(&self.outboxes[beam])
    }

    /// # Panics
    /// If `V` is not the store's value type, which the builder's types rule out.
    pub(crate) fn partial<V: Value>(&self, store: usize) -> Rc<RefCell<PartialSums<V>>> {
        Rc::clone(&self.partials[store].typed).downcast().unwrap_or_else(|_| unreachable!("a store has one value type"))
    }

    /// # Panics
    /// If `W` is not the lookup's value type, which the builder's types rule out.
    pub(crate) fn finder<W: 'static>(&self, lookup: usize) -> Rc<Finder<W>> {
        Rc::clone(&self.finders[lookup].typed)
            .downcast()
            .unwrap_or_else(|_| unreachable!("a lookup has one value type"))
    }
}

pub(crate) struct Pipeline {
    plan: Plan,
    feeds: Vec<Feed<'static>>,
    announcers: Vec<Announce<'static>>,
    wiring: Wiring,
    context: Context,
    /// By counter.
    counts: Vec<u64>,
    /// Whether the next record may look up what this one adds.
    combines_each: bool,
    /// Whether the records were first read some time ago.
    pub replaying: bool,
    /// For records that ran ahead of their turn: the clock before them, for which combining waits.
    pub baton: Option<Baton>,
}

impl Pipeline {
    pub(crate) fn new(plan: &Plan, outside: &Outside) -> Self {
        let mut wiring = Wiring {
            outside: outside.clone(),
            partials: plan.stores.iter().map(|store| (store.new_partial)(store)).collect(),
            outboxes: plan.beams.iter().map(|beam| Rc::new(Outbox::new(&beam.name, &beam.outlet).into())).collect(),
            finders: Vec::new(),
        };
        wiring.finders =
            plan.lookups.iter().zip(0..).map(|(it, index)| (it.instantiate)(plan, &wiring, index)).collect();
        Self {
            plan: plan.clone(),
            feeds: plan.spouts.iter().map(|spout| (spout.instantiate)(&wiring)).collect(),
            announcers: plan.announcers.iter().map(|announcer| (announcer.instantiate)(&wiring)).collect(),
            context: Context::new(),
            counts: vec![0; plan.counters.len()],
            combines_each: plan.reads_stores(&outside.idle),
            replaying: false,
            baton: None,
            wiring,
        }
    }

    /// Call it only between polls.
    pub(crate) fn set_purpose(&mut self, store: usize, purpose: Purpose) {
        self.wiring.partials[store].erased.borrow_mut().set_purpose(purpose);
    }

    /// Has a beam's messages made, or not.
    pub(crate) fn set_active(&mut self, beam: usize, active: bool) {
        self.wiring.outboxes[beam].borrow_mut().active = active;
    }

    /// Says where the next record is from, and the least clock of all other partitions.
    #[inline]
    pub(crate) fn set_origin(&mut self, origin: (usize, u64), others: Time) {
        (self.context.origin, self.context.others) = (origin, (!self.replaying).then_some(others));
    }

    #[inline]
    pub(crate) fn take_late(&mut self) -> Option<String> {
        self.context.late_for.take()
    }

    /// Says which file or topic has the record that has just failed.
    pub(crate) fn name_source(&mut self, source: &str) {
        self.context.name_source(source);
    }

    /// What the operators knew of the last record.
    #[inline]
    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    /// Begins a poll, with what is too slow to do for each record.
    pub(crate) fn tick(&mut self) {
        (self.context.now, self.context.missed) = (Time::now(), false);
        self.refresh(false);
    }

    fn refresh(&self, new_epoch: bool) {
        self.wiring.finders.iter().for_each(|finder| finder.erased.refresh(new_epoch));
    }

    /// Runs a record through the operators and moves its partition's `clock`. An error is the
    /// reason for a dead letter, and leaves nothing of the record counted.
    #[inline]
    pub(crate) fn feed(&mut self, spout: usize, record: &Record<'_>, clock: &mut Time) -> Result<(), String> {
        self.run(spout, record, *clock).inspect_err(|_| self.undo())?;
        *clock = self.context.clock;
        if self.combines_each | self.context.crowded || !self.context.counted.is_empty() {
            self.keep();
        }
        Ok(())
    }

    #[inline]
    fn run(&mut self, spout: usize, record: &Record<'_>, clock: Time) -> Result<(), String> {
        let context = &mut self.context;
        context.serial += 1;
        context.time = record.time.unwrap_or(if self.replaying { Time::UNKNOWN } else { context.now });
        (context.clock, context.blank) = (clock, false);
        if !context.found.is_empty() {
            context.found.clear();
        }
        match record.flaw {
            Some(flaw) => Err(flaw.to_owned()),
            None => guarded(|| (self.feeds[spout])(context, record)),
        }
    }

    fn keep(&mut self) {
        for (counter, amount) in self.context.counted.drain(..) {
            self.counts[counter] = self.counts[counter].saturating_add(amount);
        }
        let combines = self.combines_each | std::mem::take(&mut self.context.crowded);
        if combines && let Err(error) = self.combine_partials() {
            self.context.stop(error);
        }
    }

    /// The least that the staged records' clocks can be. Call it only between records.
    pub(crate) fn await_baton(&self) -> Time {
        // Whoever has the baton may be queued for a table, behind a writer that waits for us.
        self.baton.as_ref().inspect(|_| self.refresh(false)).map_or(Time::MIN, |clock| *clock.wait())
    }

    fn combine_partials(&self) -> Result<usize> {
        let least_clock = self.await_baton();
        self.wiring.partials.iter().map(|partial| partial.erased.borrow_mut().combine(least_clock)).sum()
    }

    #[cold]
    fn undo(&mut self) {
        let serial = self.context.serial;
        self.wiring.partials.iter().for_each(|partial| partial.erased.borrow_mut().undo(serial));
        self.wiring.outboxes.iter().for_each(|outbox| outbox.borrow_mut().undo(serial));
        self.context.late_for = None;
        self.context.counted.clear();
    }

    /// Tries `records` without any effect, and fetches what their lookups will need.
    pub(crate) fn scout<'r>(&mut self, spout: usize, records: impl Iterator<Item = Record<'r>> + Clone) -> Result<()> {
        // What one lookup finds may be the key of the next.
        for _ in self.plan.clone().steps.iter().filter(|step| step.lookup.is_some()) {
            self.context.scouting = true;
            for record in records.clone() {
                let _ = self.run(spout, &record, Time::MIN);
                self.undo();
            }
            self.context.scouting = false;
            self.context.check()?;
            if !self.wiring.finders.iter().try_fold(false, |any, it| it.erased.fetch().map(|some| any | some))? {
                break;
            }
        }
        self.context.missed = false;
        Ok(())
    }

    /// Ends a poll: combines what the records so far have produced, and returns the bytes now held.
    pub(crate) fn combine(&mut self) -> Result<usize> {
        self.context.check()?;
        self.refresh(false);
        let outboxes = self.wiring.outboxes.iter().map(|outbox| outbox.borrow_mut().combine());
        [self.combine_partials()].into_iter().chain(outboxes).sum()
    }

    /// Empties the partial sums of `store` into one part for each summer. They are its deltas too.
    /// Returns how many pairs made them.
    pub(crate) fn drain(&mut self, store: usize, parts: &mut [Cells]) -> Result<u64> {
        let pairs = self.wiring.partials[store].erased.borrow_mut().drain(parts)?;
        let (plan, beams) = (&self.plan.stores[store], self.plan.beams.iter().zip(&self.wiring.outboxes));
        for (beam, outbox) in beams.filter(|(beam, outbox)| beam.deltas_of == Some(store) && outbox.borrow().active) {
            for delta in parts.iter().flat_map(Cells::iter) {
                let delta = delta?;
                let row = plan.row_as(delta, plan.value.to_json)?;
                let start = || {
                    Some(plan.schema.batcher.start_of(delta.batch))
                        .filter(|start| ![Time::MIN, Time::MAX].contains(start))
                };
                let time = row.window.or_else(start).unwrap_or(self.context.now);
                let message = Message {
                    millis: time.millis(),
                    key: Some(row.key.as_bytes()),
                    payload: &row.to_string().into_bytes(),
                    ..Message::default()
                };
                let misfit = |reason| {
                    Error::Mismatch(format!("beam `{}` cannot take the delta of {}: {reason}", beam.name, row.key))
                };
                outbox.borrow_mut().add(&message, true).map_err(misfit)?;
            }
        }
        Ok(pairs)
    }

    /// Takes a beam's messages, once the stores are drained, and says how many more were rolled into them.
    pub(crate) fn drain_beam(&mut self, beam: usize) -> Result<(Messages, usize)> {
        self.wiring.outboxes[beam].borrow_mut().drain()
    }

    /// Ends an epoch, and returns what it has added to each counter.
    pub(crate) fn end_epoch(&mut self) -> Vec<u64> {
        self.refresh(true);
        std::mem::replace(&mut self.counts, vec![0; self.plan.counters.len()])
    }

    pub(super) fn begin_announcing(&mut self, epoch: u64) {
        self.tick();
        (self.context.serial, self.context.origin) = (self.context.serial + 1, (FOLLOWERS, epoch));
    }

    /// Runs a total through the operators that follow its store. It has no record to fail with,
    /// so a failure stops the run.
    pub(super) fn announce(&mut self, store: usize, announcement: &Announcement<'_>) -> Result<()> {
        let (plan, total) = (&self.plan.stores[store], announcement.total);
        self.context.time = plan.window_at(total.window).unwrap_or(self.context.now);
        for (announcer, announce) in self.plan.announcers.iter().zip(&mut self.announcers) {
            if announcer.store == store
                && announcer.grace.is_some() == announcement.closed.is_some()
                && let Err(reason) = guarded(|| announce(&mut self.context, announcement))
            {
                let key = key::to_json(total.key)?;
                return Err(Error::worker(format!("after store `{}`, the total of {key} failed: {reason}", plan.name)));
            }
        }
        Ok(())
    }
}
