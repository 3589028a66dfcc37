//! A deployment's ledger and stores, as an offline run uses them.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use super::{Method, Offline, attempt};
use crate::connectors::{self, Access, Database, Databases};
use crate::engine::apply::{Applier, Target};
use crate::engine::commit::Committer;
use crate::engine::cuts::{self, Request};
use crate::engine::ownership::Ownership;
use crate::engine::stores::Stores;
use crate::error::{Error, Result};
use crate::ledger::{Head, Ledger, Outputs};
use crate::metrics::Metrics;
use crate::plan::Plan;
use crate::register::Certainty;
use crate::retry;
use crate::settings::{Place, Settings};
use crate::store::{Manifest, Store};

pub(in crate::engine) struct Site<'s> {
    pub plan: &'s Plan,
    pub settings: &'s Settings,
    pub metrics: &'s Metrics,
    pub stores: Stores,
    /// The hour before which this run has swept the boundaries.
    pub swept_hour: AtomicI64,
    ledger_place: Place,
    database: Database,
}

/// What an offline run does as owner.
pub(super) enum Chore<'c> {
    Change(&'c (dyn Fn(&mut Head) + Sync)),
    RefreshViews,
}

impl<'s> Site<'s> {
    /// Opens the places, and refuses a plan that does not fit what is deployed there.
    pub(in crate::engine) async fn open(
        plan: &'s Plan,
        settings: &'s Settings,
        metrics: &'s Metrics,
        databases: &Databases,
        access: Access,
    ) -> Result<Self> {
        let ledger_place = settings.place_of_ledger(plan.stores.iter().map(|store| store.name.as_str()))?;
        let database = databases.open(&ledger_place, settings, access).await?;
        let stores = Stores::open(plan, settings, databases, &ledger_place, access).await?;
        stores.check(plan, &*database.ledger).await?;
        Ok(Self { plan, settings, metrics, stores, swept_hour: i64::MIN.into(), ledger_place, database })
    }

    pub(in crate::engine) fn ledger(&self) -> &Arc<dyn Ledger> {
        &self.database.ledger
    }

    pub(in crate::engine) fn store(&self, store: usize) -> (&dyn Store, &str) {
        (&*self.stores.places[store].1, &self.plan.stores[store].name)
    }

    /// Takes the deployment over. If it has an owner, this stands by or else returns `None`.
    pub(in crate::engine) async fn claim(&self, stand_by: bool, has_beams: bool) -> Result<Option<Ownership>> {
        let transactional = self.database.transactional.clone().filter(|_| self.stores.all_with_ledger && !has_beams);
        Ownership::claim(Arc::clone(self.ledger()), transactional, stand_by).await
    }

    pub(in crate::engine) async fn find_head(&self) -> Result<Option<Head>> {
        Ok(retry::forever(|| Head::read(&**self.ledger(), Certainty::Acknowledged)).await?.map(|head| head.value))
    }

    pub(in crate::engine) async fn head(&self) -> Result<Head> {
        self.find_head().await?.ok_or_else(|| connectors::never_run(&self.settings.deployment, &self.ledger_place))
    }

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
            request.0.push((self.store(store).1.into(), self.manifest(store).await?.frontier()));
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

    pub(super) async fn manifest(&self, store: usize) -> Result<Manifest> {
        let (place, name) = self.store(store);
        Ok(retry::forever(|| Manifest::current(place, name, Certainty::Settled)).await?.value)
    }

    /// The manifest, once whatever the last publication left undone has been done.
    pub(super) async fn settled_manifest(&self, store: usize, untouched: bool) -> Result<Manifest> {
        let (manifest, code) = (self.manifest(store).await?, &self.plan.stores[store].schema);
        if (&manifest.schema.value, &manifest.schema.batcher) != (&code.value, &code.batcher) {
            let name = self.store(store).1;
            return Err(Error::Mismatch(format!(
                "store `{name}` has changed in this code; `run` this code before going offline with it"
            )));
        }
        if untouched { Ok(manifest) } else { attempt::settle(self, store, manifest).await }
    }
}
