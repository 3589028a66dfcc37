//! A topology's flags, and how they combine with the environment and the settings file.

use std::num::NonZero;
use std::ops::Bound;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand};

use super::offline::OfflineArgs;
use super::serve::ServeArgs;
use super::variables;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::settings::{Bindings, Cluster, Settings, parse_size};
use crate::spout::Start;
use crate::time::{BadTime, Time, parse_duration};

const PLACES: &str = "\
A URL is a path, kafka://HOST:PORT/TOPIC, cassandra://HOST:PORT/KEYSPACE or
druid://HOST:PORT/DATASOURCE?kafka=HOST:PORT, with options after a `?`.
An option's value may be env:VARIABLE or file:PATH, which keeps a secret off the command line.

Examples:
  run --spout input.jsonl --until-end
  run --spout kafka://localhost:9092/events --store cassandra://localhost:9042/stats
  get STORE KEY";

#[derive(Parser)]
#[command(after_help = PLACES)]
pub(super) struct Args {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    places: Places,
    #[command(flatten)]
    pub logs: super::output::LogArgs,
}

// URLs are parsed later, since clap would quote a malformed one, password and all.
#[derive(clap::Args)]
#[command(next_help_heading = "Places")]
struct Places {
    /// Where a spout reads: a file, folder, glob, `-` or Kafka [env: SUMMERHOUSE_SPOUT]
    #[arg(long = "spout", global = true, value_name = "[NAME=]URL")]
    spouts: Vec<String>,
    /// Where a lookup table is read: a file or a compacted topic [env: SUMMERHOUSE_TABLE]
    #[arg(long = "table", global = true, value_name = "[NAME=]URL")]
    tables: Vec<String>,
    /// The Schema Registry that Avro records refer to
    #[arg(long, global = true, value_name = "URL", env = "SUMMERHOUSE_SCHEMA_REGISTRY", hide_env_values = true)]
    schema_registry: Option<String>,
    /// Where a store is kept: a folder or Cassandra [default: summerhouse-data] [env: SUMMERHOUSE_STORE]
    #[arg(long = "store", global = true, value_name = "[NAME=]URL")]
    stores: Vec<String>,
    /// Where a beam writes: a folder, Kafka or Druid [env: SUMMERHOUSE_BEAM]
    #[arg(long = "beam", global = true, value_name = "[NAME=]URL")]
    beams: Vec<String>,
    /// Where the ledger is kept [default: with the stores]
    #[arg(long, global = true, value_name = "URL", env = "SUMMERHOUSE_LEDGER", hide_env_values = true)]
    ledger: Option<String>,
    /// Where every raw record is kept: a folder or s3://BUCKET/PREFIX
    #[arg(long, global = true, value_name = "URL", env = "SUMMERHOUSE_ARCHIVE", hide_env_values = true)]
    archive: Option<String>,
    /// The name under which data is kept apart [default: the topology's]
    #[arg(long, global = true, value_name = "NAME", env = "SUMMERHOUSE_DEPLOYMENT")]
    deployment: Option<String>,
    /// A TOML file of settings, which flags and the environment override
    #[arg(long, global = true, value_name = "FILE", env = "SUMMERHOUSE_CONFIG")]
    config: Option<PathBuf>,
    /// How long a server may take to answer at first [default: 10s]
    #[arg(long, global = true, value_name = "DURATION", value_parser = parse_duration, env = "SUMMERHOUSE_CONNECT_TIMEOUT")]
    connect_timeout: Option<Duration>,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Follow the spouts and sum into the stores, resuming where the last run stopped
    #[command(
        after_help = "Examples:\n  run --spout input.jsonl --until-end\n  run --config production.toml --listen 8080"
    )]
    Run(Run),
    /// Print a key's total, or its total for each window
    #[command(after_help = "Examples:\n  get views ad-7\n  get views '[\"fr\",7]' --from 2026-01-01")]
    Get {
        store: String,
        /// JSON, or a bare string
        #[arg(allow_hyphen_values = true)]
        key: String,
        /// Only windows that start at this time or later
        #[arg(long, value_name = "TIME", value_parser = parse_time, allow_negative_numbers = true)]
        from: Option<Time>,
        /// Only windows that start before this time
        #[arg(long, value_name = "TIME", value_parser = parse_time, allow_negative_numbers = true)]
        to: Option<Time>,
    },
    /// Print every total of a store
    #[command(after_help = "Example:\n  dump views --store cassandra://localhost:9042/stats")]
    Dump { store: String },
    /// Sum complete batches into the snapshot, publish it, and drop them from the online side
    #[command(after_help = "Examples:\n  offline --every 1h\n  offline --rebuild --dry-run")]
    Offline(OfflineArgs),
    /// Answer reads over HTTP
    #[command(after_help = "Example:\n  serve --listen 8080")]
    Serve(ServeArgs),
    /// Show positions, lag, the owner and each store's batches
    Status {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Print the records that could not be counted, or retry or discard them
    #[command(after_help = "Examples:\n  dead-letters\n  dead-letters retry 3-1207\n  dead-letters discard --all")]
    DeadLetters(super::repair::LettersArgs),
    /// Erase keys from a store for good, and list where their raw records may still lie
    #[command(after_help = "Example:\n  forget visits ann bob")]
    Forget {
        store: String,
        /// JSON, or a bare string
        #[arg(required = true, value_name = "KEY", allow_negative_numbers = true)]
        keys: Vec<String>,
    },
    /// Delete the data of a store that has been taken out of the topology
    DeleteStore { store: String },
    /// Check the topology and print its graph
    #[command(after_help = "Examples:\n  plan --mermaid\n  plan --check --config production.toml")]
    Plan(super::plan::PlanArgs),
    /// Print a shell's completions
    Completions(super::Completions),
}

