//! Where a deployment stands.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use crate::error::Result;
use crate::ledger::{Head, Owner};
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
    /// How many batches have online cells.
    pub online_batches: usize,
    /// Whether reads are refused because the store was added after input had been read.
    pub incomplete: bool,
}

pub(crate) async fn status(deployment: &str, head: Head, places: Vec<(&str, Arc<dyn Store>)>) -> Result<Status> {
    let set = |clock: Time| (clock != Time::MIN).then_some(clock);
    let mut stores = BTreeMap::new();
    for (name, place) in places {
        let Some(manifest) = Manifest::read(&*place, name, Certainty::Acknowledged).await? else { continue };
        let online_batches = place.written(manifest.value.online).await?.batches.len();
        stores
            .insert(name.into(), StoreStatus { frontier: None, online_batches, incomplete: manifest.value.incomplete });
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
    let alive = Time::now().millis() - head.moved.millis() < Owner::LEASE.as_millis() as i64;
    Ok(Status {
        deployment: deployment.into(),
        epoch: head.epoch,
        owner: head.owner.map(|Owner { pid, since, .. }| OwnerStatus { pid, since, last_seen: head.moved, alive }),
        watermark: set(head.watermark),
        lag: head.positions.iter().filter_map(|at| at.partition.lag()).sum(),
        dead_letters: head.tallies.values().map(|tally| tally.dead_letters).sum(),
        spouts,
        stores,
    })
}
