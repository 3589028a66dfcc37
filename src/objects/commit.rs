//! The order of writes that keeps indexes true.
//!
//! An object's own row is the truth, and an index row is a copy of it or a pointer to it. A change
//! first turns every index row of the old and the new version into a pointer, then swaps the
//! object's row, then writes copies and removes the rows that are left over. So wherever it stops,
//! a copy is of the current version, and a reader checks a pointer against the object. Stamps come
//! from versions, so a straggler's write loses.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::accept::{Accepted, check_size};
use super::catalog::{Catalog, Kind};
use super::record::{FIRST_VERSION, POINTER, Record};
use super::storage::Listings;
use super::{Fields, Objects};
use crate::error::{Error, Result};
use crate::retry::concurrently;
use crate::time::Time;
use crate::wide::{NEVER, Put, Swap};

const ROWS_PER_SWAP: usize = 100;
const BYTES_PER_SWAP: usize = 256 << 10;
/// How long a writer goes on losing races, at the least.
const CONTENTION: Duration = Duration::from_secs(10);
/// For how many milliseconds the repair of an absent object keeps stalled writers out.
const FENCE: i64 = 10 * 24 * 3600 * 1000;

pub(super) enum Change {
    Replace {
        fields: Fields,
        expires: Time,
    },
    /// A null removes its field.
    Patch {
        fields: Fields,
        expires: Option<Time>,
    },
    Delete,
    /// Writes the object's index rows again, and removes it from the partitions `strays`.
    Repair {
        strays: Vec<Vec<u8>>,
    },
    /// Writes the object's rows in the indexes that are not ready.
    Backfill,
}

/// One version of an object.
struct Version {
    record: Record,
    bytes: Arc<[u8]>,
}

impl Version {
    fn new(record: Record) -> Result<Self> {
        Ok(Self { bytes: record.encode()?, record })
    }

    fn read(bytes: Vec<u8>) -> Result<Self> {
        Ok(Self { record: Record::decode(&bytes)?, bytes: bytes.into() })
    }
}

impl Change {
    /// What follows `old`, or `None` if there is nothing to do.
    fn apply(&self, kind: &Kind, old: Option<&Record>, now: Time) -> Result<Option<Record>> {
        let live = old.and_then(|old| Some((old.live(now)?, old.expires)));
        let (fields, expires) = match (self, live) {
            (Self::Replace { fields, expires }, _) => (Some(fields.clone()), *expires),
            (Self::Patch { fields: patch, expires }, _) => {
                let (mut fields, kept) = live.map_or((Fields::new(), NEVER), |(fields, kept)| (fields.clone(), kept));
                fields.extend(patch.clone());
                fields.retain(|_, value| !value.is_null());
                check_size(&fields)?;
                // An object may lack a field that was indexed only after it was written.
                let is_set_now = |name: &str| live.is_none() || patch.contains_key(name);
                kind.definition.require(|name| is_set_now(name) && !fields.contains_key(name))?;
                (Some(fields), expires.unwrap_or(kept))
            }
            (Self::Delete, Some((_, expires))) => (None, expires),
            (Self::Repair { .. } | Self::Backfill, Some((fields, expires))) => (Some(fields.clone()), expires),
            (Self::Repair { strays }, None) if old.is_some() || !strays.is_empty() => {
                (None, Time::saturating(now.millis() + FENCE))
            }
            (Self::Delete | Self::Repair { .. } | Self::Backfill, None) => return Ok(None),
        };
        // The clock takes a version past those of an earlier object of this id that has expired.
        let version = now.millis().max(old.map_or(FIRST_VERSION, |old| old.version) + 1);
        let kept_until = old.map_or(expires, |old| old.kept_until.max(expires));
        Ok(Some(Record { version, expires, kept_until, fields }))
    }
}

/// A change that is worked out, and the index rows to write before and after its swap.
struct Attempt {
    key: Vec<u8>,
    change: Change,
    was_live: bool,
    swap: Swap,
    before: Vec<Put>,
    after: Vec<Put>,
}

