//! One worker's copy of the operators: a record goes in, and its effects are all kept or all undone.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::sync::Once;

use super::{Outbox, PartialSums, Plan, Purpose, partial};
use crate::beam::{Message, Messages};
use crate::codec::{Cells, Value};
use crate::error::{Error, Result};
use crate::spout::Record;
use crate::time::Time;

/// A producer's clock may run this far ahead of ours and still move a partition's, up to the present.
const SKEW_MILLIS: i64 = 60_000;

/// Why a record is a dead letter. It is boxed so that success is one register wide.
#[derive(Debug)]
#[allow(clippy::box_collection)]
pub(crate) struct Rejection(Box<String>);

impl From<String> for Rejection {
    #[cold]
    fn from(reason: String) -> Self {
        Self(Box::new(reason))
    }
}

/// An operator with everything downstream of it.
pub(crate) type Push<'a, T> = Box<dyn FnMut(&mut Context, T) -> Result<(), Rejection> + 'a>;

/// A spout's format with everything downstream of it.
pub(crate) type Feed = Box<dyn FnMut(&mut Context, &Record<'_>) -> Result<(), Rejection>>;

/// What operators know of the current record.
#[derive(Debug)]
pub(crate) struct Context {
    /// Tells this record's effects from those of the one before.
    pub serial: u64,
    pub time: Time,
    /// The partition's clock, this record included.
    pub clock: Time,
    /// Its position number and offset.
    pub origin: (usize, u64),
    /// The least clock of all other partitions, unless the record is being replayed.
    pub others: Option<Time>,
    /// A store with file history that it came too late for. It still counts in all others.
    pub late_for: Option<String>,
    /// Whether it held no event.
    pub blank: bool,
    /// The time of reading.
    pub now: Time,
    /// What stops the run, through no fault of a record.
    pub stopped: Option<Error>,
}

impl Context {
    #[inline]
    pub(super) fn observe(&mut self, time: Time) {
        self.time = time;
        if time.millis() <= self.now.millis() + SKEW_MILLIS {
            self.clock = self.clock.max(time.min(self.now));
        }
    }
}

/// The ends of one worker's operators, for those upstream to connect to.
pub(crate) struct Wiring {
    pub outside: Outside,
    partials: Vec<partial::Shared>,
    outboxes: Vec<Rc<RefCell<Outbox>>>,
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
}

pub(crate) struct Pipeline {
    plan: Plan,
    feeds: Vec<Feed>,
    wiring: Wiring,
    context: Context,
    /// Whether the records were first read some time ago.
    pub replaying: bool,
}

impl Pipeline {
    pub(crate) fn new(plan: &Plan, outside: &Outside) -> Self {
        quieten_record_panics();
        let wiring = Wiring {
            outside: outside.clone(),
            partials: plan.stores.iter().map(|store| (store.new_partial)(store)).collect(),
            outboxes: plan.beams.iter().map(|beam| Rc::new(Outbox::new(&beam.name, &beam.outlet).into())).collect(),
        };
        let feeds = plan.spouts.iter().map(|spout| (spout.instantiate)(&wiring)).collect();
        let now = Time::now();
        Self {
            plan: plan.clone(),
            feeds,
            wiring,
            context: Context {
                serial: 0,
                time: now,
                clock: Time::MIN,
                origin: (0, 0),
                others: Some(Time::MAX),
                late_for: None,
                blank: false,
                stopped: None,
                now,
            },
            replaying: false,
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

    /// What the operators knew of the last record.
    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    pub(crate) fn check(&mut self) -> Result<()> {
        self.context.stopped.take().map_or(Ok(()), Err)
    }

    /// Reads the wall clock, which is too slow to do for each record.
    pub(crate) fn tick(&mut self) {
        self.context.now = Time::now();
    }

    /// Runs a record through the operators and moves its partition's `clock`. An error is the
    /// reason for a dead letter, and leaves nothing of the record counted.
    #[inline]
    pub(crate) fn feed(&mut self, spout: usize, record: &Record<'_>, clock: &mut Time) -> Result<(), String> {
        let context = &mut self.context;
        context.serial += 1;
        context.time = record.time.unwrap_or(if self.replaying { Time::UNKNOWN } else { context.now });
        (context.clock, context.blank) = (*clock, false);
        if let Some(flaw) = record.flaw {
            return Err(flaw.to_owned());
        }
        IN_RECORD.set(true);
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| (self.feeds[spout])(context, record)));
        IN_RECORD.set(false);
        let reason = match outcome {
            Ok(Ok(())) => {
                *clock = context.clock;
                return Ok(());
            }
            Ok(Err(Rejection(reason))) => *reason,
            Err(panic) => format!("panicked{}: {}", PANICKED_AT.take(), panic_message(&*panic)),
        };
        self.wiring.partials.iter().for_each(|partial| partial.erased.borrow_mut().undo(context.serial));
        self.wiring.outboxes.iter().for_each(|outbox| outbox.borrow_mut().undo(context.serial));
        context.late_for = None;
        Err(reason)
    }

    /// Combines what the records so far have produced, and returns the bytes now held.
    pub(crate) fn combine(&mut self) -> Result<usize> {
        let partials = self.wiring.partials.iter().map(|partial| partial.erased.borrow_mut().combine());
        partials.chain(self.wiring.outboxes.iter().map(|outbox| outbox.borrow_mut().combine())).sum()
    }

    /// Empties the partial sums of `store` into one part for each summer. They are its deltas too.
    pub(crate) fn drain(&mut self, store: usize, parts: &mut [Cells]) -> Result<()> {
        self.wiring.partials[store].erased.borrow_mut().drain(parts)?;
        let (plan, beams) = (&self.plan.stores[store], self.plan.beams.iter().zip(&self.wiring.outboxes));
        for (beam, outbox) in beams.filter(|(beam, outbox)| beam.deltas_of == Some(store) && outbox.borrow().active) {
            for delta in parts.iter().flat_map(Cells::iter) {
                let delta = delta?;
                let row = plan.row(delta.key, delta.window, delta.value)?;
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
        Ok(())
    }

    /// Takes a beam's messages, once the stores are drained, and says how many more were rolled into them.
    pub(crate) fn drain_beam(&mut self, beam: usize) -> Result<(Messages, usize)> {
        self.wiring.outboxes[beam].borrow_mut().drain()
    }
}

thread_local! {
    static IN_RECORD: Cell<bool> = const { Cell::new(false) };
    static PANICKED_AT: Cell<String> = const { Cell::new(String::new()) };
}

/// A panic over a record becomes a dead letter, so it should not also fill standard error.
fn quieten_record_panics() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| match panic.location() {
            Some(line) if IN_RECORD.get() => PANICKED_AT.set(format!(" at {line}")),
            _ => report(panic),
        }));
    });
}

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let formatted = || panic.downcast_ref::<String>().map(String::as_str);
    panic.downcast_ref::<&str>().copied().or_else(formatted).unwrap_or("no message")
}

#[derive(Clone, Default)]
pub(crate) struct Outside {
    pub schemas: Option<std::sync::Arc<dyn crate::codec::Schemas>>,
}
