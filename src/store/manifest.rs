//! What a store was made for and what has been published in it. It is kept with the store.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Schema, Store, Table};
use crate::codec::stored;
use crate::error::{Error, Result};
use crate::register::{self, Certainty, Versioned};
use crate::retry;
use crate::time::{BatchId, Frontier, Time};

/// A point in a partition.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub offset: u64,
    /// How many records came before it. A replay that finds fewer has lost some.
    pub records: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// The id of the only ledger that may write here.
    pub ledger: i64,
    pub schema: Schema,
    pub online: Table,
    /// Where the store began, by position number. Later partitions are whole.
    pub began: Vec<Mark>,
    /// If input from before `began` is missing against the user's wish, the greatest clock by then.
    pub incomplete: Option<Time>,
    pub snapshot: Option<Snapshot>,
    /// The unpublished attempts at the next snapshot. Only one that is listed here can be published.
    pub attempts: Vec<Attempt>,
    /// Tables that nothing refers to, until they have been deleted.
    pub garbage: Vec<Table>,
    /// A register cannot be removed, so the manifest of a deleted store stays, and counts as absent.
    pub deleted: bool,
    /// The table of the deleted store that had this name before.
    pub replaces: Option<i64>,
}

/// What changes whenever totals do, other than by an epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Lineage {
    pub id: i64,
    pub horizon: i64,
}

/// The totals of all batches below a frontier. Its cells have batch 0.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    /// The id of the attempt that was published.
    pub id: i64,
    /// Counts the publications.
    pub sequence: u64,
    /// The id of the last attempt that may have changed totals, or else 0.
    pub lineage: i64,
    /// The panes before this one have expired.
    pub horizon: i64,
    pub frontier: Frontier,
    /// With file history, the first batch that it covers. A rebuild must cover it too.
    pub first: Option<BatchId>,
    /// Where its input ended, by position number.
    pub reached: Vec<Mark>,
    pub base: Table,
    /// The totals that the last attempt changed, until they have been copied into the base.
    pub overlay: Option<Table>,
    /// No total lies in a later window.
    pub last_window: i64,
    /// The attempts that found dead letters of their own.
    pub letters: Vec<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub table: Table,
    pub rebuilds: bool,
    /// When it last showed life. Others yield to a live one, though only to spare its work.
    pub seen: Time,
}

impl Manifest {
    pub(crate) fn frontier(&self) -> Frontier {
        self.snapshot.as_ref().map_or(Frontier::START, |snapshot| snapshot.frontier)
    }

    pub(crate) fn horizon(&self) -> i64 {
        self.snapshot.as_ref().map_or(i64::MIN, |snapshot| snapshot.horizon)
    }

    /// `None` while the totals are incomplete.
    pub(crate) fn lineage(&self) -> Option<Lineage> {
        let id = self.snapshot.as_ref().map_or(0, |snapshot| snapshot.lineage);
        self.incomplete.is_none().then(|| Lineage { id, horizon: self.horizon() })
    }

    pub(crate) async fn read(place: &dyn Store, store: &str, certainty: Certainty) -> Result<Option<Versioned<Self>>> {
        Ok(Self::read_even_deleted(place, store, certainty).await?.filter(|found| !found.value.deleted))
    }

    pub(crate) async fn read_even_deleted(
        place: &dyn Store,
        store: &str,
        certainty: Certainty,
    ) -> Result<Option<Versioned<Self>>> {
        register::read(place, &register_of(store), certainty).await
    }

    /// The manifest of a store that must exist.
    pub(crate) async fn current(place: &dyn Store, store: &str, certainty: Certainty) -> Result<Versioned<Self>> {
        Self::read(place, store, certainty).await?.ok_or_else(|| not_created(store))
    }

    /// Replaces the manifest of version `expected`, and says whether it did.
    pub(crate) async fn swap(&self, place: &dyn Store, store: &str, expected: u64) -> Result<bool> {
        register::swap_surely(place, &register_of(store), expected, &stored::encode(self)?).await
    }

    /// Applies `change` to the latest manifest, and returns the result. A swap that seems lost may
    /// have won, so `change` must leave alone a manifest that it has already changed.
    pub(crate) async fn update(place: &dyn Store, store: &str, change: impl Fn(&mut Self)) -> Result<Self> {
        loop {
            let found = retry::forever(|| Self::current(place, store, Certainty::Settled)).await?;
            let mut changed = found.value.clone();
            change(&mut changed);
            if changed == found.value || changed.swap(place, store, found.version).await? {
                return Ok(changed);
            }
        }
    }
}

/// Reads one store's manifest again and again, and decodes it only when it has changed.
pub(crate) struct ManifestReader {
    store: String,
    register: String,
    last: Mutex<Option<(Versioned, Arc<Manifest>)>>,
}

impl ManifestReader {
    pub(crate) fn new(store: &str) -> Self {
        Self { store: store.into(), register: register_of(store), last: None.into() }
    }

    /// As [`Manifest::current`], with all acknowledged swaps.
    pub(crate) async fn current(&self, place: &dyn Store) -> Result<Arc<Manifest>> {
        let found =
            place.get(&self.register, Certainty::Acknowledged).await?.ok_or_else(|| not_created(&self.store))?;
        let mut last = self.last.lock();
        let manifest = match last.take_if(|(last, _)| *last == found) {
            Some((_, manifest)) => manifest,
            None => Arc::new(register::decode::<Manifest>(&self.register, &found)?.value),
        };
        *last = Some((found, Arc::clone(&manifest)));
        if manifest.deleted { Err(not_created(&self.store)) } else { Ok(manifest) }
    }
}

fn not_created(store: &str) -> Error {
    Error::NotFound(format!(
        "no run has created store `{store}` there; `run` it first, or check --store and --deployment"
    ))
}

fn register_of(store: &str) -> String {
    format!("store/{store}")
}
