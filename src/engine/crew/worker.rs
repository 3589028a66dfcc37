//! A worker's loop, which decides when an epoch closes.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use timely::worker::Worker;
use tokio::sync::mpsc::UnboundedSender;

use super::dataflow::{self, Input, Parcel};
use super::intake::Intake;
use super::loans::Loans;
use super::{Control, Epoch, Job, Report};
use crate::codec::Cells;
use crate::error::{Error, Result};
use crate::metrics::Summed;
use crate::plan::{Purpose, panic_message};

/// How many times its usual length an epoch may last when there is a backlog.
const STRETCH: u32 = 10;
/// The same, when its values are large.
const LONGEST_PAUSE: u32 = 50;
/// How often readers that cannot wake the worker are polled.
const POLL_EVERY: Duration = Duration::from_millis(20);
/// An epoch that stays open is polled after a tenth of its age, but at least this often.
const IDLE_POLL_EVERY: Duration = Duration::from_millis(100);

pub(super) struct Shared {
    pub job: Job,
    pub control: Arc<Control>,
    pub loans: Loans,
    /// One worker's bytes for its partial sums, and for each generation of its caches.
    pub budget: usize,
}

/// The way back to the coordinator.
#[derive(Clone)]
pub(super) struct Outbox(UnboundedSender<Result<Epoch>>, Arc<Control>);

impl Outbox {
    pub(super) fn deliver(&self, epoch: Epoch) {
        let _ = self.0.send(Ok(epoch));
    }

    /// Runs `work`, and reports its error or panic. That happens before the worker gives up any
    /// capability, so the coordinator hears of it ahead of any epoch that lacks this worker's part.
    pub(super) fn guard<T>(&self, work: impl FnOnce() -> Result<T>) -> Option<T> {
        let outcome = panic::catch_unwind(AssertUnwindSafe(work));
        let outcome =
            outcome.unwrap_or_else(|panic| Err(Error::worker(format!("it panicked: {}", panic_message(&*panic)))));
        let fail = |error| {
            let _ = self.0.send(Err(error));
            self.1.abort();
        };
        outcome.map_err(fail).ok()
    }
}

pub(super) fn run(worker: &mut Worker, shared: &Arc<Shared>, sender: &UnboundedSender<Result<Epoch>>) {
    let control = &shared.control;
    let (outbox, closed) = (Outbox(sender.clone(), Arc::clone(control)), Rc::new(Cell::new(0)));
    let mut input = dataflow::build(worker, shared, &outbox, Rc::clone(&closed));
    input.advance_to(shared.job.task.last_epoch + 1);
    let mut intake = Intake::new(shared);
    while !control.has_dealt() && !control.aborted.is_cancelled() {
        worker.step_or_park(Some(POLL_EVERY));
    }
    outbox.guard(|| read(worker, shared, &mut intake, &mut input, &closed));
    drop(input);
    while !control.aborted.is_cancelled() && worker.step_or_park(None) {}
    worker.installed_dataflows().into_iter().for_each(|dataflow| worker.drop_dataflow(dataflow));
}

fn read(
    worker: &mut Worker,
    shared: &Shared,
    intake: &mut Intake<'_>,
    input: &mut Input,
    closed: &Cell<u64>,
) -> Result<()> {
    let control = &shared.control;
    let (mut opened, mut finished, mut last_to_finish) = (Instant::now(), false, false);
    let (mut stopping, reads_stores) = (false, shared.job.plan.reads_stores(&shared.job.outside.idle));
    while !control.aborted.is_cancelled() {
        let epoch = *input.time();
        control.take_assignments(worker.index()).into_iter().try_for_each(|assignment| intake.assign(assignment))?;
        stopping = stopping || (control.is_stopping() && intake.may_stop());

        let full = intake.bytes() >= shared.budget;
        // A lookup in a store must find all earlier epochs there.
        let early = reads_stores && control.applied() + 1 < epoch;
        let busy = !full && !stopping && !early && intake.poll(epoch)?;
        if !finished && !busy && intake.is_finished() {
            (finished, last_to_finish) = (true, control.note_finished());
        }

        let age = opened.elapsed();
        let ripe = || {
            age >= control.pause().min(shared.job.task.epoch * LONGEST_PAUSE)
                && age >= shared.job.task.epoch * if intake.wants_longer_epoch() { STRETCH } else { 1 }
        };
        let due = stopping
            || full
            || last_to_finish
            || closed.get() >= epoch
            || control.is_awaited(epoch)
            || (age >= shared.job.task.epoch && ripe() && intake.has_news(control.lead()));
        if due && control.may_close(epoch) {
            close(worker, shared, intake, input)?;
            if stopping {
                break;
            }
            (opened, last_to_finish) = (Instant::now(), false);
            worker.step();
        } else if busy {
            worker.step();
        } else {
            let until_ripe = shared.job.task.epoch.checked_sub(age).map(|rest| rest.min(POLL_EVERY));
            worker.step_or_park(until_ripe.or(Some((age / 10).clamp(POLL_EVERY, IDLE_POLL_EVERY))));
        }
    }
    Ok(())
}

/// Sends each summer its partial sums, and opens the next epoch.
fn close(worker: &Worker, shared: &Shared, intake: &mut Intake<'_>, input: &mut Input) -> Result<()> {
    intake.recall_loans(*input.time())?;
    let mut parcels: Vec<_> = (0..worker.peers()).map(|to| Parcel { to, partials: Vec::new(), report: None }).collect();
    let (plan, mut deltas, mut summed) = (&shared.job.plan, Vec::new(), Vec::new());
    for store in 0..plan.stores.len() {
        let mut parts = vec![Cells::default(); worker.peers()];
        summed.push(Summed { pairs: intake.pipeline.drain(store, &mut parts)?, ..Summed::default() });
        let followed = shared.job.task.is_online() && plan.is_followed(store);
        deltas.push(if followed { parts.clone() } else { Vec::new() });
        parcels.iter_mut().zip(parts).for_each(|(parcel, part)| parcel.partials.push(part));
    }
    parcels[worker.index()].report = Some(Report { deltas, summed, ..intake.close(shared.control.lead())? });
    for (store, floor) in shared.control.floors_after(*input.time()) {
        intake.pipeline.set_purpose(store, Purpose::Online { floor });
    }
    input.send_batch(&mut parcels);
    input.advance_to(input.time() + 1);
    Ok(())
}
