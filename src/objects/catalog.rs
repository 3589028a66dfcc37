//! The stored definition of a keyspace, and the lease under which a process relies on its copy.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::definition::{Definition, KeyspaceFile};
use super::layout::{CATALOG, Series, Sharding};
use super::record::Record;
use super::storage::Address;
use super::{Fields, Objects};
use crate::codec::stored;
use crate::connectors::wide::never_built;
use crate::error::{Error, Result, listed};
use crate::retry;
use crate::wide::{NEVER, Swap};

/// How long after asking for the catalog a process may take the answer for current.
const LEASE: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Catalog {
    /// Drawn afresh for each change.
    pub revision: i64,
    /// Types and indexes are stored under numbers, each of which is given out once.
    pub numbers_used: u32,
    pub kinds: Vec<Kind>,
    /// Every definition that the keyspace has had, oldest first.
    pub history: Vec<KeyspaceFile>,
    #[serde(skip)]
    stored: Option<Arc<[u8]>>,
}

/// A type of object, as it is stored.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Kind {
    pub number: u32,
    pub definition: Definition,
    pub indexes: Vec<Index>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Index {
    pub number: u32,
    pub fields: Vec<String>,
    pub sharding: Sharding,
    /// An index that is not ready is written to, but not read.
    pub ready: bool,
}

impl Catalog {
    pub(super) fn find(&self, name: &str) -> Option<&Kind> {
        self.kinds.iter().find(|kind| kind.definition.name == name)
    }

    pub(super) fn kind(&self, name: &str) -> Result<&Kind> {
        self.find(name).ok_or_else(|| {
            let known = listed(self.kinds.iter().map(|kind| &kind.definition.name));
            Error::Usage(format!("there is no type `{name}`; the types are {known}, and `migrate` adds others"))
        })
    }

    pub(super) fn next_number(&mut self) -> u32 {
        self.numbers_used += 1;
        self.numbers_used
    }

    /// Whether `number` belonged to a type or index that is gone.
    pub(super) fn is_retired(&self, number: u32) -> bool {
        let owns = |kind: &Kind| kind.number == number || kind.indexes.iter().any(|index| index.number == number);
        number <= self.numbers_used && !self.kinds.iter().any(owns)
    }
}

impl Kind {
    /// The objects themselves.
    pub(super) fn series(&self) -> Series {
        let Self { number, definition, .. } = self;
        Series::of_type(*number, definition.id_type(), definition.sharding(), definition.buckets())
    }

    /// Where `index` has an object with these fields. It has none that lacks one of its own.
    pub(super) fn index_series(&self, index: &Index, fields: &Fields) -> Option<Series> {
        let value = |name: &String| Some(self.definition.type_of(name)?.canonical(fields.get(name)?));
        let values: Vec<_> = index.fields.iter().map(value).collect::<Option<_>>()?;
        Some(Series::of_index(index.number, self.definition.id_type(), index.sharding, &values))
    }

    /// Each index that has a row for this version of an object, and where.
    pub(super) fn entries(&self, record: &Record) -> Vec<(&Index, Series)> {
        let entry = |index| Some((index, self.index_series(index, record.fields.as_ref()?)?));
        self.indexes.iter().filter_map(entry).collect()
    }

    /// The objects' own rows.
    pub(super) fn addresses<'k>(&self, keys: impl Iterator<Item = &'k Vec<u8>>) -> Vec<Address> {
        let series = self.series();
        keys.map(|key| (series.partition_of(key), key.clone())).collect()
    }
}

impl Index {
    pub(super) fn key(&self) -> String {
        self.fields.join(":")
    }
}

/// The latest catalog that a process has seen, and when it asked for it.
#[derive(Default)]
pub(super) struct Catalogs(Mutex<Option<(Instant, Arc<Catalog>)>>);

impl Objects {
    /// A catalog that was current less than a lease before this call.
    pub(super) async fn catalog(&self) -> Result<Arc<Catalog>> {
        let leased = self.catalogs.0.lock().clone().filter(|(asked, _)| asked.elapsed() < LEASE);
        match leased {
            Some((_, catalog)) => Ok(catalog),
            None => self.current_catalog().await,
        }
    }

    pub(super) async fn current_catalog(&self) -> Result<Arc<Catalog>> {
        self.read_catalog().await?.ok_or_else(|| never_built("the store"))
    }

    pub(super) async fn read_catalog(&self) -> Result<Option<Arc<Catalog>>> {
        let asked = Instant::now();
        let Some(bytes) = self.storage.get(&[(CATALOG.into(), CATALOG.into())]).await?.pop().flatten() else {
            return Ok(None);
        };
        let catalog = Arc::new(Catalog { stored: Some(bytes[..].into()), ..stored::decode(&bytes)? });
        let mut latest = self.catalogs.0.lock();
        if latest.as_ref().is_none_or(|(_, known)| known.revision != catalog.revision) {
            self.storage.forget_listings();
        }
        if latest.as_ref().is_none_or(|(known_since, _)| *known_since <= asked) {
            *latest = Some((asked, Arc::clone(&catalog)));
        }
        Ok(Some(catalog))
    }

    /// Stores `changed` in place of the catalog that it was cloned from. `None` means that
    /// another has taken that one's place.
    pub(super) async fn replace_catalog(&self, mut changed: Catalog) -> Result<Option<Arc<Catalog>>> {
        changed.revision = crate::fresh_id();
        let value = stored::encode(&changed)?.into();
        let swap = [Swap { key: CATALOG.into(), expected: changed.stored, value, expires: NEVER }];
        // A try whose reply was lost may have won, so it is the revision that tells.
        retry::within(self.storage.patience, || self.storage.rows.swap(CATALOG, &swap)).await?;
        Ok(self.read_catalog().await?.filter(|current| current.revision == changed.revision))
    }
}

/// Waits until no process starts anything under an earlier catalog. The margin is for clocks that
/// run at different rates.
pub(super) async fn outlast_leases() {
    tokio::time::sleep(LEASE + LEASE / 10).await;
}
