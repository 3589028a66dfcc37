//! Matching a plan's stores with their manifests and with the ledger.

use std::sync::Arc;

use super::apply::Target;
use crate::connectors::{Access, Databases};
use crate::error::{Error, Result};
use crate::ledger::{Head, Ledger, StoreMark};
use crate::plan::{Plan, StorePlan};
use crate::register::{Certainty, Versioned};
use crate::retry;
use crate::settings::{Place, Settings};
use crate::store::{Manifest, Store, Table};
use crate::time::Time;

/// Where each of a plan's stores is kept, in the plan's order.
pub(super) struct Stores {
    pub places: Vec<(Place, Arc<dyn Store>)>,
    pub all_with_ledger: bool,
}

impl Stores {
    pub(super) async fn open(
        plan: &Plan,
        settings: &Settings,
        databases: &Databases,
        ledger: &Place,
        access: Access,
    ) -> Result<Self> {
        let mut places = Vec::new();
        for store in plan.stores.iter() {
            let place = settings.place_of_store(&store.name);
            places.push((place.clone(), databases.open_store(&place, settings, access).await?));
        }
        Ok(Self { all_with_ledger: places.iter().all(|(place, _)| place == ledger), places })
    }

    /// Refuses a plan that does not fit what is deployed. It changes nothing.
    pub(super) async fn check(&self, plan: &Plan, ledger: &dyn Ledger) -> Result<()> {
        let read_head = || retry::forever(|| Head::read(ledger, Certainty::Acknowledged));
        for (store, (place, database)) in plan.stores.iter().zip(&self.places) {
            let before = read_head().await?;
            let manifest =
                retry::forever(|| Manifest::read_even_deleted(&**database, &store.name, Certainty::Acknowledged))
                    .await?;
            // Another instance may be making both right now.
            let head = if before.is_none() { read_head().await? } else { before };
            check(store, place, manifest.as_ref().map(|it| &it.value), &head.map_or_else(Head::new, |it| it.value))?;
        }
        Ok(())
    }

    /// Creates or updates each manifest, and notes each store in `head`. Only the owner may.
    pub(super) async fn adopt(&self, plan: &Plan, head: &mut Head) -> Result<Vec<Target>> {
        let mut targets = Vec::new();
        for (store, (place, database)) in plan.stores.iter().zip(&self.places) {
            let replaces = head.stores.get(&store.name).map(|mark| mark.table.id);
            let table = loop {
                let mut found =
                    retry::forever(|| Manifest::read_even_deleted(&**database, &store.name, Certainty::Settled))
                        .await?;
                let version = found.as_ref().map_or(0, |found| found.version);
                if found.as_ref().is_some_and(|it| is_replaced(&it.value, head, &store.name)) {
                    head.stores.remove(&store.name);
                    found.take_if(|it| it.value.deleted);
                }
                check(store, place, found.as_ref().map(|it| &it.value), head)?;
                let manifest = match &found {
                    Some(Versioned { value: found, .. }) if head.stores.contains_key(&store.name) => Manifest {
                        schema: store.schema.clone(),
                        incomplete: found.incomplete.filter(|_| !store.starts_now),
                        ..found.clone()
                    },
                    // A manifest that the head does not list is from a start that got no further.
                    _ => Manifest {
                        ledger: head.ledger,
                        schema: store.schema.clone(),
                        online: Table::online(database.buckets()),
                        began: head.marks(),
                        incomplete: store.begins_short(|spout| head.records_of(spout)).then(|| head.greatest_clock()),
                        snapshot: None,
                        attempts: Vec::new(),
                        garbage: Vec::new(),
                        deleted: false,
                        replaces,
                    },
                };
                if let Some(found) = found.as_ref().filter(|_| !head.stores.contains_key(&store.name)) {
                    check_not_ahead(store, place, &**database, found.value.online, 0).await?;
                }
                let unchanged = found.as_ref().is_some_and(|found| found.value == manifest);
                if unchanged || manifest.swap(&**database, &store.name, version).await? {
                    break manifest.online;
                }
            };
            check_not_ahead(store, place, &**database, table, head.epoch).await?;
            head.stores
                .entry(store.name.clone())
                .or_insert(StoreMark { table, epoch: 0, left_at: None, cuts: Vec::new() })
                .left_at = None;
            targets.push(Target { name: store.name.clone(), store: Arc::clone(database), table });
        }
        let records = head.records();
        for (name, mark) in
            head.stores.iter_mut().filter(|(name, mark)| plan.store(name).is_err() && mark.left_at.is_none())
        {
            tracing::warn!(
                "store `{name}` is no longer in the topology; its data is kept, but it cannot be continued later"
            );
            mark.left_at = Some(records);
        }
        Ok(targets)
    }
}

/// Whether the store that `head` knows under `name` has been deleted, so that the name is free.
fn is_replaced(manifest: &Manifest, head: &Head, name: &str) -> bool {
    let succeeds = |mark: &StoreMark| mark.left_at.is_some() && manifest.replaces == Some(mark.table.id);
    manifest.deleted || head.stores.get(name).is_some_and(succeeds)
}

pub(super) fn check(store: &StorePlan, place: &Place, manifest: Option<&Manifest>, head: &Head) -> Result<()> {
    let refuse = |problem: &str| Err(Error::Mismatch(format!("store `{}` in {place} {problem}", store.name)));
    let is_short =
        match manifest.filter(|it| head.stores.contains_key(&store.name) && !is_replaced(it, head, &store.name)) {
            Some(manifest) => manifest.incomplete.is_some() && !store.starts_now,
            None => store.begins_short(|spout| head.records_of(spout)),
        };
    match (manifest, head.stores.get(&store.name)) {
        _ if store.looked_up && is_short => refuse(
            "lacks the earlier input, so it cannot be looked up; deploy it without the lookup and fill it with \
             `offline --rebuild`, or declare it with `.starting_now()`",
        ),
        (Some(manifest), _) if manifest.ledger != head.ledger => {
            refuse("belongs to another ledger; point --ledger at that one, or use another --deployment")
        }
        (Some(manifest), _) if is_replaced(manifest, head, &store.name) => Ok(()),
        (manifest, Some(mark)) if manifest.is_none_or(|manifest| manifest.online != mark.table) => refuse(
            "is not the one that the ledger has written to; point --store at that one, or use another --deployment",
        ),
        (_, Some(mark)) if mark.left_at.is_some_and(|records| records != head.records()) => {
            refuse("missed records while it was left out of the topology; give the store a new name")
        }
        (Some(manifest), Some(_)) => {
            manifest.schema.check_readable(&store.name, &store.schema, &store.value)?;
            let covered = if store.schema.from_history {
                manifest.schema.batcher.start_of(manifest.frontier().0)
            } else {
                Time::MIN
            };
            manifest.schema.check_batcher(&store.name, &store.schema, head.greatest_clock().max(covered))
        }
        _ => Ok(()),
    }
}

pub(super) async fn check_not_ahead(
    store: &StorePlan,
    place: &Place,
    database: &dyn Store,
    table: Table,
    epoch: u64,
) -> Result<()> {
    match retry::forever(|| database.epochs(table)).await?.begun {
        written if written > epoch => Err(Error::Mismatch(format!(
            "store `{}` in {place} is at epoch {written}, ahead of the ledger's {epoch}: the ledger has lost commits. \
             Restore both from one backup, or start afresh with another --deployment",
            store.name
        ))),
        _ => Ok(()),
    }
}