#[derive(clap::Args)]
pub(super) struct Run {
    /// Stop at the present end of the input
    #[arg(long)]
    until_end: bool,
    /// Where a first run begins [default: earliest]
    #[arg(long, value_name = "earliest|latest|TIME", value_parser = parse_start, env = "SUMMERHOUSE_START")]
    start: Option<Start>,
    /// Go on past input that has expired, or been deleted or replaced, and record the gap
    #[arg(long)]
    accept_loss: bool,
    /// How many complete batches stay online when older ones are folded [default: 48]
    #[arg(long, value_name = "N", env = "SUMMERHOUSE_KEEP_BATCHES")]
    keep_batches: Option<usize>,
    /// How often to commit when there is no backlog [default: 100ms]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, env = "SUMMERHOUSE_EPOCH")]
    epoch: Option<Duration>,
    #[command(flatten)]
    pub watch: super::run::WatchArgs,
    #[command(flatten)]
    effort: Effort,
}

/// The flags of every command that runs the topology.
#[derive(clap::Args)]
pub(super) struct Effort {
    /// Go on even if nearly every record fails
    #[arg(long)]
    keep_going: bool,
    /// Worker threads [default: one a core]
    #[arg(long, value_name = "N", env = "SUMMERHOUSE_WORKERS")]
    workers: Option<NonZero<usize>>,
    /// Where each process of a cluster is. All need the variable SUMMERHOUSE_CLUSTER_SECRET
    #[arg(long, value_name = "HOST:PORT,…", requires = "process", env = "SUMMERHOUSE_CLUSTER")]
    cluster: Option<String>,
    /// Which of them this is, from 0
    #[arg(long, value_name = "N", requires = "cluster", env = "SUMMERHOUSE_PROCESS")]
    process: Option<usize>,
    /// Memory for partial sums and cached cells [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, env = "SUMMERHOUSE_CACHE_SIZE")]
    cache_size: Option<usize>,
    /// The most memory for each lookup table and for each view [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, env = "SUMMERHOUSE_TABLE_SIZE")]
    table_size: Option<usize>,
}

