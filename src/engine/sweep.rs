//! Deleting what no run can need again.

use std::sync::atomic::Ordering::Relaxed;

use futures::future::BoxFuture;

use super::site::Site;
use crate::connectors::{Access, Databases};
use crate::error::{Error, Result};
use crate::ledger::{Boundary, Forgotten, Letters};
use crate::metrics::Metrics;
use crate::plan::Plan;
use crate::register::Certainty;
use crate::retry;
use crate::settings::{Place, Settings};
use crate::store::{Manifest, Table};
use crate::time::{Batcher, Frontier, Time};

impl Site<'_> {
    /// Deletes the boundaries that lie before every store's frontier.
    pub(super) async fn sweep_boundaries(&self) -> Result<()> {
        let head = self.head().await?;
        // A store that has missed no record may yet return to the topology.
        if head.stores.values().any(|mark| mark.left_at == Some(head.records())) {
            return Ok(());
        }
        let mut before = Batcher::hours(1).span_of(Batcher::hours(1).batch_of(head.settled_watermark())).start;
        for (index, store) in self.plan.stores.iter().enumerate() {
            if !store.schema.from_history && store.schema.batcher != Batcher::unit() {
                let manifest = self.manifest(index, Certainty::Acknowledged).await?;
                before = before.min(store.schema.batcher.start_of(manifest.frontier().0));
            }
        }
        // Each sweep leaves a tombstone, so there is one an hour at most.
        let hour = before.millis().div_euclid(3_600_000);
        if before > Time::MIN && self.swept_hour.load(Relaxed) < hour {
            let sweep = |position| retry::forever(move || Boundary::sweep(&**self.ledger(), position, before));
            retry::concurrently((0..head.positions.len()).map(sweep).collect()).await?;
            self.swept_hour.store(hour, Relaxed);
        }
        Ok(())
    }
}

/// Deletes all data of a store that the running topology no longer has.
pub(crate) fn delete_store<'a>(
    plan: &'a Plan,
    settings: &'a Settings,
    metrics: &'a Metrics,
    name: &'a str,
    place: &'a Place,
) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move {
        let databases = Databases::default();
        let site = Site::open(plan, settings, metrics, &databases, Access::Existing).await?;
        let head = site.head().await?;
        let mark = head
            .stores
            .get(name)
            .ok_or_else(|| Error::NotFound(format!("the deployment has never had a store `{name}`")))?;
        if mark.left_at.is_none() || plan.store(name).is_ok() {
            return Err(Error::Usage(format!(
                "store `{name}` is in use; take it out of the topology, and `run` that first"
            )));
        }
        let place = databases.open_store(place, settings, Access::Existing).await?;
        // The manifest is marked first, so that no reader sees a part.
        let manifest = loop {
            let found = retry::forever(|| Manifest::read_even_deleted(&*place, name, Certainty::Settled)).await?;
            let found = found.filter(|it| it.value.online == mark.table);
            let mut found = found
                .ok_or_else(|| Error::NotFound(format!("store `{name}` is not there; point --store at its place")))?;
            if std::mem::replace(&mut found.value.deleted, true)
                || found.value.swap(&*place, name, found.version).await?
            {
                break found.value;
            }
        };
        retry::forever(|| place.drop_below(manifest.online, Frontier::END)).await?;
        let snapshot = manifest
            .snapshot
            .iter()
            .flat_map(|it| it.letters.iter().map(|&id| Table { id, ..it.base }).chain([it.base]).chain(it.overlay));
        for table in
            snapshot.chain(manifest.attempts.iter().map(|it| it.table)).chain(manifest.garbage).collect::<Vec<_>>()
        {
            retry::forever(|| place.delete(table)).await?;
            Letters::Offline(table.id).clear(&**site.ledger()).await?;
        }
        let shelf = Forgotten::shelf(manifest.online);
        retry::forever(|| site.ledger().clear(&shelf)).await
    })
}
