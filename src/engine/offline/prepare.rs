//! Brings a deployment to where an offline run can begin, as its owner if need be.

use std::sync::Arc;

use super::{Method, Offline, attempt};
use crate::engine::apply::{Applier, Target};
use crate::engine::commit::Committer;
use crate::engine::cuts::{self, Request};
use crate::engine::site::Site;
use crate::error::{Error, Result};
use crate::ledger::{Head, Outputs};
use crate::register::Certainty;
use crate::retry;
use crate::settings::Place;
use crate::store::{Manifest, Store};

/// What an offline run does as owner.
pub(super) enum Chore<'c> {
    Change(&'c (dyn Fn(&mut Head) + Sync)),
    RefreshViews,
}

impl Site<'_> {
    /// Creates new stores and, for a rebuild, has the open batches closed so that it covers them
    /// too. Returns whether a dry run should act as if they had been.
    pub(super) async fn prepare(&self, request: &Offline, stores: &[usize]) -> Result<bool> {
        let head =
            if request.has_history() { self.find_head().await?.unwrap_or_else(Head::new) } else { self.head().await? };
        let closing = request.method == Method::Rebuild && request.until.is_none();
        if request.dry_run {
            return Ok(closing);
        }
        if stores.iter().any(|store| !head.stores.contains_key(&self.plan.stores[*store].name)) {
            self.as_owner(Chore::Change(&|_| {})).await?;
        }
        if closing {
            self.close_batches(stores).await?;
        }
        Ok(false)
    }

    /// Recovers as a run would and does `work`, unless a run may be alive. Says whether it did.
    pub(super) async fn as_owner(&self, work: Chore<'_>) -> Result<bool> {
        let Some(ownership) = self.claim(false, false).await? else { return Ok(false) };
        let work = async {
            let committer = Committer::recover(self.plan, &self.stores, None, &ownership).await?;
            match work {
                Chore::Change(change) => ownership.update(change, None).await,
                Chore::RefreshViews => self.refresh_views(&committer).await,
            }
        };
        ownership.release(ownership.keep(Box::pin(work)).await).await.map(|()| true)
    }

    pub(super) async fn close_batches(&self, stores: &[usize]) -> Result<()> {
        let mut request = Request::default();
        for &store in stores {
            request.0.push((self.store(store).1.into(), self.manifest(store, Certainty::Settled).await?.frontier()));
        }
        let cut = |head: &mut Head| {
            for (&store, (name, published)) in stores.iter().zip(&request.0) {
                cuts::next_floor(head, &self.plan.stores[store])
                    .into_iter()
                    .for_each(|floor| cuts::note(head, name, floor, *published));
            }
        };
        let mut sent = None;
        while !self.as_owner(Chore::Change(&cut)).await? {
            let head = self.head().await?;
            match sent {
                Some(number) if head.cut_request >= number => break,
                _ if !head.has_live_owner() && head.owner.is_some() => {
                    tracing::warn!(
                        "the last run is silent, so its open batches are left out; `run` again, then repeat this"
                    );
                    break;
                }
                None => {
                    tracing::info!("waiting for the run to close its open batches");
                    sent = Some(request.send(&**self.ledger(), &head).await?);
                }
                Some(_) => tokio::time::sleep(std::time::Duration::from_millis(50)).await,
            }
        }
        Ok(())
    }

    /// The head, with all of its epochs applied. Anyone may apply what has been committed.
    pub(super) async fn applied_head(&self) -> Result<Head> {
        retry::together(|_| self.apply_head()).await
    }

    async fn apply_head(&self) -> Result<Head> {
        let head = self.head().await?;
        let target = |(plan, (_, store)): (&crate::plan::StorePlan, &(Place, Arc<dyn Store>))| {
            Some(Target {
                name: plan.name.clone(),
                store: Arc::clone(store),
                table: head.stores.get(&plan.name)?.table,
            })
        };
        let targets = self.plan.stores.iter().zip(&self.stores.places).filter_map(target).collect();
        let applier = Applier::new(self.ledger(), targets, &head);
        for attempt in &head.pending {
            match Outputs::read(&**self.ledger(), *attempt).await {
                Ok(outputs) => applier.apply(attempt.epoch, &outputs).await?,
                Err(_) if self.head().await?.settled_epoch() >= attempt.epoch => {}
                Err(error) => return Err(error),
            }
        }
        applier.check_not_behind(&head, head.epoch).await?;
        Ok(head)
    }

    /// The manifest, once whatever the last publication left undone has been done.
    pub(super) async fn settled_manifest(&self, store: usize, untouched: bool) -> Result<Manifest> {
        let (manifest, code) = (self.manifest(store, Certainty::Settled).await?, &self.plan.stores[store].schema);
        if (&manifest.schema.value, &manifest.schema.batcher) != (&code.value, &code.batcher) {
            let name = self.store(store).1;
            return Err(Error::Mismatch(format!(
                "store `{name}` has changed in this code; `run` this code before going offline with it"
            )));
        }
        if untouched { Ok(manifest) } else { attempt::settle(self, store, manifest).await }
    }
}
