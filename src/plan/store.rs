//! A store's side of the plan.

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::graph::Upstream;
use super::{Cache, PartialSums, Uncached, cache, lend, partial};
use crate::codec::value::{Summation, ValueType};
use crate::codec::{Cell, Value, key};
use crate::error::{Error, Result};
use crate::store::Schema;
use crate::time::{Batcher, Time, Window};

/// Encodes a key of some type that is given as JSON.
type ParseKey = fn(&serde_json::Value) -> Result<Vec<u8>, String>;

/// Turns a stored value into the JSON that readers see.
pub(crate) type Present = Arc<dyn Fn(&[u8]) -> Result<String> + Send + Sync>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Sum,
    /// The events that wait in a join.
    Buffer,
    View,
}

/// What the user says of a store before its types are known.
pub(crate) struct Declared {
    pub kind: Kind,
    pub batcher: Batcher,
    pub starts_now: bool,
    pub from_history: bool,
    pub retain: Option<i64>,
}

impl Declared {
    pub(crate) fn new(kind: Kind, batcher: Batcher) -> Self {
        Self { kind, batcher, starts_now: false, from_history: false, retain: None }
    }
}

pub(crate) struct StorePlan {
    pub name: String,
    pub kind: Kind,
    pub schema: Schema,
    pub value: ValueType,
    pub value_id: TypeId,
    pub present: Present,
    pub starts_now: bool,
    /// For how many milliseconds after their end its windows are kept.
    pub retain: Option<i64>,
    /// Whether its sum depends on the order of its input.
    pub ordered: bool,
    /// Whether events look its totals up.
    pub looked_up: bool,
    /// The names of the spouts that feed it.
    pub spouts: Vec<String>,
    /// The lookups on the way from them.
    pub lookups: Vec<usize>,
    parse_key: ParseKey,
    pub(super) new_partial: fn(&StorePlan) -> partial::Shared,
    new_cache: fn(&StorePlan, Uncached) -> Box<dyn Cache>,
}

impl StorePlan {
    pub(crate) fn of<'a, K: Serialize + Deserialize<'a>, V: Value>(
        name: String,
        Declared { kind, batcher, starts_now, from_history, retain }: Declared,
        window: Option<Window>,
        Upstream { spouts, lookups }: Upstream,
    ) -> Self {
        let value = ValueType::of::<V>();
        let (key, shape, sample) = (key::shape_of::<K>(), value.shape.clone(), value.sample.clone());
        Self {
            name,
            kind,
            schema: Schema { key, value: shape, sample, window, batcher, from_history, is_view: kind == Kind::View },
            present: Arc::new(value.to_json),
            value,
            value_id: TypeId::of::<V>(),
            starts_now,
            retain,
            ordered: !V::COMMUTATIVE && kind == Kind::Sum,
            looked_up: false,
            spouts,
            lookups,
            parse_key: lend::key_from_json::<K>,
            new_partial: PartialSums::<V>::shared,
            new_cache: cache::new::<V>,
        }
    }

    /// Whether it is incomplete, if it begins when its spouts have delivered `records` each.
    pub(crate) fn begins_short(&self, records: impl Fn(&str) -> u64) -> bool {
        !self.starts_now && self.kind != Kind::Buffer && self.spouts.iter().any(|spout| records(spout) > 0)
    }

    pub(crate) fn cache(&self, uncached: Uncached) -> Box<dyn Cache> {
        (self.new_cache)(self, uncached)
    }

    /// Encodes a key that is typed as JSON or as a bare string. Where both fit, JSON wins.
    pub(crate) fn parse_key(&self, text: &str) -> Result<Vec<u8>> {
        let bare = || (self.parse_key)(&text.into());
        match serde_json::from_str(text) {
            Ok(json) => (self.parse_key)(&json).or_else(|cause| bare().or(Err(cause))),
            Err(_) => bare(),
        }
        .map_err(|cause| {
            Error::Usage(format!(
                "`{text}` is not a key of store `{}`, which has keys of {}: {cause}",
                self.name, self.schema.key
            ))
        })
    }

    pub(crate) fn summation(&self) -> Summation<'_> {
        Summation { store: &self.name, value: &self.value }
    }

    pub(crate) fn window_at(&self, window: i64) -> Option<Time> {
        self.schema.window.as_ref().map(|_| Time::saturating(window))
    }

    /// A total as readers see it.
    pub(crate) fn row(&self, total: Cell<'_>) -> Result<Row> {
        self.row_as(total, &*self.present)
    }

    pub(super) fn row_as(&self, cell: Cell<'_>, show: impl Fn(&[u8]) -> Result<String>) -> Result<Row> {
        Ok(Row { key: key::to_json(cell.key)?, window: self.window_at(cell.window), value: show(cell.value)? })
    }

    /// Refuses to sum `partitions` side by side if their order matters.
    pub(crate) fn check_order(&self, partitions: usize, way_out: &str) -> Result<()> {
        if !self.ordered || partitions <= 1 {
            return Ok(());
        }
        Err(Error::Usage(format!(
            "the sum in store `{}` depends on order, which {partitions} partitions or files do not have; {way_out}",
            self.name
        )))
    }
}

/// A key's total. It prints as the line that `get` and `dump` show.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    /// The key, as JSON.
    pub key: String,
    /// The window's start, in a store that has windows.
    pub window: Option<Time>,
    /// The value, as JSON.
    pub value: String,
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.window {
            Some(window) => write!(f, r#"{{"key":{},"window":"{window}","value":{}}}"#, self.key, self.value),
            None => write!(f, r#"{{"key":{},"value":{}}}"#, self.key, self.value),
        }
    }
}
