//! What operators know of the current record, and how they fail it.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::sync::Once;

use super::lend::LentEnvelope;
use crate::error::{Error, Result};
use crate::time::Time;

/// A producer's clock may run this far ahead of ours and still move a partition's, up to the present.
const SKEW_MILLIS: i64 = 60_000;

/// The most bytes that one record may give one store or beam. They all wait until the record has succeeded.
pub(super) const MOST_FAN_OUT: usize = 256 << 20;
/// The position number in the origin of what followers write. Its offset is the epoch.
pub(super) const FOLLOWERS: usize = u32::MAX as usize;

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
    /// Whether it is only being tried, to find the keys that lookups will need.
    pub scouting: bool,
    /// Whether a lookup has had to wait since this was last reset.
    pub missed: bool,
    /// What it adds to which counters.
    pub counted: Vec<(usize, u64)>,
    /// Whether so much is staged that it should be combined before the next record.
    pub(super) crowded: bool,
    pub(super) envelope: LentEnvelope,
    /// What its lookups have found. An event can hand a borrow to another branch, so it lasts as long as the record.
    pub(super) found: Vec<Rc<dyn Any>>,
    /// What stops the run, through no fault of a record.
    stopped: Option<Error>,
    /// Whether that came from a format, and does not yet say where.
    lacks_source: bool,
}

impl Context {
    pub(super) fn new() -> Self {
        quieten_record_panics();
        let now = Time::now();
        Self {
            serial: 0,
            time: now,
            clock: Time::MIN,
            origin: (0, 0),
            others: Some(Time::MAX),
            late_for: None,
            blank: false,
            now,
            scouting: false,
            missed: false,
            counted: Vec::new(),
            envelope: LentEnvelope::default(),
            found: Vec::new(),
            crowded: false,
            stopped: None,
            lacks_source: false,
        }
    }

    #[inline]
    pub(super) fn observe(&mut self, time: Time) {
        self.time = time;
        if time.millis() <= self.now.millis() + SKEW_MILLIS {
            self.clock = self.clock.max(time.min(self.now));
        }
    }

    /// The event's time, for an operator that cannot do without it.
    #[inline]
    pub(crate) fn known_time(&mut self) -> Result<Time, Rejection> {
        if self.time != Time::UNKNOWN {
            return Ok(self.time);
        }
        Err(self.stop(Error::InputLost(
            "the topology uses the time of reading, which only an --archive keeps; use that, or --fold".into(),
        )))
    }

    /// Whether a lookup that has missed is to fetch its key now. If so, the rest of the poll is scouted.
    pub(super) fn waits_for_lookup(&mut self) -> bool {
        let waits = !self.scouting && !self.is_stopped();
        self.missed |= waits;
        waits
    }

    /// Ends the run before anything more is committed.
    #[cold]
    pub(crate) fn stop(&mut self, error: Error) -> Rejection {
        self.stopped.get_or_insert(error).to_string().into()
    }

    /// Like `stop`, for a format, which does not know where its record is from.
    #[cold]
    pub(super) fn stop_decoding(&mut self, error: Error) -> Rejection {
        self.lacks_source |= self.stopped.is_none();
        self.stop(error)
    }

    /// Says which file or topic has the record that has just failed.
    pub(super) fn name_source(&mut self, source: &str) {
        if std::mem::take(&mut self.lacks_source) {
            self.stopped = self.stopped.take().map(|error| error.found_in(source));
        }
    }

    /// Fails a record that has given the store or beam `name` more than [`MOST_FAN_OUT`].
    #[cold]
    pub(super) fn refuse_fan_out(&self, kind: &str, name: &str) -> Result<(), Rejection> {
        // All totals of an epoch pass as one record.
        if self.origin.0 == FOLLOWERS {
            return Ok(());
        }
        Err(format!("{kind} `{name}`: the record fans out to over the limit of 256 MiB; split it up").into())
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.is_some()
    }

    pub(super) fn check(&mut self) -> Result<()> {
        self.stopped.take().map_or(Ok(()), Err)
    }
}

thread_local! {
    static IN_RECORD: Cell<bool> = const { Cell::new(false) };
    static PANICKED_AT: Cell<String> = const { Cell::new(String::new()) };
}

/// Runs the user's code, and gives the reason if it fails or panics.
#[inline]
pub(super) fn guarded(work: impl FnOnce() -> Result<(), Rejection>) -> Result<(), String> {
    IN_RECORD.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IN_RECORD.set(false);
    match outcome {
        Ok(outcome) => outcome.map_err(|Rejection(reason)| *reason),
        Err(panic) => Err(format!("panicked{}: {}", PANICKED_AT.take(), panic_message(&*panic))),
    }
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
