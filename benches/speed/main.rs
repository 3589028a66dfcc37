//! `cargo bench [-- JOB...]`: Summerhouse beside its peers, on servers that this starts itself.
//!
//! The job `wide` stands for all [`WORKLOADS`], and each of those is also a job by itself.
//!
//! `BENCH_ROUNDS` and `BENCH_EVENTS` change the size. `BENCH_HOST` names servers that are already
//! running, whose topics are then kept for the next time. `BENCH_PEERS` lists the peers of
//! `wide`, and `BENCH_CHART` is a path for its chart. `BENCH_CASES` lists the cases of `corners`.

#![allow(clippy::unwrap_used, clippy::expect_used)]

mod adstats;
mod bare;
mod beams;
mod campaigns;
mod cassandra;
mod cells;
mod chart;
mod corners;
mod costs;
mod deployed;
mod digest;
mod home_runs;
mod hot_sketches;
mod input;
mod latency;
mod numbers;
mod objects;
mod offline;
mod operators;
mod peer;
mod program;
mod restart;
mod rig;
mod rounds;
mod takeover;
mod task;
mod throughput;
mod topologies;
mod workloads;

use std::process::ExitCode;

use rig::Rig;
use workloads::WORKLOADS;

type Job = (&'static str, fn(&Rig));

const JOBS: &[Job] = &[
    ("memory", adstats::memory),
    ("operators", operators::cost_of_each),
    ("campaigns", campaigns::beside_adstats),
    ("cluster", deployed::as_cluster),
    ("metrics", deployed::with_metrics),
    ("hot-sketches", hot_sketches::into_cassandra),
    ("restart", restart::by_stored_keys),
    ("latency", latency::to_cassandra),
    ("takeover", takeover::by_a_standby),
    ("offline-speed", offline::beside_run),
    ("offline-cost", offline::by_snapshot_size),
    ("get", offline::merged_get),
    ("kafka-beam", beams::kafka),
    ("druid-beam", beams::druid),
    ("objects-latency", objects::latency),
    ("objects-bulk", objects::bulk),
    ("cells", cells::beside_inserts),
    // Last, since it leaves the broker with over a thousand partitions.
    ("corners", corners::ranked),
];

fn main() -> ExitCode {
    if let Ok(name) = std::env::var(topologies::MODE) {
        return topologies::main(&name);
    }
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    match &args[..] {
        [mode, broker, topic] if mode == bare::MODE => bare::run(broker, topic),
        _ => run_jobs(&args),
    }
    ExitCode::SUCCESS
}

fn run_jobs(args: &[String]) {
    let names: Vec<_> =
        ["wide"].into_iter().chain(WORKLOADS.iter().map(|it| it.name)).chain(JOBS.iter().map(|it| it.0)).collect();
    assert!(args.iter().all(|arg| names.contains(&arg.as_str())), "the jobs are {names:?}");
    let is_chosen = |name| args.is_empty() || args.iter().any(|arg| arg == name);
    let rig = Rig::start();
    throughput::beside_peers(&rig, WORKLOADS.iter().filter(|it| is_chosen("wide") || is_chosen(it.name)));
    for (name, job) in JOBS.iter().filter(|(name, _)| is_chosen(name)) {
        println!("\n## {name}\n");
        job(&rig);
    }
}
