//! Topics as a spout: which partitions there are, and whether they can be continued.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::admin::{self, FIRST_REQUEST_TIMEOUT};
use super::reader::KafkaReader;
use super::{BriskConsumer, Cluster, Listener, native};
use crate::error::{Error, Result};
use crate::settings::{Remote, Settings};
use crate::spout::{Partition, Reader, Spout, Start};

pub(crate) struct KafkaSpout {
    cluster: Cluster,
    topics: Vec<String>,
    group: String,
    /// Holds for the first survey only.
    accept_loss: AtomicBool,
    /// Asks and commits, but reads nothing.
    control: BriskConsumer,
}

impl KafkaSpout {
    pub(crate) fn open(remote: &Remote, settings: &Settings) -> Result<Self> {
        let cluster = Cluster::at(remote, &settings.kafka)?;
        let mut topics: Vec<String> = remote.name.split(',').map(|topic| topic.trim().into()).collect();
        topics.sort();
        topics.dedup();
        let group = format!("summerhouse-{}", settings.deployment);
        Ok(Self {
            control: cluster.consumer(Some(&group), &[])?,
            cluster,
            topics,
            group,
            accept_loss: settings.accept_loss.into(),
        })
    }

    fn explain(&self, cause: impl std::fmt::Display) -> Error {
        hear(&self.control);
        self.control.context().explain(cause)
    }

    fn describe(&self, topic: &str) -> Result<native::Topic> {
        let missing =
            || Error::refused(&self.cluster, format!("there is no topic `{topic}`; create it, or check its name"));
        admin::describe(&self.cluster, &self.control, topic)?.ok_or_else(missing)
    }

    /// The offset that `at` stands for in each partition; `None` for a time after the last record.
    fn offsets(&self, topic: &str, partitions: usize, at: Offset) -> Result<Vec<Option<u64>>> {
        let mut list = TopicPartitionList::with_capacity(partitions);
        list.add_partition_range(topic, 0, partitions as i32 - 1);
        let found = list.set_all_offsets(at).and_then(|()| self.control.offsets_for_times(list, FIRST_REQUEST_TIMEOUT));
        let found = found.map_err(|error| self.explain(error))?;
        let mut offsets = vec![None; partitions];
        for element in found.elements() {
            element.error().map_err(|error| self.explain(error))?;
            if let (Offset::Offset(offset), Some(slot)) =
                (element.offset(), offsets.get_mut(element.partition() as usize))
            {
                *slot = u64::try_from(offset).ok();
            }
        }
        Ok(offsets)
    }

    fn survey_topic(&self, topic: &str, known: &[Partition], start: Start) -> Result<Vec<Partition>> {
        let native::Topic { id, partitions: count } = self.describe(topic)?;
        let known: Vec<&Partition> = known.iter().filter(|partition| partition.source == topic).collect();
        if known.iter().any(|was| !was.identity.is_empty() && was.identity != id) {
            return Err(Error::InputLost(format!(
                "topic `{topic}` on {} is not the one that this deployment has read: it was recreated, or the cluster \
                 is another. Point the spout at the original, or start afresh with another --deployment",
                self.cluster
            )));
        }
        let accept_loss = self.accept_loss.load(Relaxed);
        // With `read_committed`, the end is the last stable offset.
        let ends = self.offsets(topic, count, Offset::End)?;
        let starts = match start {
            _ if known.len() >= count && !accept_loss => ends.clone(),
            Start::Earliest => self.offsets(topic, count, Offset::Beginning)?,
            Start::Latest => ends.clone(),
            Start::At(time) => self.offsets(topic, count, Offset::Offset(time.millis().max(0)))?,
        };
        let mut partitions = Vec::with_capacity(count);
        for (number, (start, end)) in (0..).zip(starts.into_iter().zip(ends)) {
            let end = end.ok_or_else(|| self.explain(format!("partition {number} of `{topic}` has no leader")))?;
            let offset = start.unwrap_or(end);
            partitions.push(Partition { source: topic.into(), number, offset, end: Some(end), identity: id.clone() });
        }
        for was in known {
            // A broker may be slow to hear of partitions that another has announced.
            let now =
                partitions.get_mut(was.number as usize).ok_or_else(|| self.explain(format!("{was} is not listed")))?;
            if accept_loss && now.offset > was.offset {
                tracing::warn!(
                    "going on without the offsets {} to {} of {was}, which have expired",
                    was.offset,
                    now.offset - 1
                );
            } else {
                now.offset = was.offset;
            }
        }
        Ok(partitions)
    }
}

/// Lets the listener hear a consumer's pending events, which would otherwise pile up.
pub(super) fn hear(consumer: &BaseConsumer<Listener>) {
    // A poll that consumes a log event looks like one that found nothing.
    for _ in 0..64 {
        consumer.poll(Duration::ZERO);
    }
}

impl Spout for KafkaSpout {
    fn check(&self) -> Result<()> {
        self.topics.iter().try_for_each(|topic| self.describe(topic).map(drop))
    }

    fn survey(&self, known: &[Partition], start: Start) -> Result<Vec<Partition>> {
        hear(&self.control);
        let topics = self.topics.iter().map(|topic| self.survey_topic(topic, known, start));
        let partitions = topics.collect::<Result<Vec<_>>>()?.concat();
        self.accept_loss.store(false, Relaxed);
        Ok(partitions)
    }

    fn reader(&self, waker: Waker) -> Result<Box<dyn Reader>> {
        Ok(Box::new(KafkaReader::new(&self.cluster, &self.group, waker)?))
    }

    fn acknowledge(&self, committed: &[Partition], last: bool) {
        let mut offsets = TopicPartitionList::new();
        for partition in committed.iter().filter(|partition| self.topics.contains(&partition.source)) {
            let offset = Offset::Offset(partition.offset as i64);
            let _ = offsets.add_partition_offset(&partition.source, partition.number as i32, offset);
        }
        if offsets.count() > 0 {
            let outcome = self.control.commit(&offsets, if last { CommitMode::Sync } else { CommitMode::Async });
            rdkafka::consumer::ConsumerContext::commit_callback(self.control.context().as_ref(), outcome, &offsets);
        }
    }
}
