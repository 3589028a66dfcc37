//! Tests a topology on the real engine, with no server and no file.

mod memory_store;
mod places;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::Arc;

use futures::TryStreamExt;
use serde_json::Value;
use tokio::runtime::{Builder, Handle, Runtime};

use self::memory_store::MemoryStore;
use self::places::{Captured, Fuse, MemoryLedger, Registry, Topic};
use crate::beam::Beam;
use crate::codec::Schemas;
use crate::connectors::Database;
use crate::deployment::Deployment;
use crate::engine::{Covered, Method, Offline};
use crate::error::{Error, Result};
use crate::ledger::DeadLetter;
use crate::plan::{OpenBeam, Plan, Row};
use crate::settings::{Own, Place, Settings};
use crate::spout::OwnedEnvelope;
use crate::time::Time;
use crate::topology::Topology;

/// A record for [`Harness::feed`]. Text and bytes turn into one.
#[derive(Debug, Clone)]
pub struct Fed {
    payload: Vec<u8>,
    partition: u32,
    time: Time,
    envelope: OwnedEnvelope,
}

impl<P: AsRef<[u8]>> From<P> for Fed {
    fn from(payload: P) -> Self {
        Self { payload: payload.as_ref().to_vec(), partition: 0, time: Time::now(), envelope: OwnedEnvelope::default() }
    }
}

impl Fed {
    /// Puts it in another partition than 0.
    #[must_use]
    pub fn partition(self, partition: u32) -> Self {
        Self { partition, ..self }
    }

    /// Gives it another timestamp than the present.
    #[must_use]
    pub fn at(self, time: Time) -> Self {
        Self { time, ..self }
    }

    /// Gives it a key. In a table, a key with an empty payload deletes.
    #[must_use]
    pub fn key(mut self, key: impl AsRef<[u8]>) -> Self {
        self.envelope.key = Some(key.as_ref().to_vec());
        self
    }

    /// Gives it a header.
    #[must_use]
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.envelope.headers.push((name.into(), Some(value.as_ref().to_vec())));
        self
    }
}

/// A deployment in memory, for a plain `#[test]`.
///
/// Each read first starts the topology, runs it over what has been fed, and stops it. Every method
/// fails where the command of the same meaning would.
///
/// ```
/// use summerhouse::testing::Harness;
/// use summerhouse::{Batcher, Method, json};
///
/// let mut harness = Harness::new(|t| {
///     let words = t.spout("words", json(|(_, time): &(&str, i64)| *time)).keys();
///     words.count(t.store("counts", Batcher::seconds(1))).deltas().write(t.beam("changes"));
/// })?;
/// harness.feed("words", [r#"["be", 0]"#, "garbage"])?;
/// harness.crash()?;
/// harness.feed("words", [r#"["be", 5000]"#])?;
/// assert_eq!(harness.offline(Method::Recompute)?[0].dropped_batches, 1);
///
/// assert_eq!(harness.get("counts", "be")?, 2);
/// assert_eq!(harness.beam("changes")?, [r#"{"key":"be","value":1}"#; 2]);
/// assert_eq!(harness.dead_letters()?[0].payload, b"garbage");
/// # Ok::<(), summerhouse::Error>(())
/// ```
pub struct Harness {
    plan: Plan,
    settings: Settings,
    runtime: Runtime,
    /// Spouts and tables.
    topics: BTreeMap<String, Topic>,
    beams: Vec<Captured>,
    ledger: Arc<MemoryLedger>,
    registry: Arc<Registry>,
    has_news: bool,
}

