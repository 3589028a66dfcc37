//! `cargo bench [-- JOB...]`: Summerhouse beside its peers, on servers that this starts itself.
//!
//! `BENCH_ROUNDS` and `BENCH_EVENTS` change the size. `BENCH_HOST` names servers that are already
//! running, whose topics are then kept for the next time.

#![allow(clippy::unwrap_used, clippy::expect_used)]

mod adstats;
mod bare;
mod beams;
mod campaigns;
mod cassandra;
mod costs;
mod deployed;
mod hot_sketches;
mod latency;
mod numbers;
mod objects;
mod offline;
mod operators;
mod program;
mod restart;
mod rig;
mod rounds;
mod takeover;
mod throughput;

use rig::Rig;

type Job = (&'static str, fn(&Rig));

const JOBS: &[Job] = &[
    ("thousand-ads", throughput::thousand_ads),
    ("million-ads", throughput::million_ads),
    ("memory", throughput::memory),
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
];

fn main() {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    if let [mode, broker, topic] = &args[..]
        && mode == bare::MODE
    {
        return bare::run(broker, topic);
    }
    let names: Vec<_> = JOBS.iter().map(|(name, _)| *name).collect();
    assert!(args.iter().all(|arg| names.contains(&arg.as_str())), "the jobs are {names:?}");
    let rig = Rig::start();
    for (name, job) in JOBS.iter().filter(|(name, _)| args.is_empty() || args.iter().any(|arg| arg == name)) {
        println!("\n## {name}\n");
        job(&rig);
    }
}
