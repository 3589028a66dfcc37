//! Timed runs of `adstats` over a loaded topic, with every stored total checked against the bare loop's.

use std::process::Command;

use serde::Deserialize;
use summerhouse::Time;

use crate::bare::{self, Digest};
use crate::program::Program;
use crate::rig::{Measure, Rig, measure, output};

pub(crate) struct Ads<'r> {
    rig: &'r Rig,
    pub topic: String,
    pub events: u64,
    pub expected: Digest,
}

impl<'r> Ads<'r> {
    pub(crate) fn load(rig: &'r Rig, ads: u64, events: u64) -> Self {
        let topic = rig.ads(ads, events);
        assert_eq!(rig.offsets(&topic), Some(events), "an earlier load was cut off; delete the topic {topic}");
        let expected = serde_json::from_str(&output(&mut bare_command(rig, &topic))).unwrap();
        Self { rig, topic, events, expected }
    }

    /// The generator's default ads, in the one topic that the comparisons of two programs share.
    pub(crate) fn for_pairs(rig: &'r Rig) -> Self {
        Self::load(rig, 1000, rig.events / 2)
    }

    pub(crate) fn bare_loop(&self) -> Measure {
        measure(&mut bare_command(self.rig, &self.topic), self.events).0
    }

    /// One process with default settings.
    pub(crate) fn run(&self, store: &str) -> Measure {
        self.run_as(store, |run| measure(&mut run(), self.events).0)
    }

    /// `time` gets a maker of `run --until-end` commands, all for one fresh deployment.
    pub(crate) fn run_as(&self, store: &str, time: impl FnOnce(&dyn Fn() -> Command) -> Measure) -> Measure {
        #[derive(Deserialize)]
        struct Row<'a> {
            key: &'a str,
            window: Time,
            value: u64,
        }
        let spout = self.rig.kafka(&self.topic);
        let program = Program::new(env!("CARGO_BIN_EXE_adstats"), store, &spout);
        let run = time(&|| program.command(&["run", "--until-end"]));
        let mut digest = Digest::default();
        for line in output(&mut program.command(&["dump", "views"])).lines() {
            let row: Row = serde_json::from_str(line).unwrap();
            digest.add(row.key.as_bytes(), row.window.millis(), row.value);
        }
        assert_eq!(digest, self.expected, "the stored totals differ from the bare loop's");
        let _ = std::fs::remove_file(self.rig.folder.path().join(format!("{}.sqlite", program.name)));
        run
    }
}

fn bare_command(rig: &Rig, topic: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([bare::MODE, &rig.broker(), topic]);
    command
}
