//! Forgetting keys and expiring windows.
//!
//! Either is a fold that writes a whole new snapshot without them. Publishing it deletes the old
//! one and the folded batches by whole partitions, so nothing of them is left in any row.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::BoxFuture;
use serde::Serialize;

use super::attempt::{self, Attempt, Mode};
use super::prepare::Chore;
use super::range::Range;
use super::{Site, YIELD_FOR};
use crate::client::Layers;
use crate::codec::Cells;
use crate::connectors::{Access, Databases};
use crate::error::{Error, Result};
use crate::ledger::{Forgotten, Head};
use crate::metrics::Metrics;
use crate::plan::{Kind, Plan, StorePlan};
use crate::register::Certainty;
use crate::retry;
use crate::settings::Settings;
use crate::store::{Bookmark, Manifest};
use crate::time::{Frontier, Time};

/// A store is rewritten once windows have outlived their time by this part of it.
const OVERSTAY: i64 = 4;

/// What `forget` did, and what it could not reach.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Erased {
    /// How many totals were erased: one for each key and window.
    pub totals: u64,
    /// Where the keys' raw records, or what was made of them, may still lie.
    pub remains: Vec<Remains>,
}

/// A place that `forget` leaves alone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case", tag = "in")]
#[allow(missing_docs)]
pub enum Remains {
    /// A topic's partition or a file, from one offset up to another.
    Input {
        spout: String,
        source: String,
        partition: u32,
        from: u64,
        to: u64,
    },
    /// The archive, under the deployment's name.
    Archive {
        place: Option<String>,
    },
    DeadLetters {
        spout: String,
    },
    /// Another store, join or view that the same spouts feed, or one that has left the topology.
    Store {
        name: String,
    },
    Beam {
        name: String,
    },
}

pub(crate) fn forget<'a>(
    plan: &'a Plan,
    settings: &'a Settings,
    metrics: &'a Metrics,
    name: &'a str,
    keys: &'a [&'a str],
) -> BoxFuture<'a, Result<Erased>> {
    Box::pin(async move {
        let index = plan.store(name)?;
        let store = &plan.stores[index];
        if store.kind != Kind::Sum {
            return Err(Error::Usage(format!("`{name}` is a view or a join; a view forgets what its stores forget")));
        }
        if store.schema.from_history {
            return Err(Error::Usage(format!(
                "store `{name}` has file history; take the key out of the files, and use `offline --rebuild`"
            )));
        }
        let keys = keys.iter().map(|key| store.parse_key(key)).collect::<Result<BTreeSet<_>>>()?;
        let site = Site::open(plan, settings, metrics, &Databases::default(), Access::Existing).await?;
        // All that has been read by now must lie in batches that can be folded.
        let (_, asked) = (site.settled_manifest(index, true).await?, site.head().await?);
        site.close_batches(&[index]).await?;
        loop {
            let (manifest, head) = (site.settled_manifest(index, false).await?, site.applied_head().await?);
            let cut = head.stores[name].cuts.last().filter(|cut| {
                asked.marks().iter().enumerate().all(|(at, mark)| head.mark_among(&cut.marks, at) >= *mark)
            });
            let silent = || {
                Error::Mismatch(
                    "the last run is silent and may have more to commit; `run` again, then forget once more".into(),
                )
            };
            let to = cut.ok_or_else(silent)?.floor.max(manifest.frontier());
            let range = Range::covering(&site, index, manifest, &head, to, false).await?;
            if !range.has_rival(|rival| rival.rebuilds) {
                // If this attempt loses, the entries only do early what was asked for.
                let marks: Vec<_> = range.marks.iter().map(|(_, end)| *end).collect();
                let entry = |key: &Vec<u8>| {
                    Forgotten { key: Forgotten::digest(key), marks: marks.clone() }.entry(range.manifest.online)
                };
                let entries = keys.iter().map(entry).collect::<Result<Vec<_>>>()?;
                retry::forever(|| site.ledger().put(&entries)).await?;
                if let Some(totals) = rewrite(&site, range, &keys, i64::MIN).await? {
                    if plan.is_viewed(index) {
                        site.as_owner(Chore::RefreshViews).await?;
                    }
                    return Ok(Erased { totals, remains: remains(&site, index, &head) });
                }
            }
            tokio::time::sleep(YIELD_FOR).await;
        }
    })
}

