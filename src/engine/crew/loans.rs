//! Records that a worker lends to idle ones, so that one large file keeps them all at work.
//!
//! The lender still reads the partition and reports its position. A loan is run in the epoch in
//! which it was made, and the lender closes that epoch only once all of its loans have been run.
//!
//! A record's batch depends on all records before it. So loans are decoded side by side, and each
//! then waits for the clock at which the one before has ended, before it is summed.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::track::Track;
use super::{Job, Pass};
use crate::plan::Baton;
use crate::spout::{OwnedEnvelope, Record};
use crate::time::Time;

/// How many loans may wait for each worker.
const WAITING_EACH: usize = 4;

/// Copies of the records of one poll.
#[derive(Default)]
pub(super) struct Copies {
    slot: usize,
    envelope: OwnedEnvelope,
    payloads: Vec<u8>,
    records: Vec<Copied>,
}

struct Copied {
    offset: u64,
    time: Option<Time>,
    payload: std::ops::Range<usize>,
    flaw: Option<Box<str>>,
}

impl Copies {
    #[inline]
    pub(super) fn push(&mut self, Record { slot, offset, time, payload, flaw, envelope }: Record<'_>) {
        if self.records.is_empty() {
            (self.slot, self.envelope) = (slot, envelope.into());
        }
        let start = self.payloads.len();
        self.payloads.extend_from_slice(payload);
        self.records.push(Copied { offset, time, payload: start..self.payloads.len(), flaw: flaw.map(Into::into) });
    }

    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = Record<'_>> + ExactSizeIterator {
        self.records.iter().map(|Copied { offset, time, payload, flaw }| Record {
            slot: self.slot,
            offset: *offset,
            time: *time,
            payload: &self.payloads[payload.clone()],
            flaw: flaw.as_deref(),
            envelope: &self.envelope,
        })
    }
}

pub(super) struct Loan {
    pub epoch: u64,
    pub copies: Copies,
    /// The partition as it stood before these records, but for its clock, which may be behind.
    pub track: Track,
    pub before: Baton,
    pub after: Baton,
}

impl Drop for Loan {
    /// A loan that fails ends the run, and must not leave the next waiting.
    fn drop(&mut self) {
        let _ = self.after.set(Time::MIN);
    }
}

/// The loans of one process's workers.
pub(super) struct Loans {
    /// Oldest first, so that a loan is never taken before the one that it waits for.
    waiting: Mutex<VecDeque<Loan>>,
    most_waiting: usize,
    idle_workers: AtomicUsize,
}

impl Loans {
    pub(super) fn new(Job { plan, task, .. }: &Job) -> Self {
        let needs_order = matches!(task.pass, Pass::Online { archiving: true })
            || plan.stores.iter().any(|store| store.ordered)
            || plan.lookups.iter().any(|lookup| !lookup.is_table())
            || plan.beams.iter().zip(&task.beams).any(|(beam, active)| beam.takes_events && *active);
        let most_waiting = if needs_order || task.workers == 1 { 0 } else { WAITING_EACH * task.workers };
        Self { waiting: Mutex::default(), most_waiting, idle_workers: 0.into() }
    }

    /// Notes that a worker has run out of records of its own, or has found some again.
    pub(super) fn note_idle(&self, is_idle: bool) {
        if is_idle {
            self.idle_workers.fetch_add(1, Relaxed)
        } else {
            self.idle_workers.fetch_sub(1, Relaxed)
        };
    }

    pub(super) fn are_wanted(&self) -> bool {
        self.most_waiting > 0 && self.idle_workers.load(Relaxed) > 0
    }

    pub(super) fn room(&self) -> usize {
        self.most_waiting.saturating_sub(self.waiting.lock().len())
    }

    pub(super) fn offer(&self, loan: Loan) {
        self.waiting.lock().push_back(loan);
    }

    pub(super) fn take(&self, epoch: u64) -> Option<Loan> {
        let mut waiting = self.waiting.lock();
        waiting.iter().position(|loan| loan.epoch == epoch).and_then(|first| waiting.remove(first))
    }
}
