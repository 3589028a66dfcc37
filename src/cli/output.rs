//! Standard output and standard error.

use std::fmt::{self, Display};
use std::io::{self, BufWriter, Write};
use std::sync::LazyLock;

use base64::Engine;
use futures::{Stream, StreamExt, TryStreamExt};
use indicatif::MultiProgress;
use serde::Serialize;
use serde_json::json;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::error::{Error, Result};
use crate::ledger::DeadLetter;

/// Progress bars, which draw only on a terminal. Other lines go above them.
pub(super) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Default, clap::Args)]
pub(super) struct LogArgs {}

/// The drivers' own logs are left out: what matters in them comes back as our errors.
pub(super) fn start_logging(_: &LogArgs) {
    let filter = Targets::new()
        .with_default(Level::INFO)
        .with_targets(["scylla", "rdkafka", "object_store"].map(|it| (it, None::<Level>)));
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(|| AboveBars);
    // A program that has its own subscriber keeps it.
    let _ = tracing_subscriber::registry().with(filter).with(lines).try_init();
}

pub(super) fn say(line: fmt::Arguments<'_>) {
    let _ = AboveBars.write_all(format!("{line}\n").as_bytes());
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
