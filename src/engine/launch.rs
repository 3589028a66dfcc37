//! Equips a job, and sets the workers to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::cluster;
use super::crew::{Assignment, Crew, Job, Source, Summing, Task};
use super::past::{Applied, Scratch};
use super::site::Site;
use super::tables::Tables;
use crate::client::Totals;
use crate::connectors;
use crate::error::{Error, Result};
use crate::plan::{Idle, Outside};
use crate::retry::{self, Waiter};

impl Site<'_> {
    pub(super) async fn job(&self, task: Task, sources: Vec<Source>, tables: &Tables) -> Result<Job> {
        let places: Vec<_> = self.stores.places.iter().map(|(_, place)| Arc::clone(place)).collect();
        let own = |(store, summing): (usize, &Option<Summing>)| {
            Some((store, (Arc::clone(&places[store]), summing.as_ref()?.table)))
        };
        let scratch = task.stores.iter().enumerate().filter(|_| !task.is_online()).filter_map(own).collect();
        let outside = self.outside(Some(tables), task.idle(self.plan), scratch).await?;
        Ok(Job { task, plan: self.plan.clone(), outside, sources, places })
    }

    /// Sets the workers of all processes to `job`.
    pub(super) async fn start(&self, job: Job, assignments: Vec<Assignment>) -> Result<Crew> {
        let team = match self.settings.cluster.as_ref().filter(|cluster| cluster.addresses.len() > 1) {
            Some(all) => {
                self.metrics.detail.lock().awaits_peers = true;
                let team = cluster::gather(self.settings, all, self.head().await?.ledger, &job, &assignments).await?;
                self.metrics.detail.lock().awaits_peers = false;
                Some(team)
            }
            None => None,
        };
        Crew::start(job, self.settings, team).inspect(|crew| crew.deal(assignments))
    }

    /// In an offline run, joins keep their events in `scratch` tables.
    pub(super) async fn outside(&self, tables: Option<&Tables>, idle: Idle, scratch: Scratch) -> Result<Outside> {
        let (plan, waiter, mut totals) = (self.plan, Waiter::new(CancellationToken::new()), BTreeMap::new());
        let used: Vec<usize> = (0..plan.lookups.len()).filter(|lookup| !idle.lookups.contains(lookup)).collect();
        let followed = (0..plan.stores.len()).filter(|it| plan.is_followed(*it) || plan.stores[*it].schema.is_view);
        for index in followed.chain(plan.looked_up(&used)).collect::<Vec<_>>() {
            let (store, place) = (&plan.stores[index], &self.stores.places[index].1);
            let open = || Totals::open(Arc::clone(place), &store.name, store.schema.key.clone(), store.value.clone());
            match retry::forever(open).await {
                // An offline run may have a store that no run has created yet.
                Err(Error::NotFound(_)) => {}
                opened => {
                    let mut opened = opened?;
                    opened.fills = true;
                    totals.insert(index, Arc::new(opened));
                }
            }
        }
        Ok(Outside {
            schemas: connectors::open_registry(self.settings, &waiter)?,
            tables: tables.map(|tables| tables.rows.clone()).unwrap_or_default(),
            past: Arc::new(Applied { waiter: waiter.clone(), ledger: Arc::clone(self.ledger()), totals, scratch }),
            waiter,
            idle,
            cache_size: self.settings.cache_size / self.settings.workers,
        })
    }
}
