//! Each workload on Summerhouse and its peers, which take turns and must agree on the result.
//!
//! The comparison favours the peers: they are timed from their first record to their last, only their
//! warm passes count, and they write no results. The others are timed from process start to exit.

use crate::bare;
use crate::chart;
use crate::digest::Digest;
use crate::input::Input;
use crate::peer::{FLINK, Peer};
use crate::rig::{Measure, Rig, quantile};
use crate::rounds::{interleave_many, spread};
use crate::task::{ADS, Task};
use crate::workloads::Workload;

/// The slow peers read this many times fewer events, so that their passes take no longer than the others'.
const SLOW_PEERS_DIVISOR: u64 = 5;

// Places among the entrants.
const EMBEDDED: usize = 0;
const CASSANDRA: usize = 1;
const TUNED_FLINK: usize = 2;

/// For each round, each entrant's pass.
type Rounds = Vec<Vec<Measure>>;

/// An input, and what a first run of Summerhouse made of it.
struct Course {
    input: Input,
    expected: Digest,
}

struct Entrant<'c> {
    title: String,
    course: &'c Course,
    pass: Box<dyn FnMut() -> (Measure, Digest) + 'c>,
}

pub(crate) fn beside_peers<'w>(rig: &Rig, workloads: impl Iterator<Item = &'w Workload>) {
    let results: Vec<_> = workloads.map(|workload| (workload.name, race(rig, workload))).collect();
    if !results.is_empty() {
        summarize(&results);
    }
}

fn race(rig: &Rig, Workload { name, task, load, percent, slow_peers }: &Workload) -> Rounds {
    println!("\n## {name}\n");
    let slow_peers: Vec<_> = slow_peers.iter().filter(|peer| peer.is_chosen()).collect();
    let course = |events| {
        let input = load(rig, events);
        Course { expected: task.run(rig, &input, rig.embedded()).1, input }
    };
    let full = course(rig.events * percent / 100);
    let short = (!slow_peers.is_empty()).then(|| course(full.input.events / SLOW_PEERS_DIVISOR));

    let mut entrants = Vec::from(rig.stores().map(|(kind, store)| {
        Entrant::new(format!("Summerhouse, {kind}"), &full, move |input| task.run(rig, input, &store))
    }));
    entrants.push(Entrant::peer(rig, &FLINK, task, &full));
    if task.name == ADS.name {
        entrants.push(Entrant::new("Bare rdkafka loop".into(), &full, |input| bare::pass(rig, input)));
    }
    if let Some(short) = &short {
        entrants.extend(slow_peers.iter().map(|peer| Entrant::peer(rig, peer, task, short)));
    }
    let rounds = interleave_many(rig, entrants.len(), |place| entrants[place].checked_pass());

    println!("| Median (least, most) | Events | Million events/s | CPU ns/event | Peak MiB |\n|---|---|---|---|---|");
    for (place, Entrant { title, course, .. }) in entrants.iter().enumerate() {
        let rate = spread(&rounds, 2, |round| round[place].events_per_s / 1e6);
        let cpu = spread(&rounds, 0, |round| round[place].cpu_ns_per_event);
        let memory = spread(&rounds, 0, |round| round[place].peak_rss_mib);
        println!("| {title} | {} | {rate} | {cpu} | {memory} |", course.input.events);
    }
    rounds
}

impl<'c> Entrant<'c> {
    fn new(title: String, course: &'c Course, mut pass: impl FnMut(&Input) -> (Measure, Digest) + 'c) -> Self {
        Self { title, course, pass: Box::new(move || pass(&course.input)) }
    }

    fn peer(rig: &Rig, peer: &Peer, task: &Task, course: &'c Course) -> Self {
        let mut jvm = peer.warm_up(rig, task, &course.input, course.expected.count);
        Self::new(peer.title.into(), course, move |_| jvm.pass())
    }

    fn checked_pass(&mut self) -> Measure {
        let (measure, digest) = (self.pass)();
        digest.check(&self.title, &self.course.expected);
        measure
    }
}

/// Each ratio is taken within a round.
fn summarize(results: &[(&str, Rounds)]) {
    let ratios: [fn(&[Measure]) -> f64; 4] = [
        |round| round[EMBEDDED].events_per_s / round[TUNED_FLINK].events_per_s,
        |round| round[CASSANDRA].events_per_s / round[TUNED_FLINK].events_per_s,
        |round| round[EMBEDDED].cpu_ns_per_event / round[TUNED_FLINK].cpu_ns_per_event,
        |round| round[EMBEDDED].peak_rss_mib / round[TUNED_FLINK].peak_rss_mib,
    ];
    println!("\n## Summerhouse as a multiple of tuned Flink\n");
    println!("| Median (least, most) | Events/s, embedded | Events/s, Cassandra | CPU, embedded | Memory, embedded |");
    println!("|---|---|---|---|---|");
    for (name, rounds) in results {
        println!("| {name} | {} |", ratios.map(|ratio| spread(rounds, 2, |round| ratio(round))).join(" | "));
    }
    let medians = |rounds: &Rounds| ratios.map(|ratio| quantile(rounds.iter().map(|round| ratio(round)), 0.5));
    let mut rows: Vec<_> = results.iter().map(|(name, rounds)| (*name, medians(rounds))).collect();
    let means: [f64; 4] = std::array::from_fn(|column| {
        rows.iter().map(|(_, medians)| medians[column]).product::<f64>().powf(1.0 / rows.len() as f64)
    });
    println!("| Geometric mean of the medians | {} |", means.map(|mean| format!("{mean:.2}")).join(" | "));

    if let Some(path) = std::env::var_os("BENCH_CHART") {
        rows.push(("Geometric mean", means));
        let bars: Vec<_> =
            rows.iter().map(|(name, [embedded, cassandra, ..])| (*name, [*embedded, *cassandra])).collect();
        std::fs::write(path, chart::draw(&bars)).unwrap();
    }
}
