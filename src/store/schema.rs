//! Whether code fits what a store holds.

use serde::{Deserialize, Serialize};

use crate::codec::Shape;
use crate::codec::value::ValueType;
use crate::error::{Error, Result};
use crate::time::{Batcher, Time, Window};

/// What a topology says of one of its stores.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Schema {
    pub key: Shape,
    pub value: Shape,
    #[serde(with = "serde_bytes")]
    pub sample: Option<Vec<u8>>,
    pub window: Option<Window>,
    pub batcher: Batcher,
    /// Whether the user's files are the authority for past batches.
    pub from_history: bool,
    /// A view holds JSON, which any type may try to read.
    pub is_view: bool,
}

impl Schema {
    /// Refuses types that cannot read what was stored under `self`.
    pub(crate) fn check_types(&self, store: &str, key: &Shape, value: &ValueType) -> Result<()> {
        if !key.holds(&self.key, false) {
            return Err(changed(store, format!("keys of {}", self.key), key));
        }
        if self.is_view {
            return Ok(());
        }
        if !value.shape.holds(&self.value, true) {
            return Err(changed(store, format!("values of {}", self.value), &value.shape));
        }
        match self.sample.as_deref().map(value.to_json) {
            Some(Err(Error::Damaged(cause))) => Err(Error::Mismatch(format!(
                "store `{store}` holds values that this code cannot read ({cause}); mark a new field `#[serde(default)]`"
            ))),
            _ => Ok(()),
        }
    }

    /// Refuses code that cannot read what was stored under `self`, or would give it another meaning.
    pub(crate) fn check_readable(&self, store: &str, code: &Schema, value: &ValueType) -> Result<()> {
        let kind = |schema: &Schema| if schema.is_view { "a view's values" } else { "sums" };
        if code.is_view != self.is_view {
            return Err(changed(store, kind(self).into(), kind(code)));
        }
        self.check_types(store, &code.key, value)?;
        let windows = |schema: &Schema| schema.window.as_ref().map_or("no windows".into(), |window| window.to_string());
        let history = |schema: &Schema| if schema.from_history { "file history" } else { "no file history" };
        if code.window != self.window {
            return Err(changed(store, windows(self), windows(code)));
        }
        if code.from_history != self.from_history {
            return Err(changed(store, history(self).into(), history(code)));
        }
        Ok(())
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