/// On the command line, a date or a year alone stands for its start in UTC.
pub(super) fn parse_time(text: &str) -> Result<Time, BadTime> {
    if text.len() == 4 && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return format!("{text}-01-01T00:00:00Z").parse();
    }
    text.parse().or_else(|error| format!("{text}T00:00:00Z").parse().map_err(|_| error))
}

/// The window starts from `from` up to, but not including, `to`.
pub(super) fn windows(from: Option<Time>, to: Option<Time>) -> Result<(Bound<Time>, Bound<Time>)> {
    match from.zip(to) {
        Some((from, to)) if from > to => Err(Error::Usage(format!("`from` ({from}) is after `to` ({to})"))),
        _ => Ok((from.map_or(Bound::Unbounded, Bound::Included), to.map_or(Bound::Unbounded, Bound::Excluded))),
    }
}

fn parse_start(text: &str) -> Result<Start, String> {
    parse_time(text).map(Start::At).or_else(|_| text.parse())
}

impl Args {
    pub(super) fn settings(&self, name: &str, plan: &Plan) -> Result<Settings> {
        let (mut settings, places) = (Settings::new(name), &self.places);
        if let Some(path) = &places.config {
            settings.read_file(path)?;
        }
        let [spouts, stores, beams, tables] = variables::bindings(plan);
        settings.spouts.overlay(spouts?);
        settings.stores.overlay(stores?);
        settings.spouts.overlay(from_flags("--spout", &places.spouts)?);
        settings.stores.overlay(from_flags("--store", &places.stores)?);
        settings.beams.overlay(beams?);
        settings.beams.overlay(from_flags("--beam", &places.beams)?);
        settings.ledger = places.ledger.as_deref().map(str::parse).transpose()?.or(settings.ledger);
        settings.schema_registry =
            places.schema_registry.as_deref().map(str::parse).transpose()?.or(settings.schema_registry);
        settings.tables.overlay(tables?);
        settings.tables.overlay(from_flags("--table", &places.tables)?);
        settings.deployment = places.deployment.clone().unwrap_or(settings.deployment);
        settings.connect_timeout = places.connect_timeout.unwrap_or(settings.connect_timeout);
        settings.archive = places.archive.as_deref().map(str::parse).transpose()?.or(settings.archive);
        if let Command::Run(run) = &self.command {
            (settings.until_end, settings.accept_loss) = (run.until_end, run.accept_loss);
            settings.start = run.start.unwrap_or(settings.start);
            settings.epoch = run.epoch.unwrap_or(settings.epoch);
            settings.keep_batches = run.keep_batches.unwrap_or(settings.keep_batches);
        }
        if let Command::Run(Run { effort, .. }) | Command::Offline(OfflineArgs { effort, .. }) = &self.command {
            let secret = std::env::var(variables::CLUSTER_SECRET).unwrap_or_default();
            settings.cluster = effort
                .cluster
                .as_ref()
                .zip(effort.process)
                .map(|(all, this)| Cluster::new(all, this, &secret))
                .transpose()?;
            settings.keep_going |= effort.keep_going;
            settings.table_size = effort.table_size.unwrap_or(settings.table_size);
            settings.workers = effort.workers.unwrap_or(settings.workers);
            settings.cache_size = effort.cache_size.unwrap_or(settings.cache_size);
        }
        Ok(settings)
    }
}

pub(super) fn from_flags(flag: &str, given: &[String]) -> Result<Bindings> {
    let mut bindings = Bindings::default();
    for binding in given {
        if let Some(first) = bindings.bind(binding)? {
            let hint = "give each NAME=URL once, and use a folder or a quoted glob for several files";
            return Err(Error::Usage(format!("{flag} binds one name both to {first} and to another place; {hint}")));
        }
    }
    Ok(bindings)
}
