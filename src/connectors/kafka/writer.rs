//! A plain producer, for generated events.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::{Cluster, Listener};
use crate::error::{Error, Result};
use crate::settings::{Options, Remote};

const PATIENCE: Duration = Duration::from_secs(10);
const DEFAULTS: &[(&str, &str)] = &[("enable.idempotence", "true"), ("compression.type", "lz4"), ("linger.ms", "5")];

/// Writes to the partitions of one topic in turn.
pub(crate) struct TopicWriter {
    producer: BaseProducer<Listener>,
    topic: String,
    partitions: u64,
    sent: u64,
}

impl TopicWriter {
    /// Creates the topic with so many `partitions` unless it exists.
    pub(crate) async fn open(remote: &Remote, partitions: u16) -> Result<Self> {
        let (cluster, topic) = (Cluster::new(remote, &Options::default())?, &remote.name);
        let admin: AdminClient<Listener> = cluster.client(&[], &[])?;
        let producer: BaseProducer<Listener> = cluster.client(DEFAULTS, &[])?;
        let explain = |error: KafkaError| {
            producer.poll(Duration::from_millis(10));
            producer.context().explain(error)
        };
        let new = NewTopic::new(topic, partitions.into(), TopicReplication::Fixed(-1));
        let created =
            admin.create_topics([&new], &AdminOptions::new().request_timeout(Some(PATIENCE))).await.map_err(explain)?;
        let partitions = match created.into_iter().find_map(Result::err) {
            None => partitions.into(),
            Some((_, Code::TopicAlreadyExists | Code::TopicAuthorizationFailed)) => {
                let metadata = producer.client().fetch_metadata(Some(topic), PATIENCE).map_err(explain)?;
                metadata.topics().first().map_or(0, |topic| topic.partitions().len() as u64)
            }
            Some((_, code)) => return Err(Error::refused(&cluster, format!("cannot create topic `{topic}`: {code}"))),
        };
        Ok(Self { producer, topic: topic.clone(), partitions: partitions.max(1), sent: 0 })
    }

    pub(crate) fn send(&mut self, payload: &[u8]) -> Result<()> {
        let mut record =
            BaseRecord::<(), _>::to(&self.topic).partition((self.sent % self.partitions) as i32).payload(payload);
        while let Err((error, unsent)) = self.producer.send(record) {
            if error.rdkafka_error_code() != Some(Code::QueueFull) {
                return Err(self.producer.context().explain(error));
            }
            self.producer.poll(Duration::from_millis(1));
            record = unsent;
        }
        self.sent += 1;
        if self.sent.is_multiple_of(16) {
            self.producer.poll(Duration::ZERO);
            self.producer.context().check_deliveries()?;
        }
        Ok(())
    }

    pub(crate) fn flush(&self) -> Result<()> {
        self.producer.flush(6 * PATIENCE).map_err(|error| self.producer.context().explain(error))?;
        self.producer.context().check_deliveries()
    }
}
