//! Where a topology reads and writes, and how hard it works. Uses `time`, `spout` and `error`.

mod cluster;
mod file;
mod place;

pub use cluster::Cluster;
pub(crate) use file::read_text;
pub use place::{Options, Own, Place, Remote};
pub(crate) use place::{read_secret, take_brokers, take_flag, take_login};

use std::collections::BTreeMap;
use std::num::NonZero;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::spout::Start;

const DEFAULT_FOLDER: &str = "summerhouse-data";
const LONGEST_NAME: usize = 64;

/// Checks that `name` can stand in a flag, a file name and an environment variable.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if (1..=LONGEST_NAME).contains(&name.len()) && name.chars().all(allowed) && !name.starts_with('-') {
        return Ok(());
    }
    Err(format!("`{name}` cannot be a name; use 1 to {LONGEST_NAME} ASCII letters, digits, `_` and `-`"))
}

/// The places of a topology's spouts, stores or beams.
#[derive(Debug, Clone, Default)]
pub struct Bindings {
    /// The place of those that are not named.
    pub default: Option<Place>,
    /// Places by name.
    pub named: BTreeMap<String, Place>,
}

impl Bindings {
    /// Takes `URL` or `NAME=URL`, and returns the place that it replaces.
    ///
    /// # Errors
    /// If the URL is malformed.
    pub fn bind(&mut self, binding: &str) -> Result<Option<Place>> {
        Ok(match binding.split_once('=').filter(|(name, _)| check_name(name).is_ok()) {
            Some((name, url)) => self.named.insert(name.into(), url.parse()?),
            None => self.default.replace(binding.parse()?),
        })
    }

    /// Lets `stronger` override these. Its default overrides named places too.
    pub(crate) fn overlay(&mut self, stronger: Bindings) {
        if stronger.default.is_some() {
            *self = stronger;
        } else {
            self.named.extend(stronger.named);
        }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Place> {
        self.named.get(name).or(self.default.as_ref())
    }
}

/// Everything about a deployment that is not its topology. The command line fills it from flags,
/// the environment and a TOML file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// The name under which data is kept apart.
    pub deployment: String,
    /// Where the spouts read.
    pub spouts: Bindings,
    /// Where the lookup tables are read.
    pub tables: Bindings,
    /// Where the stores are kept. By default in the folder `summerhouse-data`.
    pub stores: Bindings,
    /// Where the beams write.
    pub beams: Bindings,
    /// Where the ledger is kept. By default with the stores.
    pub ledger: Option<Place>,
    /// Where raw records are kept: a folder or S3.
    pub archive: Option<Place>,
    /// The Schema Registry that Avro records refer to.
    pub schema_registry: Option<Place>,
    /// librdkafka properties for every Kafka place.
    pub kafka: Options,
    /// Options for every Cassandra place.
    pub cassandra: Options,
    /// Options for every Druid place.
    pub druid: Options,
    /// The processes that runs are spread over, if there are several.
    pub cluster: Option<Cluster>,
    /// How many worker threads run. By default one a core.
    pub workers: NonZero<usize>,
    /// How often results are committed when there is no backlog.
    pub epoch: Duration,
    /// The memory for partial sums and the summers' caches, in bytes.
    pub cache_size: usize,
    /// The most memory for each lookup table and for each view, in bytes.
    pub table_size: usize,
    /// How long a server may take to answer at first. Once it has, a run waits for it for ever.
    pub connect_timeout: Duration,
    /// Where a first run begins.
    pub start: Start,
    /// Whether a run stops at the present end of its input.
    pub until_end: bool,
    /// Whether a run goes on even if nearly every record fails.
    pub keep_going: bool,
    /// Whether a run goes on past input that is gone before it has been counted.
    pub accept_loss: bool,
    /// How many complete batches a run leaves online when it folds the older ones.
    pub keep_batches: usize,
}

impl Settings {
    /// The defaults, for the deployment of that name.
    pub fn new(deployment: &str) -> Self {
        Self {
            deployment: deployment.into(),
            spouts: Bindings::default(),
            stores: Bindings::default(),
            beams: Bindings::default(),
            ledger: None,
            archive: None,
            cluster: None,
            schema_registry: None,
            tables: Bindings::default(),
            table_size: 1 << 30,
            kafka: Options::default(),
            cassandra: Options::default(),
            druid: Options::default(),
            workers: std::thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN),
            epoch: Duration::from_millis(100),
            cache_size: 64 << 20,
            connect_timeout: Duration::from_secs(10),
            start: Start::Earliest,
            until_end: false,
            keep_going: false,
            accept_loss: false,
            keep_batches: 48,
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_name(&self.deployment).map_err(Error::Usage)?;
        let limits = [
            (self.workers.get() <= 256, "`workers` must be at most 256"),
            ((1..=60_000).contains(&self.epoch.as_millis()), "`epoch` must be between 1ms and 1m"),
            ((1 << 10..=1 << 36).contains(&self.cache_size), "`cache-size` must be between 1KiB and 64GiB"),
        ];
        limits.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, limit)| Err(Error::Usage(limit.into())))
    }

    pub(crate) fn place_of_store(&self, name: &str) -> Place {
        self.stores.get(name).cloned().unwrap_or_else(|| Place::Path(DEFAULT_FOLDER.into()))
    }

    pub(crate) fn place_of_ledger<'n>(&self, stores: impl Iterator<Item = &'n str>) -> Result<Place> {
        if let Some(place) = self.ledger.as_ref().or(self.stores.default.as_ref()) {
            return Ok(place.clone());
        }
        let mut places = stores.map(|store| self.place_of_store(store)).filter(|place| !matches!(place, Place::Own(_)));
        let first = places.next().unwrap_or_else(|| Place::Path(DEFAULT_FOLDER.into()));
        match places.find(|place| *place != first) {
            None => Ok(first),
            Some(other) => Err(Error::Usage(format!(
                "the stores are in {first} and in {other}; say with --ledger where the ledger is to be kept"
            ))),
        }
    }
}

/// Parses a size such as `256MiB`.
pub(crate) fn parse_size(text: &str) -> Result<usize, String> {
    let size = parse_size::parse_size(text).ok().and_then(|size| size.try_into().ok());
    size.ok_or_else(|| format!("`{text}` is not a size; write it like 256MiB"))
}
