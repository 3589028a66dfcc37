//! Objects from standard input.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio::sync::{Semaphore, mpsc};

use crate::cli::output::print;
use crate::error::{Error, Result};
use crate::objects::{Id, Objects};

/// How much text may wait to be stored. The more is stored at once, the fewer requests it takes.
const BYTES_IN_FLIGHT: u32 = 16 << 20;
/// No object that fits is longer as a line, even with every character escaped.
const LONGEST_LINE: u32 = 8 << 20;

fn standard_input() -> impl BufRead {
    BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(io::stdin()))
}

pub(super) fn read_all() -> Result<String> {
    io::read_to_string(standard_input().take(LONGEST_LINE.into()))
        .map_err(|error| Error::refused("standard input", error))
}

/// `None` at the end of the input.
fn read_line(input: &mut impl BufRead) -> Option<Result<String>> {
    let mut line = String::new();
    match input.take(LONGEST_LINE.into()).read_line(&mut line) {
        Ok(0) => None,
        Ok(size) if size == LONGEST_LINE as usize => Some(Err(Error::Misfit("it is over the limit of 8 MiB".into()))),
        Ok(_) => Some(Ok(line)),
        Err(error) => Some(Err(Error::refused("standard input", error))),
    }
}

/// Stores the lines as they come, and stops at the first that does not fit.
pub(super) async fn insert(objects: &Objects, kind: &str, time_field: Option<String>) -> Result<()> {
    let (reader, room) = (objects.reader(kind).await?, Arc::new(Semaphore::new(BYTES_IN_FLIGHT as usize)));
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let reading = tokio::task::spawn_blocking(move || {
        let (mut input, runtime) = (standard_input(), tokio::runtime::Handle::current());
        for (number, line) in (1u64..).zip(std::iter::from_fn(|| read_line(&mut input))) {
            let at_line = |error| Error::Misfit(format!("line {number}: {error}. Only the lines before it are stored"));
            let line = line.map_err(at_line)?;
            if line.trim().is_empty() {
                continue;
            }
            let object = reader.accept(line.trim_end(), time_field.as_deref()).map_err(at_line)?;
            // A short line still makes several rows.
            let permit = runtime.block_on(Arc::clone(&room).acquire_many_owned(line.len().max(256) as u32));
            if sender.send((object, permit)).is_err() {
                break;
            }
        }
        Ok(())
    });
    let mut waiting = Vec::new();
    while receiver.recv_many(&mut waiting, usize::MAX).await > 0 {
        let (batch, _permits): (Vec<_>, Vec<_>) = waiting.drain(..).unzip();
        print(objects.store(batch).await?.iter().map(as_line)).await?;
    }
    reading.await.map_err(Error::worker)?
}

/// An id is bare, unless it would then not read back as itself.
fn as_line(id: &Id) -> String {
    let bare = id.to_string();
    let is_plain = !bare.is_empty() && bare.trim() == bare && !bare.contains(|it: char| it == '"' || it.is_control());
    if is_plain { bare } else { serde_json::Value::from(bare).to_string() }
}
