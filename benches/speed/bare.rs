//! The least that the ad job can cost on librdkafka: fetch, parse and count, with no engine and no
//! writes. It shares no code with Summerhouse, so it is also what results are checked against.

#![allow(unsafe_code)]

use std::time::Duration;

use hashbrown::HashMap;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList, bindings};
use serde::{Deserialize, Serialize};

/// The argument that makes the benchmark's own binary this loop.
pub(crate) const MODE: &str = "--bare-loop";

#[derive(Deserialize)]
struct AdEvent<'a> {
    ad_id: &'a str,
    event_type: &'a str,
    event_time: i64,
}

/// Stands for a whole result, however it is split or ordered.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Digest {
    pub views: u64,
    checksum: u64,
}

impl Digest {
    pub(crate) fn add(&mut self, ad: &[u8], window: i64, views: u64) {
        self.views += views;
        self.checksum =
            self.checksum.wrapping_add(xxhash_rust::xxh3::xxh3_64_with_seed(ad, window as u64).wrapping_mul(views));
    }
}

/// Ids are UUIDs, so a key needs no allocation.
type Counts = HashMap<([u8; 36], i64), u64>;

pub(crate) fn run(broker: &str, topic: &str) {
    let workers = crate::rig::cores();
    let mut digest = Digest::default();
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..workers).map(|worker| scope.spawn(move || count(broker, topic, worker, workers))).collect();
        for thread in threads {
            thread.join().unwrap().iter().for_each(|((ad, window), views)| digest.add(ad, *window, *views));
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
