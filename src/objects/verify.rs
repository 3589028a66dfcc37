//! Finds and repairs what interrupted writes leave behind.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::Objects;
use super::catalog::{Catalog, Kind};
use super::commit::Change;
use super::id::all_keys;
use super::layout::{is_directory, owner_of};
use super::record::{POINTER, Record};
use super::walk::{FIRST_SLICE, Walk};
use crate::codec::successor;
use crate::error::Result;
use crate::retry::{self, concurrently};
use crate::time::Time;
use crate::wide::{Row, Slice};

/// What a verification found. Writes that are under way count too; repairing them does no harm.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Findings {
    /// How many objects it checked.
    pub objects: u64,
    /// Index rows that an object lacks, because its insert failed.
    pub missing: u64,
    /// Index rows that should not be there, or differ from their object.
    pub stale: u64,
    /// Index rows that only point to their object, so that lists are slower.
    pub unsettled: u64,
}

impl Findings {
    /// Whether there was nothing to repair.
    pub fn is_clean(&self) -> bool {
        self.missing + self.stale + self.unsettled == 0
    }
}

/// For each object to repair, the partitions that it should not be in.
type Repairs = BTreeMap<Vec<u8>, Vec<Vec<u8>>>;

impl Objects {
    /// Checks every object against every index and repairs what differs. It also frees the rows of
    /// dropped indexes. Reads and writes may go on.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn verify(&self) -> Result<Findings> {
        let findings = self.examine(true).await?;
        self.sweep(&*self.current_catalog().await?).await.map(|()| findings)
    }

    /// What [`verify`](Self::verify) would repair.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn inspect(&self) -> Result<Findings> {
        self.examine(false).await
    }

    async fn examine(&self, repair: bool) -> Result<Findings> {
        let (catalog, mut findings) = (self.current_catalog().await?, Findings::default());
        for kind in &catalog.kinds {
            let series = kind.series();
            let mut walk = Walk::new(&self.storage, &series, all_keys(), false);
            while let Some(rows) = walk.next(4 * FIRST_SLICE).await? {
                let repairs = self.examine_objects(kind, rows, &mut findings).await?;
                self.mend(kind, repairs, repair).await?;
            }
        }
        let mut partitions = self.partitions(None).await?;
        while let Some(last) = partitions.last() {
            let of_index = |partition: &Vec<u8>| {
                let owner = owner_of(partition).filter(|_| !is_directory(partition))?;
                catalog.kinds.iter().find(|kind| kind.indexes.iter().any(|it| it.number == owner && it.ready))
            };
            let checks = partitions.iter().filter_map(|it| Some(self.find_strays(of_index(it)?, it, repair)));
            findings.stale += concurrently(checks.collect()).await?.iter().sum::<u64>();
            partitions = self.partitions(Some(last)).await?;
        }
        Ok(findings)
    }

    /// Checks that each object has its index rows.
    async fn examine_objects(&self, kind: &Kind, rows: Vec<Row>, findings: &mut Findings) -> Result<Repairs> {
        let (now, mut repairs) = (Time::now(), Repairs::new());
        let records = rows.iter().map(|row| Record::decode(&row.value)).collect::<Result<Vec<_>>>()?;
        let (mut addresses, mut expected) = (Vec::new(), Vec::new());
        for (Row { key, .. }, record) in rows.iter().zip(&records) {
            if record.live(now).is_none() {
                // An object whose life was shortened leaves its fields behind.
                if record.fields.is_some() && record.kept_until > record.expires {
                    repairs.entry(key.clone()).or_default();
                }
                continue;
            }
            findings.objects += 1;
            for (_, series) in kind.entries(record).into_iter().filter(|(index, _)| index.ready) {
                addresses.push((series.partition_of(key), key.clone()));
                expected.push((key, record));
            }
        }
        let is_copy = |bytes: &[u8], of: &Record| {
            Record::decode(bytes).is_ok_and(|copy| copy.fields == of.fields && copy.expires == of.expires)
        };
        for ((key, record), found) in expected.into_iter().zip(self.storage.get(&addresses).await?) {
            match found {
                None => findings.missing += 1,
                Some(bytes) if bytes == POINTER => findings.unsettled += 1,
                Some(bytes) if is_copy(&bytes, record) => continue,
                Some(_) => findings.stale += 1,
            }
            repairs.entry(key.clone()).or_default();
        }
        Ok(repairs)
    }

    /// Counts the rows of an index partition whose objects do not belong in it.
    async fn find_strays(&self, kind: &Kind, partition: &[u8], repair: bool) -> Result<u64> {
        let (mut keys, mut count) = (all_keys(), 0);
        loop {
            let limit = FIRST_SLICE as u16;
            let slice = Slice { partition: partition.into(), keys: keys.clone(), descending: false, limit };
            let rows = self.storage.slice(slice).await?;
            let found: Vec<_> = rows.iter().map(|row| row.key.clone()).collect();
            let (records, now, mut repairs) = (self.records(kind, &found).await?, Time::now(), Repairs::new());
            for (Row { key, value }, record) in rows.iter().zip(records) {
                let entries = record.iter().filter(|it| it.live(now).is_some()).flat_map(|it| kind.entries(it));
                let homes: BTreeSet<_> = entries.map(|(_, series)| series.partition_of(key)).collect();
                let is_expiring = || Record::decode(value).is_ok_and(|copy| copy.expires <= now);
                if !homes.contains(partition) && !is_expiring() {
                    repairs.insert(key.clone(), vec![partition.into()]);
                }
            }
            count += repairs.len() as u64;
            self.mend(kind, repairs, repair).await?;
            match found.get(FIRST_SLICE - 1) {
                Some(last) => keys.start = successor(last),
                None => return Ok(count),
            }
        }
    }

    async fn mend(&self, kind: &Kind, repairs: Repairs, in_earnest: bool) -> Result<()> {
        let changes = repairs.into_iter().filter(|_| in_earnest).map(|(key, strays)| (key, Change::Repair { strays }));
        self.change(&kind.definition.name, changes.collect()).await.map(drop)
    }

    /// Removes the partitions of types and indexes that are gone.
    pub(super) async fn sweep(&self, catalog: &Catalog) -> Result<()> {
        let mut partitions = self.partitions(None).await?;
        while let Some(last) = partitions.last() {
            let retired = partitions.iter().filter(|it| owner_of(it).is_some_and(|owner| catalog.is_retired(owner)));
            let removals = retired.map(|it| retry::within(self.storage.patience, || self.storage.rows.remove(it)));
            concurrently(removals.collect()).await?;
            partitions = self.partitions(Some(last)).await?;
        }
        Ok(())
    }

    async fn partitions(&self, after: Option<&[u8]>) -> Result<Vec<Vec<u8>>> {
        retry::within(self.storage.patience, || self.storage.rows.partitions(after)).await
    }
}
