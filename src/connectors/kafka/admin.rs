//! Creating topics.

use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::native::{self, Topic};
use super::{Cluster, Listener, spout};
use crate::error::{Error, Result};

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// For a request that must first connect. With TLS and SASL that takes some eight round trips for each broker.
pub(super) const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// What a broker says of `topic`, or `None` if there is none.
pub(super) fn describe(cluster: &Cluster, control: &BaseConsumer<Listener>, topic: &str) -> Result<Option<Topic>> {
    let began = Instant::now();
    loop {
        let code = match native::describe(control.client(), topic, REQUEST_TIMEOUT) {
            Ok(topic) => return Ok(Some(topic)),
            Err(Code::UnknownTopicOrPartition) => return Ok(None),
            Err(code @ (Code::InvalidTopic | Code::TopicAuthorizationFailed)) => {
                return Err(Error::refused(cluster, format!("topic `{topic}`: {code}")));
            }
            Err(code) => code,
        };
        spout::hear(control);
        // A connection that has not failed may still be under way.
        let is_slow = code == Code::OperationTimedOut && !control.context().has_complained();
        if !is_slow || began.elapsed() >= FIRST_REQUEST_TIMEOUT {
            return Err(control.context().explain(code));
        }
    }
}

/// Creates `name` with `config` unless it exists. With `partitions` it is grown to so many;
/// without, a new topic has the broker's default.
pub(super) fn ensure(cluster: &Cluster, name: &str, partitions: Option<u16>, config: &[(&str, &str)]) -> Result<Topic> {
    let (control, wanted) = (cluster.consumer(None, &[])?, partitions.map_or(1, usize::from));
    let found = describe(cluster, &control, name)?;
    if let Some(topic) = found.clone().filter(|topic| topic.partitions >= wanted) {
        return Ok(topic);
    }
    let admin: AdminClient<Listener> = cluster.client(&[], &[])?;
    let options =
        AdminOptions::new().request_timeout(Some(FIRST_REQUEST_TIMEOUT)).operation_timeout(Some(2 * REQUEST_TIMEOUT));
    let new = NewTopic::new(name, partitions.map_or(-1, i32::from), TopicReplication::Fixed(-1));
    let runtime = tokio::runtime::Handle::current();
    let outcomes = match found {
        None => runtime.block_on(admin.create_topics([&NewTopic { config: config.to_vec(), ..new }], &options)),
        Some(_) => runtime.block_on(admin.create_partitions([&NewPartitions::new(name, wanted)], &options)),
    };
    match outcomes.map_err(|error| Error::unavailable(cluster, error))?.into_iter().find_map(Result::err) {
        // Another instance may have been quicker.
        None | Some((_, Code::TopicAlreadyExists | Code::InvalidPartitions | Code::RequestTimedOut)) => {}
        Some((_, code)) => {
            return Err(Error::refused(cluster, format!("cannot create or grow topic `{name}`: {code}")));
        }
    }
    // A broker takes a moment to hear of it.
    for _ in 0..50 {
        match describe(cluster, &control, name)? {
            Some(topic) if topic.partitions >= wanted => return Ok(topic),
            _ => std::thread::sleep(Duration::from_millis(20)),
        }
    }
    Err(Error::unavailable(cluster, format!("topic `{name}` is being created")))
}
