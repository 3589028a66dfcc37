//! One worker's summers: partial sums of the keys that it owns go in, and absolute values come out.

use std::sync::Arc;

use super::Summing;
use super::worker::Shared;
use crate::codec::Cells;

use crate::error::Result;
use crate::metrics::Summed;
use crate::plan::{Cache, StorePlan, Uncached};
use crate::retry;

pub(super) struct Summer {
    shared: Arc<Shared>,
    /// In the plan's order of stores.
    caches: Vec<Box<dyn Cache>>,
    /// The last epoch that changed a cell in the caches' old generations.
    aged_at: u64,
    has_evicted: bool,
}

impl Summer {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        let cache = |(store, summing): (&StorePlan, &Option<Summing>)| {
            store.cache(summing.as_ref().map_or(Uncached::online(None), |summing| summing.uncached.clone()))
        };
        let caches = shared.job.plan.stores.iter().zip(&shared.job.task.stores).map(cache).collect();
        Self { shared: Arc::clone(shared), caches, aged_at: 0, has_evicted: false }
    }

    /// Sums an epoch, given each worker's partial sums by store. Returns the changed cells by
    /// store, and their figures.
    pub(super) fn sum(&mut self, epoch: u64, partials: Vec<Vec<Cells>>) -> Result<(Vec<Cells>, Vec<Summed>)> {
        // A cell stays until its epoch is applied, so the store is right about every cell that is not here.
        let full = self.caches.iter().map(|cache| cache.young_bytes()).sum::<usize>() >= self.shared.budget / 2;
        if full && self.aged_at <= self.shared.control.applied() {
            self.caches.iter_mut().for_each(|cache| cache.age());
            (self.has_evicted, self.aged_at) = (self.aged_at > 0, epoch - 1);
        }
        let mut missing = vec![Cells::default(); self.caches.len()];
        for by_store in partials {
            for ((cache, missing), deltas) in self.caches.iter_mut().zip(&mut missing).zip(by_store) {
                cache.add(&deltas, missing)?;
            }
        }
        let misses: Vec<usize> = missing.iter().map(|cells| cells.iter().count()).collect();
        for (store, stored) in self.load(missing)? {
            self.caches[store].restore(&stored)?;
        }
        let (cells, counts): (_, Vec<usize>) =
            self.caches.iter_mut().map(|cache| cache.finish()).collect::<Result<_>>()?;
        let summed = |(cells, misses)| Summed { pairs: 0, cells: cells as u64, misses: misses as u64 };
        Ok((cells, counts.into_iter().zip(misses).map(summed).collect()))
    }

    /// What the stores have of the `missing` cells, with a job's own writes ahead of its base.
    fn load(&self, missing: Vec<Cells>) -> Result<Vec<(usize, Cells)>> {
        let mut loads = Vec::new();
        for (index, (summing, wanted)) in self.shared.job.task.stores.iter().zip(missing).enumerate() {
            let Some(Summing { table, base, .. }) = summing.as_ref().filter(|_| !wanted.is_empty()) else { continue };
            let (wanted, own) = (Arc::new(wanted), (base.is_none() || self.has_evicted).then_some(*table));
            for table in own.into_iter().chain(*base) {
                let (store, wanted) = (Arc::clone(&self.shared.job.places[index]), Arc::clone(&wanted));
                loads
                    .push(async move { Ok((index, retry::forever(|| store.load(table, Arc::clone(&wanted))).await?)) });
            }
        }
        if loads.is_empty() {
            return Ok(Vec::new());
        }
        self.shared.job.outside.waiter.wait(futures::future::try_join_all(loads))
    }
}
