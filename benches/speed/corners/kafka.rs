//! `adstats` on topics of many partitions, busy and idle.

use std::time::{Duration, Instant};

use nix::sys::resource::UsageWho;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::trial::{Pass, Trial};
use crate::bare;
use crate::input::Input;
use crate::rig::{Background, cpu_seconds, process_cpu_seconds};
use crate::task::ADS;

const EVENTS: u64 = 1_000_000;
const EVENTS_BEFORE_IDLING: u64 = 10_000;
const SETTLING: Duration = Duration::from_secs(1);
const IDLING: Duration = Duration::from_secs(3);

pub(super) fn partitions(trial: &Trial, partitions: u64) -> Pass {
    let (rig, events) = (trial.rig, trial.rig.scaled(EVENTS));
    let input = Input::partitioned_ads(rig, partitions, events);
    let (run, found) = ADS.run_as(rig, &input, trial.folder, |run| trial.measure(run(), events).0);
    let (baseline, expected) = trial.measure(bare::command(rig, &input), events);
    found.check("adstats", &serde_json::from_str(&expected).unwrap());
    Pass::of(run, events).beside(Pass::of(baseline, events).millis)
}

/// Its time is the CPU that it uses in [`IDLING`]. A consumer with default settings idles in this process meanwhile.
pub(super) fn idle(trial: &Trial, partitions: u64) -> Pass {
    let topic = Input::partitioned_ads(trial.rig, partitions, EVENTS_BEFORE_IDLING).topic;
    let spout = trial.rig.kafka(&topic);
    let job = trial.deploy_bundled(env!("CARGO_BIN_EXE_adstats"), &spout);
    job.run(&[]);
    let run = Background::start(&mut job.command(&["run"]));
    let is_following = || {
        let status = job.status();
        status["owner"]["alive"] == true && status["spouts"]["events"]["records"] == EVENTS_BEFORE_IDLING
    };
    trial.wait_for(async || is_following().then_some(()));

    let consumer = consumer_at_end(trial, &topic, partitions);
    let poll_for = |duration: Duration| {
        let end = Instant::now() + duration;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            assert!(consumer.poll(left).is_none(), "the idle consumer got a record or an error");
        }
    };
    let cpu_millis = || [process_cpu_seconds(run.pid()), cpu_seconds(UsageWho::RUSAGE_SELF)].map(|it| it * 1000.0);
    poll_for(SETTLING);
    let before = cpu_millis();
    poll_for(IDLING);
    let after = cpu_millis();
    assert!(is_following() && run.peak_mib().is_some(), "the run has stopped");
    Pass::new(after[0] - before[0], run.peak_mib()).beside(after[1] - before[1])
}

fn consumer_at_end(trial: &Trial, topic: &str, partitions: u64) -> BaseConsumer {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", trial.rig.broker()).set("group.id", "idle").set("enable.auto.commit", "false");
    let (consumer, mut all): (BaseConsumer, _) = (config.create().unwrap(), TopicPartitionList::new());
    (0..partitions as i32).for_each(|partition| all.add_partition_offset(topic, partition, Offset::End).unwrap());
    consumer.assign(&all).unwrap();
    consumer
}
