//! Decide, then apply.
//!
//! An epoch's outputs go to the ledger, and one compare-and-set of the head commits them. Only then
//! are they applied, which can be repeated without harm. So recovery is a replay, and an old
//! instance can only repeat what was committed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::apply::Applier;
use super::beams::Beams;
use super::ownership::Ownership;
use super::stores::Stores;
use crate::beam::Receipt;
use crate::error::Result;
use crate::ledger::{Attempt, Head, Outputs, Writes};
use crate::plan::Plan;
use crate::retry;

/// How many epochs before the oldest pending one a crashed owner may have left unswept.
const UNSWEPT_AT_MOST: u64 = 64;

pub(super) struct Committer<'o> {
    pub ownership: &'o Ownership,
    pub applier: Arc<Applier>,
    /// An offline run that is owner for a moment leaves them alone.
    beams: Option<&'o Beams>,
    ledger_id: i64,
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
        let recovered = Self::catch_up(plan, stores, beams, ownership).await;
        // A later owner sweeps our outputs and leaves the stores and beams ahead of us, which is no damage.
        if recovered.is_err() {
            ownership.update(|_| {}, None).await?;
        }
        recovered
    }

    async fn catch_up(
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
        let applier =
            Arc::clone(ownership.applier.get_or_init(|| Applier::new(&ownership.ledger, targets, &head).into()));
        let swept = head.settled_epoch().saturating_sub(UNSWEPT_AT_MOST).into();
        let committer = Self { ownership, applier, beams, ledger_id: head.ledger, swept };

        for attempt in &head.pending {
            let outputs = retry::forever(|| Outputs::read(&*ownership.ledger, *attempt)).await?;
            committer.apply(attempt.epoch, &outputs).await?;
        }
        ownership.relying_on_head(|| committer.applier.check_not_behind(&head, head.epoch)).await?;
        if let Some(beams) = beams {
            beams.begin(&head).await?;
        }
        ownership
            .update(|ours| (ours.stores, ours.beams, ours.pending) = (head.stores, head.beams, Vec::new()), None)
            .await?;
        committer.applier.applied.store(head.epoch, SeqCst);
        Ok(committer)
    }

    /// Commits an epoch, along with what `change` does to the head. Returns whether the outputs have
    /// yet to be applied.
    pub(super) async fn decide(
        &self,
        epoch: u64,
        outputs: &mut Outputs,
        change: impl FnOnce(&mut Head, &Outputs),
    ) -> Result<bool> {
        let (mut attempt, mut writes) = (None, None);
        if self.ownership.transactional.is_some() {
            let cells =
                outputs.cells.iter().map(|(name, cells)| Ok((self.applier.target(name)?.table, Arc::clone(cells))));
            writes = Some(Writes { epoch, entries: outputs.entries()?, cells: cells.collect::<Result<_>>()? });
        } else if !outputs.is_empty() {
            let marks = self.ownership.head().await.stores;
            outputs.follows = marks.into_iter().map(|(name, mark)| (name, mark.epoch)).collect();
            let (fresh, chunks) = outputs.attempt(epoch)?;
            retry::forever(|| self.ownership.ledger.put(&chunks)).await?;
            attempt = Some(fresh);
        }
        let commit = |head: &mut Head| {
            self.forget_applied(head);
            head.pending.extend(attempt.map(|attempt| Attempt { watermark_before: head.watermark, ..attempt }));
            change(head, outputs);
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
        futures::try_join!(self.ownership.relying_on_head(|| self.applier.apply(epoch, outputs)), beams)?;
        self.applier.applied.store(epoch, SeqCst);
        Ok(())
    }

    pub(super) fn applied(&self) -> u64 {
        self.applier.applied.load(SeqCst)
    }

    /// Notices a store that has lost writes while nothing is being applied to it.
    pub(super) async fn check_stores(&self) -> Result<()> {
        let head = self.ownership.head().await;
        self.ownership.relying_on_head(|| self.applier.check_not_behind(&head, head.settled_epoch())).await
    }

    fn forget_applied(&self, head: &mut Head) {
        head.pending.retain(|attempt| attempt.epoch > self.applied());
    }

    /// Takes applied epochs off the head if no commit has, and deletes the outputs that can no
    /// longer be needed or win.
    pub(super) async fn tidy(&self) -> Result<()> {
        let mut head = self.ownership.head().await;
        if head.pending.last().is_some_and(|last| last.epoch <= self.applied()) {
            self.ownership.update(|head| self.forget_applied(head), None).await?;
            head = self.ownership.head().await;
        }
        let settled = head.settled_epoch();
        if self.ownership.transactional.is_none() {
            let shelves: Vec<String> = (self.swept.load(SeqCst) + 1..=settled).map(Attempt::shelf).collect();
            let clear =
                || futures::future::try_join_all(shelves.iter().map(|shelf| self.ownership.ledger.clear(shelf)));
            self.ownership.relying_on_head(|| async { clear().await.map(drop) }).await?;
        }
        self.swept.store(settled, SeqCst);
        Ok(())
    }
}
