//! The worker threads: records go in, and whole epochs come out.

mod control;
mod dataflow;
mod intake;
mod parked;
mod report;
mod summer;
mod track;
mod worker;

pub(super) use control::Control;
pub(super) use report::{Assignment, LeastClocks, Progress, Report};

use std::sync::Arc;
use std::task::Waker;

use tokio::sync::mpsc;

use super::stores::Target;
use crate::codec::Cells;
use crate::error::{Error, Result};
use crate::metrics::{Counts, Detail};
use crate::plan::{Outside, Plan, Purpose, Uncached};
use crate::settings::Settings;
use crate::spout::Reader;
use crate::store::Table;
use crate::time::Batcher;

/// Makes one worker's reader.
pub(super) type OpenReader = Box<dyn Fn(Waker) -> Result<Box<dyn Reader>> + Send + Sync>;

/// What the workers are to do.
pub(super) struct Job {
    pub plan: Plan,
    pub outside: Outside,
    /// What assignments are read from.
    pub sources: Vec<OpenReader>,
    /// In the plan's order. A store without one is passed by.
    pub stores: Vec<Option<Summing>>,
    /// Which beams' messages are made.
    pub beams: Vec<bool>,
    pub last_epoch: u64,
    /// Whether the input ends.
    pub bounded: bool,
    pub pass: Pass,
}

/// Which time round the records are read.
pub(super) enum Pass {
    Online {
        archiving: bool,
    },
    /// With a `batcher`, the batches that have events are reported.
    Offline {
        batcher: Option<Batcher>,
    },
}

/// How one store is summed.
pub(super) struct Summing {
    pub purpose: Purpose,
    /// Where the job's own cells are written.
    pub target: Target,
    /// Where a cell's earlier value lies if the job has not written it.
    pub base: Option<Table>,
    pub uncached: Uncached,
}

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
}

impl Crew {
    pub(super) fn start(job: Job, settings: &Settings, assignments: Vec<Assignment>) -> Result<Self> {
        let workers = settings.workers.get();
        let control = Arc::new(Control::new(workers, &job));
        control.set_clocks(LeastClocks::of(assignments.iter().map(|it| (it.clock.max(it.floor), it.position))));
        control.assign(assignments);
        let (outbox, epochs) = mpsc::unbounded_channel();

        let shared = worker::Shared {
            job,
            control: Arc::clone(&control),

            epoch: settings.epoch,
            budget: settings.cache_size / workers / 3,
        };
        let (shared, to_workers) = (Arc::new(shared), outbox.clone());
        let config = if workers == 1 { timely::Config::thread() } else { timely::Config::process(workers) };
        let threads =
            timely::execute(config, move |worker| worker::run(worker, &shared, &to_workers)).map_err(Error::Worker)?;
        // Joining blocks, and the channel must stay open until the last worker is done.
        let join = move || {
            for failure in threads.join().into_iter().filter_map(Result::err) {
                let _ = outbox.send(Err(Error::Worker(failure)));
            }
        };
        std::thread::Builder::new().name("crew".into()).spawn(join).map_err(Error::worker)?;
        Ok(Self { control, epochs })
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.control.abort();
    }
}
