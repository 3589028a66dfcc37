//! Offline runs: they sum complete batches into a snapshot, publish it, and drop those batches.
//!
//! A run needs no word with the running topology. It covers exactly the records between two
//! boundaries, which is what the cells that it replaces hold.

mod attempt;
mod compare;
mod erase;
mod fold;
mod history;
mod prepare;
mod range;
mod recompute;
mod reingest;
mod replay;
mod request;

pub(crate) use erase::forget;
pub(super) use erase::overdue_horizon;
pub use erase::{Erased, Remains};
pub use reingest::Replaced;
pub(crate) use reingest::replace_beam;
pub use request::{Change, Changes, Covered, Method, Offline};

use std::collections::BTreeSet;
use std::time::Duration;

use self::attempt::{Attempt, Mode};
use self::prepare::Chore;
use self::range::Range;
use super::site::Site;
use crate::connectors::Databases;
use crate::error::{Error, Result};
use crate::ledger::Head;
use crate::metrics::Metrics;
use crate::plan::Plan;
use crate::settings::Settings;

/// How long a run waits before it looks again whether a rebuild has ended.
const YIELD_FOR: Duration = Duration::from_millis(200);

pub(super) async fn offline(
    plan: &Plan,
    settings: &Settings,
    metrics: &Metrics,
    request: &Offline,
) -> Result<Vec<Covered>> {
    let stores = request.select(plan)?;
    let site = Site::open(plan, settings, metrics, &Databases::default(), request.access()).await?;
    let mut covered = Vec::new();
    // Events that are read after a rebuild's cut must find their partners, so joins come first.
    if request.method == Method::Rebuild && !request.dry_run {
        for join in joins_before(plan, stores.iter().copied()) {
            covered.extend(cover_all(&site, request, vec![join]).await?);
        }
    }
    covered.extend(cover_all(&site, request, stores).await?);
    Ok(covered)
}

/// The stores of the joins on the way to `stores`, upstream ones first.
fn joins_before(plan: &Plan, stores: impl Iterator<Item = usize>) -> BTreeSet<usize> {
    stores.flat_map(|store| plan.looked_up(&plan.stores[store].lookups)).collect()
}

async fn cover_all(site: &Site<'_>, request: &Offline, mut stores: Vec<usize>) -> Result<Vec<Covered>> {
    let plan = site.plan;
    let closing = site.prepare(request, &stores).await?;
    let (mut covered, mut waiting) = (Vec::new(), false);
    while !stores.is_empty() {
        let (mut manifests, mut ranges) = (Vec::new(), Vec::new());
        for &store in &stores {
            manifests.push(site.settled_manifest(store, request.dry_run).await?);
        }
        // In this order, the head has every position that the snapshots have.
        let head = site.applied_head().await?;
        for (&store, manifest) in stores.iter().zip(manifests) {
            ranges.extend(Range::of(site, store, manifest, &head, request, closing).await?);
        }
        stores.retain(|store| ranges.iter().any(|range| range.store == *store));
        // Publishing now would waste all of a rebuild's work.
        ranges.retain(|range| {
            request.dry_run || request.method == Method::Rebuild || !range.has_rival(|rival| rival.rebuilds)
        });
        let Some(first) = ranges.first().cloned() else {
            if !stores.is_empty() {
                if !std::mem::replace(&mut waiting, true) {
                    tracing::info!("waiting for a rebuild to end");
                }
                tokio::time::sleep(YIELD_FOR).await;
            }
            continue;
        };
        let method = request.method_for(plan, first.store);
        ranges.retain(|range| range.shares_input_with(&first, plan) && request.method_for(plan, range.store) == method);
        // A store that another run got to first is looked at again.
        for done in cover(site, &head, ranges, &Offline { method, ..request.clone() }).await? {
            stores.retain(|store| plan.stores[*store].name != done.store);
            covered.push(done);
        }
    }
    let is_viewed = |done: &Covered| plan.store(&done.store).is_ok_and(|store| plan.is_viewed(store));
    if !request.dry_run && covered.iter().filter(|done| !done.keeps_totals).any(is_viewed) {
        // A run that is alive does this by itself.
        site.as_owner(Chore::RefreshViews).await?;
    }
    Ok(covered)
}

/// Covers ranges that share their input, and returns those that were not beaten to it.
async fn cover(site: &Site<'_>, head: &Head, ranges: Vec<Range>, request: &Offline) -> Result<Vec<Covered>> {
    if request.dry_run && request.method != Method::Rebuild {
        return Ok(ranges.iter().map(|range| range.describe(site.plan)).collect());
    }
    let mut attempts = Vec::new();
    let mode = match request.method {
        Method::Recompute => Mode::Recompute,
        Method::Fold => Mode::Fold,
        Method::Rebuild => Mode::Rebuild,
    };
    for range in ranges {
        attempts.extend(match request.dry_run {
            true => Attempt::begin_scratch(site, range, mode).await?,
            false => Attempt::begin(site, range, mode).await?,
        });
    }
    // Each event must find only those before it, so a rebuild fills tables of its own for its joins.
    let summed = attempts.len();
    if let Some(first) = attempts.first().map(|it| it.range.clone()).filter(|_| request.method == Method::Rebuild) {
        for store in joins_before(site.plan, attempts.iter().map(|it| it.range.store)) {
            attempts.push(loop {
                let range = Range { store, manifest: site.settled_manifest(store, false).await?, ..first.clone() };
                if let Some(attempt) = Attempt::begin_scratch(site, range, mode).await? {
                    break attempt;
                }
            });
        }
    }
    let (sums, scratch) = attempts.split_at(summed);
    let work = async {
        match request.method {
            _ if attempts.is_empty() => {}
            Method::Fold => _ = futures::future::try_join_all(attempts.iter().map(fold::fold)).await?,
            _ if request.has_history() => history::recompute(site, &attempts, request).await?,
            _ => replay::recompute(site, head, &attempts).await?,
        }
        futures::future::join_all(sums.iter().map(Attempt::compare_with_cells)).await;
        let mut covered = Vec::new();
        for attempt in sums.iter().filter(|_| request.dry_run) {
            covered.push(Covered { changes: Some(compare::changes(attempt).await?), ..attempt.describe() });
        }
        Ok::<_, Error>(covered)
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        failed = attempt::show_life(&attempts) => Err(failed),
    };
    // A publication in a join's store deletes the tables of all other attempts there.
    let kept_scratch = !futures::future::try_join_all(scratch.iter().map(Attempt::abandon)).await?.contains(&false);
    if outcome.is_ok() && kept_scratch && !request.dry_run {
        let published = futures::future::try_join_all(sums.iter().map(Attempt::publish)).await?;
        return Ok(published.into_iter().flatten().collect());
    }
    let were_open = futures::future::try_join_all(sums.iter().map(Attempt::abandon)).await?;
    // What an attempt reads may change once it has lost, so its outcome then means nothing.
    if were_open.contains(&false) || !kept_scratch { Ok(Vec::new()) } else { outcome }
}
