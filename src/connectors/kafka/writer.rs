//! A plain producer, for generated events.

use std::time::Duration;

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::{Cluster, Listener, admin, beam};
use crate::error::Result;
use crate::retry;
use crate::settings::{Options, Remote};

const PATIENCE: Duration = Duration::from_secs(10);
/// The partitioner is that of Java's client, so that its later updates of a key land in the same partition.
const DEFAULTS: &[(&str, &str)] = &[
    ("enable.idempotence", "true"),
    ("compression.type", "lz4"),
    ("linger.ms", "5"),
    ("partitioner", "murmur2_random"),
];

/// Writes to one topic: by key, or else to its partitions in turn.
pub(crate) struct TopicWriter {
    producer: BaseProducer<Listener>,
    topic: String,
    partitions: usize,
    sent: usize,
}

impl TopicWriter {
    /// Creates the topic with so many `partitions` and with `config`, unless it exists.
    pub(crate) async fn open(remote: &Remote, partitions: u16, config: &'static [(&str, &str)]) -> Result<Self> {
        let cluster = Cluster::at(remote, &Options::default())?;
        let find_or_create = || {
            let (cluster, topic) = (cluster.clone(), remote.name.clone());
            retry::blocking(move || match admin::describe(&cluster, &*cluster.consumer(None, &[])?, &topic)? {
                Some(found) => Ok(found),
                None => admin::ensure(&cluster, &topic, Some(partitions), config),
            })
        };
        let partitions = retry::within(PATIENCE, find_or_create).await?.partitions.max(1);
        Ok(Self { producer: cluster.client(DEFAULTS, &[])?, topic: remote.name.clone(), partitions, sent: 0 })
    }

    pub(crate) fn send(&mut self, key: Option<&[u8]>, payload: &[u8]) -> Result<()> {
        let partition = key.is_none().then_some((self.sent % self.partitions) as i32);
        let record = BaseRecord { key, partition, ..BaseRecord::to(&self.topic).payload(payload) };
        self.sent += 1;
        if self.sent.is_multiple_of(16) {
            self.producer.poll(Duration::ZERO);
        }
        let listener = self.producer.context();
        beam::send(&self.producer, record)
            .and_then(|()| listener.check_deliveries())
            .map_err(|error| listener.explain(error))
    }

    pub(crate) fn flush(&self) -> Result<()> {
        beam::flush(&self.producer).map_err(|error| self.producer.context().explain(error))
    }
}