impl Attempt {
    fn plan(kind: &Kind, key: Vec<u8>, change: Change, old: Option<Version>, new: Version, to: &mut Listings) -> Self {
        to.add(&kind.series(), &key, new.record.kept_until);
        let mut after = index_rows(kind, &key, &new, matches!(change, Change::Backfill), to);
        let (mut left, leaves_copies_true) = match &change {
            Change::Repair { strays } => (strays.clone(), true),
            Change::Backfill => (Vec::new(), true),
            _ => {
                let entries = old.iter().flat_map(|old| kind.entries(&old.record));
                (entries.map(|(_, series)| series.partition_of(&key)).collect(), false)
            }
        };
        left.retain(|partition| after.iter().all(|put| put.partition != *partition));
        let stamp = new.record.stamp();
        after.extend(left.into_iter().map(|partition| Put {
            partition,
            key: key.clone(),
            value: None,
            stamp,
            expires: NEVER,
        }));
        let pointers = after.iter().filter(|_| !leaves_copies_true);
        let before = pointers.map(|put| pointer(put.partition.clone(), &key, &new.record)).collect();
        let was_live = old.as_ref().is_some_and(|old| old.record.live(Time::now()).is_some());
        let (expected, expires) = (old.map(|old| old.bytes), new.record.kept_until);
        let swap = Swap { key: key.clone(), expected, value: new.bytes, expires };
        Self { key, change, was_live, swap, before, after }
    }
}

/// It never expires: its writer may lose to one who gives the object a longer life.
fn pointer(partition: Vec<u8>, key: &[u8], to: &Record) -> Put {
    Put { partition, key: key.into(), value: Some(POINTER.into()), stamp: to.pointer_stamp(), expires: NEVER }
}

/// The index rows of a version, to be written once it is the object's. Some writers may not yet
/// know of an index that is not ready, and would leave a copy there stale, so it gets a pointer.
fn index_rows(kind: &Kind, key: &[u8], version: &Version, is_backfill: bool, listings: &mut Listings) -> Vec<Put> {
    let Version { record, bytes } = version;
    let mut rows = Vec::with_capacity(kind.indexes.len());
    for (index, series) in kind.entries(record).into_iter().filter(|(index, _)| !(is_backfill && index.ready)) {
        listings.add(&series, key, record.expires);
        let partition = series.partition_of(key);
        rows.push(if index.ready || is_backfill {
            Put {
                partition,
                key: key.into(),
                value: Some(bytes.clone()),
                stamp: record.stamp(),
                expires: record.expires,
            }
        } else {
            pointer(partition, key, record)
        });
    }
    rows
}

impl Objects {
    /// Stores objects under ids that were made for them, which needs no compare-and-set. If they
    /// `may_exist`, one that does is left as it is, and only its index rows are written again.
    pub(super) async fn create(&self, kind: &str, objects: Vec<Accepted>, may_exist: bool) -> Result<()> {
        let catalog = self.catalog().await?;
        let (name, kind, now) = (kind, catalog.kind(kind)?, Time::now());
        let mut existing = Vec::new();
        if may_exist {
            existing = self.storage.get(&kind.addresses(objects.iter().map(|object| &object.key))).await?;
        }
        existing.resize(objects.len(), None);
        let (series, mut listings) = (kind.series(), Listings::default());
        let (mut keys, mut own_rows, mut indexed) = (Vec::new(), Vec::new(), Vec::new());
        for (Accepted { key, fields, expires, .. }, existing) in objects.into_iter().zip(existing) {
            let version = match existing {
                Some(bytes) => Version::read(bytes)?,
                None => {
                    Version::new(Record { version: FIRST_VERSION, expires, kept_until: expires, fields: Some(fields) })?
                }
            };
            if version.record.live(now).is_none() {
                continue;
            }
            if version.record.version == FIRST_VERSION {
                listings.add(&series, &key, expires);
                let (partition, value) = (series.partition_of(&key), Some(version.bytes.clone()));
                own_rows.push(Put { partition, key: key.clone(), value, stamp: version.record.stamp(), expires });
            }
            indexed.extend(index_rows(kind, &key, &version, false, &mut listings));
            keys.push(key);
        }
        self.storage.list(listings).await?;
        // The object comes first: a change can only reach the index rows of one that it finds.
        self.storage.put(&own_rows).await?;
        self.storage.put(&indexed).await?;
        if self.is_outdated(&catalog).await? {
            self.change(name, repairs(keys)).await?;
        }
        Ok(())
    }

