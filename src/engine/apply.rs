//! Writing committed epochs to the stores and the ledger. Anyone may, any number of times.
//!
//! A server that crashes may lose its last writes, and the next epoch would cover up the hole. So an
//! epoch goes only to a store that has the one before. Nothing here waits for a server that is down:
//! callers start over, so that this is checked again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use futures::future::try_join_all;

use crate::error::{Error, Result};
use crate::ledger::{Head, Ledger, Outputs};
use crate::store::{Store, Table};

/// A table that a store's cells are written to.
#[derive(Clone)]
pub(super) struct Target {
    pub name: String,
    pub store: Arc<dyn Store>,
    pub table: Table,
}

impl Target {
    /// Refuses a store that lacks the epoch `due`, which has been applied to it.
    async fn check_has(&self, due: u64) -> Result<()> {
        match self.store.epochs(self.table).await?.whole {
            whole if whole < due => Err(Error::Mismatch(format!(
                "store `{}` is at epoch {whole}, behind the {due} that was applied to it: it has lost writes. \
                 Restore it and the ledger from one backup, or start afresh with another --deployment",
                self.name
            ))),
            _ => Ok(()),
        }
    }
}

pub(super) struct Applier {
    pub ledger: Arc<dyn Ledger>,
    /// In the plan's order.
    pub targets: Vec<Target>,
    /// The last epoch that is known to have been applied everywhere, beams included.
    pub applied: AtomicU64,
}

impl Applier {
    pub(super) fn new(ledger: &Arc<dyn Ledger>, targets: Vec<Target>, head: &Head) -> Self {
        Self { ledger: Arc::clone(ledger), targets, applied: head.settled_epoch().into() }
    }

    pub(super) fn target(&self, name: &str) -> Result<&Target> {
        self.targets.iter().find(|target| target.name == name).ok_or_else(|| {
            Error::Mismatch(format!(
                "store `{name}` has committed writes waiting; run the topology with it once more before removing it"
            ))
        })
    }

    pub(super) async fn apply(&self, epoch: u64, outputs: &Outputs) -> Result<()> {
        let (mut checks, mut writes) = (Vec::new(), Vec::new());
        for (name, cells) in &outputs.cells {
            let target = self.target(name)?;
            checks.extend(outputs.follows.get(name).map(|due| target.check_has(*due)));
            writes.push(async move { target.store.write(target.table, epoch, Arc::clone(cells)).await });
        }
        try_join_all(checks).await?;
        let entries = outputs.entries()?;
        if !entries.is_empty() {
            self.ledger.put(&entries).await?;
        }
        try_join_all(writes).await.map(drop)
    }

    /// Writes again the epochs that have been applied, but are still pending in `head`.
    pub(super) async fn repeat(&self, head: &Head) -> Result<()> {
        for attempt in head.pending.iter().filter(|attempt| attempt.epoch <= self.applied.load(SeqCst)) {
            self.apply(attempt.epoch, &Outputs::read(&*self.ledger, *attempt).await?).await?;
        }
        Ok(())
    }

    /// Refuses a store that lacks its last epoch in `head`, if that is no later than `applied`.
    pub(super) async fn check_not_behind(&self, head: &Head, applied: u64) -> Result<()> {
        let due = |target: &Target| head.stores.get(&target.name).map(|mark| mark.epoch).filter(|due| *due <= applied);
        try_join_all(self.targets.iter().filter_map(|target| Some(target.check_has(due(target)?)))).await.map(drop)
    }
}
