//! Another engine, in a JVM that stays warm between its passes.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use crate::digest::Digest;
use crate::input::Input;
use crate::rig::{Measure, Rig, cores, listed, script};
use crate::task::Task;

pub(crate) struct Peer {
    /// As `benches/peers/peer` knows it.
    name: &'static str,
    pub title: &'static str,
}

pub(crate) const FLINK: Peer = Peer { name: "flink-tuned", title: "Flink, tuned" };
pub(crate) const FLINK_SQL: Peer = Peer { name: "flink-sql", title: "Flink SQL" };
pub(crate) const KAFKA_STREAMS: Peer = Peer { name: "kafka-streams", title: "Kafka Streams" };
pub(crate) const TRIDENT: Peer = Peer { name: "trident", title: "Trident" };

/// Before the round that warms all engines up. Flink needs three in all.
const WARM_UP_PASSES: usize = 2;

pub(crate) struct Jvm {
    title: &'static str,
    process: Child,
    reports: BufReader<ChildStdout>,
}

impl Peer {
    /// Whether `BENCH_PEERS` lists it, or is not set. It may list `flink` alone, which runs in any case.
    pub(crate) fn is_chosen(&self) -> bool {
        let names = ["flink", FLINK_SQL.name, KAFKA_STREAMS.name, TRIDENT.name];
        listed("BENCH_PEERS").is_none_or(|wanted| {
            assert!(wanted.iter().all(|name| names.contains(&name.as_str())), "the peers are {names:?}");
            wanted.iter().any(|name| name == self.name)
        })
    }

    /// Each pass is timed until its digest has counted `count`.
    pub(crate) fn warm_up(&self, rig: &Rig, task: &Task, input: &Input, count: u64) -> Jvm {
        let mut command = script("benches/peers/peer");
        command.args([self.name, task.name, &rig.broker(), &input.topic]);
        command.args([input.events, count, cores() as u64].map(|number| number.to_string())).args(&input.table);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut jvm = Jvm { title: self.title, reports: BufReader::new(process.stdout.take().unwrap()), process };
        (0..WARM_UP_PASSES).for_each(|_| drop(jvm.pass()));
        jvm
    }
}

impl Jvm {
    pub(crate) fn pass(&mut self) -> (Measure, Digest) {
        #[derive(serde::Deserialize)]
        struct Report {
            #[serde(flatten)]
            measure: Measure,
            digest: Digest,
        }
        let mut line = String::new();
        let answer = writeln!(self.process.stdin.as_ref().unwrap()).and_then(|()| self.reports.read_line(&mut line));
        assert!(answer.is_ok_and(|length| length > 0), "{} has failed, as it says above", self.title);
        let Report { measure, digest } = serde_json::from_str(&line).unwrap();
        (measure, digest)
    }
}

impl Drop for Jvm {
    /// Waiting closes its input, which ends it.
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}
