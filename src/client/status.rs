//! Where a deployment stands.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use crate::error::Result;
use crate::ledger::{Gap, Head, Owner};
use crate::register::Certainty;
use crate::store::{Manifest, Store};
use crate::time::{Frontier, Time};

/// What `status` shows.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The deployment's name.
    pub deployment: String,
    /// The last committed epoch.
    pub epoch: u64,
    /// The instance that last claimed the deployment, unless it has let go.
    pub owner: Option<OwnerStatus>,
    /// The least partition clock, once every partition has one.
    pub watermark: Option<Time>,
    /// How many offsets are known to be unread: records in Kafka, bytes in files.
    pub lag: u64,
    /// How many records have gone to the dead letters.
    pub dead_letters: u64,
    /// By name.
    pub spouts: BTreeMap<String, SpoutStatus>,
    /// By name.
    pub stores: BTreeMap<String, StoreStatus>,
    /// The input whose loss has been accepted.
    pub gaps: Vec<Gap>,
    /// The topology's own, by name.
    pub counters: BTreeMap<String, u64>,
    /// By name: the last `epoch` with messages and, for a beam that is bound, what it says of itself.
    pub beams: BTreeMap<String, serde_json::Map<String, serde_json::Value>>,
}

/// An owner.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct OwnerStatus {
    /// Its process id, on its own machine.
    pub pid: u32,
    /// When it took over.
    pub since: Time,
    /// When it last moved the head.
    pub last_seen: Time,
    /// Whether that was recent enough to keep a standby waiting.
    pub alive: bool,
}

/// A spout.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct SpoutStatus {
    /// How many records it has delivered.
    pub records: u64,
    /// How many of those went to the dead letters.
    pub dead_letters: u64,
    /// Its committed positions.
    pub partitions: Vec<PartitionStatus>,
}

/// A partition's committed position.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct PartitionStatus {
    /// The topic or file.
    pub source: String,
    /// The partition's number.
    pub partition: u32,
    /// The next offset to read.
    pub offset: u64,
    /// How many offsets are left, if that is known.
    pub lag: Option<u64>,
    /// The greatest event time so far.
    pub clock: Option<Time>,
}

/// A store.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct StoreStatus {
    /// The first batch that the snapshot does not cover, once there is a snapshot.
    pub frontier: Option<Frontier>,
    /// The time at which that batch begins.
    pub frontier_time: Option<Time>,
    /// How many of the online batches are complete, and so can be covered.
    pub complete_batches: usize,
    /// How many batches have online cells.
    pub online_batches: usize,
    /// Whether reads are refused because the store was added after input had been read.
    pub incomplete: bool,
    /// When each online batch begins, oldest first.
    #[serde(skip)]
    pub(crate) batch_starts: Vec<Time>,
}

/// How fresh a read is at least, if it begins after this was taken.
#[derive(Debug, Clone, Copy, Serialize)]
#[non_exhaustive]
pub struct Freshness {
    /// It includes this epoch.
    pub epoch: u64,
    /// Every partition had been read up to this event time.
    pub watermark: Option<Time>,
    /// How many offsets were known to be unread.
    pub lag: u64,
    /// When a run last showed life.
    pub last_seen: Time,
}

impl Freshness {
    pub(crate) fn of(head: &Head) -> Self {
        Self {
            epoch: head.settled_epoch(),
            watermark: set(head.settled_watermark()),
            lag: head.lag(),
            last_seen: head.moved,
        }
    }
}

fn set(clock: Time) -> Option<Time> {
    (clock != Time::MIN).then_some(clock)
}

pub(crate) async fn status(deployment: &str, head: Head, places: Vec<(&str, Arc<dyn Store>)>) -> Result<Status> {
    let mut stores = BTreeMap::new();
    for (name, place) in places {
        let Some(manifest) = Manifest::read(&*place, name, Certainty::Acknowledged).await? else { continue };
        let (manifest, batcher) = (&manifest.value, &manifest.value.schema.batcher);
        let (batches, complete) = (place.written(manifest.online).await?.batches, head.complete(name, batcher));
        let frontier = manifest.snapshot.as_ref().map(|snapshot| snapshot.frontier);
        let store = StoreStatus {
            frontier,
            frontier_time: frontier.map(|frontier| batcher.start_of(frontier.0)),
            complete_batches: batches.iter().filter(|batch| complete.covers(**batch)).count(),
            online_batches: batches.len(),
            incomplete: manifest.incomplete.is_some(),
            batch_starts: batches.iter().map(|batch| batcher.start_of(*batch)).collect(),
        };
        stores.insert(name.into(), store);
    }
    let mut spouts = BTreeMap::new();
    for (name, tally) in &head.tallies {
        let partitions = head.positions.iter().filter(|at| at.spout == *name).map(|at| PartitionStatus {
            source: at.partition.source.clone(),
            partition: at.partition.number,
            offset: at.partition.offset,
            lag: at.partition.lag(),
            clock: set(at.clock),
        });
        let (records, dead_letters) = (tally.records, tally.dead_letters);
        spouts.insert(name.clone(), SpoutStatus { records, dead_letters, partitions: partitions.collect() });
    }
    let alive = head.has_live_owner();
    Ok(Status {
        deployment: deployment.into(),
        epoch: head.epoch,
        owner: head.owner.map(|Owner { pid, since, .. }| OwnerStatus { pid, since, last_seen: head.moved, alive }),
        watermark: set(head.watermark),
        lag: head.lag(),
        dead_letters: head.tallies.values().map(|tally| tally.dead_letters).sum(),
        spouts,
        stores,
        gaps: head.gaps.clone(),
        counters: head.counters.clone(),
        beams: head
            .beams
            .iter()
            .map(|(name, mark)| (name.clone(), [("epoch".into(), mark.epoch.into())].into_iter().collect()))
            .collect(),
    })
}
