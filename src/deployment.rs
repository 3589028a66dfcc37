//! A plan bound to its places: each command as a method.

mod inspect;
mod repair;

use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::client::{self, Freshness, Totals};
use crate::codec::Cells;
use crate::connectors::{self, Access, Database, Databases};
use crate::engine::{self, Covered, Offline, Replaced};
use crate::error::{Error, Result};
use crate::ledger::{DeadLetter, Head, Letters};
use crate::metrics::Metrics;
use crate::plan::{Plan, Row, StorePlan};
use crate::register::Certainty;
use crate::settings::Settings;
use crate::store::{Manifest, Store};
use crate::time::Time;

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
    /// By store.
    totals: Vec<OnceCell<Arc<Totals>>>,
    freshness: parking_lot::Mutex<Option<(Instant, Freshness)>>,
}

impl Deployment {
    /// Binds `plan` to the places in `settings`. None is opened until it is needed.
    ///
    /// # Errors
    /// If a setting is out of range, or names a spout or store that the plan lacks.
    pub fn new(plan: Plan, mut settings: Settings) -> Result<Self> {
        settings.check()?;
        for (bindings, own) in [(&mut settings.spouts, &plan.own.spouts), (&mut settings.stores, &plan.own.stores)] {
            own.iter()
                .for_each(|(name, place)| _ = bindings.named.entry(name.clone()).or_insert_with(|| place.clone()));
        }
        settings.tables.named.keys().try_for_each(|name| plan.table(name).map(drop))?;
        settings.spouts.named.keys().try_for_each(|name| plan.spout(name).map(drop))?;
        settings.stores.named.keys().try_for_each(|name| plan.store(name).map(drop))?;
        settings.beams.named.keys().try_for_each(|name| plan.beam(name).map(drop))?;
        if settings.beams.default.is_some() && plan.beams.is_empty() {
            return Err(Error::Usage("the topology has no beam to bind".into()));
        }
        let totals = plan.stores.iter().map(|_| OnceCell::new()).collect();
        Ok(Self {
            plan,
            settings,
            metrics: Metrics::default(),
            databases: Databases::default(),
            totals,
            freshness: None.into(),
        })
    }

    /// Runs the topology until its input ends, or until `stop` is ready and all that has been read
    /// is committed. Dropping the future is like a crash: the next run recovers.
    ///
    /// # Errors
    /// See [`Error`](crate::Error). A server that goes down after it has answered once is waited for.
    pub async fn run(&self, stop: impl Future<Output = ()>) -> Result<()> {
        let stopping = CancellationToken::new();
        let mut run = engine::run(&self.plan, &self.settings, &self.metrics, &stopping);
        tokio::select! {
            outcome = &mut run => return outcome,
            () = stop => stopping.cancel(),
        }
        run.await
    }

    /// Sums complete batches into each store's snapshot, publishes it, and drops those batches.
    /// Returns nothing for a store that has nothing to cover. The topology may be running
    /// meanwhile, and dropping the future is harmless.
    ///
    /// # Errors
    /// If input is gone or nearly all of it fails. Nothing is published then.
    pub async fn offline(&self, request: &Offline) -> Result<Vec<Covered>> {
        engine::offline(&self.plan, &self.settings, &self.metrics, request).await
    }

