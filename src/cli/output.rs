//! Standard output and standard error.

use std::fmt::{self, Display};
use std::io::{self, BufWriter, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use base64::Engine;
use clap::{Parser, ValueEnum};
use futures::{Stream, StreamExt, TryStreamExt};
use indicatif::{HumanCount, MultiProgress, ProgressDrawTarget};
use serde::Serialize;
use serde_json::json;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::error::{Error, Result};
use crate::ledger::DeadLetter;

/// Progress bars, which draw only on a terminal. Other lines go above them.
pub(super) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// The tracing target of what [`say`] writes as JSON.
const SAID: &str = "summerhouse::said";
static SAYS_JSON: AtomicBool = AtomicBool::new(false);

struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Parser)]
#[command(next_help_heading = "Logs")]
pub(super) struct LogArgs {
    /// How standard error is written
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text", env = "SUMMERHOUSE_LOG_FORMAT")]
    log_format: LogFormat,
    /// The least that is logged: off, error, warn, info, debug or trace
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info", env = "SUMMERHOUSE_LOG_LEVEL")]
    log_level: LevelFilter,
}

/// For a program without the flags, the variables decide.
impl Default for LogArgs {
    fn default() -> Self {
        Self::try_parse_from([""]).unwrap_or(Self { log_format: LogFormat::Text, log_level: LevelFilter::INFO })
    }
}

/// The drivers' own logs are left out: what matters in them comes back as our errors.
pub(super) fn start_logging(args: &LogArgs) {
    let drivers = ["scylla", "rdkafka", "object_store", "reqwest", "hyper", "axum"];
    let filter = Targets::new()
        .with_default(args.log_level)
        .with_target(SAID, LevelFilter::INFO)
        .with_targets(drivers.map(|driver| (driver, LevelFilter::OFF)));
    let lines = tracing_subscriber::fmt::layer().with_ansi(false).with_target(false).with_writer(|| AboveBars);
    let lines = match args.log_format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // A program that has its own subscriber keeps it.
    if tracing_subscriber::registry().with(filter).with(lines).try_init().is_ok() && args.log_format == LogFormat::Json
    {
        SAYS_JSON.store(true, Relaxed);
        BARS.set_draw_target(ProgressDrawTarget::hidden());
        std::panic::set_hook(Box::new(|panic| tracing::error!(target: SAID, "{panic}")));
    }
}

/// Writes a summary, a note or an `error: …` to standard error, whatever the log level.
pub(super) fn say(line: fmt::Arguments<'_>) {
    let line = line.to_string();
    match line.strip_prefix("error: ") {
        _ if !SAYS_JSON.load(Relaxed) => _ = AboveBars.write_all(format!("{line}\n").as_bytes()),
        Some(cause) => tracing::error!(target: SAID, "{cause}"),
        None => tracing::info!(target: SAID, "{line}"),
    }
}

pub(super) async fn print(lines: impl IntoIterator<Item: Display>) -> Result<()> {
    print_stream(futures::stream::iter(lines).map(Ok)).await
}

pub(super) async fn print_stream(lines: impl Stream<Item = Result<impl Display>>) -> Result<()> {
    let (mut lines, mut out) = (std::pin::pin!(lines), BufWriter::with_capacity(1 << 16, io::stdout().lock()));
    let mut written = Ok(());
    while written.is_ok()
        && let Some(line) = lines.try_next().await?
    {
        written = writeln!(out, "{line}");
    }
    finish_writing("standard output", written.and_then(|()| out.flush()))
}

/// A reader that has seen enough, like `head`, is not a failure.
pub(super) fn finish_writing(place: impl Display, written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::refused(place, error)),
        _ => Ok(()),
    }
}

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

pub(super) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// A payload that is not UTF-8 is shown as well as it can be, and given exactly in base64.
pub(super) fn dead_letter(letter: DeadLetter) -> serde_json::Value {
    let DeadLetter { id, spout, source, partition, offset, reason, payload, store, .. } = letter;
    let text = String::from_utf8_lossy(&payload);
    let mut line = json!({"id": id.to_string(), "spout": spout, "source": source, "partition": partition, "offset": offset, "reason": reason, "payload": text});
    if let Some(store) = store {
        line["store"] = store.into();
    }
    if text.as_bytes() != payload {
        line["payload_base64"] = base64::engine::general_purpose::STANDARD.encode(&payload).into();
    }
    line
}
