//! What a store was made for, kept with the store so that other code cannot write into it.

use serde::{Deserialize, Serialize};

use super::{Store, Table};
use crate::codec::value::ValueType;
use crate::codec::{Shape, stored};
use crate::error::{Error, Result};
use crate::register::{self, Certainty, Versioned};
use crate::time::{Batcher, Time, Tumbling};

/// What a topology says of one of its stores.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Schema {
    pub key: Shape,
    pub value: Shape,
    #[serde(with = "serde_bytes")]
    pub sample: Option<Vec<u8>>,
    pub window: Option<Tumbling>,
    pub batcher: Batcher,
}

impl Schema {
    /// Refuses code that cannot read what was stored under `self`.
    pub(crate) fn check_readable(&self, store: &str, code: &Schema, value: &ValueType) -> Result<()> {
        let windows = |schema: &Schema| schema.window.map_or("no windows".into(), |window| window.to_string());
        if !code.key.holds(&self.key, false) {
            return Err(changed(store, format!("keys of {}", self.key), &code.key));
        }
        if !code.value.holds(&self.value, true) {
            return Err(changed(store, format!("values of {}", self.value), &code.value));
        }
        if code.window != self.window {
            return Err(changed(store, windows(self), windows(code)));
        }
        match self.sample.as_deref().map(value.to_json) {
            Some(Err(Error::Damaged(cause))) => Err(Error::Mismatch(format!(
                "store `{store}` holds values that this code cannot read ({cause}); mark a new field `#[serde(default)]`"
            ))),
            _ => Ok(()),
        }
    }

    /// Refuses a batcher that would renumber the batches up to `clock`.
    pub(crate) fn check_batcher(&self, store: &str, code: &Schema, clock: Time) -> Result<()> {
        if code.batcher.extends(&self.batcher, clock) {
            return Ok(());
        }
        Err(Error::Mismatch(format!(
            "store `{store}` has {}, but this code has {}; change over with `OLD.until(TIME, NEW)` at a time after \
             {clock}, or give the store a new name",
            self.batcher, code.batcher
        )))
    }
}

fn changed(store: &str, was: String, now: impl std::fmt::Display) -> Error {
    Error::Mismatch(format!(
        "store `{store}` has {was}, but this code has {now}; change the code back, or give the store a new name"
    ))
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// The id of the only ledger that may write here.
    pub ledger: i64,
    pub schema: Schema,
    pub online: Table,
    /// The offsets at which the store began, by position number. Later partitions are whole.
    pub began: Vec<u64>,
    /// Whether input from before `began` is missing from the totals against the user's wish.
    pub incomplete: bool,
}

impl Manifest {
    pub(crate) async fn read(place: &dyn Store, store: &str, certainty: Certainty) -> Result<Option<Versioned<Self>>> {
        register::read(place, &register_of(store), certainty).await
    }

    /// Replaces the manifest of version `expected`, and says whether it did.
    pub(crate) async fn swap(&self, place: &dyn Store, store: &str, expected: u64) -> Result<bool> {
        register::swap_surely(place, &register_of(store), expected, &stored::encode(self)?).await
    }
}

fn register_of(store: &str) -> String {
    format!("store/{store}")
}
