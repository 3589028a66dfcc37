//! The worker threads: records go in, and whole epochs come out.

mod control;
mod dataflow;
mod intake;
mod job;
mod loans;
mod parked;
mod report;
mod summer;
mod track;
mod worker;

pub(super) use control::{Control, Order};
pub(super) use job::{Job, Pass, Reach, Source, Summing, Task};
pub(super) use report::{Assignment, LeastClocks, Progress, Report};

use std::sync::Arc;

use timely::worker::Worker;
use tokio::sync::mpsc;

use super::cluster::Team;
use crate::codec::Cells;
use crate::error::{Error, Result};
use crate::metrics::{Counts, Detail};
use crate::plan::Plan;
use crate::settings::Settings;
use crate::time::Time;

/// All that the workers made of one epoch.
#[derive(Default)]
pub(super) struct Epoch {
    pub number: u64,
    /// For each store, the new values of the cells that changed.
    pub cells: Vec<Vec<Cells>>,
    pub report: Report,
}

impl Epoch {
    fn cell_count(&self) -> u64 {
        self.report.summed.iter().map(|summed| summed.cells).sum()
    }

    /// Adds its figures to those of each spout, store and beam.
    pub(super) fn add_to(&self, plan: &Plan, detail: &mut Detail) {
        let Report { tallies, summed, messages, .. } = &self.report;
        for (spout, tally) in plan.spouts.iter().zip(tallies) {
            let (records, dead_letters) = detail.spouts.entry(spout.name.clone()).or_default();
            (*records, *dead_letters) = (*records + tally.records, *dead_letters + tally.dead_letters);
        }
        for (store, summed) in plan.stores.iter().zip(summed) {
            *detail.stores.entry(store.name.clone()).or_default() += *summed;
        }
        for (beam, batch) in plan.beams.iter().zip(messages) {
            *detail.beams.entry(beam.name.clone()).or_default() += batch.iter().map(|it| it.len() as u64).sum::<u64>();
        }
    }

    pub(super) fn counts(&self) -> Counts {
        let records = self.report.tallies.iter().map(|tally| tally.records).sum();
        Counts {
            records,
            dead_letters: self.report.dead_letters.len() as u64,
            cells: self.cell_count(),
            messages: self.report.messages.iter().flatten().map(|it| it.len() as u64).sum(),
            rolled_up: self.report.rolled_up as u64,
        }
    }
}

/// Running workers. Dropping this ends them.
pub(super) struct Crew {
    pub control: Arc<Control>,
    /// Ends once the workers have stopped. They close only a few epochs beyond the last applied.
    pub epochs: mpsc::UnboundedReceiver<Result<Epoch>>,
    _team: Option<Team>,
}

impl Crew {
    /// Starts this process's workers. They wait for their assignments.
    pub(super) fn start(job: Job, settings: &Settings, mut team: Option<Team>) -> Result<Self> {
        let (workers, control) = (job.task.workers, Arc::new(Control::new(&job, team.as_ref())));
        let (outbox, epochs) = mpsc::unbounded_channel();
        let (loans, budget) = (loans::Loans::new(&job), settings.cache_size / workers / 3);
        let shared = worker::Shared { job, control: Arc::clone(&control), loans, budget };
        let (shared, to_workers, of_peers) = (Arc::new(shared), outbox.clone(), outbox.downgrade());
        let work = move |worker: &mut Worker| worker::run(worker, &shared, &to_workers);
        let threads = match &mut team {
            Some(team) => {
                let ((builders, guard), mut failures) = (team.allocators(workers)?, team.failures.take());
                tokio::spawn(async move {
                    let failure = failures.as_mut()?.recv().await?;
                    of_peers.upgrade()?.send(Err(failure)).ok()
                });
                timely::execute::execute_from(builders, guard, timely::WorkerConfig::default(), work)
            }
            None if workers == 1 => timely::execute(timely::Config::thread(), work),
            None => timely::execute(timely::Config::process(workers), work),
        };
        let threads = threads.map_err(Error::Worker)?;
        // Joining blocks, and the channel must stay open until the last worker is done.
        let join = move || {
            for failure in threads.join().into_iter().filter_map(Result::err) {
                let _ = outbox.send(Err(Error::Worker(failure)));
            }
        };
        std::thread::Builder::new().name("crew".into()).spawn(join).map_err(Error::worker)?;
        Ok(Self { control, epochs, _team: team })
    }

    /// Gives the workers their first partitions.
    pub(super) fn deal(&self, assignments: Vec<Assignment>) {
        let clocks = LeastClocks::of(assignments.iter().map(|it| (it.clock.max(it.floor), it.position)));
        self.control.order(Order::Clocks(clocks, Time::MIN));
        self.control.assign(assignments);
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.control.abort();
    }
}
