//! Making librdkafka clients, and hearing what goes wrong in them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, TopicPartitionList};

use crate::error::{Error, Result};
use crate::settings::{Options, Remote};

/// Consumer properties that exactness rests on.
const CONSUMER_FIXED: &[(&str, &str)] = &[
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("enable.partition.eof", "true"),
    ("isolation.level", "read_committed"),
];

/// Consumer properties whose librdkafka default is slow, large or unsafe.
const CONSUMER_DEFAULTS: &[(&str, &str)] = &[
    ("check.crcs", "true"),
    // By default a full queue stops fetching for a second.
    ("fetch.queue.backoff.ms", "2"),
    ("queued.min.messages", "20000"),
    ("queued.max.messages.kbytes", "16384"),
    ("fetch.max.bytes", "4194304"),
    // A long poll for quiet partitions holds up the busy ones on the same broker.
    ("fetch.wait.max.ms", "100"),
    ("reconnect.backoff.max.ms", "2000"),
    ("socket.keepalive.enable", "true"),
];

/// Other names of properties that we set. The crate applies properties in no fixed order, so of two
/// names for one, either might win.
const ALIASES: &[(&str, &str)] = &[
    ("compression.codec", "compression.type"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("metadata.broker.list", "bootstrap.servers"),
];

/// Defaults of ours that librdkafka refuses if they are less than another property.
const YIELDING: &[(&str, &str)] =
    &[("fetch.max.bytes", "message.max.bytes"), ("reconnect.backoff.max.ms", "reconnect.backoff.ms")];

/// A Kafka cluster, with the user's properties for it.
#[derive(Clone)]
pub(crate) struct Cluster {
    hosts: String,
    properties: BTreeMap<String, String>,
}

impl Cluster {
    pub(crate) fn new(hosts: &str, mut properties: BTreeMap<String, String>) -> Self {
        for (alias, name) in ALIASES {
            if let Some(value) = properties.remove(*alias) {
                properties.entry((*name).into()).or_insert(value);
            }
        }
        Self { hosts: hosts.into(), properties }
    }

    pub(super) fn at(remote: &Remote, defaults: &Options) -> Result<Self> {
        Ok(Self::new(&remote.hosts.join(","), remote.options.resolve(defaults)?))
    }

    /// A consumer with the properties `forced` on it. Without a `group` it can only ask.
    pub(super) fn consumer(&self, group: Option<&str>, forced: &[(&str, &str)]) -> Result<BriskConsumer> {
        let mut cluster = self.clone();
        cluster
            .properties
            .retain(|name, _| forced.iter().all(|(other, _)| name != other) && (group.is_some() || name != "group.id"));
        let (group, mut fixed) = (group.map(|group| ("group.id", group)), CONSUMER_FIXED.to_vec());
        fixed.retain(|(name, _)| forced.iter().all(|(other, _)| name != other));
        cluster.client(&[CONSUMER_DEFAULTS, group.as_slice()].concat(), &[&fixed, forced].concat()).map(BriskConsumer)
    }

    /// The user's properties override the `defaults`, and may not contradict the `fixed` ones.
    pub(super) fn client<C>(&self, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> Result<C>
    where
        C: FromClientConfigAndContext<Listener>,
    {
        let wrong = |problem: String| Error::Usage(format!("{self}: {problem}"));
        let mut config = ClientConfig::new();
        config.set("client.id", "summerhouse").set("bootstrap.servers", &self.hosts);
        let chosen = self.properties.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in defaults.iter().copied().chain(chosen).chain(fixed.iter().copied()) {
            if self.properties.get(name).is_some_and(|chosen| chosen != value) && fixed.contains(&(name, value)) {
                return Err(wrong(format!("`{name}` is always `{value}`, or counts could be wrong; leave it out")));
            }
            config.set(name, value);
        }
        for (ours, other) in YIELDING.iter().filter(|(ours, _)| !self.properties.contains_key(*ours)) {
            let number = |name| config.get(name)?.parse::<u64>().ok();
            if let Some(least) = number(ours).and(number(other).max(number(ours))) {
                config.set(*ours, least.to_string());
            }
        }
        if self.properties.contains_key("debug") {
            config.set_log_level(RDKafkaLogLevel::Debug);
        }
        let listener = Listener { place: self.to_string(), ..Listener::default() };
        config.create_with_context(listener).map_err(|error| match error {
            // The error's own text ends in the value, which may be a secret.
            KafkaError::ClientConfig(_, problem, ..) | KafkaError::ClientCreation(problem) => wrong(problem),
            other => wrong(other.to_string()),
        })
    }
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kafka://{}", self.hosts)
    }
}

/// A consumer that closes as soon as it can. The crate's own looks only every 100 ms whether it has.
pub(super) struct BriskConsumer(BaseConsumer<Listener>);

impl std::ops::Deref for BriskConsumer {
    type Target = BaseConsumer<Listener>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drop for BriskConsumer {
    fn drop(&mut self) {
        // One without a group has nothing to close. The crate then closes again, and only logs that it is closed.
        let is_closing = self.0.close_queue().is_ok();
        while is_closing && !self.0.closed() {
            self.0.poll(Duration::from_millis(1));
        }
    }
}

/// Keeps a client's last complaint, since a request that fails says only that it timed out.
#[derive(Default)]
pub(super) struct Listener {
    place: String,
    complaint: Mutex<Option<(Code, String, Instant)>>,
    mirror_failed: OnceLock<()>,
    undelivered: Mutex<Option<KafkaError>>,
    ends: Mutex<BTreeMap<i32, i64>>,
}

impl Listener {
    /// The error for a request that failed with `cause`.
    pub(super) fn explain(&self, cause: impl fmt::Display) -> Error {
        let complaint = self.complaint.lock().clone().filter(|(.., at)| at.elapsed() < Duration::from_secs(30));
        match complaint {
            Some((code, reason, _)) if is_refusal(code, &reason) => Error::refused(&self.place, reason),
            // librdkafka takes another protocol's first bytes for a size.
            Some((_, reason, _)) if reason.contains("Invalid response size") => Error::unavailable(
                &self.place,
                format!("its answer is not Kafka's, so the port or `security.protocol` may be wrong ({reason})"),
            ),
            Some((_, reason, _)) => Error::unavailable(&self.place, reason),
            None => Error::unavailable(&self.place, cause),
        }
    }

    pub(super) fn has_complained(&self) -> bool {
        self.complaint.lock().is_some()
    }

    pub(super) fn check_deliveries(&self) -> KafkaResult<()> {
        self.undelivered.lock().clone().map_or(Ok(()), Err)
    }

    /// For each partition that has had a delivery since the last call, the offset after it.
    pub(super) fn take_ends(&self) -> BTreeMap<i32, i64> {
        std::mem::take(&mut self.ends.lock())
    }
}

/// A connection that breaks during a handshake has the same codes as one that is refused.
fn is_refusal(code: Code, reason: &str) -> bool {
    match code {
        Code::Authentication => reason.contains("authentication error") || reason.contains("Unsupported SASL"),
        Code::SSL => reason.contains("certificate verify failed"),
        _ => false,
    }
}

impl ClientContext for Listener {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        match level {
            RDKafkaLogLevel::Debug => tracing::info!("librdkafka {facility}: {message}"),
            _ => tracing::debug!("librdkafka {facility}: {message}"),
        }
    }

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: KafkaError, reason: &str) {
        // "All brokers are down" follows the error that says why.
        if let Some(code) = error.rdkafka_error_code().filter(|code| *code != Code::AllBrokersDown) {
            let reason = reason.split_once("/bootstrap: ").map_or(reason, |(_, rest)| rest);
            let reason = reason.rsplit_once(" (after ").map_or(reason, |(start, _)| start);
            *self.complaint.lock() = Some((code, reason.into(), Instant::now()));
        }
    }
}

impl ConsumerContext for Listener {
    fn commit_callback(&self, outcome: KafkaResult<()>, _: &TopicPartitionList) {
        if let Err(error) = outcome {
            self.mirror_failed.get_or_init(|| {
                tracing::warn!(
                    "{}: the consumer group is not showing our offsets ({error}); counts are not affected",
                    self.place
                );
            });
        }
    }
}

impl ProducerContext for Listener {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult<'_>, (): ()) {
        match outcome {
            Ok(record) => {
                let mut ends = self.ends.lock();
                let end = ends.entry(record.partition()).or_default();
                *end = (record.offset() + 1).max(*end);
            }
            Err((error, _)) => {
                // The records that a failure purges may be reported before the one that failed.
                let mut cause = self.undelivered.lock();
                cause.take_if(|first| {
                    matches!(first.rdkafka_error_code(), Some(Code::PurgeQueue | Code::PurgeInflight))
                });
                cause.get_or_insert_with(|| error.clone());
            }
        }
    }
}
