//! Folds: offline runs that read the online cells in place of the input.

use std::sync::Arc;
use std::time::Duration;

use super::attempt::Attempt;
use super::range::Range;
use super::{Method, Offline, Site};
use crate::client::Layers;
use crate::codec::{Cell, Cells, value};
use crate::error::Result;
use crate::plan::Kind;
use crate::retry;
use crate::store::Bookmark;
use crate::time::{BatchId, Frontier};

const LOOK_EVERY: Duration = Duration::from_secs(2);

pub(super) async fn fold(attempt: &Attempt<'_>) -> Result<()> {
    each_folded(attempt, |totals| attempt.write(Arc::new([totals]))).await
}

/// Hands `each` the totals that the range's cells change, a page at a time.
pub(super) async fn each_folded<F: Future<Output = Result<()>>>(
    attempt: &Attempt<'_>,
    mut each: impl FnMut(Cells) -> F,
) -> Result<()> {
    let (Range { manifest, from, to, .. }, plan, place) = (&attempt.range, attempt.plan(), attempt.place());
    let layers =
        Layers { online: Some((manifest.online, *from..*to)), base: None, overlay: None, horizon: manifest.horizon() };
    let (mut next, summation) = (Some(Bookmark::default()), plan.summation());
    while let Some(after) = next {
        let page = retry::forever(|| layers.page(place, &summation, &after)).await?;
        let mut totals = page.cells;
        if let Some(snapshot) = &attempt.inherited {
            let known = Cells::unpack([&totals])?.into_iter().filter(|total| total.window <= snapshot.last_window);
            let wanted = Arc::new(known.map(|total| Cell { value: &[], ..total }).collect::<Cells>());
            let earlier = retry::forever(|| place.load(snapshot.base, Arc::clone(&wanted))).await?;
            totals = summation.merge(Cells::unpack([&earlier, &totals])?)?;
        }
        totals.iter().try_for_each(|total| total.and_then(|it| value::check_size(it.value, &plan.name, it.key)))?;
        each(totals).await?;
        next = page.through;
    }
    Ok(())
}

impl Site<'_> {
    /// Keeps reads short for users who never run offline.
    pub(in crate::engine) async fn keep_folding(&self) -> Result<()> {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            self.fold_piles().await;
        }
    }

    /// Folds, expires and sweeps. None of that changes a total by failing, so it does not stop the run.
    pub(in crate::engine) async fn fold_piles(&self) {
        for (store, plan) in self.plan.stores.iter().enumerate() {
            let folded = if plan.schema.from_history { Ok(()) } else { self.fold_pile(store).await };
            if let Err(error) = folded.and(self.expire(store).await) {
                tracing::warn!("store `{}` could not be folded: {error}", plan.name);
            }
        }
        if let Err(error) = self.sweep_boundaries().await {
            tracing::warn!("the ledger could not be swept: {error}");
        }
    }

    /// Folds all but the batches that are to be kept, once half as many again have piled up.
    async fn fold_pile(&self, store: usize) -> Result<()> {
        let (plan, head) = (&self.plan.stores[store], self.head().await?);
        // A join reads each of its batches for each key.
        let keep = if plan.kind == Kind::Buffer { 0 } else { self.settings.keep_batches };
        let Some(mark) = head.stores.get(&plan.name) else { return Ok(()) };
        let mut batches = retry::forever(|| self.store(store).0.written(mark.table)).await?.batches;
        let complete = head.complete(&plan.name, &plan.schema.batcher);
        batches.retain(|batch| complete.covers(*batch));
        if batches.len() <= keep.saturating_add(keep / 2) {
            return Ok(());
        }
        let to = Frontier(BatchId(batches[batches.len() - keep - 1].0 + 1));
        let manifest = self.settled_manifest(store, false).await?;
        let head = self.applied_head().await?;
        if to > manifest.frontier() {
            let range =
                Range::up_to(self, store, manifest, &head, to, false).await?.filter(|range| !range.has_rival(|_| true));
            super::cover(
                self,
                &head,
                range.into_iter().collect(),
                &Offline { method: Method::Fold, ..Offline::default() },
            )
            .await?;
        }
        Ok(())
    }
}
