//! A plan on timely. Uses `plan`, `connectors` and what lies below them.
//!
//! Workers read, combine and sum an epoch (`crew`). The coordinator then decides it with one
//! compare-and-set, and only then is it applied to the stores (`commit`).

mod commit;
mod coordinator;
mod crew;
mod guard;
mod ownership;
mod spouts;
mod stores;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use self::commit::Committer;
use self::coordinator::Coordinator;
use self::ownership::Ownership;
use self::spouts::Spouts;
use self::stores::Stores;
use crate::connectors::{Access, Databases};
use crate::error::Result;
use crate::metrics::Metrics;
use crate::plan::Plan;
use crate::settings::Settings;

/// Runs `plan` until its input ends or `stop` is cancelled, and commits what it has read by then.
pub(crate) async fn run(plan: &Plan, settings: &Settings, metrics: &Metrics, stop: &CancellationToken) -> Result<()> {
    let Some(claimed) = stop.run_until_cancelled(claim(plan, settings)).await else { return Ok(()) };
    let (spouts, stores, ownership) = claimed?;
    let work = async {
        let committer = Committer::recover(plan, &stores, &ownership).await?;
        Coordinator::new(plan, settings, metrics, &spouts, &committer).run(stop).await
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        lost = ownership.beat() => Err(lost),
    };
    ownership.release(outcome).await
}

/// Finds every mistake that can be found without disturbing a running owner, then takes over.
async fn claim(plan: &Plan, settings: &Settings) -> Result<(Spouts, Stores, Ownership)> {
    let ledger_place = settings.place_of_ledger(plan.stores.iter().map(|store| store.name.as_str()))?;
    let spouts = Spouts::open(plan, settings).await?;
    let databases = Databases::default();
    let ledger = databases.open(&ledger_place, settings, Access::Create).await?;
    let stores = Stores::open(plan, settings, &databases, &ledger_place).await?;
    stores.check(plan, &*ledger.ledger).await?;
    let transactional = ledger.transactional.filter(|_| stores.all_with_ledger);
    Ok((spouts, stores, Ownership::claim(Arc::clone(&ledger.ledger), transactional).await?))
}
