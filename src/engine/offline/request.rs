//! What an offline run is asked to do, and what it answers.

use serde::Serialize;
use serde_json::value::RawValue;

use crate::connectors::Access;
use crate::error::{Error, Result};
use crate::plan::{Kind, Needs, Plan};
use crate::settings::Bindings;
use crate::time::{Frontier, Time};

/// Where a snapshot's new totals come from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Method {
    /// From the input of the batches that the snapshot does not cover yet.
    #[default]
    Recompute,
    /// From the online cells of those batches. No input is read.
    Fold,
    /// From all input, inheriting nothing.
    Rebuild,
}

/// An offline run. The default recomputes every complete batch of every store.
#[derive(Debug, Clone, Default)]
pub struct Offline {
    /// Where the totals come from.
    pub method: Method,
    /// The stores to cover. None means all.
    pub stores: Vec<String>,
    /// Covers only batches that end by this time.
    pub until: Option<Time>,
    /// Publishes and drops nothing.
    pub dry_run: bool,
    /// The user's log files for each spout, for stores with file history.
    pub history: Bindings,
    /// Accepts batches for which the history has no event.
    pub allow_gaps: bool,
}

impl Offline {
    pub(super) fn has_history(&self) -> bool {
        self.history.default.is_some() || !self.history.named.is_empty()
    }

    /// A store that needs more than the records of its new batches is folded, unless it is rebuilt.
    pub(super) fn method_for(&self, plan: &Plan, store: usize) -> Method {
        match self.method {
            Method::Recompute if plan.needs_of(&plan.stores[store]) != Needs::Records => Method::Fold,
            method => method,
        }
    }

    /// History may come before any online run.
    pub(super) fn access(&self) -> Access {
        if self.has_history() && !self.dry_run { Access::Create } else { Access::Existing }
    }

    /// The stores that this is about, by their place in the plan.
    pub(super) fn select(&self, plan: &Plan) -> Result<Vec<usize>> {
        let wrong = |problem: &str| Err(Error::Usage(problem.into()));
        self.history.named.keys().try_for_each(|spout| plan.spout(spout).map(drop))?;
        if self.has_history() && (self.until.is_none() || self.method == Method::Fold) {
            return wrong(
                "--history needs --until TIME, the time up to which the files are whole, and cannot be folded",
            );
        }
        if self.has_history() && self.until > Some(Time::now()) {
            return wrong("--until is in the future, so the history cannot be whole up to it");
        }
        let named = self.stores.iter().map(|store| plan.store(store)).collect::<Result<Vec<_>>>()?;
        let mut asked = Vec::new();
        for (index, store) in
            plan.stores.iter().enumerate().filter(|(index, _)| named.is_empty() || named.contains(index))
        {
            let (name, needs) = (&store.name, plan.needs_of(store));
            if store.kind != Kind::Sum {
                named.iter().try_for_each(|_| {
                    Err(Error::Usage(format!("`{name}` is a view or a join, which has no batches to cover")))
                })?;
            } else if self.method == Method::Rebuild && needs == Needs::PastTotals {
                let problem =
                    format!("store `{name}` cannot be rebuilt: what its events found in other stores is gone");
                named.iter().try_for_each(|_| Err(Error::Usage(problem.clone())))?;
                tracing::warn!("{problem}");
            } else {
                asked.push(index);
            }
        }
        let (fitting, others): (Vec<_>, Vec<_>) =
            asked.into_iter().partition(|store| plan.stores[*store].schema.from_history == self.has_history());
        match others.first().filter(|_| fitting.is_empty() || !named.is_empty()).map(|store| &plan.stores[*store].name)
        {
            Some(name) if self.has_history() => {
                wrong(&format!("store `{name}` is not declared `.with_file_history()`"))
            }
            Some(name) => wrong(&format!("store `{name}` has file history; cover it with --history PATH --until TIME")),
            None => Ok(fitting),
        }
    }
}

/// What an offline run did to one store, or would do.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Covered {
    /// The store's name.
    pub store: String,
    /// The first batch that the snapshot does not cover.
    pub frontier: Frontier,
    /// The time at which that batch begins, unless it lies beyond all time.
    pub until: Option<Time>,
    /// How many online batches were dropped.
    pub dropped_batches: usize,
    /// How many records the covered range has, where that is known beforehand.
    pub records: Option<u64>,
    /// How many records failed that the online run had counted.
    pub new_dead_letters: u64,
    /// In a dry run of a rebuild, how the totals would change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
    /// Whether it is known that no total has changed.
    #[serde(skip)]
    pub(super) keeps_totals: bool,
}

/// How a rebuild would change a store.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Changes {
    /// How many keys would have another total in some window, or appear, or go.
    pub keys: u64,
    /// A few of those totals.
    pub examples: Vec<Change>,
}

/// A total before and after, as JSON.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// The key.
    pub key: Box<RawValue>,
    /// The window's start, in a store that has windows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<Time>,
    /// The total over the rebuilt batches as it is, if there is one.
    pub before: Option<Box<RawValue>>,
    /// The total as it would be.
    pub after: Option<Box<RawValue>>,
}
