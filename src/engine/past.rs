//! Equips a job, above all with the stores and the ledger as operators on other threads read them.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::cluster;
use super::crew::{Assignment, Crew, Job, Source, Summing, Task};
use super::offline::Site;
use super::tables::Tables;
use crate::client::Totals;
use crate::codec::{Cell, Cells};
use crate::connectors;
use crate::error::{Error, Result};
use crate::ledger::{Entry, Ledger};
use crate::plan::{Outside, Past};
use crate::retry::{self, Waiter};
use crate::store::{Bookmark, Lineage, Page, Store, Table};

/// By store.
type Scratch = BTreeMap<usize, (Arc<dyn Store>, Table)>;

impl Site<'_> {
    pub(super) async fn job(&self, task: Task, sources: Vec<Source>, tables: &Tables) -> Result<Job> {
        let places: Vec<_> = self.stores.places.iter().map(|(_, place)| Arc::clone(place)).collect();
        let own = |(store, summing): (usize, &Option<Summing>)| {
            Some((store, (Arc::clone(&places[store]), summing.as_ref()?.table)))
        };
        let scratch = task.stores.iter().enumerate().filter(|_| !task.is_online()).filter_map(own).collect();
        let outside = self.outside(Some(tables), task.unused_lookups(self.plan), scratch).await?;
        let outside = Outside { idle: task.idle_steps(self.plan), ..outside };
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
    pub(super) async fn outside(
        &self,
        tables: Option<&Tables>,
        unused: Vec<usize>,
        scratch: Scratch,
    ) -> Result<Outside> {
        let (plan, waiter, mut totals) = (self.plan, Waiter::new(CancellationToken::new()), BTreeMap::new());
        let used: Vec<usize> = (0..plan.lookups.len()).filter(|lookup| !unused.contains(lookup)).collect();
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
            unused,
            idle: Vec::new(),
        })
    }
}

struct Applied {
    waiter: Waiter,
    ledger: Arc<dyn Ledger>,
    totals: BTreeMap<usize, Arc<Totals>>,
    scratch: Scratch,
}

impl Applied {
    /// Waits for `request`, which is repeated with a copy of `input` while its server is down.
    fn ask<I: Clone + Send + 'static, T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        input: I,
        request: fn(I) -> F,
    ) -> Result<T> {
        self.waiter.wait(retry::forever(move || request(input.clone())))
    }

    fn totals(&self, store: usize) -> Result<Arc<Totals>> {
        self.totals.get(&store).cloned().ok_or_else(|| Error::NotFound("a store is new; `run` this code first".into()))
    }
}

impl Past for Applied {
    fn load(&self, store: usize, wanted: Cells) -> Result<Cells> {
        match self.scratch.get(&store) {
            Some(target) => self.ask((target.clone(), Arc::new(wanted)), |((place, table), wanted)| async move {
                place.load(table, wanted).await
            }),
            None => {
                self.ask((self.totals(store)?, wanted), |(totals, wanted)| async move { totals.load(&wanted).await })
            }
        }
    }

    fn load_from(&self, store: usize, wanted: Cells) -> Result<Cells> {
        self.ask((self.totals(store)?, wanted), |(totals, wanted)| async move {
            let mut reads = Vec::new();
            for Cell { key, window, .. } in Cells::unpack([&wanted])? {
                reads.push(totals.panes(key, window..=i64::MAX));
            }
            retry::concurrently(reads).await.map(Cells::concat)
        })
    }

    fn scan(&self, store: usize, after: Bookmark) -> Result<Page> {
        self.ask((self.totals(store)?, after), |(totals, after)| async move { totals.page(&after).await })
    }

    fn lineage(&self, store: usize) -> Result<Option<Lineage>> {
        self.ask(self.totals(store)?, |totals| async move { totals.lineage().await })
    }

    fn put(&self, entries: Vec<Entry>) -> Result<()> {
        self.ask((Arc::clone(&self.ledger), Arc::new(entries)), |(ledger, entries)| async move {
            ledger.put(&entries).await
        })
    }

    fn list(&self, shelf: String, from: Vec<u8>, limit: u16) -> Result<Vec<Entry>> {
        self.ask((Arc::clone(&self.ledger), shelf, from, limit), |(ledger, shelf, from, limit)| async move {
            ledger.list(&shelf, &from, limit).await
        })
    }

    fn clear(&self, shelf: String) -> Result<()> {
        self.ask((Arc::clone(&self.ledger), shelf), |(ledger, shelf)| async move { ledger.clear(&shelf).await })
    }
}
