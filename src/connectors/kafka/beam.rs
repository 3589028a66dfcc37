//! A topic as a beam: each batch is one transaction, which holds its marker too.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::Header;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::marker::{self, Marker};
use super::{Cluster, Listener, admin, native};
use crate::beam::{Beam, Message, Messages, Receipt};
use crate::codec::stored;
use crate::error::{Error, Result};
use crate::plan::Binding;
use crate::retry;
use crate::settings::Remote;

const PATIENCE: Duration = Duration::from_secs(15);

/// librdkafka repeats a request no sooner: its backoff, less a fifth for jitter.
const SOONEST_RETRY: Duration = Duration::from_millis(200);

/// librdkafka's default, which fits a topic's default `max.message.bytes`.
const BATCH_BYTES: usize = 1_000_000;
const LEAST_BATCH_BYTES: usize = 1000;

const DEFAULTS: &[(&str, &str)] = &[
    // librdkafka's own default is CRC32, which puts a key where no Java producer would.
    ("partitioner", "murmur2_random"),
    ("compression.type", "lz4"),
    ("linger.ms", "2"),
    // A broker would make a deleted topic of markers anew, without compaction.
    ("allow.auto.create.topics", "false"),
    ("queue.buffering.max.kbytes", "65536"),
    ("reconnect.backoff.max.ms", "2000"),
];

/// A beam's topics. Its methods block.
#[derive(Clone)]
pub(crate) struct Topics {
    cluster: Cluster,
    pub topic: String,
    partitions: Option<u16>,
    /// Also the transactional id.
    markers: String,
    batch_bytes: Arc<AtomicUsize>,
}

impl Topics {
    pub(crate) fn new(cluster: Cluster, topic: &str, partitions: Option<u16>, binding: &Binding<'_>) -> Self {
        let markers = format!("{topic}.summerhouse.{}.{}", binding.settings.deployment, binding.name);
        Self { cluster, topic: topic.into(), partitions, markers, batch_bytes: Arc::new(BATCH_BYTES.into()) }
    }

