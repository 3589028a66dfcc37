//! The worker threads: records go in, and whole epochs come out.

mod control;
mod dataflow;
mod intake;
mod summer;
mod worker;

pub(super) use control::Control;
pub(super) use intake::{Assignment, Progress, Report};

use std::sync::Arc;

use tokio::sync::mpsc;

use super::spouts::Spouts;
use super::stores::Target;
use crate::codec::Cells;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::settings::Settings;
use crate::time::Time;

/// What the workers are to do.
pub(super) struct Job {
    pub plan: Plan,
    pub spouts: Spouts,
    /// Where each store's summer finds the cells that it has not cached.
    pub state: Vec<Target>,
    /// No store has a cell in a batch after this time's.
    pub written_through: Time,
    pub last_epoch: u64,
    /// Whether the input ends.
    pub bounded: bool,
}

/// All that the workers made of one epoch.
#[derive(Default)]
pub(super) struct Epoch {
    pub number: u64,
    /// For each store, the new values of the cells that changed.
    pub cells: Vec<Vec<Cells>>,
    pub cell_count: usize,
    pub report: Report,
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
        let control = Arc::new(Control::new(workers, job.last_epoch));
        control.assign(assignments);
        let (outbox, epochs) = mpsc::unbounded_channel();
        let shared = worker::Shared {
            job,
            control: Arc::clone(&control),
            runtime: tokio::runtime::Handle::current(),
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
