//! A view: its sources' totals go through a ranking, and what changes is written to its own store.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::Followed;
use super::known::{Change, Known, too_large, total};
use super::ranking::{Group, Rank, Ranking};
use crate::algebra::{Overflow, Semigroup};
use crate::codec::{Cell, Cells, key, value};
use crate::error::{Error, Result};
use crate::plan::context::guarded;
use crate::plan::{Past, Plan};
use crate::store::Lineage;

/// A total is held this many times over: here, and before and after each step of the ranking.
const COPIES: usize = 5;
const OVERHEAD: usize = 128;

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

/// Gives a source's total its group and rank, unless it is to be left out.
type RankOf<'a> = Box<dyn Fn(Cell<'_>) -> Result<Option<(Vec<u8>, Rank)>> + Send + Sync + 'a>;
/// Makes the value of a group from its leading ranks, if it is to have one.
type Show = Box<dyn Fn(&[Rank]) -> Result<Option<serde_json::Value>> + Send + Sync>;

pub(crate) struct ViewInput<'a> {
    pub store: usize,
    pub rank_of: RankOf<'a>,
}

pub(crate) struct ViewPlan<'a> {
    /// Its own place among the stores.
    pub store: usize,
    pub inputs: Vec<ViewInput<'a>>,
    pub keep: usize,
    pub show: Show,
}

pub(super) struct View {
    plan: Plan,
    index: usize,
    /// Of the sources, when they were loaded. It has no ranking while one is incomplete.
    lineages: Option<Vec<Lineage>>,
    ranking: Option<Ranking>,
    /// What each total has put into the ranking, by input, key and window.
    ranked: HashMap<(usize, Group), (Group, Rank)>,
    /// Whether its store may hold anything, since it has not been compared with the ranking.
    unchecked: bool,
    bytes: usize,
    limit: usize,
}

impl View {
    pub(super) fn new(plan: &Plan, index: usize, limit: usize) -> Self {
        let (plan, ranked) = (plan.clone(), HashMap::new());
        Self { plan, index, lineages: None, ranking: None, ranked, unchecked: true, bytes: 0, limit }
    }

    pub(super) fn load_if_stale(&mut self, known: &BTreeMap<usize, Known>) -> Result<()> {
        let plan = self.plan.clone();
        let ViewPlan { inputs, keep, .. } = &plan.views[self.index];
        let lineages: Option<Vec<Lineage>> = inputs.iter().map(|input| known[&input.store].lineage()).collect();
        if lineages == self.lineages {
            return Ok(());
        }
        let ranking = lineages.as_ref().map(|_| Ranking::new(*keep, inputs.len() == 1));
        *self = Self { lineages, ranking, ..Self::new(&plan, self.index, self.limit) };
        let mut inputs = inputs.iter().enumerate();
        inputs
            .try_for_each(|(input, it)| known[&it.store].each_total(|it| self.set(input, it.key, it.window, Some(it))))
    }

    pub(super) fn take(&mut self, store: usize, changes: &[Change]) -> Result<()> {
        let plan = self.plan.clone();
        for (input, _) in plan.views[self.index].inputs.iter().enumerate().filter(|(_, it)| it.store == store) {
            changes.iter().try_for_each(|change| self.set(input, &change.key, change.window, change.after()))?;
        }
        Ok(())
    }

    fn set(&mut self, input: usize, key: &[u8], window: i64, total: Option<Cell<'_>>) -> Result<()> {
        let ViewInput { store, rank_of } = &self.plan.views[self.index].inputs[input];
        let new = total.map(|total| self.call(key, || rank_of(total))).transpose()?.flatten();
        let Some(ranking) = &mut self.ranking else { return Ok(()) };
        let weight = |((group, _), (score, item)): &(Group, Rank)| {
            COPIES * (OVERHEAD + group.len() + score.0.len() + item.len())
        };
        let source = (input, (key.to_vec(), window));
        if let Some(old) = self.ranked.remove(&source) {
            self.bytes -= weight(&old);
            ranking.update(old, -1);
        }
        if let Some(new) = new.map(|(group, rank)| ((group, window), rank)) {
            self.bytes += weight(&new);
            ranking.update(new.clone(), 1);
            self.ranked.insert(source, new);
        }
        if self.bytes > self.limit { Err(too_large(&self.plan.stores[*store].name)) } else { Ok(()) }
    }

    /// Runs the user's code. It has no record to fail with, so its failure stops the run.
    fn call<T>(&self, key: &[u8], code: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut outcome = None;
        let panicked = guarded(|| Ok(()).inspect(|()| outcome = Some(code()))).err().unwrap_or_default();
        outcome.unwrap_or_else(|| {
            let name = &self.plan.stores[self.plan.views[self.index].store].name;
            Err(Error::worker(format!("view `{name}`, on the key {}, {panicked}", key::to_json(key)?)))
        })
    }

    /// Adds the view's changed cells to `followed`. An empty value deletes.
    pub(super) fn show(&mut self, past: &Arc<dyn Past>, followed: &mut Followed) -> Result<()> {
        let Some(ranking) = &mut self.ranking else { return Ok(()) };
        let (ViewPlan { store, show, .. }, mut values) = (&self.plan.views[self.index], BTreeMap::new());
        for (group, ranks) in ranking.settle() {
            let mut encoded = Vec::new();
            if let Some(shown) = self.call(&group.0, || show(&ranks))?.filter(|_| !ranks.is_empty()) {
                value::encode(&shown, &mut encoded)?;
                value::check_size(&encoded, &self.plan.stores[*store].name, &group.0)?;
            }
            values.insert(group, encoded);
        }
        if std::mem::take(&mut self.unchecked) {
            values.retain(|_, value| !value.is_empty());
            past.each_page(*store, |stored| {
                for Cell { key, window, value, .. } in Cells::unpack([&stored])? {
                    let group = (key.to_vec(), window);
                    let due = values.remove(&group).unwrap_or_default();
                    values.extend((due != value).then_some((group, due)));
                }
                Ok(())
            })?;
            followed.filled.push(*store);
        }
        let cells: Cells = values.iter().map(|((key, window), value)| total(key, *window, value)).collect();
        followed.cells.extend((!cells.is_empty()).then_some((*store, cells)));
        Ok(())
    }
}
