//! A view: what is derived from its sources' totals, and written to its own store when it changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Followed;
use super::changes::Changes;
use super::join::{Join, Joiner};
use super::known::Known;
use super::panes::total;
use super::top::{Contest, Top};
use crate::algebra::{Overflow, Semigroup};
use crate::codec::{Cell, Cells, key, value};
use crate::error::{Error, Result};
use crate::plan::context::guarded;
use crate::plan::{Past, Plan};
use crate::store::Lineage;

/// A view's value, as a [`Client`](crate::Client) reads it. `T` is any type that fits its JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Viewed<T>(pub T);

/// A view has one value for each key and window, so nothing is ever added to it.
impl<T> Semigroup for Viewed<T> {
    const COMMUTATIVE: bool = false;

    fn plus(&mut self, other: Self) -> Result<(), Overflow> {
        *self = other;
        Ok(())
    }
}

pub(crate) struct ViewPlan<'a> {
    /// Its own place among the stores.
    pub store: usize,
    pub recipe: Recipe<'a>,
}

pub(crate) enum Recipe<'a> {
    Top(Arc<Top<'a>>),
    Join(Arc<Join>),
}

impl ViewPlan<'_> {
    pub(crate) fn sources(&self) -> &[usize] {
        match &self.recipe {
            Recipe::Top(top) => std::slice::from_ref(&top.source),
            Recipe::Join(join) => &join.sources,
        }
    }
}

/// The followed stores, by their places in the plan.
pub(super) type Sources = BTreeMap<usize, Known>;

/// Takes a key and a window of a view, and its value if it has one.
pub(super) type Show<'f> = &'f mut dyn FnMut(&[u8], i64, Option<serde_json::Value>) -> Result<()>;

/// A recipe at work.
pub(super) trait Derivation {
    /// Notes what an epoch has done to one of the sources.
    fn take(&mut self, source: usize, changes: &Changes) -> Result<()>;
    /// Shows each value that may have changed, once. Returns whether those are all of the view's values.
    fn settle(&mut self, sources: &Sources, show: Show<'_>) -> Result<bool>;
}

/// Runs the user's code for `view`. It has no record to fail with, so its failure stops the run.
pub(super) fn call<T>(view: &str, key: &[u8], code: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut outcome = None;
    let panicked = guarded(|| Ok(()).inspect(|()| outcome = Some(code()))).err().unwrap_or_default();
    outcome
        .unwrap_or_else(|| Err(Error::worker(format!("view `{view}`, on the key {}, {panicked}", key::to_json(key)?))))
}

pub(super) struct View {
    plan: Plan,
    index: usize,
    /// Of the sources. While one is incomplete there are none, and there is no derivation.
    lineages: Option<Vec<Lineage>>,
    derivation: Option<Box<dyn Derivation>>,
    limit: usize,
}

impl View {
    pub(super) fn new(plan: &Plan, index: usize, limit: usize) -> Self {
        Self { plan: plan.clone(), index, lineages: None, derivation: None, limit }
    }

    pub(super) fn start_anew_if_stale(&mut self, sources: &Sources) {
        let view = &self.plan.views[self.index];
        let lineages: Option<Vec<_>> = view.sources().iter().map(|source| sources[source].lineage()).collect();
        if lineages != self.lineages {
            let name = &self.plan.stores[view.store].name;
            self.derivation = lineages.as_ref().map(|_| -> Box<dyn Derivation> {
                match &view.recipe {
                    Recipe::Top(top) => Box::new(Contest::new(top, name, self.limit)),
                    Recipe::Join(join) => Box::new(Joiner::new(join, name)),
                }
            });
            self.lineages = lineages;
        }
    }

    pub(super) fn take(&mut self, store: usize, changes: &Changes) -> Result<()> {
        let is_source = self.plan.views[self.index].sources().contains(&store);
        self.derivation.iter_mut().filter(|_| is_source).try_for_each(|derivation| derivation.take(store, changes))
    }

    /// Adds the view's changed cells to `followed`. An empty value deletes.
    pub(super) fn show(&mut self, sources: &Sources, past: &Arc<dyn Past>, followed: &mut Followed) -> Result<()> {
        let Some(derivation) = &mut self.derivation else { return Ok(()) };
        let (store, mut cells, mut encoded) = (self.plan.views[self.index].store, Cells::default(), Vec::new());
        let is_whole = derivation.settle(sources, &mut |key, window, shown| {
            encoded.clear();
            shown.map_or(Ok(()), |shown| value::encode(&shown, &mut encoded))?;
            value::check_size(&encoded, &self.plan.stores[store].name, key)?;
            cells.push(total(key, window, &encoded));
            Ok(())
        })?;
        if is_whole {
            cells = differences(&cells, &**past, store)?;
            followed.filled.push(store);
        }
        followed.cells.extend((!cells.is_empty()).then_some((store, cells)));
        Ok(())
    }
}

/// What must be written to `store` for it to hold `due` and nothing else.
fn differences(due: &Cells, past: &(dyn Past + 'static), store: usize) -> Result<Cells> {
    let (mut due, mut changed) = (Cells::unpack([due])?, Cells::default());
    due.sort_by(Cell::cmp_address);
    past.each_page(store, |stored| {
        for stored in Cells::unpack([&stored])? {
            match due.binary_search_by(|due| due.cmp_address(&stored)) {
                Ok(at) if due[at].value == stored.value => due[at].value = &[],
                Ok(at) if !due[at].value.is_empty() => {}
                _ => changed.push(Cell { value: &[], ..stored }),
            }
        }
        Ok(())
    })?;
    changed.extend(due.into_iter().filter(|due| !due.value.is_empty()));
    Ok(changed)
}
