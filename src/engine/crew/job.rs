//! What a crew is to do.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::plan::graph::{self, Role, Step};
use crate::plan::{Idle, Outside, Plan, Purpose, Uncached};
use crate::spout::Reader;
use crate::store::{Store, Table};
use crate::time::Batcher;

/// A task, and one process's means to do it.
pub(in crate::engine) struct Job {
    pub task: Task,
    pub plan: Plan,
    pub outside: Outside,
    /// What assignments are read from.
    pub sources: Vec<Source>,
    /// By store.
    pub places: Vec<Arc<dyn Store>>,
}

/// What is the same for every process.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::engine) struct Task {
    /// In the plan's order. A store without one is passed by.
    pub stores: Vec<Option<Summing>>,
    /// Which beams' messages are made.
    pub beams: Vec<bool>,
    pub last_epoch: u64,
    /// Whether the input ends.
    pub bounded: bool,
    pub pass: Pass,
    /// On each process.
    pub workers: usize,
    pub epoch: Duration,
}

impl Task {
    /// An online run opens every lookup, since any may fail a record or lead to a counter.
    pub(in crate::engine) fn idle(&self, plan: &Plan) -> Idle {
        let is_made = |step: &Step| match step.role {
            Role::Store => plan.store(&step.name).is_ok_and(|store| self.stores[store].is_some()),
            Role::Beam => plan.beam(&step.name).is_ok_and(|beam| self.beams[beam]),
            _ => false,
        };
        let steps = 0..plan.steps.len();
        let busy = graph::leading_to(&plan.steps, steps.clone().filter(|step| is_made(&plan.steps[*step])).collect());
        let is_used = |lookup| self.is_online() || busy.iter().any(|step| plan.steps[*step].lookup == Some(lookup));
        Idle {
            steps: steps.filter(|step| !busy.contains(step)).collect(),
            lookups: (0..plan.lookups.len()).filter(|lookup| !is_used(*lookup)).collect(),
        }
    }

    pub(in crate::engine) fn is_online(&self) -> bool {
        matches!(self.pass, Pass::Online { .. })
    }
}

/// Which time round the records are read.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::engine) enum Pass {
    Online {
        archiving: bool,
    },
    /// With a `batcher`, the batches that have events are reported.
    Offline {
        batcher: Option<Batcher>,
    },
}

/// How one store is summed.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::engine) struct Summing {
    pub purpose: Purpose,
    /// Where the job's own cells are written.
    pub table: Table,
    /// Where a cell's earlier value lies if the job has not written it.
    pub base: Option<Table>,
    pub uncached: Uncached,
}

pub(in crate::engine) struct Source {
    /// Makes one worker's reader.
    pub open: Box<dyn Fn(Waker) -> Result<Box<dyn Reader>> + Send + Sync>,
    pub reach: Reach,
}

/// How other processes get to a source.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::engine) enum Reach {
    /// They do not: it may be on the leader's machine alone.
    Leader,
    /// As the spout at this place in the plan.
    Spout(usize),
    Archive,
}
