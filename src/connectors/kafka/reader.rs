//! One worker's consumer.

use std::task::Waker;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};

use super::native::{BatchConsumer, Message};
use super::{Cluster, spout};
use crate::error::{Error, Result};
use crate::spout::{Pace, Partition, Reader, Record};
use crate::time::Time;

/// librdkafka reports a partition's end only when a fetch finds nothing, which in a steady stream
/// is never. So a partition this close to its end does not count as behind.
const NEAR_THE_END: u64 = 1000;
/// Nothing announces records that cannot be read yet, so quiet partitions are looked at this often.
const LOOK_EVERY: Duration = Duration::from_millis(20);

struct Slot {
    partition: Partition,
    until: u64,
    pace: Pace,
}

#[derive(Default)]
struct Slots {
    all: Vec<Slot>,
    by_handle: HashMap<(usize, i32), usize>,
    /// Those that have finished, but are still being fetched.
    to_stop: Vec<usize>,
}

pub(super) struct KafkaReader {
    consumer: BatchConsumer,
    place: String,
    slots: Slots,
    heard: Instant,
    looked: Instant,
}

impl KafkaReader {
    pub(super) fn new(cluster: &Cluster, group: &str, waker: Waker) -> Result<Self> {
        let consumer = BatchConsumer::new(cluster.consumer(Some(group), &[])?, waker);
        let consumer = consumer.ok_or_else(|| Error::refused(cluster, "librdkafka made no queue"))?;
        Ok(Self {
            consumer,
            place: cluster.to_string(),
            slots: Slots::default(),
            heard: Instant::now(),
            looked: Instant::now(),
        })
    }

    /// Sets a slot's pace by where its partition ends. The end that librdkafka reports is only that of
    /// committed records, and many may be waiting beyond it for a transaction to close.
    fn judge_pace(&mut self, index: usize) {
        let Slot { partition, pace, .. } = &mut self.slots.all[index];
        let end = self.consumer.last_seen_end(&partition.source, partition.number as i32);
        *pace = match (*pace, end.map(|end| end.saturating_sub(partition.offset))) {
            (Pace::Finished, _) | (_, None) | (Pace::Behind, Some(NEAR_THE_END..)) => *pace,
            (_, Some(0)) => Pace::CaughtUp,
            (_, Some(_)) => Pace::Trailing,
        };
    }
}

impl Slots {
    #[inline]
    fn of(&mut self, message: &Message<'_>) -> Option<usize> {
        let handle = (message.topic_handle(), message.partition());
        self.by_handle.get(&handle).copied().or_else(|| {
            let is_it = |Slot { partition, .. }: &Slot| {
                partition.number as i32 == message.partition() && Some(&*partition.source) == message.topic()
            };
            self.all.iter().position(is_it).inspect(|slot| _ = self.by_handle.insert(handle, *slot))
        })
    }

    /// Compaction, aborts and transaction markers leave gaps, so offsets may jump.
    #[inline]
    fn advance(&mut self, index: usize, offset: u64, pace: Pace) {
        let slot = &mut self.all[index];
        slot.partition.offset = slot.partition.offset.max(offset).min(slot.until);
        slot.pace = if offset >= slot.until { Pace::Finished } else { pace };
        if slot.pace == Pace::Finished {
            self.to_stop.push(index);
        }
    }
}

impl Reader for KafkaReader {
    fn assign(&mut self, partition: Partition, until: Option<u64>) -> Result<()> {
        let until = until.unwrap_or(u64::MAX);
        let pace = match partition.lag() {
            _ if partition.offset >= until && partition.end.is_none_or(|end| end >= partition.offset) => Pace::Finished,
            Some(0) if until == u64::MAX => Pace::Trailing,
            _ => Pace::Behind,
        };
        if pace != Pace::Finished {
            let (topic, number) = (&partition.source, partition.number as i32);
            self.consumer
                .divert(topic, number)
                .ok_or_else(|| Error::refused(&self.place, format!("cannot read {partition}")))?;
            let mut list = TopicPartitionList::new();
            list.add_partition_offset(topic, number, Offset::Offset(partition.offset as i64))
                .and_then(|()| self.consumer.consumer().incremental_assign(&list))
                .map_err(|error| Error::refused(&self.place, error))?;
        }
        self.slots.all.push(Slot { until: until.max(partition.offset), partition, pace });
        Ok(())
    }