    /// Runs `work` off the async threads.
    pub(crate) async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        retry::blocking(move || work(&this)).await
    }

    /// The topic's id, if it exists.
    pub(crate) fn find(&self) -> Result<Option<Vec<u8>>> {
        Ok(admin::describe(&self.cluster, &*self.cluster.consumer(None, &[])?, &self.topic)?.map(|topic| topic.id))
    }

    /// See [`marker::latest`]. The ends of an earlier topic of this name are left out.
    pub(crate) fn markers(&self, from: Option<i64>) -> Result<Vec<(i64, Marker)>> {
        let (id, mut markers) = (self.find()?, marker::latest(&self.cluster, &self.markers, from)?);
        markers
            .iter_mut()
            .filter(|(_, marker)| id.as_ref() != Some(&marker.topic_id))
            .for_each(|(_, marker)| marker.ends.clear());
        Ok(markers)
    }

    /// Where each partition ends.
    pub(crate) fn tops(&self) -> Result<BTreeMap<i32, i64>> {
        let client = self.cluster.consumer(None, &[])?;
        let partitions =
            admin::describe(&self.cluster, &client, &self.topic)?.map_or(0, |topic| topic.partitions as i32);
        let top = |partition| {
            client
                .fetch_watermarks(&self.topic, partition, admin::FIRST_REQUEST_TIMEOUT)
                .map(|(_, end)| (partition, end))
        };
        (0..partitions).map(top).collect::<Result<_, _>>().map_err(|error| client.context().explain(error))
    }

    /// Hands `each` the payloads of one partition within `offsets`.
    pub(crate) fn read(
        &self,
        partition: i32,
        offsets: Range<i64>,
        mut each: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        marker::read(&self.cluster, &self.topic, partition, offsets, |_, payload| each(payload))
    }

    fn producer(&self) -> Result<BaseProducer<Listener>> {
        let fixed = [
            ("transactional.id", &*self.markers),
            ("enable.idempotence", "true"),
            ("delivery.report.only.error", "false"),
            // `SOONEST_RETRY` rests on these.
            ("retry.backoff.ms", "250"),
            ("retry.backoff.max.ms", "1000"),
        ];
        let batch_bytes = self.batch_bytes.load(Relaxed).to_string();
        self.cluster.client(&[DEFAULTS, &[("batch.size", &batch_bytes)]].concat(), &fixed)
    }

    /// Fences all earlier producers, and only then reads what they wrote.
    fn open(&self) -> Result<Open> {
        let topic_id = admin::ensure(&self.cluster, &self.topic, self.partitions, &[])?.id;
        let markers_id = admin::ensure(&self.cluster, &self.markers, Some(1), marker::TOPIC_CONFIG)?.id;
        let producer = self.producer()?;
        // Asking now spares the wait for librdkafka's next look at its topics.
        for topic in [&self.topic, &self.markers] {
            producer
                .client()
                .fetch_metadata(Some(topic), admin::FIRST_REQUEST_TIMEOUT)
                .map_err(|error| self.explain(&producer, error))?;
        }
        producer.init_transactions(PATIENCE).map_err(|error| self.explain(&producer, error))?;
        let last = self.markers(None)?.pop().map(|(_, marker)| marker);
        let ends = last.as_ref().map(|marker| marker.ends.clone()).unwrap_or_default();
        Ok(Open { producer, topic_id, markers_id, ends, last: last.map(|marker| marker.receipt) })
    }

    /// Whether a topic is no longer the one that was opened. A producer would write on to its successor.
    fn have_changed(&self, open: &Open) -> bool {
        // An idle producer's events would otherwise pile up.
        open.producer.poll(Duration::from_millis(1));
        [(&self.topic, &open.topic_id), (&self.markers, &open.markers_id)].into_iter().any(|(topic, id)| {
            let now = native::describe(open.producer.client(), topic, admin::REQUEST_TIMEOUT);
            let changed = now.map_or_else(|code| code == Code::UnknownTopicOrPartition, |now| now.id != *id);
            if changed {
                tracing::warn!("topic `{topic}` on {} has been deleted, with all that was written to it", self.cluster);
            }
            changed
        })
    }

    fn transact(&self, open: &mut Open, batch: &[Messages], receipt: Receipt) -> Result<()> {
        let (producer, explain) = (&open.producer, |error| self.explain(&open.producer, error));
        producer.begin_transaction().map_err(explain)?;
        for message in Messages::all(batch) {
            let Message { key, headers, payload, .. } = message?;
            // The timestamp is the time of writing: by the event's, retention could delete history at once.
            let mut record = BaseRecord { key, ..BaseRecord::to(&self.topic).payload(payload) };
            for (name, value) in headers {
                let header = Header { key: &String::from_utf8_lossy(name), value };
                record.headers = Some(record.headers.unwrap_or_default().insert(header));
            }
            send(producer, record).map_err(explain)?;
        }
        flush(producer).map_err(explain)?;
        open.ends.append(&mut producer.context().take_ends());
        let marker = stored::encode(&Marker { receipt, topic_id: open.topic_id.clone(), ends: open.ends.clone() })?;
        let record = BaseRecord::to(&self.markers).partition(0).key(&b"marker"[..]).payload(&marker[..]);
        send(producer, record).and_then(|()| flush(producer)).map_err(explain)?;
        producer.context().take_ends();
        let began = Instant::now();
        producer.commit_transaction(PATIENCE).map_err(explain)?;
        // If the request was repeated, its first copy may yet arrive, and would commit a part of the next
        // transaction. Failing has the beam opened again, which fences that copy and finds this batch written.
        if began.elapsed() >= SOONEST_RETRY {
            return Err(Error::unavailable(&self.cluster, "a commit was slow, so the beam is opened again"));
        }
        Ok(())
    }

    fn explain(&self, producer: &BaseProducer<Listener>, error: KafkaError) -> Error {
        producer.poll(Duration::from_millis(5));
        // After one record has failed, every call says only that the transaction is in the wrong state.
        let error = producer.context().check_deliveries().err().unwrap_or(error);
        let code =
            if let KafkaError::Transaction(error) = &error { Some(error.code()) } else { error.rdkafka_error_code() };
        match producer.client().fatal_error().map(|(code, _)| code).or(code) {
            // A topic's limit is on batches, which librdkafka does not split as Java's client does.
            Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) => {
                let cause = format!("topic `{}`: {error}", self.topic);
                let smaller = |bytes: usize| (bytes > LEAST_BATCH_BYTES).then_some(bytes / 8);
                match self.batch_bytes.try_update(Relaxed, Relaxed, smaller) {
                    Ok(_) => Error::unavailable(&self.cluster, cause + "; trying smaller batches"),
                    Err(_) => Error::refused(&self.cluster, cause + "; raise its `max.message.bytes`"),
                }
            }
            Some(
                Code::TopicAuthorizationFailed
                | Code::ClusterAuthorizationFailed
                | Code::TransactionalIdAuthorizationFailed
                | Code::InvalidTransactionTimeout
                | Code::InvalidRecord
                | Code::UnsupportedFeature,
            ) => Error::refused(&self.cluster, format!("topic `{}`: {error}", self.topic)),
            _ => producer.context().explain(error),
        }
    }
}

