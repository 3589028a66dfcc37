//! The unit costs that a sizing estimate needs.

use std::time::{Duration, Instant};

use nix::sys::resource::UsageWho;
use summerhouse::{Batcher, Deployment, Plan};

use crate::cassandra::CassandraProcess;
use crate::numbers::Numbers;
use crate::rig::{Rig, cpu_seconds, deploy, fresh_name, runtime};
use crate::rounds::spread;

/// The shortest that settings allow, so that each commit follows the last at once.
const SHORTEST_EPOCH: Duration = Duration::from_millis(1);
/// Enough for every epoch to have a position to commit.
const TRICKLE_PER_S: u64 = 10_000;
const ROUND: Duration = Duration::from_millis(500);

/// What a run took. CPU is in seconds.
#[derive(Clone, Copy)]
pub(crate) struct Usage {
    cells: f64,
    our_cpu: f64,
    cassandra_cpu: f64,
}

impl Usage {
    pub(crate) async fn of_run(deployment: &Deployment, cassandra: &CassandraProcess) -> Self {
        let (ours, theirs) = (cpu_seconds(UsageWho::RUSAGE_SELF), cassandra.cpu_seconds());
        deployment.run(std::future::pending()).await.unwrap();
        Self {
            cells: deployment.metrics().cells.get() as f64,
            our_cpu: cpu_seconds(UsageWho::RUSAGE_SELF) - ours,
            cassandra_cpu: cassandra.cpu_seconds() - theirs,
        }
    }
}

/// For each store, `loads` has two runs of so many `events`: one with few cells, and one with many.
pub(crate) fn report(rig: &Rig, events: u64, loads: &[(&str, [Usage; 2])]) {
    println!("\n| CPU ns, from one pair of loads | Ours/event | Ours/cell | Cassandra's/cell |\n|---|---|---|---|");
    for (store, [few, many]) in loads {
        let per_cell = |cpu: fn(&Usage) -> f64| (cpu(many) - cpu(few)) * 1e9 / (many.cells - few.cells);
        let ours = per_cell(|usage| usage.our_cpu);
        let per_event = (few.our_cpu * 1e9 - ours * few.cells) / events as f64;
        let theirs = (*store == "Cassandra").then(|| format!("{:.0}", per_cell(|usage| usage.cassandra_cpu)));
        println!("| {store} | {per_event:.0} | {ours:.0} | {} |", theirs.unwrap_or_default());
    }
    println!("\nAn empty commit on Cassandra takes {} ms.", spread(&empty_commit_millis(rig), 2, |millis| *millis));
}

/// A run that drops every event has only its position to commit. The first round warms up.
fn empty_commit_millis(rig: &Rig) -> Vec<f64> {
    let plan = Plan::new(|t| {
        Numbers::growing(0, TRICKLE_PER_S).stream(t).filter(|_| false).count(t.store("none", Batcher::hours(1)));
    });
    let deployment = deploy(plan.unwrap(), &fresh_name(), &rig.cassandra(), |settings| settings.epoch = SHORTEST_EPOCH);
    let (metrics, mut millis) = (deployment.metrics(), Vec::new());
    let epoch = async || (deployment.status().await.unwrap().epoch, Instant::now());
    let rounds = async {
        while metrics.records.get() == 0 {
            tokio::time::sleep(ROUND / 10).await;
        }
        for _ in 0..=rig.rounds {
            let (first, began) = epoch().await;
            tokio::time::sleep(ROUND).await;
            let (last, ended) = epoch().await;
            assert!(last > first, "nothing was committed in {ROUND:?}");
            millis.push((ended - began).as_secs_f64() * 1000.0 / (last - first) as f64);
        }
    };
    runtime().block_on(deployment.run(rounds)).unwrap();
    assert_eq!(metrics.cells.get(), 0);
    millis.split_off(1)
}
