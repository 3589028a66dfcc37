//! What the engines compute: Summerhouse's program for each task, and the digest of what it stores.

use std::process::Command;

use serde::Deserialize;
use summerhouse::{Ranked, Time};

use crate::digest::{Digest, text_key};
use crate::input::Input;
use crate::program::Program;
use crate::rig::{Measure, Rig, measure, output};
use crate::topologies::{self, Statistics};

pub(crate) struct Task {
    /// As the peers and [`topologies`] know it.
    pub name: &'static str,
    bundled: Option<&'static str>,
    /// The store or view that holds the result.
    result: &'static str,
    add_row: fn(&mut Digest, &str),
}

pub(crate) const ADS: Task =
    Task { name: "ads", bundled: Some(env!("CARGO_BIN_EXE_adstats")), result: "views", add_row: add_count };
pub(crate) const WORDS: Task =
    Task { name: "words", bundled: Some(env!("CARGO_BIN_EXE_wordcount")), result: "counts", add_row: add_count };
pub(crate) const UNIQUES: Task = Task { name: "uniques", bundled: None, result: "reach", add_row: add_reach };
pub(crate) const Q5: Task = Task { name: "q5", bundled: None, result: "hottest", add_row: add_hottest };
pub(crate) const Q17: Task = Task { name: "q17", bundled: None, result: "statistics", add_row: add_statistics };

impl Task {
    /// One process with default settings.
    pub(crate) fn run(&self, rig: &Rig, input: &Input, store: &str) -> (Measure, Digest) {
        self.run_as(rig, input, store, |run| measure(&mut run(), input.events).0)
    }

    /// `time` gets a maker of `run --until-end` commands, all for one fresh deployment.
    pub(crate) fn run_as(
        &self,
        rig: &Rig,
        input: &Input,
        store: &str,
        time: impl FnOnce(&dyn Fn() -> Command) -> Measure,
    ) -> (Measure, Digest) {
        let (this_binary, spout) = (std::env::current_exe().unwrap(), rig.kafka(&input.topic));
        let program = Program::new(self.bundled.unwrap_or(this_binary.to_str().unwrap()), store, &spout);
        let command = |args: &[&str]| {
            let mut command = program.command(args);
            command.args(&input.flags).env(topologies::MODE, self.name);
            command
        };
        let run = time(&|| command(&["run", "--until-end"]));
        let mut digest = Digest::default();
        output(&mut command(&["dump", self.result])).lines().for_each(|line| (self.add_row)(&mut digest, line));
        let _ = std::fs::remove_file(rig.folder.path().join(format!("{}.sqlite", program.name)));
        (run, digest)
    }
}

/// A dumped line's key, window and value. Without windows, the window is 0.
fn row<'l, K: Deserialize<'l>, V: Deserialize<'l>>(line: &'l str) -> (K, i64, V) {
    #[derive(Deserialize)]
    struct Row<K, V> {
        key: K,
        window: Option<Time>,
        value: V,
    }
    let Row { key, window, value } = serde_json::from_str(line).unwrap();
    (key, window.map_or(0, Time::millis), value)
}

fn add_count(digest: &mut Digest, line: &str) {
    let (key, window, count) = row::<&str, u64>(line);
    digest.add(text_key(key), window, &[count]);
}

fn add_reach(digest: &mut Digest, line: &str) {
    let (campaign, window, (impressions, users)) = row::<&str, (u64, f64)>(line);
    digest.add(text_key(campaign), window, &[impressions]);
    digest.estimate(campaign, window, users);
}

fn add_hottest(digest: &mut Digest, line: &str) {
    let (_, window, [hottest]) = row::<&str, [Ranked<u64, u64>; 1]>(line);
    digest.add(hottest.key, window, &[hottest.value]);
}

fn add_statistics(digest: &mut Digest, line: &str) {
    let (auction, window, statistics) = row::<u64, Statistics>(line);
    digest.add(auction, window, &statistics.figures());
}
