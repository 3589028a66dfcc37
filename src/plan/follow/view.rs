//! A view: its sources' totals go through a ranking, and what changes is written to its own store.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::Followed;
use super::changes::Changes;
use super::known::{Known, too_large, total};
use super::ranking::{Group, Rank, Ranking};
use super::shortlist::{At, Candidate, Shortlist};
use crate::algebra::{Overflow, Semigroup};
use crate::codec::{Cell, Cells, key, value};
use crate::error::{Error, Result};
use crate::plan::context::guarded;
use crate::plan::{Past, Plan};
use crate::store::Lineage;

/// A total is held this many times over: here, and before and after each step of the ranking.
const COPIES: usize = 5;
const OVERHEAD: usize = 128;
/// A group's shortlist has room for its leaders and this many more. That is multiplied by as much
/// whenever falling scores have used it up, since the view must then be made anew.
const SPARE: usize = 16;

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

/// Gives a source's total its group and rank, unless it is to be left out, or the shortlist bars it.
type RankOf<'a> = Box<dyn Fn(Cell<'_>, &mut Shortlist) -> Result<Option<(Vec<u8>, Rank)>> + Send + Sync + 'a>;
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
    /// Of the sources. There are none while one is incomplete.
    lineages: Option<Vec<Lineage>>,
    /// Once the sources have been loaded.
    contest: Option<Contest>,
    spare: usize,
    limit: usize,
}

/// The totals that compete for a view's places.
struct Contest {
    shortlist: Shortlist,
    ranking: Ranking,
    /// By input, what each total has put into the ranking.
    ranked: Vec<HashMap<Group, (Group, Rank)>>,
    bytes: usize,
}

impl Contest {
    fn weight(((group, _), (score, item)): &(Group, Rank)) -> usize {
        COPIES * (OVERHEAD + group.len() + score.0.len() + item.len())
    }

    fn withdraw(&mut self, input: usize, key: &[u8], window: i64) {
        if let Some(old) = self.ranked[input].remove(&At(key, window)) {
            self.bytes -= Self::weight(&old);
            self.ranking.update(old, -1);
        }
    }

    fn admit(&mut self, input: usize) {
        for Candidate { group, rank, source } in self.shortlist.admit() {
            let (source, new) = ((source, group.1), (group, rank));
            self.bytes += Self::weight(&new);
            self.ranking.update(new.clone(), 1);
            self.ranked[input].insert(source, new);
        }
    }
}

impl View {
    pub(super) fn new(plan: &Plan, index: usize, limit: usize) -> Self {
        Self { plan: plan.clone(), index, lineages: None, contest: None, spare: SPARE, limit }
    }

    pub(super) fn forget_if_stale(&mut self, known: &BTreeMap<usize, Known>) {
        let lineages = self.plan.views[self.index].inputs.iter().map(|input| known[&input.store].lineage()).collect();
        if lineages != self.lineages {
            (self.lineages, self.contest) = (lineages, None);
        }
    }

    fn load(&self, known: &BTreeMap<usize, Known>) -> Result<Contest> {
        let ViewPlan { inputs, keep, .. } = &self.plan.views[self.index];
        let mut contest = Contest {
            shortlist: Shortlist::new(keep.saturating_add(self.spare)),
            ranking: Ranking::new(*keep, inputs.len() == 1),
            ranked: vec![HashMap::new(); inputs.len()],
            bytes: 0,
        };
        for (input, ViewInput { store, .. }) in inputs.iter().enumerate() {
            known[store].each_total(|total| self.offer(&mut contest, input, total))?;
            self.admit(&mut contest, input)?;
        }
        Ok(contest)
    }

    pub(super) fn take(&mut self, store: usize, changes: &Changes) -> Result<()> {
        let Some(mut contest) = self.contest.take() else { return Ok(()) };
        for (input, _) in self.plan.views[self.index].inputs.iter().enumerate().filter(|(_, it)| it.store == store) {
            changes.each(|change| {
                change.before().inspect(|old| contest.withdraw(input, old.key, old.window));
                change.after().map_or(Ok(()), |total| self.offer(&mut contest, input, total))
            })?;
            self.admit(&mut contest, input)?;
        }
        self.contest = Some(contest);
        Ok(())
    }

    fn offer(&self, Contest { shortlist, .. }: &mut Contest, input: usize, total: Cell<'_>) -> Result<()> {
        let rank_of = &self.plan.views[self.index].inputs[input].rank_of;
        if let Some((group, rank)) = self.call(total.key, || rank_of(total, shortlist))? {
            shortlist.offer(Candidate { group: (group, total.window), rank, source: total.key.to_vec() });
        }
        Ok(())
    }

    fn admit(&self, contest: &mut Contest, input: usize) -> Result<()> {
        contest.admit(input);
        let source = &self.plan.stores[self.plan.views[self.index].inputs[input].store];
        if contest.bytes > self.limit { Err(too_large(&source.name)) } else { Ok(()) }
    }

    /// The leaders of the groups in which they have changed or, if the view was made anew, of all.
    fn settle(&mut self, known: &BTreeMap<usize, Known>) -> Result<(BTreeMap<Group, Vec<Rank>>, bool)> {
        let keep = self.plan.views[self.index].keep;
        loop {
            let is_new = self.contest.is_none();
            let mut contest = self.contest.take().map_or_else(|| self.load(known), Ok)?;
            let leaders = contest.ranking.settle();
            if leaders.iter().all(|(group, leaders)| contest.shortlist.vouches_for(group, leaders, keep)) {
                self.contest = Some(contest);
                return Ok((leaders, is_new));
            }
            self.spare = self.spare.saturating_mul(SPARE);
        }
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
    pub(super) fn show(
        &mut self,
        known: &BTreeMap<usize, Known>,
        past: &Arc<dyn Past>,
        followed: &mut Followed,
    ) -> Result<()> {
        if self.lineages.is_none() {
            return Ok(());
        }
        let (leaders, is_new) = self.settle(known)?;
        let (ViewPlan { store, show, .. }, mut values) = (&self.plan.views[self.index], BTreeMap::new());
        for (group, ranks) in leaders {
            let mut encoded = Vec::new();
            if let Some(shown) = self.call(&group.0, || show(&ranks))?.filter(|_| !ranks.is_empty()) {
                value::encode(&shown, &mut encoded)?;
                value::check_size(&encoded, &self.plan.stores[*store].name, &group.0)?;
            }
            values.insert(group, encoded);
        }
        // Its store may hold anything.
        if is_new {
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
