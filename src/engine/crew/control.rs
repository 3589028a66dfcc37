//! What the coordinator tells the workers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Assignment, Epoch, Job, LeastClocks};
use crate::time::{Frontier, Time};

/// How many epochs may be closed but not yet applied. Beyond that, workers wait for the stores.
const IN_FLIGHT: u64 = 2;
const SMALL_CELL: usize = 256;
const LARGE_BYTES_PER_MICRO: usize = 2;

pub(in crate::engine) struct Control {
    inboxes: Vec<Mutex<Vec<Assignment>>>,
    /// By spout, whether the first worker must read all of it.
    joined: Vec<bool>,
    assigned: AtomicUsize,
    threads: Mutex<Vec<Thread>>,
    applied: AtomicU64,
    lead: AtomicI64,
    clocks: Mutex<LeastClocks>,
    /// Each store's floors that workers may not have taken up yet, with the epoch after which they hold.
    floors: Mutex<Vec<(usize, Frontier, u64)>>,
    /// Epochs up to this one are closed without delay.
    hurry_through: AtomicU64,
    /// How long an epoch lasts at least, in microseconds, to spare the stores.
    pause: AtomicU64,
    /// How many workers have input left.
    reading: AtomicUsize,
    stopping: AtomicBool,
    pub(super) aborted: CancellationToken,
}

impl Control {
    pub(super) fn new(workers: usize, job: &Job) -> Self {
        Self {
            joined: (0..job.plan.spouts.len()).map(|spout| job.plan.is_joined(spout)).collect(),
            pause: 0.into(),
            inboxes: (0..workers).map(|_| Mutex::default()).collect(),
            assigned: 0.into(),
            threads: Mutex::default(),
            applied: job.last_epoch.into(),
            lead: Time::MIN.millis().into(),
            floors: Mutex::default(),
            hurry_through: 0.into(),
            clocks: Mutex::new(LeastClocks::of([])),
            reading: workers.into(),
            stopping: false.into(),
            aborted: job.outside.waiter.ended(),
        }
    }

    /// Deals partitions out in turn.
    pub(in crate::engine) fn assign(&self, assignments: Vec<Assignment>) {
        for assignment in assignments {
            let turn = if self.joined[assignment.spout] { 0 } else { self.assigned.fetch_add(1, SeqCst) };
            self.inboxes[turn % self.inboxes.len()].lock().push(assignment);
        }
        self.wake();
    }

    pub(in crate::engine) fn note_applied(&self, epoch: u64) {
        self.applied.store(epoch, SeqCst);
        self.wake();
    }

    /// Sets the clock that partitions without a backlog follow.
    pub(in crate::engine) fn lead_to(&self, clock: Time) {
        self.lead.store(clock.millis(), SeqCst);
    }

    pub(in crate::engine) fn set_clocks(&self, clocks: LeastClocks) {
        *self.clocks.lock() = clocks;
    }

    /// Has all workers raise the floors of stores once the same epoch has closed, and returns that
    /// epoch. It must not be called while one is being applied on another thread.
    pub(in crate::engine) fn raise_floors(&self, raised: impl IntoIterator<Item = (usize, Frontier)>) -> u64 {
        // No worker can have closed this one yet.
        let (epoch, mut floors) = (self.applied() + IN_FLIGHT + 1, self.floors.lock());
        floors.retain(|(.., after)| *after > self.applied());
        floors.extend(raised.into_iter().map(|(store, floor)| (store, floor, epoch)));
        self.hurry();
        epoch
    }

    /// Has epochs closed without delay, up to one that no worker can have closed yet.
    pub(in crate::engine) fn hurry(&self) {
        self.hurry_through.fetch_max(self.applied() + IN_FLIGHT + 1, SeqCst);
        self.wake();
    }

    /// Large values, such as sketches, are written whole for any change. So epochs are lengthened to
    /// keep those bytes to a rate that a store can take.
    pub(in crate::engine) fn pace(&self, epoch: &Epoch) {
        let bytes: usize = epoch.cells.iter().flatten().map(|cells| cells.bytes().len()).sum();
        self.pause.store(
            (bytes.saturating_sub(epoch.cell_count() as usize * SMALL_CELL) / LARGE_BYTES_PER_MICRO) as u64,
            SeqCst,
        );
    }

    pub(super) fn pause(&self) -> Duration {
        Duration::from_micros(self.pause.load(SeqCst))
    }

    /// Has each worker close one last epoch.
    pub(in crate::engine) fn stop(&self) {
        self.stopping.store(true, SeqCst);
        self.wake();
    }

    pub(super) fn abort(&self) {
        self.aborted.cancel();
        self.wake();
    }

    fn wake(&self) {
        self.threads.lock().iter().for_each(Thread::unpark);
    }

    /// Has the calling thread woken whenever there is news, and returns a waker for it.
    pub(super) fn enlist(&self) -> Waker {
        struct Unpark(Thread);
        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }
        self.threads.lock().push(thread::current());
        Arc::new(Unpark(thread::current())).into()
    }

    pub(super) fn take_assignments(&self, worker: usize) -> Vec<Assignment> {
        std::mem::take(&mut self.inboxes[worker].lock())
    }

    pub(super) fn applied(&self) -> u64 {
        self.applied.load(SeqCst)
    }

    pub(super) fn lead(&self) -> Time {
        Time::saturating(self.lead.load(SeqCst))
    }

    pub(super) fn clocks(&self) -> LeastClocks {
        *self.clocks.lock()
    }

    pub(super) fn floors_after(&self, epoch: u64) -> Vec<(usize, Frontier)> {
        self.floors
            .lock()
            .iter()
            .filter(|(.., after)| *after == epoch)
            .map(|(store, floor, _)| (*store, *floor))
            .collect()
    }

    pub(super) fn is_awaited(&self, epoch: u64) -> bool {
        epoch <= self.hurry_through.load(SeqCst)
    }

    pub(super) fn may_close(&self, epoch: u64) -> bool {
        epoch <= self.applied() + IN_FLIGHT
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
    }

    /// Notes that a worker's input has ended, and says whether it was the last.
    pub(super) fn note_finished(&self) -> bool {
        self.reading.fetch_sub(1, SeqCst) == 1
    }
}