    /// Replaces what a Druid beam holds for `times`, which must be whole segments, with rows that
    /// are computed anew. The topology may be running meanwhile. If the future is dropped, Druid's
    /// ingestion stays paused until a run or another replacement notices.
    ///
    /// # Errors
    /// If the result could not be exact. Druid's data is then as it was.
    pub async fn replace_beam(&self, beam: &str, times: Range<Time>) -> Result<Replaced> {
        engine::replace_beam(&self.plan, &self.settings, &self.metrics, beam, times).await
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn plan(&self) -> &Plan {
        &self.plan
    }

    /// How fresh reads are. The ledger is asked at most ten times a second.
    ///
    /// # Errors
    /// If the ledger cannot be read.
    pub async fn freshness(&self) -> Result<Freshness> {
        let recent = self.freshness.lock().filter(|(taken, _)| taken.elapsed() < Duration::from_millis(100));
        if let Some((_, freshness)) = recent {
            return Ok(freshness);
        }
        let freshness = Freshness::of(&self.head().await?.1);
        *self.freshness.lock() = Some((Instant::now(), freshness));
        Ok(freshness)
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
        let index = self.check_range(store, &windows)?;
        let store = &self.plan.stores[index];
        let key = store.parse_key(key)?;
        rows(store, &self.totals(index).await?.get(&key, windows).await?)
    }

    /// The store's place in the plan, if it can be read by `windows`.
    pub(crate) fn check_range(&self, store: &str, windows: &impl RangeBounds<Time>) -> Result<usize> {
        let (index, unbounded) = (self.plan.store(store)?, (Bound::Unbounded, Bound::Unbounded));
        let fits = self.plan.stores[index].schema.window.is_some()
            || (windows.start_bound(), windows.end_bound()) == unbounded;
        if fits { Ok(index) } else { Err(client::no_windows(store)) }
    }

    /// Every total of a store. A key's windows come together and in order.
    ///
    /// # Errors
    /// If the store cannot be read, at first or part of the way.
    pub async fn dump(&self, store: &str) -> Result<impl Stream<Item = Result<Row>> + use<'_>> {
        let index = self.plan.store(store)?;
        let pages =
            Arc::clone(self.totals(index).await?).scan().map(move |totals| rows(&self.plan.stores[index], &totals?));
        Ok(pages.map_ok(|rows| stream::iter(rows).map(Ok)).try_flatten())
    }

    /// The records that could not be counted, by partition and offset.
    ///
    /// # Errors
    /// If the ledger cannot be read.
    pub async fn dead_letters(&self) -> Result<impl Stream<Item = Result<DeadLetter>> + use<>> {
        let (database, head) = self.head().await?;
        let mut shelves: Vec<Letters> = (0..head.positions.len()).map(Letters::Online).collect();
        for store in self.plan.stores.iter() {
            let place = self.open_store(&store.name).await?;
            let snapshot =
                Manifest::read(&*place, &store.name, Certainty::Acknowledged).await?.and_then(|it| it.value.snapshot);
            shelves.extend(snapshot.into_iter().flat_map(|snapshot| snapshot.letters).map(Letters::Offline));
        }
        Ok(stream::iter(shelves).flat_map(move |shelf| shelf.read(Arc::clone(&database.ledger), 0)))
    }

    async fn open_store(&self, name: &str) -> Result<Arc<dyn Store>> {
        self.databases.open_store(&self.settings.place_of_store(name), &self.settings, Access::Existing).await
    }

    pub(crate) async fn head(&self) -> Result<(Database, Head)> {
        let place = self.plan.place_of_ledger(&self.settings)?;
        let database = self.databases.open(&place, &self.settings, Access::Existing).await?;
        let head = Head::read(&*database.ledger, Certainty::Acknowledged).await?;
        Ok((database, head.ok_or_else(|| connectors::never_run(&self.settings.deployment, place))?.value))
    }

    async fn totals(&self, index: usize) -> Result<&Arc<Totals>> {
        let store = &self.plan.stores[index];
        let open = || async {
            let place = self.open_store(&store.name).await?;
            let totals = Totals::open(place, &store.name, store.schema.key.clone(), store.value.clone()).await?;
            totals.manifest().schema.check_readable(&store.name, &store.schema, &store.value).map(|()| totals.into())
        };
        self.totals[index].get_or_try_init(open).await
    }
}

fn rows(store: &StorePlan, totals: &Cells) -> Result<Vec<Row>> {
    totals.iter().map(|total| store.row(total?)).collect()
}
