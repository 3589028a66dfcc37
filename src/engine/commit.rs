//! Decide, then apply.
//!
//! An epoch's outputs go to the ledger, and one compare-and-set of the head commits them. Only then
//! are they applied, which can be repeated without harm. So recovery is a replay, and an old
//! instance can only repeat what was committed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::beams::Beams;
use super::ownership::Ownership;
use super::stores::{Stores, Target};
use crate::beam::Receipt;
use crate::error::{Error, Result};
use crate::ledger::{Attempt, Head, Ledger, Outputs, Writes};
use crate::plan::Plan;
use crate::retry;

/// How many epochs before the oldest pending one a crashed owner may have left unswept.
const UNSWEPT_AT_MOST: u64 = 64;

pub(super) struct Committer<'o> {
    pub ownership: &'o Ownership,
    /// In the plan's order.
    pub targets: Vec<Target>,
    /// An offline run that is owner for a moment leaves them alone.
    beams: Option<&'o Beams>,
    ledger_id: i64,
    applied: AtomicU64,
    swept: AtomicU64,
}

impl<'o> Committer<'o> {
    /// Brings the stores and beams up to the head that `ownership` has just claimed.
    pub(super) async fn recover(
        plan: &Plan,
        stores: &Stores,
        beams: Option<&'o Beams>,
        ownership: &'o Ownership,
    ) -> Result<Self> {
        let mut head = ownership.head().await;
        let targets = stores.adopt(plan, &mut head).await?;
        if let Some(beams) = beams {
            beams.adopt(plan, &mut head).await?;
        }
        let swept = head.settled_epoch().saturating_sub(UNSWEPT_AT_MOST).into();
        let committer = Self { ownership, targets, beams, ledger_id: head.ledger, applied: head.epoch.into(), swept };

        for attempt in &head.pending {
            let outputs = retry::forever(|| Outputs::read(&*ownership.ledger, *attempt)).await;
            // The outputs are also gone if a later owner has swept them.
            committer.apply(attempt.epoch, &committer.as_owner(outputs).await?).await?;
        }
        for Target { name, store, table } in &committer.targets {
            let (written, due) = (retry::forever(|| store.written(*table)).await?.epoch, head.stores[name].epoch);
            if written < due {
                return Err(Error::Mismatch(format!(
                    "store `{name}` is at epoch {written}, behind the {due} that was applied to it: it has lost writes. \
                     Restore it and the ledger from one backup, or start afresh with another --deployment"
                )));
            }
        }
        if let Some(beams) = beams {
            beams.begin(&head).await?;
        }
        ownership
            .update(|ours| (ours.stores, ours.beams, ours.pending) = (head.stores, head.beams, Vec::new()), None)
            .await?;
        committer.applied.store(head.epoch, SeqCst);
        Ok(committer)
    }

    /// Passes on `outcome`, unless it is a failure that comes from having been superseded.
    async fn as_owner<T>(&self, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() {
            self.ownership.update(|_| {}, None).await?;
        }
        outcome
    }

    /// Commits an epoch, along with what `change` does to the head. Returns whether the outputs have
    /// yet to be applied.
    pub(super) async fn decide(&self, epoch: u64, outputs: &Outputs, change: impl FnOnce(&mut Head)) -> Result<bool> {
        let (mut attempt, mut writes) = (None, None);
        if self.ownership.transactional.is_some() {
            let cells =
                outputs.cells.iter().map(|(name, cells)| Ok((find(&self.targets, name)?.table, Arc::clone(cells))));
            writes = Some(Writes { epoch, entries: outputs.entries()?, cells: cells.collect::<Result<_>>()? });
        } else if !outputs.is_empty() {
            let (fresh, chunks) = outputs.attempt(epoch)?;
            retry::forever(|| self.ownership.ledger.put(&chunks)).await?;
            attempt = Some(fresh);
        }
        let commit = |head: &mut Head| {
            self.forget_applied(head);
            head.pending.extend(attempt.map(|attempt| Attempt { watermark_before: head.watermark, ..attempt }));
            change(head);
            head.epoch = epoch;

            for (name, _) in &outputs.cells {
                head.stores.entry(name.clone()).and_modify(|mark| mark.epoch = epoch);
            }
            for (name, _) in &outputs.messages {
                head.beams.entry(name.clone()).and_modify(|mark| mark.epoch = epoch);
            }
        };
        self.ownership.update(commit, writes).await?;
        Ok(attempt.is_some())
    }

    /// Applies a committed epoch. Epochs must be applied in order.
    pub(super) async fn apply(&self, epoch: u64, outputs: &Outputs) -> Result<()> {
        let none = Beams::default();
        let beams = self.beams.unwrap_or(&none).apply(Receipt { writer: self.ledger_id, epoch }, &outputs.messages);
        futures::try_join!(apply(&*self.ownership.ledger, &self.targets, epoch, outputs), beams)?;
        self.applied.store(epoch, SeqCst);
        Ok(())
    }

    pub(super) fn applied(&self) -> u64 {
        self.applied.load(SeqCst)
    }

    fn forget_applied(&self, head: &mut Head) {
        head.pending.retain(|attempt| attempt.epoch > self.applied.load(SeqCst));
    }

    /// Takes applied epochs off the head if no commit has, and deletes the outputs that can no
    /// longer be needed or win.
    pub(super) async fn tidy(&self) -> Result<()> {
        let mut head = self.ownership.head().await;
        if head.pending.last().is_some_and(|last| last.epoch <= self.applied.load(SeqCst)) {
            self.ownership.update(|head| self.forget_applied(head), None).await?;
            head = self.ownership.head().await;
        }
        let settled = head.settled_epoch();
        if self.ownership.transactional.is_none() {
            let shelves: Vec<String> = (self.swept.load(SeqCst) + 1..=settled).map(Attempt::shelf).collect();
            let clear = |shelf| retry::forever(move || self.ownership.ledger.clear(shelf));
            futures::future::try_join_all(shelves.iter().map(String::as_str).map(clear)).await?;
        }
        self.swept.store(settled, SeqCst);
        Ok(())
    }
}

/// Writes a committed epoch to the stores and the ledger.
pub(super) async fn apply(ledger: &dyn Ledger, targets: &[Target], epoch: u64, outputs: &Outputs) -> Result<()> {
    let mut writes = Vec::new();
    for (name, cells) in &outputs.cells {
        let Target { store, table, .. } = find(targets, name)?;
        writes.push(retry::forever(move || store.write(*table, epoch, Arc::clone(cells))));
    }
    let entries = outputs.entries()?;
    let put = retry::forever(|| async { if entries.is_empty() { Ok(()) } else { ledger.put(&entries).await } });
    futures::try_join!(futures::future::try_join_all(writes), put).map(drop)
}

fn find<'t>(targets: &'t [Target], name: &str) -> Result<&'t Target> {
    targets.iter().find(|target| target.name == name).ok_or_else(|| {
        Error::Mismatch(format!(
            "store `{name}` has committed writes waiting; run the topology with it once more before removing it"
        ))
    })
}