impl Harness {
    /// An empty deployment of the topology, with one worker.
    #[track_caller]
    pub fn new(build: impl for<'a> FnOnce(&Topology<'a>)) -> Result<Self> {
        if Handle::try_current().is_ok() {
            return Err(Error::Usage("a `Harness` cannot be made in async code; use a plain #[test]".into()));
        }
        let (ledger, registry) = (Arc::new(MemoryLedger::default()), Arc::new(Registry::default()));
        let database = Own::place(Database::new(Arc::clone(&ledger) as _, Arc::new(MemoryStore::default())));
        let mut settings = Settings::new("harness");
        (settings.workers, settings.until_end, settings.keep_going) = (NonZero::<usize>::MIN, true, true);
        settings.stores.default = Some(database);
        settings.schema_registry = Some(Own::place(Arc::clone(&registry) as Arc<dyn Schemas>));
        let (plan, runtime) =
            (Plan::new(build)?, Builder::new_current_thread().enable_all().build().map_err(Error::worker)?);
        let (topics, beams) = (BTreeMap::new(), Vec::new());
        let mut harness =
            Self { plan: plan.clone(), settings, runtime, topics, beams, ledger, registry, has_news: true };
        harness.bind(plan);
        Ok(harness)
    }

    fn bind(&mut self, plan: Plan) {
        let Self { settings, topics, beams, .. } = self;
        let mut topic = |name: &str| (name.to_owned(), Place::spout(topics.entry(name.into()).or_default().clone()));
        settings.spouts.named = plan.spouts.iter().map(|spout| topic(&spout.name)).collect();
        settings.tables.named = plan.tables().map(topic).collect();
        settings.stores.named =
            plan.own.stores.keys().cloned().zip(settings.stores.default.iter().cloned().cycle()).collect();
        let earlier = |name: &str| self.plan.beam(name).ok().and_then(|beam| beams.get(beam).cloned());
        *beams = plan.beams.iter().map(|beam| earlier(&beam.name).unwrap_or_default()).collect();
        let open = |beam: Captured| Own::place(Arc::new(move || Box::new(beam.clone()) as Box<dyn Beam>) as OpenBeam);
        settings.beams.named =
            plan.beams.iter().map(|beam| beam.name.clone()).zip(beams.iter().cloned().map(open)).collect();
        (self.plan, self.has_news) = (plan, true);
    }

    /// Replaces the topology with a later version, once it has run over what has been fed.
    #[track_caller]
    pub fn redeploy(&mut self, build: impl for<'a> FnOnce(&Topology<'a>)) -> Result<()> {
        let plan = Plan::new(build)?;
        self.run().map(|()| self.bind(plan))
    }

    /// The settings of later runs, such as their number of workers.
    pub fn settings(&mut self) -> &mut Settings {
        &mut self.settings
    }

    /// Has the Schema Registry know `schema` under `id`.
    pub fn register_schema(&mut self, id: u32, schema: &str) {
        self.registry.0.lock().insert(id, schema.into());
    }

    /// Appends records to the spout or table `name`. Earlier events do not see later rows.
    pub fn feed(&mut self, name: &str, records: impl IntoIterator<Item: Into<Fed>>) -> Result<()> {
        match self.plan.table(name) {
            Ok(_) => self.run()?,
            Err(_) => _ = self.plan.spout(name)?,
        }
        let mut partitions = self.topics[name].0.lock();
        for fed in records.into_iter().map(Into::into) {
            partitions.entry(fed.partition).or_default().push(Arc::new(fed));
        }
        self.has_news = true;
        Ok(())
    }

    /// Runs the topology over what has been fed. Reads do so by themselves.
    pub fn run(&mut self) -> Result<()> {
        if self.has_news {
            self.runtime.block_on(self.deploy()?.run(std::future::pending()))?;
            self.has_news = false;
        }
        Ok(())
    }

    /// Runs the topology over what has been fed, and kills it between a commit and its writes. The
    /// next read restarts it.
    pub fn crash(&mut self) -> Result<()> {
        (*self.ledger.fuse.lock(), self.has_news) = (Fuse::Armed, true);
        let outcome = self.run();
        if std::mem::take(&mut *self.ledger.fuse.lock()) == Fuse::Blown { Ok(()) } else { outcome }
    }

    /// Covers each store's complete batches: those before the one that the latest event is in.
    pub fn offline(&mut self, method: Method) -> Result<Vec<Covered>> {
        self.ask(async |deployment| deployment.offline(&Offline { method, ..Offline::default() }).await)
    }

    /// What readers see of `key` in a store or view without windows, or `Null`. The key is JSON or
    /// a bare string.
    pub fn get(&mut self, store: &str, key: &str) -> Result<Value> {
        match &self.windows(store, key)?[..] {
            [] => Ok(Value::Null),
            [(None, value)] => Ok(Value::clone(value)),
            _ => Err(Error::Usage(format!("store `{store}` has windows; read it with `windows`"))),
        }
    }

    /// What readers see of `key` in each window, oldest first.
    pub fn windows(&mut self, store: &str, key: &str) -> Result<Vec<(Option<Time>, Value)>> {
        let rows = self.ask(async |deployment| deployment.get(store, key, ..).await)?;
        rows.iter().map(|row| Ok((row.window, serde_json::from_str(&row.value).map_err(Error::worker)?))).collect()
    }

    /// Every total of a store or view, in the order of key and window.
    pub fn dump(&mut self, store: &str) -> Result<Vec<Row>> {
        self.ask(async |deployment| deployment.dump(store).await?.try_collect().await)
    }

    /// The payloads that a beam has been given, as text. A Druid beam's are its rows.
    pub fn beam(&mut self, name: &str) -> Result<Vec<String>> {
        self.run()?;
        Ok(self.beams[self.plan.beam(name)?].0.lock().1.clone())
    }

    /// The records that could not be counted.
    pub fn dead_letters(&mut self) -> Result<Vec<DeadLetter>> {
        self.ask(async |deployment| deployment.dead_letters().await?.try_collect().await)
    }

    /// A counter's value.
    pub fn counter(&mut self, name: &str) -> Result<u64> {
        let counters = self.ask(async |deployment| deployment.status().await)?.counters;
        counters.get(name).copied().ok_or_else(|| Error::Usage(format!("the topology has no counter `{name}`")))
    }

    fn deploy(&self) -> Result<Deployment> {
        Deployment::new(self.plan.clone(), self.settings.clone())
    }

    fn ask<T>(&mut self, ask: impl AsyncFnOnce(&Deployment) -> Result<T>) -> Result<T> {
        self.run()?;
        self.runtime.block_on(ask(&self.deploy()?))
    }
}
