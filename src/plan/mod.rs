//! A checked topology, and what runs it on one worker. Uses `spout`, `store` and what lies below.
//!
//! Everything that depends on the user's types ends here: the engine above sees only bytes.

mod cache;
mod describe;
pub(crate) mod graph;
pub(crate) mod lend;
mod outlet;
mod partial;
mod pipeline;
mod reference;
mod table;

pub(crate) use cache::{Cache, Uncached};
pub(crate) use outlet::{BeamPlan, Binding, Outbox, Outlet, check_size};
pub(crate) use partial::{PartialSums, Purpose};
pub(crate) use pipeline::{Context, Feed, Outside, Pipeline, Push, Rejection, Wiring, panic_message};
pub use reference::Reference;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::codec::value::{Summation, ValueType};
use crate::codec::{Value, key};
use crate::error::{Error, Result};
use crate::store::Schema;
use crate::time::{Batcher, Time, Tumbling};

/// A topology that has been built and checked, ready to run on any number of workers.
///
/// It prints as the graph that the `plan` command shows.
#[derive(Clone)]
pub struct Plan {
    pub(crate) steps: Arc<[graph::Step]>,
    pub(crate) spouts: Arc<[SpoutPlan]>,
    pub(crate) stores: Arc<[StorePlan]>,
    pub(crate) beams: Arc<[BeamPlan]>,
}

impl Plan {
    pub(crate) fn spout(&self, name: &str) -> Result<usize> {
        find("spout", name, self.spouts.iter().map(|spout| spout.name.as_str()))
    }

    pub(crate) fn beam(&self, name: &str) -> Result<usize> {
        find("beam", name, self.beams.iter().map(|beam| beam.name.as_str()))
    }

    pub(crate) fn store(&self, name: &str) -> Result<usize> {
        find("store", name, self.stores.iter().map(|store| store.name.as_str()))
    }
}

fn find<'n>(kind: &str, name: &str, names: impl Iterator<Item = &'n str> + Clone) -> Result<usize> {
    names.clone().position(|known| known == name).ok_or_else(|| {
        let known = names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
        Error::Usage(format!(
            "the topology has no {kind} `{name}`; it has {}",
            if known.is_empty() { "none" } else { &known }
        ))
    })
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Makes one worker's copy of everything downstream of a spout.
pub(crate) type MakeFeed = Box<dyn Fn(&Wiring) -> Feed + Send + Sync>;

pub(crate) struct SpoutPlan {
    pub name: String,
    pub framing: crate::codec::Framing,
    pub instantiate: MakeFeed,
}

/// Encodes a key of some type that is given as JSON.
type ParseKey = fn(&serde_json::Value) -> Result<Vec<u8>, String>;

/// What the user says of a store before its types are known.
pub(crate) struct Declared {
    pub batcher: Batcher,
    pub starts_now: bool,
    pub from_history: bool,
}

pub(crate) struct StorePlan {
    pub name: String,
    pub schema: Schema,
    pub value: ValueType,
    pub starts_now: bool,
    /// The names of the spouts that feed it.
    pub spouts: Vec<String>,
    parse_key: ParseKey,
    new_partial: fn(&StorePlan) -> partial::Shared,
    new_cache: fn(&StorePlan, Uncached) -> Box<dyn Cache>,
}

impl StorePlan {
    pub(crate) fn of<'a, K: Serialize + Deserialize<'a>, V: Value>(
        name: String,
        Declared { batcher, starts_now, from_history }: Declared,
        window: Option<Tumbling>,
        spouts: Vec<String>,
    ) -> Self {
        let value = ValueType::of::<V>();
        let (shape, sample) = (value.shape.clone(), value.sample.clone());
        Self {
            name,
            schema: Schema { key: key::shape_of::<K>(), value: shape, sample, window, batcher, from_history },
            value,
            starts_now,
            spouts,
            parse_key: lend::key_from_json::<K>,
            new_partial: PartialSums::<V>::shared,
            new_cache: cache::new::<V>,
        }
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
        self.schema.window.map(|_| Time::saturating(window))
    }

    pub(crate) fn row(&self, key: &[u8], window: i64, value: &[u8]) -> Result<Row> {
        Ok(Row { key: key::to_json(key)?, window: self.window_at(window), value: (self.value.to_json)(value)? })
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