    /// Makes each change atomically, and returns how many met a live object. The keys must differ.
    pub(super) async fn change(&self, kind: &str, mut pending: Vec<(Vec<u8>, Change)>) -> Result<usize> {
        let (mut met_live, mut last_progress, mut pause) = (0, Instant::now(), 2);
        while !pending.is_empty() {
            let catalog = self.catalog().await?;
            let kind = catalog.kind(kind)?;
            let current = self.storage.get(&kind.addresses(pending.iter().map(|(key, _)| key))).await?;
            // What was read within the lease was read before any backfill, whose swap then fences ours.
            if self.is_outdated(&catalog).await? {
                continue;
            }
            let (won, lost) = self.attempt(kind, pending, current).await?;
            met_live += won.iter().filter(|attempt| attempt.was_live).count();
            pending = lost.into_iter().map(|attempt| (attempt.key, attempt.change)).collect();
            if !won.is_empty() {
                last_progress = Instant::now();
            } else if !pending.is_empty() {
                if last_progress.elapsed() > self.storage.patience.max(CONTENTION) {
                    let cause = "a change timed out or lost to other writers on every try; it may have been made";
                    return Err(Error::unavailable("the object store", cause));
                }
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..pause))).await;
                pause = (pause * 2).min(128);
            }
            if self.is_outdated(&catalog).await? {
                pending.extend(repairs(won.into_iter().map(|attempt| attempt.key)));
            }
        }
        Ok(met_live)
    }

    /// A write that ends outside its lease may have missed both a new index and its backfill.
    async fn is_outdated(&self, used: &Catalog) -> Result<bool> {
        Ok(self.catalog().await?.revision != used.revision)
    }

    /// Returns the attempts that won, and those to make again.
    async fn attempt(
        &self,
        kind: &Kind,
        changes: Vec<(Vec<u8>, Change)>,
        current: Vec<Option<Vec<u8>>>,
    ) -> Result<(Vec<Attempt>, Vec<Attempt>)> {
        let (series, now, mut listings, mut before) = (kind.series(), Time::now(), Listings::default(), Vec::new());
        let mut partitions: BTreeMap<Vec<u8>, Vec<Attempt>> = BTreeMap::new();
        for ((key, change), old) in changes.into_iter().zip(current) {
            let old = old.map(Version::read).transpose()?;
            if let Some(new) = change.apply(kind, old.as_ref().map(|old| &old.record), now)? {
                let mut attempt = Attempt::plan(kind, key, change, old, Version::new(new)?, &mut listings);
                before.append(&mut attempt.before);
                partitions.entry(series.partition_of(&attempt.key)).or_default().push(attempt);
            }
        }
        self.storage.list(listings).await?;
        self.storage.put(&before).await?;
        let swaps = partitions.into_iter().map(|(partition, attempts)| self.swap(partition, attempts));
        let (mut won, mut lost, mut after) = (Vec::new(), Vec::new(), Vec::new());
        for (mut attempt, has_won) in concurrently(swaps.collect()).await?.into_iter().flatten() {
            if has_won {
                after.append(&mut attempt.after);
                won.push(attempt);
            } else {
                lost.push(attempt);
            }
        }
        self.storage.put(&after).await?;
        Ok((won, lost))
    }

    /// One request after another, since Cassandra's compare-and-sets contend by partition.
    async fn swap(&self, partition: Vec<u8>, attempts: Vec<Attempt>) -> Result<Vec<(Attempt, bool)>> {
        let size = |it: &Attempt| it.swap.value.len() + it.swap.expected.as_ref().map_or(0, |old| old.len());
        let largest = attempts.iter().map(size).max().unwrap_or(1);
        let mut outcomes = Vec::new();
        for together in attempts.chunks((BYTES_PER_SWAP / largest).clamp(1, ROWS_PER_SWAP)) {
            let swaps: Vec<Swap> = together.iter().map(|attempt| attempt.swap.clone()).collect();
            let has_won = match self.storage.rows.swap(&partition, &swaps).await {
                // It may have won. Its pointers are right either way, and a change can be made twice.
                Err(Error::Unavailable { .. }) => false,
                outcome => outcome?,
            };
            outcomes.resize(outcomes.len() + together.len(), has_won);
        }
        Ok(attempts.into_iter().zip(outcomes).collect())
    }
}

fn repairs(keys: impl IntoIterator<Item = Vec<u8>>) -> Vec<(Vec<u8>, Change)> {
    let distinct: std::collections::BTreeSet<_> = keys.into_iter().collect();
    distinct.into_iter().map(|key| (key, Change::Repair { strays: Vec::new() })).collect()
}
