//! Which batches of a store an offline run covers, and which records those are.

use super::{Covered, Method, Offline, Site};
use crate::engine::cuts;
use crate::error::{Error, Result};
use crate::ledger::{Boundary, Head, Owner};
use crate::plan::{Needs, Plan};
use crate::retry;
use crate::store::{self, Manifest, Mark};
use crate::time::{BatchId, Frontier, Time};

#[derive(Clone)]
pub(super) struct Range {
    /// The store's place in the plan.
    pub store: usize,
    /// As it was when the range was chosen.
    pub manifest: Manifest,
    pub from: Frontier,
    pub to: Frontier,
    /// Where the records begin and end, by position number. File history has no positions.
    pub marks: Vec<(Mark, Mark)>,
    /// The online batches that are to be dropped.
    pub batches: Vec<BatchId>,
}

impl Range {
    /// `None` if there is nothing to do. With `closing`, the open batches count as closed.
    pub(super) async fn of(
        site: &Site<'_>,
        store: usize,
        manifest: Manifest,
        head: &Head,
        request: &Offline,
        closing: bool,
    ) -> Result<Option<Self>> {
        let (plan, published, mut head) = (&site.plan.stores[store], manifest.frontier(), head.clone());
        if let Some(floor) = cuts::next_floor(&head, plan).filter(|_| closing) {
            cuts::note(&mut head, &plan.name, floor, published);
        }
        let until = request.until.map_or(Frontier::END, |time| Frontier(plan.schema.batcher.batch_of(time)));
        let to = if request.has_history() { until } else { until.min(head.complete(&plan.name, &plan.schema.batcher)) };
        // The cells of a new store after a new join lack pairs, so none of them may stay.
        let lacks_pairs = manifest.incomplete.is_some() && site.plan.needs_of(plan) == Needs::AllRecords;
        let is_cut =
            || head.stores.get(&plan.name).and_then(|mark| mark.cuts.last()).is_some_and(|cut| cut.floor <= to);
        match request.method {
            Method::Rebuild if lacks_pairs && (request.until.is_some() || !is_cut()) => Err(Error::Usage(format!(
                "store `{}` comes after a join, so its first rebuild must cover all that has been read; leave out \
                 --until, and `run` first if the last run crashed",
                plan.name
            ))),
            Method::Rebuild => Self::up_to(site, store, manifest, &head, to.max(published), true).await,
            _ if to <= published => Ok(None),
            _ => Self::up_to(site, store, manifest, &head, to, false).await,
        }
    }

    /// The range that ends at `to`, whose batches must be complete in `head`.
    pub(super) async fn up_to(
        site: &Site<'_>,
        store: usize,
        manifest: Manifest,
        head: &Head,
        to: Frontier,
        rebuilds: bool,
    ) -> Result<Option<Self>> {
        let range = Self::covering(site, store, manifest, head, to, rebuilds).await?;
        Ok((range.records() != Some(0) || !range.batches.is_empty()).then_some(range))
    }

    /// Like `up_to`, even if it is empty.
    pub(super) async fn covering(
        site: &Site<'_>,
        store: usize,
        manifest: Manifest,
        head: &Head,
        to: Frontier,
        rebuilds: bool,
    ) -> Result<Self> {
        let (plan, place) = (&site.plan.stores[store], site.store(store).0);
        let mut batches = retry::forever(|| place.written(manifest.online)).await?.batches;
        batches.retain(|batch| to.covers(*batch) && !manifest.frontier().covers(*batch));
        let mut marks = Vec::new();
        if !plan.schema.from_history {
            let reached = manifest.snapshot.as_ref().map_or(&manifest.began, |snapshot| &snapshot.reached);
            let first = if plan.starts_now { &manifest.began[..] } else { &[] };
            for (position, end) in boundaries(site, store, head, to).await?.into_iter().enumerate() {
                // What came before the store began is in no cell, so a rebuild can always take it.
                let end = end.max(head.mark_among(reached, position));
                let feeds = plan.spouts.contains(&head.positions[position].spout);
                marks.push((
                    if feeds { head.mark_among(if rebuilds { first } else { reached }, position) } else { end },
                    end,
                ));
            }
        }
        let from = if rebuilds { Frontier::START } else { manifest.frontier() };
        Ok(Self { store, from, to, marks, batches, manifest })
    }

    /// Whether the ledger still says what it did when the range was chosen.
    pub(super) async fn still_holds(&self, site: &Site<'_>) -> Result<bool> {
        let plan = &site.plan.stores[self.store];
        if plan.schema.from_history {
            return Ok(true);
        }
        let head = site.applied_head().await?;
        let complete = head.complete(&plan.name, &plan.schema.batcher).max(self.manifest.frontier());
        let now = Self::covering(site, self.store, self.manifest.clone(), &head, self.to, false).await?.marks;
        let ends_alike =
            now.len() >= self.marks.len() && now.iter().zip(&self.marks).all(|(now, then)| now.1 == then.1);
        Ok(self.to <= complete && ends_alike)
    }

    fn records(&self) -> Option<u64> {
        (!self.manifest.schema.from_history)
            .then(|| self.marks.iter().map(|(start, end)| end.records - start.records).sum())
    }

    /// Whether one pass over the input serves both.
    pub(super) fn shares_input_with(&self, other: &Range, plan: &Plan) -> bool {
        let (ours, theirs) = (&plan.stores[self.store], &plan.stores[other.store]);
        let same_batches = || (&ours.schema.batcher, self.from) == (&theirs.schema.batcher, other.from);
        ours.spouts == theirs.spouts && self.marks == other.marks && (!ours.schema.from_history || same_batches())
    }

    /// Whether another run is at work on the store.
    pub(super) fn has_rival(&self, counts: impl Fn(&store::Attempt) -> bool) -> bool {
        self.manifest.attempts.iter().any(|rival| Owner::is_recent(rival.seen) && counts(rival))
    }

    pub(super) fn describe(&self, plan: &Plan) -> Covered {
        let store = &plan.stores[self.store];
        Covered {
            store: store.name.clone(),
            frontier: self.to,
            until: Some(store.schema.batcher.start_of(self.to.0)).filter(|time| *time != Time::MAX),
            dropped_batches: self.batches.len(),
            records: self.records(),
            new_dead_letters: 0,
            changes: None,
            keeps_totals: false,
        }
    }
}

/// Where each position left the batches below `frontier`.
async fn boundaries(site: &Site<'_>, store: usize, head: &Head, frontier: Frontier) -> Result<Vec<Mark>> {
    let plan = &site.plan.stores[store];
    let time = plan.schema.batcher.start_of(frontier.0);
    let cut = head.stores.get(&plan.name).and_then(|mark| mark.cuts.iter().find(|cut| cut.floor >= frontier));
    let find = async |position: usize| {
        let crossed = match time {
            // The first boundary may have been swept.
            Time::MIN => Some(head.positions[position].first_mark()),
            _ => retry::forever(|| Boundary::find(&**site.ledger(), Boundary::BATCHES, position, time)).await?,
        };
        // A partition that is no longer read has not crossed, and never will.
        let ends = [crossed, cut.map(|cut| head.mark_among(&cut.marks, position))];
        Ok((position, ends.into_iter().flatten().fold(head.positions[position].mark(), Mark::min)))
    };
    let mut found = retry::concurrently((0..head.positions.len()).map(find).collect()).await?;
    found.sort_unstable();
    Ok(found.into_iter().map(|(_, mark)| mark).collect())
}
