//! Objects from standard input.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio::sync::{Semaphore, mpsc};

use crate::cli::output::print;
use crate::codec::format::json_syntax;
use crate::error::{Error, Result};
use crate::objects::{Id, Objects};

/// How much text may wait to be stored. The more is stored at once, the fewer requests it takes.
const BYTES_IN_FLIGHT: u32 = 16 << 20;
/// No object that fits has a longer text, even with every character escaped.
const LONGEST: usize = 8 << 20;

fn standard_input() -> impl BufRead {
    BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(io::stdin()))
}

fn unreadable(error: io::Error) -> Error {
    Error::refused("standard input", error)
}

fn as_text(bytes: Vec<u8>) -> Result<String> {
    if bytes.len() > LONGEST {
        return Err(Error::Misfit("it is over the limit of 8 MiB".into()));
    }
    String::from_utf8(bytes).map_err(|_| Error::Misfit("it is not UTF-8 text".into()))
}

pub(super) fn read_all() -> Result<String> {
    let mut bytes = Vec::new();
    standard_input().take(LONGEST as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    as_text(bytes)
}

/// The lines of standard input or, if it is a JSON array or is indented, its objects.
struct Texts {
    input: Box<dyn BufRead>,
    is_spread: bool,
    /// The number of the line that has been reached.
    line: usize,
    after_cr: bool,
}

impl Texts {
    fn open() -> io::Result<Self> {
        let (mut input, mut start) = (standard_input(), Vec::new());
        while json_syntax::is_spread(&start).is_none() && input.by_ref().take(1).read_to_end(&mut start)? > 0 {}
        let is_spread = json_syntax::is_spread(&start) == Some(true);
        Ok(Self { input: Box::new(io::Cursor::new(start).chain(input)), is_spread, line: 1, after_cr: false })
    }

    /// The next one, after the number of its first line.
    fn next(&mut self) -> io::Result<Option<(usize, Vec<u8>)>> {
        let (mut objects, mut text, mut first) = (json_syntax::Objects::default(), Vec::new(), self.line);
        while text.len() <= LONGEST
            && let part @ [_, ..] = self.input.fill_buf()?
        {
            let (gap, end) = match self.is_spread {
                false => (0, memchr::memchr2(b'\n', b'\r', part).map(|at| at + 1)),
                true if text.is_empty() && json_syntax::gap(part) > 0 => (json_syntax::gap(part), None),
                true => (0, objects.end_in(part)),
            };
            let taken = if gap > 0 { gap } else { end.unwrap_or(part.len()) };
            for byte in &part[..taken] {
                self.line += usize::from(*byte == b'\r' || (*byte == b'\n' && !self.after_cr));
                self.after_cr = *byte == b'\r';
            }
            text.extend(&part[gap..taken]);
            self.input.consume(taken);
            if gap > 0 {
                first = self.line;
            } else if end.is_some() {
                break;
            }
        }
        Ok((!text.is_empty()).then_some((first, text)))
    }
}

/// Stores the lines as they come, and stops at the first that does not fit.
pub(super) async fn insert(objects: &Objects, kind: &str, time_field: Option<String>) -> Result<()> {
    let (reader, room) = (objects.reader(kind).await?, Arc::new(Semaphore::new(BYTES_IN_FLIGHT as usize)));
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let reading = tokio::task::spawn_blocking(move || {
        let (mut input, runtime) = (Texts::open().map_err(unreadable)?, tokio::runtime::Handle::current());
        while let Some((number, line)) = input.next().map_err(unreadable)? {
            let at_line = |error| Error::Misfit(format!("line {number}: {error}. Only the lines before it are stored"));
            let line = as_text(line).map_err(at_line)?;
            // Joining files with `cat` leaves their byte-order marks at the start of lines.
            let line = line.trim_start_matches('\u{feff}').trim_end();
            if line.is_empty() {
                continue;
            }
            let object = reader.accept(line, time_field.as_deref()).map_err(at_line)?;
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
