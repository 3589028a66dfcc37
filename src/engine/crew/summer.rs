//! One worker's summers: partial sums of the keys that it owns go in, and absolute values come out.

use std::sync::Arc;

use super::worker::Shared;
use crate::codec::Cells;
use crate::engine::stores::Target;
use crate::error::{Error, Result};
use crate::plan::Cache;
use crate::retry;

pub(super) struct Summer {
    shared: Arc<Shared>,
    /// In the plan's order of stores.
    caches: Vec<Box<dyn Cache>>,
    /// The last epoch that changed a cell in the caches' old generations.
    aged_at: u64,
}

impl Summer {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        let caches = shared.job.plan.stores.iter().map(|store| store.cache(shared.job.written_through)).collect();
        Self { shared: Arc::clone(shared), caches, aged_at: 0 }
    }

    /// Sums an epoch, given each worker's partial sums by store. Returns the changed cells by
    /// store, and their number.
    pub(super) fn sum(&mut self, epoch: u64, partials: Vec<Vec<Cells>>) -> Result<(Vec<Cells>, usize)> {
        // A cell stays until its epoch is applied, so the store is right about every cell that is not here.
        let full = self.caches.iter().map(|cache| cache.young_bytes()).sum::<usize>() >= self.shared.budget / 2;
        if full && self.aged_at <= self.shared.control.applied() {
            self.caches.iter_mut().for_each(|cache| cache.age());
            self.aged_at = epoch - 1;
        }
        let mut missing = vec![Cells::default(); self.caches.len()];
        for by_store in partials {
            for ((cache, missing), deltas) in self.caches.iter_mut().zip(&mut missing).zip(by_store) {
                cache.add(&deltas, missing)?;
            }
        }
        let (stored, mut count) = (self.load(missing)?, 0);
        let finish = |(cache, stored): (&mut Box<dyn Cache>, Cells)| {
            cache.restore(&stored)?;
            cache.finish().map(|(cells, changed)| {
                count += changed;
                cells
            })
        };
        Ok((self.caches.iter_mut().zip(stored).map(finish).collect::<Result<_>>()?, count))
    }

    fn load(&self, missing: Vec<Cells>) -> Result<Vec<Cells>> {
        if missing.iter().all(Cells::is_empty) {
            return Ok(missing);
        }
        let load = |(Target { store, table, .. }, wanted): (Target, Cells)| async move {
            let wanted = Arc::new(wanted);
            if wanted.is_empty() {
                Ok(Cells::default())
            } else {
                retry::forever(|| store.load(table, Arc::clone(&wanted))).await
            }
        };
        let loads = futures::future::try_join_all(self.shared.job.state.iter().cloned().zip(missing).map(load));
        let loads = self.shared.runtime.spawn(self.shared.control.aborted.clone().run_until_cancelled_owned(loads));
        self.shared.runtime.block_on(loads).ok().flatten().unwrap_or_else(|| Err(Error::worker("the run has ended")))
    }
}
