//! The jobs on which Summerhouse is compared with its peers.

use crate::input::Input;
use crate::peer::{FLINK_SQL, KAFKA_STREAMS, Peer, TRIDENT};
use crate::rig::Rig;
use crate::task::{ADS, Q5, Q17, Task, UNIQUES, WORDS};

pub(crate) struct Workload {
    pub name: &'static str,
    pub task: Task,
    pub load: fn(&Rig, u64) -> Input,
    /// Its events as a share of `BENCH_EVENTS`, such that a pass takes a few seconds on two cores.
    pub percent: u64,
    /// Besides tuned Flink.
    pub slow_peers: &'static [Peer],
}

const fn workload(name: &'static str, task: Task, percent: u64, load: fn(&Rig, u64) -> Input) -> Workload {
    Workload { name, task, load, percent, slow_peers: &[] }
}

pub(crate) const WORKLOADS: &[Workload] = &[
    Workload {
        slow_peers: &[FLINK_SQL, KAFKA_STREAMS, TRIDENT],
        ..workload("thousand-ads", ADS, 70, |rig, events| Input::ads(rig, 1000, events))
    },
    workload("million-ads", ADS, 30, |rig, events| Input::ads(rig, 1_000_000, events)),
    workload("zipf-ads", ADS, 45, Input::zipf_ads),
    workload("words", WORDS, 30, Input::words),
    workload("uniques", UNIQUES, 70, |rig, events| Input::impressions_and_clicks(rig, events).0),
    workload("q5", Q5, 20, Input::bids),
    workload("q17", Q17, 50, Input::bids),
];
