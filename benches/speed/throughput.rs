//! `adstats` over a loaded topic, beside tuned Flink and the bare loop.
//!
//! The comparison favours Flink: it is timed from its first record to its last, only its warm
//! passes count, and it writes no results. The others are timed from process start to exit.

use crate::adstats::Ads;
use crate::rig::{Measure, Rig, cores, output, quantile, script};

/// Flink still speeds up in its fourth pass.
const FLINK_WARM_UP: usize = 3;

pub(crate) fn thousand_ads(rig: &Rig) {
    compare(rig, 1000, &rig.cassandra(), "Cassandra");
}

pub(crate) fn million_ads(rig: &Rig) {
    compare(rig, 1_000_000, rig.embedded(), "embedded");
}

/// Peak memory as the keys, and the events, grow.
pub(crate) fn memory(rig: &Rig) {
    println!("| Ads | Events | Peak MiB |\n|---|---|---|");
    for (ads, events) in [(1_000_000, rig.events / 2), (1_000_000, rig.events), (10_000_000, rig.events)] {
        let run = Ads::load(rig, ads, events).run(rig.embedded());
        println!("| {ads} | {events} | {:.0} |", run.peak_rss_mib);
    }
}

fn compare(rig: &Rig, ads: u64, store: &str, store_name: &str) {
    // These first runs warm the servers and the page cache, and create the tables.
    let input = Ads::load(rig, ads, rig.events);
    input.run(store);

    let (mut ours, mut bare) = (Vec::new(), Vec::new());
    let mut flink = Vec::new();
    for round in 0..rig.rounds {
        ours.push(input.run(store));
        bare.push(input.bare_loop());
        if round == rig.rounds / 2 {
            flink = flink_passes(rig, &input.topic, input.expected.views);
        }
    }
    println!("| | Million events/s: median (least, most) | CPU ns/event | Peak MiB |\n|---|---|---|---|");
    let rate = |runs: &[Measure], share| quantile(runs.iter().map(|run| run.events_per_s / 1e6), share);
    for (name, runs) in
        [(&*format!("Summerhouse, {store_name}"), &ours), ("Bare rdkafka loop", &bare), ("Flink, tuned", &flink)]
    {
        let cpu = quantile(runs.iter().map(|run| run.cpu_ns_per_event), 0.5);
        let memory = quantile(runs.iter().map(|run| run.peak_rss_mib), 1.0);
        println!(
            "| {name} | {:.2} ({:.2}, {:.2}) | {cpu:.0} | {memory:.0} |",
            rate(runs, 0.5),
            rate(runs, 0.0),
            rate(runs, 1.0)
        );
    }
    let (to_flink, to_bare) = (rate(&ours, 0.5) / rate(&flink, 0.5), rate(&ours, 0.5) / rate(&bare, 0.5));
    println!("\nSummerhouse runs at {to_flink:.2}× tuned Flink, and at {:.0}% of the bare loop.", 100.0 * to_bare);
}

fn flink_passes(rig: &Rig, topic: &str, views: u64) -> Vec<Measure> {
    let numbers =
        [rig.events, views, cores() as u64, (FLINK_WARM_UP + rig.rounds) as u64].map(|number| number.to_string());
    let passes = output(script("benches/peers/peer").args(["flink-tuned", &rig.broker(), topic]).args(numbers));
    passes.lines().skip(FLINK_WARM_UP).map(|pass| serde_json::from_str(pass).unwrap()).collect()
}
