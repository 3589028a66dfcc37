//! What the coordinator tells the workers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::WeakUnboundedSender;
use tokio_util::sync::CancellationToken;

use super::{Assignment, Epoch, Job, LeastClocks, Reach};
use crate::engine::cluster::{Message, Team};
use crate::time::{Frontier, Time};

/// How many epochs may be closed but not yet applied. Beyond that, workers wait for the stores.
const IN_FLIGHT: u64 = 2;
const SMALL_CELL: usize = 256;
const LARGE_BYTES_PER_MICRO: usize = 2;

/// Every process is given every order, in the same sequence.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::engine) enum Order {
    /// Each with its worker.
    Assign(Vec<(usize, Assignment)>),
    Applied(u64),
    /// The least clocks, and the one that partitions without a backlog follow.
    Clocks(LeastClocks, Time),
    /// Each store's floor, with the epoch after which it holds.
    Floors(Vec<(usize, Frontier, u64)>),
    /// Epochs up to this one are closed without delay.
    Hurry(u64),
    /// How long an epoch lasts at least, in microseconds.
    Pause(u64),
    /// Each worker closes one last epoch.
    Stop,
}

pub(in crate::engine) struct Control {
    hands: Vec<WeakUnboundedSender<Message>>,
    /// For the workers of all processes.
    inboxes: Vec<Mutex<Vec<Assignment>>>,
    /// By spout, whether the first worker must read all of it.
    joined: Vec<bool>,
    /// By source, how many workers can read it.
    readers: Vec<usize>,
    assigned: AtomicUsize,
    threads: Mutex<Vec<Thread>>,
    applied: AtomicU64,
    lead: AtomicI64,
    clocks: Mutex<LeastClocks>,
    floors: Mutex<Vec<(usize, Frontier, u64)>>,
    hurry_through: AtomicU64,
    pause: AtomicU64,
    /// How many of this process's workers have input left.
    reading: AtomicUsize,
    /// Until the first partitions have been dealt out, a worker that has none has not finished.
    dealt: AtomicBool,
    stopping: AtomicBool,
    pub(super) aborted: CancellationToken,
}

impl Control {
    pub(super) fn new(job: &Job, team: Option<&Team>) -> Self {
        let (here, all) = (job.task.workers, job.task.workers * team.map_or(1, Team::processes));
        Self {
            hands: team.iter().flat_map(|team| &team.hands).map(|hand| hand.downgrade()).collect(),
            inboxes: (0..all).map(|_| Mutex::default()).collect(),
            joined: (0..job.plan.spouts.len()).map(|spout| job.plan.is_joined(spout)).collect(),
            readers: job.sources.iter().map(|source| if source.reach == Reach::Leader { here } else { all }).collect(),
            assigned: 0.into(),
            threads: Mutex::default(),
            applied: job.task.last_epoch.into(),
            lead: Time::MIN.millis().into(),
            clocks: Mutex::new(LeastClocks::of([])),
            floors: Mutex::default(),
            hurry_through: 0.into(),
            pause: 0.into(),
            reading: here.into(),
            dealt: false.into(),
            stopping: false.into(),
            aborted: job.outside.waiter.ended(),
        }
    }

    pub(in crate::engine) fn order(&self, order: Order) {
        self.hands
            .iter()
            .filter_map(|hand| hand.upgrade())
            .for_each(|hand| _ = hand.send(Message::Order(order.clone())));
        self.obey(order);
    }

    pub(in crate::engine) fn obey(&self, order: Order) {
        match order {
            Order::Assign(assignments) => {
                assignments.into_iter().for_each(|(worker, assignment)| self.inboxes[worker].lock().push(assignment));
                self.dealt.store(true, SeqCst);
            }
            Order::Applied(epoch) => self.applied.store(epoch, SeqCst),
            Order::Clocks(clocks, lead) => {
                *self.clocks.lock() = clocks;
                return self.lead.store(lead.millis(), SeqCst);
            }
            Order::Floors(raised) => {
                let mut floors = self.floors.lock();
                floors.retain(|(.., after)| *after > self.applied());
                floors.extend(raised);
            }
            Order::Hurry(epoch) => _ = self.hurry_through.fetch_max(epoch, SeqCst),
            Order::Pause(micros) => return self.pause.store(micros, SeqCst),
            Order::Stop => self.stopping.store(true, SeqCst),
        }
        self.wake();
    }

    /// Deals partitions out in turn.
    pub(in crate::engine) fn assign(&self, assignments: Vec<Assignment>) {
        let deal = |assignment: Assignment| {
            let turn = if self.joined[assignment.spout] { 0 } else { self.assigned.fetch_add(1, SeqCst) };
            (turn % self.readers[assignment.source], assignment)
        };
        self.order(Order::Assign(assignments.into_iter().map(deal).collect()));
    }

    /// Has all workers raise the floors of stores once the same epoch has closed, and returns that
    /// epoch. It must not be called while one is being applied on another thread.
    pub(in crate::engine) fn raise_floors(&self, raised: impl IntoIterator<Item = (usize, Frontier)>) -> u64 {
        let epoch = self.unreached();
        self.order(Order::Floors(raised.into_iter().map(|(store, floor)| (store, floor, epoch)).collect()));
        self.hurry();
        epoch
    }

    /// Has a few epochs closed without delay.
    pub(in crate::engine) fn hurry(&self) {
        self.order(Order::Hurry(self.unreached()));
    }

    /// An epoch that no worker can have closed yet.
    fn unreached(&self) -> u64 {
        self.applied() + IN_FLIGHT + 1
    }

    /// Large values, such as sketches, are written whole for any change. So epochs are lengthened to
    /// keep those bytes to a rate that a store can take.
    pub(in crate::engine) fn pace(&self, epoch: &Epoch) {
        let bytes: usize = epoch.cells.iter().flatten().map(|cells| cells.bytes().len()).sum();
        let micros = (bytes.saturating_sub(epoch.cell_count() as usize * SMALL_CELL) / LARGE_BYTES_PER_MICRO) as u64;
        if micros != self.pause.load(SeqCst) {
            self.order(Order::Pause(micros));
        }
    }

    pub(super) fn pause(&self) -> Duration {
        Duration::from_micros(self.pause.load(SeqCst))
    }

    pub(super) fn has_dealt(&self) -> bool {
        self.dealt.load(SeqCst)
    }

    pub(super) fn abort(&self) {
        self.aborted.cancel();
        self.wake();
    }

    pub(super) fn wake(&self) {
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

    pub(in crate::engine) fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
    }

    /// Notes that a worker's input has ended, and says whether it was the last.
    pub(super) fn note_finished(&self) -> bool {
        self.reading.fetch_sub(1, SeqCst) == 1
    }
}
