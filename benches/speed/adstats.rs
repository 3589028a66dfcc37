//! Timed runs of `adstats` over a loaded topic, with every stored total checked against the bare loop's.

use std::process::Command;

use crate::bare;
use crate::digest::Digest;
use crate::input::Input;
use crate::rig::{Measure, Rig, measure};
use crate::task::ADS;

/// Peak memory as the keys, and the events, grow.
pub(crate) fn memory(rig: &Rig) {
    println!("| Ads | Events | Peak MiB |\n|---|---|---|");
    for (ads, events) in [(1_000_000, rig.events / 2), (1_000_000, rig.events), (10_000_000, rig.events)] {
        let run = Ads::load(rig, ads, events).run(rig.embedded());
        println!("| {ads} | {events} | {:.0} |", run.peak_rss_mib);
    }
}

pub(crate) struct Ads<'r> {
    rig: &'r Rig,
    input: Input,
    pub events: u64,
    expected: Digest,
}

impl<'r> Ads<'r> {
    pub(crate) fn load(rig: &'r Rig, ads: u64, events: u64) -> Self {
        let input = Input::ads(rig, ads, events);
        Self { rig, expected: bare::pass(rig, &input).1, input, events }
    }

    /// The generator's default ads, in the one topic that the comparisons of two programs share.
    pub(crate) fn for_pairs(rig: &'r Rig) -> Self {
        Self::load(rig, 1000, rig.events / 2)
    }

    /// One process with default settings.
    pub(crate) fn run(&self, store: &str) -> Measure {
        self.run_as(store, |run| measure(&mut run(), self.events).0)
    }

    /// See [`Task::run_as`](crate::task::Task::run_as).
    pub(crate) fn run_as(&self, store: &str, time: impl FnOnce(&dyn Fn() -> Command) -> Measure) -> Measure {
        let (run, digest) = ADS.run_as(self.rig, &self.input, store, time);
        digest.check("adstats", &self.expected);
        run
    }
}