fn remains(Site { plan, settings, .. }: &Site<'_>, store: usize, head: &Head) -> Vec<Remains> {
    let store = &plan.stores[store];
    let shares_input = |spouts: &[String]| spouts.iter().any(|spout| store.spouts.contains(spout));
    let read = head.positions.iter().filter(|at| at.records > 0 && store.spouts.contains(&at.spout));
    let input = read.map(|at| Remains::Input {
        spout: at.spout.clone(),
        source: at.partition.source.clone(),
        partition: at.partition.number,
        from: at.first,
        to: at.partition.offset,
    });
    let archive =
        head.archive.iter().map(|_| Remains::Archive { place: settings.archive.as_ref().map(ToString::to_string) });
    let letters = head.tallies.iter().filter(|(spout, tally)| tally.dead_letters > 0 && store.spouts.contains(spout));
    let is_related = |name: &&String| plan.store(name).map_or(true, |other| shares_input(&plan.stores[other].spouts));
    let stores = head.stores.keys().filter(|name| **name != store.name).filter(is_related);
    let beams = plan.beams.iter().filter(|beam| head.beams.contains_key(&beam.name) && shares_input(&beam.spouts));
    input
        .chain(archive)
        .chain(letters.map(|(spout, _)| Remains::DeadLetters { spout: spout.clone() }))
        .chain(stores.map(|name| Remains::Store { name: name.clone() }))
        .chain(beams.map(|beam| Remains::Beam { name: beam.name.clone() }))
        .collect()
}

/// The first pane that `store` is to keep, if older ones have outstayed their time.
pub(in crate::engine) fn overdue_horizon(store: &StorePlan, head: &Head, manifest: &Manifest) -> Option<i64> {
    let (retain, window) = store.retain.zip(store.schema.window.as_ref())?;
    let watermark = Some(head.settled_watermark()).filter(|watermark| *watermark != Time::MIN)?;
    let horizon = |slack| window.first_unended(Time::saturating(watermark.millis() - retain - slack));
    (horizon(retain / OVERSTAY) > manifest.horizon()).then(|| horizon(0))
}

impl Site<'_> {
    /// Expires the windows that ended longer before the watermark than the store retains them.
    pub(super) async fn expire(&self, store: usize) -> Result<()> {
        let (plan, batcher) = (&self.plan.stores[store], &self.plan.stores[store].schema.batcher);
        if plan.retain.is_none() {
            return Ok(());
        }
        let Some(horizon) =
            overdue_horizon(plan, &self.head().await?, &self.manifest(store, Certainty::Settled).await?)
        else {
            return Ok(());
        };
        let (manifest, head) = (self.settled_manifest(store, false).await?, self.applied_head().await?);
        let expired = if plan.schema.from_history {
            Frontier::START
        } else {
            Frontier(batcher.batch_of(Time::saturating(horizon)))
        };
        let to = expired.max(manifest.frontier());
        let range = Range::covering(self, store, manifest, &head, to, false).await?;
        if !range.has_rival(|_| true) && to > Frontier::START {
            rewrite(self, range, &BTreeSet::new(), horizon).await?;
        }
        Ok(())
    }
}

/// Folds `range` into a new snapshot without `keys` and the panes before `horizon`. Returns how
/// many totals the keys had, unless another attempt was published first.
async fn rewrite(site: &Site<'_>, range: Range, keys: &BTreeSet<Vec<u8>>, horizon: i64) -> Result<Option<u64>> {
    let (manifest, horizon) = (&range.manifest, horizon.max(range.manifest.horizon()));
    let layers = Layers { online: Some((manifest.online, range.from..range.to)), horizon, ..Layers::of(manifest) };
    let Some(attempt) = Attempt::begin(site, range, Mode::Rewrite { horizon }).await? else { return Ok(None) };
    let copy = async {
        let (mut next, summation, mut erased) = (Some(Bookmark::default()), attempt.plan().summation(), 0);
        while let Some(after) = next {
            let page = retry::forever(|| layers.page(attempt.place(), &summation, &after)).await?;
            let (gone, kept): (Vec<_>, Vec<_>) =
                Cells::unpack([&page.cells])?.into_iter().partition(|it| keys.contains(it.key));
            erased += gone.len() as u64;
            attempt.write(Arc::new([kept.into_iter().collect()])).await?;
            next = page.through;
        }
        Ok(erased)
    };
    let outcome = tokio::select! {
        outcome = copy => outcome,
        failed = attempt::show_life(std::slice::from_ref(&attempt)) => Err(failed),
    };
    match outcome {
        Ok(erased) => Ok(attempt.publish().await?.map(|_| erased)),
        Err(error) => {
            if attempt.abandon().await? {
                Err(error)
            } else {
                Ok(None)
            }
        }
    }
}
