//! A deployment's ledger and stores, opened for a run, an offline run or a repair.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use super::ownership::Ownership;
use super::stores::Stores;
use crate::connectors::{self, Access, Database, Databases};
use crate::error::Result;
use crate::ledger::{Head, Ledger};
use crate::metrics::Metrics;
use crate::plan::Plan;
use crate::register::Certainty;
use crate::retry;
use crate::settings::{Place, Settings};
use crate::store::{Manifest, Store};

pub(super) struct Site<'s> {
    pub plan: &'s Plan,
    pub settings: &'s Settings,
    pub metrics: &'s Metrics,
    pub stores: Stores,
    /// The hour before which this run has swept the boundaries.
    pub swept_hour: AtomicI64,
    ledger_place: Place,
    database: Database,
}

impl<'s> Site<'s> {
    /// Opens the places, and refuses a plan that does not fit what is deployed there.
    pub(super) async fn open(
        plan: &'s Plan,
        settings: &'s Settings,
        metrics: &'s Metrics,
        databases: &Databases,
        access: Access,
    ) -> Result<Self> {
        let ledger_place = plan.place_of_ledger(settings)?;
        let database = databases.open(&ledger_place, settings, access).await?;
        let stores = Stores::open(plan, settings, databases, &ledger_place, access).await?;
        stores.check(plan, &*database.ledger).await?;
        Ok(Self { plan, settings, metrics, stores, swept_hour: i64::MIN.into(), ledger_place, database })
    }

    pub(super) fn ledger(&self) -> &Arc<dyn Ledger> {
        &self.database.ledger
    }

    pub(super) fn store(&self, store: usize) -> (&dyn Store, &str) {
        (&*self.stores.places[store].1, &self.plan.stores[store].name)
    }

    /// Takes the deployment over. If it has an owner, this stands by or else returns `None`.
    pub(super) async fn claim(&self, stand_by: bool, has_beams: bool) -> Result<Option<Ownership>> {
        let transactional = self.database.transactional.clone().filter(|_| self.stores.all_with_ledger && !has_beams);
        Ownership::claim(Arc::clone(self.ledger()), transactional, stand_by).await
    }

    pub(super) async fn find_head(&self) -> Result<Option<Head>> {
        Ok(retry::forever(|| Head::read(&**self.ledger(), Certainty::Acknowledged)).await?.map(|head| head.value))
    }

    pub(super) async fn head(&self) -> Result<Head> {
        self.find_head().await?.ok_or_else(|| connectors::never_run(&self.settings.deployment, &self.ledger_place))
    }

    pub(super) async fn manifest(&self, store: usize, certainty: Certainty) -> Result<Manifest> {
        let (place, name) = self.store(store);
        Ok(retry::forever(|| Manifest::current(place, name, certainty)).await?.value)
    }
}
