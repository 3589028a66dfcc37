//! A plan bound to its places: each command as a method.

use std::ops::RangeBounds;
use std::sync::Arc;

use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use tokio_util::sync::CancellationToken;

use crate::client::{self, Status, Totals};
use crate::codec::Cells;
use crate::connectors::{self, Access, Database, Databases};
use crate::error::{Error, Result};
use crate::ledger::{self, DeadLetter, Head};
use crate::metrics::Metrics;
use crate::plan::{Plan, Row, StorePlan};
use crate::register::Certainty;
use crate::settings::{Place, Settings};
use crate::spout::Start;
use crate::time::Time;
use crate::{engine, retry};

/// A topology and where it runs, for a program that does not use [`main`](crate::main).
///
/// ```
/// # use summerhouse::*;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let (book, data) = (folder.path().join("book.txt"), folder.path().join("data"));
/// std::fs::write(&book, "to be or not to be")?;
/// let plan = Plan::new(|t| {
///     let words = t.spout("lines", text()).flat_map(str::split_whitespace);
///     words.map(|word| (word, 1u64)).sum_by_key(t.store("counts", Batcher::hours(1)));
/// })?;
/// let mut settings = Settings::new("wordcount");
/// settings.spouts.default = Some(Place::Path(book));
/// settings.stores.default = Some(Place::Path(data));
/// settings.until_end = true;
///
/// let deployment = Deployment::new(plan, settings)?;
/// deployment.run(std::future::pending()).await?;
/// assert_eq!(deployment.get("counts", "be", ..).await?[0].value, "2");
/// # Ok(()) }
/// ```
pub struct Deployment {
    plan: Plan,
    settings: Settings,
    metrics: Metrics,
    databases: Databases,
}

impl Deployment {
    /// Binds `plan` to the places in `settings`. None is opened until it is needed.
    ///
    /// # Errors
    /// If a setting is out of range, or names a spout or store that the plan lacks.
    pub fn new(plan: Plan, settings: Settings) -> Result<Self> {
        settings.check()?;
        settings.spouts.named.keys().try_for_each(|name| plan.spout(name).map(drop))?;
        settings.stores.named.keys().try_for_each(|name| plan.store(name).map(drop))?;
        Ok(Self { plan, settings, metrics: Metrics::default(), databases: Databases::default() })
    }

    /// Runs the topology until its input ends, or until `stop` is ready and all that has been read
    /// is committed. Dropping the future is like a crash: the next run recovers.
    ///
    /// # Errors
    /// See [`Error`]. A server that goes down after it has answered once is waited for.
    pub async fn run(&self, stop: impl Future<Output = ()>) -> Result<()> {
        let stopping = CancellationToken::new();
        let mut run = engine::run(&self.plan, &self.settings, &self.metrics, &stopping).boxed();
        tokio::select! {
            outcome = &mut run => return outcome,
            () = stop => stopping.cancel(),
        }
        run.await
    }

    /// The figures of this value's runs so far.
    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// The totals of `key`, which is JSON or a bare string: one row, or one for each window that
    /// starts within `windows`.
    ///
    /// # Errors
    /// If the key does not fit the store, or the whole value cannot be read.
    pub async fn get(&self, store: &str, key: &str, windows: impl RangeBounds<Time>) -> Result<Vec<Row>> {
        let store = &self.plan.stores[self.plan.store(store)?];
        let unbounded = (std::ops::Bound::Unbounded, std::ops::Bound::Unbounded);
        if store.schema.window.is_none() && (windows.start_bound(), windows.end_bound()) != unbounded {
            return Err(Error::Usage(format!("store `{}` has no windows, so it cannot be read by time", store.name)));
        }
        let key = store.parse_key(key)?;
        let mut rows = rows(store, &self.totals(store).await?.get(&key).await?)?;
        rows.retain(|row| row.window.is_none_or(|start| windows.contains(&start)));
        Ok(rows)
    }

    /// Every total of a store. A key's windows come together and in order.
    ///
    /// # Errors
    /// If the store cannot be read, at first or part of the way.
    pub async fn dump(&self, store: &str) -> Result<impl Stream<Item = Result<Row>> + use<'_>> {
        let store = &self.plan.stores[self.plan.store(store)?];
        let pages = self.totals(store).await?.scan().map(|totals| rows(store, &totals?));
        Ok(pages.map_ok(|rows| stream::iter(rows).map(Ok)).try_flatten())
    }

    /// The records that could not be counted, by partition and offset.
    ///
    /// # Errors
    /// If the ledger cannot be read.
    pub async fn dead_letters(&self) -> Result<impl Stream<Item = Result<DeadLetter>> + use<>> {
        let (ledger, head) = self.head().await?;
        let positions = stream::iter(0..head.positions.len());
        Ok(positions.flat_map(move |position| ledger::dead_letters_of(Arc::clone(&ledger.ledger), position)))
    }

    /// Positions, lag, owner and stores. Lag is measured now for a spout that is bound, and is
    /// otherwise as the last run saw it.
    ///
    /// # Errors
    /// If the ledger, a store or a bound spout cannot be read.
    pub async fn status(&self) -> Result<Status> {
        let (_, mut head) = self.head().await?;
        for name in self.plan.spouts.iter().map(|spout| &spout.name) {
            let Some(place) = self.settings.spouts.get(name) else { continue };
            let (spout, known) = (connectors::open_spout(place, &self.settings)?, head.partitions_of(name));
            for now in retry::blocking(move || spout.survey(&known, Start::Earliest)).await? {
                let mut positions = head.positions.iter_mut().filter(|at| at.spout == *name);
                positions.find(|at| at.partition.is(&now)).into_iter().for_each(|at| at.partition.end = now.end);
            }
        }
        let mut stores = Vec::new();
        for name in self.plan.stores.iter().map(|store| store.name.as_str()) {
            stores.push((name, self.open(&self.settings.place_of_store(name)).await?.store));
        }
        client::status(&self.settings.deployment, head, stores).await
    }

    async fn open(&self, place: &Place) -> Result<Database> {
        self.databases.open(place, &self.settings, Access::Existing).await
    }

    async fn head(&self) -> Result<(Database, Head)> {
        let place = self.settings.place_of_ledger(self.plan.stores.iter().map(|store| store.name.as_str()))?;
        let database = self.open(&place).await?;
        let head = Head::read(&*database.ledger, Certainty::Acknowledged).await?;
        Ok((database, head.ok_or_else(|| connectors::never_run(&self.settings.deployment, place))?.value))
    }

    async fn totals(&self, store: &StorePlan) -> Result<Totals> {
        let place = self.open(&self.settings.place_of_store(&store.name)).await?.store;
        let totals = Totals::open(place, &store.name, store.value.clone()).await?;
        totals.manifest.schema.check_readable(&store.name, &store.schema, &store.value)?;
        Ok(totals)
    }
}

fn rows(store: &StorePlan, totals: &Cells) -> Result<Vec<Row>> {
    totals.iter().map(|total| total.and_then(|total| store.row(total.key, total.window, total.value))).collect()
}
