//! The least that the ad job can cost on librdkafka: fetch, parse and count, with no engine and no
//! writes. It shares no code with Summerhouse, so it is also what results are checked against.

#![allow(unsafe_code)]

use std::process::Command;
use std::time::Duration;

use hashbrown::HashMap;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList, bindings};
use serde::Deserialize;

use crate::digest::{Digest, text_key};
use crate::input::Input;
use crate::rig::{Measure, Rig, measure};

/// The argument that makes the benchmark's own binary this loop.
pub(crate) const MODE: &str = "--bare-loop";

#[derive(Deserialize)]
struct AdEvent<'a> {
    ad_id: &'a str,
    event_type: &'a str,
    event_time: i64,
}

/// Ids are UUIDs, so a key needs no allocation.
type Counts = HashMap<([u8; 36], i64), u64>;

/// Times the loop as a process of its own.
pub(crate) fn pass(rig: &Rig, input: &Input) -> (Measure, Digest) {
    let (run, digest) = measure(&mut command(rig, input), input.events);
    (run, serde_json::from_str(&digest).unwrap())
}

/// It prints a [`Digest`].
pub(crate) fn command(rig: &Rig, input: &Input) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([MODE, &rig.broker(), &input.topic]);
    command
}

pub(crate) fn run(broker: &str, topic: &str) {
    let workers = crate::rig::cores();
    let mut digest = Digest::default();
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..workers).map(|worker| scope.spawn(move || count(broker, topic, worker, workers))).collect();
        for thread in threads {
            thread
                .join()
                .unwrap()
                .iter()
                .for_each(|((ad, window), views)| digest.add(text_key(ad), *window, &[*views]));
        }
    });
    println!("{}", serde_json::to_string(&digest).unwrap());
}

fn count(broker: &str, topic: &str, worker: usize, workers: usize) -> Counts {
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", broker)
        .set("group.id", "bare")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("enable.partition.eof", "true")
        .set("check.crcs", "true")
        .set("fetch.queue.backoff.ms", "2")
        .set("fetch.wait.max.ms", "100")
        .set("queued.min.messages", "20000")
        .create()
        .unwrap();
    let metadata = consumer.fetch_metadata(Some(topic), Duration::from_secs(10)).unwrap();
    let mut partitions = TopicPartitionList::new();
    for partition in (worker..metadata.topics()[0].partitions().len()).step_by(workers) {
        partitions.add_partition_offset(topic, partition as i32, Offset::Offset(0)).unwrap();
    }
    consumer.assign(&partitions).unwrap();

    let (mut counts, mut unfinished, mut batch) = (Counts::new(), partitions.count(), [std::ptr::null_mut(); 512]);
    // SAFETY: the consumer is never dropped, and each message is read before it is destroyed, once.
    unsafe {
        let queue = bindings::rd_kafka_queue_get_consumer(consumer.client().native_ptr());
        while unfinished > 0 {
            let taken = bindings::rd_kafka_consume_batch_queue(queue, 1, batch.as_mut_ptr(), batch.len());
            for &message in &batch[..taken as usize] {
                match (*message).err {
                    bindings::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR => {
                        let payload = std::slice::from_raw_parts((*message).payload.cast(), (*message).len);
                        let event: AdEvent = sonic_rs::from_slice(payload).unwrap();
                        if event.event_type == "view" {
                            let window = event.event_time - event.event_time.rem_euclid(10_000);
                            *counts.entry((event.ad_id.as_bytes().try_into().unwrap(), window)).or_default() += 1;
                        }
                    }
                    bindings::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__PARTITION_EOF => unfinished -= 1,
                    other => panic!("{other:?}"),
                }
                bindings::rd_kafka_message_destroy(message);
            }
        }
    }
    // Closing it would only add to the time.
    std::mem::forget(consumer);
    counts
}
