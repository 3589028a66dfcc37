//! Markers: the receipt that each transaction writes to a compacted topic of its own.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::Cluster;
use super::admin::{FIRST_REQUEST_TIMEOUT, REQUEST_TIMEOUT};
use crate::beam::Receipt;
use crate::codec::stored;
use crate::error::{Error, Result};

/// Recent markers are kept whole, for re-ingestion to find a given epoch's.
pub(super) const TOPIC_CONFIG: &[(&str, &str)] =
    &[("cleanup.policy", "compact"), ("min.compaction.lag.ms", "3600000"), ("segment.ms", "3600000")];

/// How many offsets back the last marker is first looked for.
const LOOK_BACK: i64 = 64;
const READ_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Marker {
    pub receipt: Receipt,
    /// The id of the topic that the messages went to.
    #[serde(with = "serde_bytes")]
    pub topic_id: Vec<u8>,
    /// For each partition that has had any, the offset after its last message.
    pub ends: BTreeMap<i32, i64>,
}

/// The last committed markers, oldest first, each with its offset: those from the offset `from`
/// on, or else at least one if there is any.
pub(super) fn latest(cluster: &Cluster, topic: &str, from: Option<i64>) -> Result<Vec<(i64, Marker)>> {
    // Read committed, the end would stop short at a transaction that is still being completed.
    let uncommitted = cluster.consumer(None, &[("isolation.level", "read_uncommitted")])?;
    let (first, end) = uncommitted
        .fetch_watermarks(topic, 0, FIRST_REQUEST_TIMEOUT)
        .map_err(|error| uncommitted.context().explain(error))?;
    let mut markers = Vec::new();
    for start in from.map_or(vec![end - LOOK_BACK, first], |from| vec![from]) {
        markers.clear();
        read(cluster, topic, 0, start.max(first)..end, |offset, payload| {
            stored::decode(payload).map(|marker| markers.push((offset, marker)))
        })?;
        if !markers.is_empty() || start <= first {
            break;
        }
    }
    // Compaction keeps the last marker, and does not move the topic's start.
    if markers.is_empty() && from.is_none() && first > 0 {
        return Err(Error::Mismatch(format!(
            "topic `{topic}` on {cluster} has lost the record of what was written: its `cleanup.policy` must be \
             `compact` alone. Give the beam or sender a new name"
        )));
    }
    Ok(markers)
}

/// Hands `each` the committed records of one partition within `offsets`.
pub(super) fn read(
    cluster: &Cluster,
    topic: &str,
    partition: i32,
    offsets: Range<i64>,
    mut each: impl FnMut(i64, &[u8]) -> Result<()>,
) -> Result<()> {
    if offsets.is_empty() {
        return Ok(());
    }
    let (consumer, mut list) =
        (cluster.consumer(Some("summerhouse"), &[("fetch.wait.max.ms", "10")])?, TopicPartitionList::new());
    let stable_end = || consumer.fetch_watermarks(topic, partition, REQUEST_TIMEOUT).map_or(-1, |(_, end)| end);
    let mut heard = Instant::now();
    // Until the range is stable, its end cannot be told from an open transaction.
    while stable_end() < offsets.end && heard.elapsed() < READ_PATIENCE {
        std::thread::sleep(Duration::from_millis(10));
    }
    list.add_partition_offset(topic, partition, Offset::Offset(offsets.start))
        .and_then(|()| consumer.assign(&list))
        .map_err(|error| Error::refused(cluster, error))?;
    while heard.elapsed() < READ_PATIENCE {
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(record)) if record.offset() < offsets.end => {
                each(record.offset(), record.payload().unwrap_or_default())?;
                heard = Instant::now();
            }
            Some(Ok(_) | Err(KafkaError::PartitionEOF(_))) => return Ok(()),
            Some(Err(error)) if error.rdkafka_error_code() == Some(Code::AutoOffsetReset) => {
                return Err(Error::InputLost(format!(
                    "topic `{topic}` no longer has offset {} of partition {partition}",
                    offsets.start
                )));
            }
            // librdkafka wants a group and looks for its coordinator, but reads without one.
            Some(Err(error)) if error.rdkafka_error_code() == Some(Code::GroupAuthorizationFailed) => {}
            Some(Err(error))
                if matches!(
                    error.rdkafka_error_code(),
                    Some(Code::TopicAuthorizationFailed | Code::BadMessage | Code::BadCompression)
                ) =>
            {
                return Err(Error::refused(cluster, format!("topic `{topic}`: {error}")));
            }
            Some(Err(error)) => return Err(consumer.context().explain(error)),
            None => {}
        }
    }
    Err(consumer.context().explain(format!("topic `{topic}` could not be read to its end")))
}
