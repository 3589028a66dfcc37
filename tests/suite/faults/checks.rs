//! What must hold while faults go on, and at the end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};
use summerhouse::*;
use tokio_util::sync::CancellationToken;

use super::records::{Counts, Event, Held, PARTITIONS, Script};
use crate::support::dead_letters;
use crate::support::druid::Sums;
use crate::support::kafka::Topic;

/// What the checkers have seen so far.
#[derive(Default)]
pub(super) struct Seen {
    /// The committed offsets.
    pub committed: Counts,
    pub owner: Option<u32>,
    /// When the owner last moved the head, by its own clock.
    pub owner_time: Option<Time>,
    /// Offsets that are known to have been applied.
    applied: Counts,
    /// Offsets that reads have shown to be in the store.
    read: Counts,
    /// How long each read that succeeded took.
    pub reads: Vec<Duration>,
    pub messages: u64,
}

/// Follows the head for ever, and checks that no read has been ahead of it.
pub(super) async fn watch_ledger(ledger: Deployment, seen: Arc<Mutex<Seen>>) {
    let mut offsets_by_epoch = BTreeMap::new();
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let read = seen.lock().read;
        let (Ok(status), Ok(fresh)) = tokio::join!(ledger.status(), ledger.freshness()) else { continue };
        let mut committed = Counts::default();
        for at in status.spouts.values().flat_map(|spout| &spout.partitions) {
            committed[at.partition as usize] = at.offset;
        }
        assert!((0..PARTITIONS).all(|it| read[it] <= committed[it]), "{read:?} were read, but {committed:?} committed");
        offsets_by_epoch.insert(status.epoch, committed);
        let mut seen = seen.lock();
        (seen.owner, seen.owner_time) = status.owner.map(|owner| (owner.pid, owner.last_seen)).unzip();
        seen.applied = offsets_by_epoch.range(..=fresh.epoch).next_back().map_or(seen.applied, |(_, it)| *it);
        seen.committed = committed;
    }
}

impl Seen {
    pub(super) fn has_applied(&self, sent: u64) -> bool {
        self.applied == [sent; PARTITIONS]
    }
}

/// Reads for ever. A read may fail. Otherwise it holds each partition's first records, each once,
/// and at least those that were applied or read before it began.
pub(super) async fn read_on(script: Script, client: Client<u64, Held>, seen: Arc<Mutex<Seen>>) {
    let mut read_before = vec![Counts::default(); script.keys as usize];
    for (turn, key) in script.good_keys().cycle().enumerate() {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let (applied, began) = (seen.lock().applied, Instant::now());
        let (keys, totals) = if turn % 4 == 0 {
            let all = client.scan().map_ok(|total| (total.key, total.value));
            (script.good_keys(), all.try_collect::<BTreeMap<_, _>>().await)
        } else {
            (key..key + 1, client.get(&key).await.map(|held| held.map(|held| (key, held)).into_iter().collect()))
        };
        let totals = match totals {
            Err(Error::Unavailable { .. }) => continue,
            Err(Error::Refused { cause, .. }) if cause.contains("disk") => continue,
            totals => totals.unwrap(),
        };
        let mut seen = seen.lock();
        seen.reads.push(began.elapsed());
        for key in keys {
            let counts = totals.get(&key).map_or(Counts::default(), |held| held.counts(key));
            let before = std::mem::replace(&mut read_before[key as usize], counts);
            for (partition, count) in counts.into_iter().enumerate() {
                let least = script.due(key, applied[partition]).max(before[partition]);
                assert!(
                    count >= least,
                    "a read of key {key} has {count} records of partition {partition}, not {least}"
                );
                let reached = count.checked_sub(1).map_or(0, |last| last * script.keys + key + 1);
                seen.read[partition] = seen.read[partition].max(reached);
            }
        }
    }
}

/// Consumes the Kafka beam, where each key's records of a partition must come in order, each once.
pub(super) fn follow_beam(script: Script, topic: &Topic, seen: &Mutex<Seen>, done: &CancellationToken) {
    let consumer: BaseConsumer = topic.config().set("group.id", "checker").create().unwrap();
    let (mut list, mut next) = (TopicPartitionList::new(), vec![Counts::default(); script.keys as usize]);
    list.add_partition_range(&topic.name, 0, topic.partitions - 1);
    list.set_all_offsets(Offset::Beginning).and_then(|()| consumer.assign(&list)).unwrap();
    while !done.is_cancelled() {
        let Some(Ok(message)) = consumer.poll(Duration::from_millis(100)) else { continue };
        let event: Event = serde_json::from_slice(message.payload().unwrap()).unwrap();
        let due = &mut next[event.key as usize][event.partition];
        assert!(event.index == *due, "the beam misses a record or has one twice: {event:?} came in place of {due}");
        *due += 1;
        seen.lock().messages += 1;
    }
}

/// Checks that the store and the dead letters hold the first `sent` records of each partition.
pub(super) async fn check_totals(script: Script, sent: u64, settings: Settings) {
    let client = Client::<u64, Held>::open(&settings, "held").await.unwrap();
    let totals = client.scan().map_ok(|total| (total.key, total.value.counts(total.key)));
    let due = script.good_keys().map(|key| (key, [script.due(key, sent); PARTITIONS]));
    assert_eq!(totals.try_collect::<BTreeMap<_, _>>().await.unwrap(), due.collect());

    let letters = dead_letters(&Deployment::new(super::records::plan(), settings).unwrap()).await;
    let mut letters: Vec<_> = letters.into_iter().map(|letter| String::from_utf8(letter.payload).unwrap()).collect();
    let flawed = (0..sent).step_by(script.keys as usize).filter(|_| script.flawed);
    let mut due: Vec<_> = flawed.flat_map(|offset| (0..PARTITIONS).map(move |it| script.record(it, offset))).collect();
    letters.sort();
    due.sort();
    assert!(letters == due, "the {} dead letters are not the {} malformed records", letters.len(), due.len());
}

/// What Druid must hold in the end: one row for each record.
pub(super) fn druid_rows(script: Script, sent: u64) -> Sums {
    let ids = |key| {
        (0..script.due(key, sent)).flat_map(move |index| (0..PARTITIONS).map(move |it| Event::id(key, it, index)))
    };
    script.good_keys().flat_map(ids).map(|id| (id, vec![1])).collect()
}