    fn poll(&mut self, each: &mut dyn FnMut(Record<'_>)) -> Result<bool> {
        let mut touched = Vec::new();
        for message in self.consumer.take() {
            let Some(index) = self.slots.of(&message) else { continue };
            if touched.last() != Some(&index) {
                touched.push(index);
            }
            let (slot, offset) = (&self.slots.all[index], message.offset().max(0) as u64);
            match message.error() {
                _ if slot.pace == Pace::Finished => {}
                None if offset < slot.partition.offset => return Err(rewound(&slot.partition)),
                None => {
                    if offset < slot.until {
                        let time = message.timestamp().and_then(|millis| Time::from_millis(millis).ok());
                        let flaw = message.payload().is_none().then_some("the record has no value: it is a tombstone");
                        each(Record {
                            slot: index,
                            offset,
                            time,
                            payload: message.payload().unwrap_or_default(),
                            flaw,
                            envelope: &message,
                        });
                    }
                    self.slots.advance(index, offset + 1, Pace::Behind);
                }
                Some(Code::PartitionEOF) => self.slots.advance(index, offset, Pace::CaughtUp),
                Some(code) => judge(&self.place, &slot.partition, code, message.payload().unwrap_or_default())?,
            }
        }
        if self.looked.elapsed() >= LOOK_EVERY {
            self.looked = Instant::now();
            (0..self.slots.all.len()).for_each(|index| self.judge_pace(index));
        } else {
            touched.iter().for_each(|index| self.judge_pace(*index));
        }
        for index in self.slots.to_stop.drain(..) {
            let (Slot { partition, .. }, mut list) = (&self.slots.all[index], TopicPartitionList::new());
            list.add_partition(&partition.source, partition.number as i32);
            self.consumer.consumer().pause(&list).map_err(|error| Error::refused(&self.place, error))?;
        }
        if self.heard.elapsed() > Duration::from_secs(1) {
            self.heard = Instant::now();
            spout::hear(self.consumer.consumer());
        }
        Ok(!touched.is_empty())
    }

    fn position(&self, slot: usize) -> (&Partition, Pace) {
        (&self.slots.all[slot].partition, self.slots.all[slot].pace)
    }
}

fn rewound(partition: &Partition) -> Error {
    Error::InputLost(format!(
        "{partition} has gone back behind offset {}: records that were counted have been lost by the brokers",
        partition.offset
    ))
}

/// librdkafka retries by itself what can be retried. After the other errors it may skip records.
#[cold]
fn judge(place: &str, partition: &Partition, code: Code, description: &[u8]) -> Result<()> {
    let description = String::from_utf8_lossy(description);
    match code {
        Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation => Err(Error::InputLost(format!(
            "{partition} no longer has offset {}: its records have expired or been deleted. A run can go on without \
             them with --accept-loss; an offline run can read an --archive, or --fold",
            partition.offset
        ))),
        Code::BrokerTransportFailure
        | Code::UnknownPartition
        | Code::UnknownTopic
        | Code::UnknownTopicOrPartition
        | Code::LeaderNotAvailable
        | Code::NotLeaderForPartition
        | Code::RequestTimedOut
        | Code::OperationTimedOut => {
            tracing::debug!("{place}: {partition}: {description}");
            Ok(())
        }
        // The broker has sent nothing, and is asked for the same offset again.
        Code::Unknown | Code::NetworkException | Code::InconsistentTopicId => {
            tracing::warn!("waiting for {place}: {partition}: {description}");
            Ok(())
        }
        _ => Err(Error::refused(place, format!("{partition} at offset {}: {code}: {description}", partition.offset))),
    }
}
