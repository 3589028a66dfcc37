//! A plan on timely. Uses `client`, `plan`, `connectors` and what lies below them.
//!
//! Workers read, combine and sum an epoch (`crew`). The coordinator then decides it with one
//! compare-and-set, and only then is it applied to the stores (`commit`).
//!
//! Entry points return boxed futures. An `async fn` is compiled by whoever awaits it, which would
//! put the whole engine into each build of a user's topology.

mod apply;
mod archiver;
mod beams;
mod check;
mod cluster;
mod commit;
mod coordinator;
mod crew;
mod cuts;
mod following;
mod guard;
mod launch;
mod offline;
mod ownership;
mod past;
mod reading;
mod retried;
mod site;
mod spouts;
mod stores;
mod sweep;
mod tables;

pub(crate) use beams::binding;
pub(crate) use check::check;
pub use check::{Check, Finding, Part, Verdict};
pub(crate) use offline::forget;
pub use offline::{Change, Changes, Covered, Erased, Method, Offline, Remains, Replaced};
pub(crate) use sweep::delete_store;

use std::ops::Range;

use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use self::archiver::Archiver;
use self::beams::Beams;
use self::cluster::Command;
use self::commit::Committer;
use self::coordinator::Coordinator;
use self::site::Site;
use self::spouts::Spouts;
use self::tables::Tables;
use crate::connectors::{Access, Databases};
use crate::error::{Error, Result};
use crate::ledger::Head;
use crate::metrics::{Metrics, Phase};
use crate::plan::Plan;
use crate::settings::Settings;
use crate::time::Time;

/// Runs `plan` until its input ends or `stop` is cancelled, and commits what it has read by then.
pub(crate) fn run<'a>(
    plan: &'a Plan,
    settings: &'a Settings,
    metrics: &'a Metrics,
    stop: &'a CancellationToken,
) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move {
        if let Some(all) = settings.cluster.as_ref().filter(|cluster| cluster.process > 0) {
            let serve = cluster::serve(plan, settings, metrics, all, settings.until_end.then_some(Command::Run));
            return stop.run_until_cancelled(Box::pin(serve)).await.unwrap_or(Ok(()));
        }
        let outcome = resuming(|| own(plan, settings, metrics, stop)).await;
        if settings.until_end && !stop.is_cancelled() {
            cluster::dismiss(plan, settings, Command::Run, outcome).await
        } else {
            outcome
        }
    })
}

/// Carries out `request`, and says what became of each store that had something to cover.
pub(crate) fn offline<'a>(
    plan: &'a Plan,
    settings: &'a Settings,
    metrics: &'a Metrics,
    request: &'a Offline,
) -> BoxFuture<'a, Result<Vec<Covered>>> {
    Box::pin(async move {
        if let Some(all) = settings.cluster.as_ref().filter(|cluster| cluster.process > 0) {
            return cluster::serve(plan, settings, metrics, all, Some(Command::Offline)).await.map(|()| Vec::new());
        }
        let outcome = resuming(|| offline::offline(plan, settings, metrics, request)).await;
        cluster::dismiss(plan, settings, Command::Offline, outcome).await
    })
}

pub(crate) fn replace_beam<'a>(
    plan: &'a Plan,
    settings: &'a Settings,
    metrics: &'a Metrics,
    beam: &'a str,
    times: Range<Time>,
) -> BoxFuture<'a, Result<Replaced>> {
    Box::pin(async move {
        let outcome = resuming(|| offline::replace_beam(plan, settings, metrics, beam, times.clone())).await;
        cluster::dismiss(plan, settings, Command::Offline, outcome).await
    })
}

/// Starts `work` again whenever it has lost a peer.
async fn resuming<T, F: Future<Output = Result<T>>>(work: impl Fn() -> F) -> Result<T> {
    loop {
        match Box::pin(work()).await {
            Err(Error::PeerLost(cause)) => tracing::warn!("{cause}; starting again from the ledger"),
            outcome => return outcome,
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
}

/// Claims the deployment, and runs it as its owner.
async fn own(plan: &Plan, settings: &Settings, metrics: &Metrics, stop: &CancellationToken) -> Result<()> {
    // Every mistake that can be found beforehand is, so that a running owner is not disturbed.
    let claim = async {
        let spouts = Spouts::open(plan, settings).await?;
        let tables = Tables::load(plan, settings, &[], !settings.until_end).await?;
        let site = Site::open(plan, settings, metrics, &Databases::default(), Access::Create).await?;
        let head = site.find_head().await?.unwrap_or_else(Head::new);
        archiver::check(settings, &head).await?;
        let beams = Beams::open(plan, settings, site.ledger(), &head).await?;
        metrics.detail.lock().phase = Phase::Standby;
        let ownership = site.claim(true, beams.any()).await?.ok_or(Error::Superseded)?;
        metrics.detail.lock().phase = Phase::Owner;
        Ok::<_, Error>((spouts, tables, site, beams, ownership))
    };
    let Some(claimed) = stop.run_until_cancelled(Box::pin(claim)).await else { return Ok(()) };
    let (spouts, tables, site, beams, ownership) = &claimed?;
    let work = async {
        let committer = &Committer::recover(plan, &site.stores, Some(beams), ownership).await?;
        Coordinator { site, spouts, tables, beams, committer, archiver: Archiver::start(settings, ownership).await? }
            .run(stop)
            .await
    };
    ownership.release(ownership.keep(Box::pin(work)).await).await
}