/// Waits for room in the producer's queue.
pub(super) fn send(
    producer: &BaseProducer<Listener>,
    mut record: BaseRecord<'_, [u8], [u8]>,
) -> Result<(), KafkaError> {
    while let Err((error, unsent)) = producer.send(record) {
        if error.rdkafka_error_code() != Some(Code::QueueFull) {
            return Err(error);
        }
        producer.poll(Duration::from_millis(1));
        record = unsent;
    }
    Ok(())
}

/// The crate's own `flush` takes 100 ms at least.
pub(super) fn flush(producer: &BaseProducer<Listener>) -> Result<(), KafkaError> {
    let (mut left, mut moved) = (producer.in_flight_count(), Instant::now());
    while left > 0 && moved.elapsed() < PATIENCE {
        producer.poll(Duration::from_millis(1));
        if std::mem::replace(&mut left, producer.in_flight_count()) != left {
            moved = Instant::now();
        }
    }
    producer.context().check_deliveries()?;
    if left == 0 { Ok(()) } else { Err(KafkaError::Flush(Code::OperationTimedOut)) }
}

/// A producer that holds the transactional id.
pub(crate) struct Open {
    producer: BaseProducer<Listener>,
    pub topic_id: Vec<u8>,
    markers_id: Vec<u8>,
    /// As in the last marker.
    pub ends: BTreeMap<i32, i64>,
    last: Option<Receipt>,
}

pub(crate) struct KafkaBeam {
    pub topics: Topics,
    pub open: Option<Open>,
}

impl KafkaBeam {
    pub(crate) fn at(remote: &Remote, binding: &Binding<'_>) -> Result<Self> {
        let mut properties = remote.options.resolve(&binding.settings.kafka)?;
        let partitions =
            properties.remove("partitions").map(|count| count.parse::<std::num::NonZero<u16>>()).transpose();
        let partitions = partitions.map_err(|_| Error::Usage("`partitions` must be from 1 to 65535".into()))?;
        let cluster = Cluster::new(&remote.hosts.join(","), properties);
        Ok(Self { topics: Topics::new(cluster, &remote.name, partitions.map(Into::into), binding), open: None })
    }
}

#[async_trait]
impl Beam for KafkaBeam {
    async fn check(&self) -> Result<()> {
        self.topics.with(|topics| topics.find().map(drop)).await
    }

    async fn open(&mut self) -> Result<Option<Receipt>> {
        self.open = None;
        Ok(self.open.insert(self.topics.with(Topics::open).await?).last)
    }

    async fn write(&mut self, batch: Arc<[Messages]>, receipt: Receipt) -> Result<()> {
        let mut open =
            self.open.take().ok_or_else(|| Error::unavailable(&self.topics.cluster, "the beam is not open"))?;
        self.open =
            Some(self.topics.with(move |topics| topics.transact(&mut open, &batch, receipt).map(|()| open)).await?);
        Ok(())
    }

    /// If a topic has been deleted, the next write fails, and so has the beam opened again.
    async fn tend(&mut self) -> Result<()> {
        let Some(open) = self.open.take() else { return Ok(()) };
        self.open = self.topics.with(move |topics| Ok(Some(open).filter(|open| !topics.have_changed(open)))).await?;
        Ok(())
    }
}
