//! Creating topics.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::native::{self, Topic};
use super::{Cluster, Listener, spout};
use crate::error::{Error, Result};

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

/// What a broker says of `topic`, or `None` if there is none.
pub(super) fn describe(cluster: &Cluster, control: &BaseConsumer<Listener>, topic: &str) -> Result<Option<Topic>> {
    match native::describe(control, topic, REQUEST_TIMEOUT) {
        Ok(topic) => Ok(Some(topic)),
        Err(Code::UnknownTopicOrPartition) => Ok(None),
        Err(code @ (Code::InvalidTopic | Code::TopicAuthorizationFailed)) => {
            Err(Error::refused(cluster, format!("topic `{topic}`: {code}")))
        }
        Err(code) => {
            spout::hear(control);
            Err(control.context().explain(code))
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
        AdminOptions::new().request_timeout(Some(5 * REQUEST_TIMEOUT)).operation_timeout(Some(2 * REQUEST_TIMEOUT));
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
