//! A file's decoded bytes, and the fingerprint by which reading resumes only in the same content.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::lines::{EachLine, Lines, Unit};
use super::listing;
use crate::codec::Framing;
use crate::codec::format::json_syntax;

pub(super) const HEAD: usize = 1024;
const TAIL: usize = 256;
pub(super) const CHUNK: usize = 128 << 10;

const GZIP: &[u8] = &[0x1f, 0x8b];
const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];

/// Undoes gzip or zstd, and turns UTF-16 into UTF-8.
pub(super) fn decode(input: impl Read + 'static) -> io::Result<Box<dyn Read>> {
    let mut input = BufReader::with_capacity(CHUNK, input);
    let bytes: Box<dyn Read> = match input.fill_buf()? {
        start if start.starts_with(GZIP) => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        start if is_zstd(start) => Box::new(zstd::Decoder::with_buffer(input)?),
        start if is_foreign(start) => {
            let problem =
                "it is a zip file, a workbook, bzip2 or xz, and only gzip and zstd are read; unpack or export it";
            return Err(io::Error::other(problem));
        }
        _ => Box::new(input),
    };
    Ok(Box::new(encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).build(bytes)))
}

/// `pzstd` starts a file with a skippable frame.
fn is_zstd(start: &[u8]) -> bool {
    start.starts_with(ZSTD) || matches!(start, [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..])
}

/// Packed bytes would pass for lines of nonsense.
fn is_foreign(start: &[u8]) -> bool {
    start.starts_with(b"PK\x03\x04")
        || start.starts_with(b"\xfd7zXZ")
        || (start.starts_with(b"BZh") && start.get(4..10) == Some(b"1AY&SY"))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Packing {
    /// Offsets in the content are offsets in the file.
    Plain,
    Utf16,
    Compressed,
}

impl Packing {
    pub(super) fn of(file: &File) -> io::Result<Self> {
        let mut start = [0; 10];
        file.read_at(&mut start, 0)?;
        Ok(match start {
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Self::Utf16,
            _ if start.starts_with(GZIP) || is_zstd(&start) || is_foreign(&start) => Self::Compressed,
            _ => Self::Plain,
        })
    }
}

/// Hashes of the first and the last bytes that have been read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Fingerprint(u64, u64);

impl Default for Fingerprint {
    fn default() -> Self {
        Self(xxh3_64(&[]), xxh3_64(&[]))
    }
}

impl Fingerprint {
    /// Whether a line of `file` near `offset` ends as the bytes that were read did, which is what
    /// an edit near the file's start leaves.
    pub(super) fn ends_near(self, file: &File, offset: u64) -> io::Result<bool> {
        const REACH: u64 = 16 << 10;
        let mut around = vec![0; 2 * REACH as usize];
        let size = file.read_at(&mut around, offset.saturating_sub(REACH))?;
        let mut ends = memchr::memchr2_iter(b'\n', b'\r', &around[..size]).map(|at| at + 1).chain([size]);
        Ok(ends.any(|end| end >= TAIL && xxh3_64(&around[end - TAIL..end]) == self.1))
    }
}

/// How a file relates to what was read before.
pub(super) enum Resumed {
    Same(Box<Content>),
    /// It begins alike, but has been edited or cut short.
    Edited,
    Other,
}

/// Where a read stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reached {
    Middle,
    End,
    /// A compressed stream stops short of its end mark.
    Break,
    /// A complete file ends within a JSON object. What is left may hold any number of others.
    OpenObject,
}

pub(super) struct Content {
    bytes: Box<dyn Read>,
    file: File,
    packing: Packing,
    lines: Lines,
    head: Vec<u8>,
    tail: Vec<u8>,
}

impl Content {
    /// Opens `file` at `offset`, and checks the bytes before it against `fingerprint`, if there is one.
    pub(super) fn resume(file: &File, offset: u64, fingerprint: impl Into<Option<Fingerprint>>) -> io::Result<Resumed> {
        let fingerprint = fingerprint.into();
        let mut file = file.try_clone()?;
        file.rewind()?;
        let (packing, raw) = (Packing::of(&file)?, file.try_clone()?);
        let mut bytes = if packing == Packing::Plain { Box::new(raw) } else { decode(raw)? };

        let mut head = vec![0; offset.min(HEAD as u64) as usize];
        if !completes(bytes.read_exact(&mut head))? || fingerprint.is_some_and(|it| it.0 != xxh3_64(&head)) {
            return Ok(Resumed::Other);
        }
        let rest = offset - head.len() as u64;
        let mut end = vec![0; rest.min(TAIL as u64) as usize];
        let between = rest - end.len() as u64;
        let skipped = match packing {
            Packing::Plain => file.seek(SeekFrom::Current(between as i64)),
            _ => io::copy(&mut bytes.by_ref().take(between), &mut io::sink()),
        };
        let whole = completes(skipped.and_then(|_| bytes.read_exact(&mut end)))?;
        let mut tail = Vec::new();
        keep_tail(&mut tail, &[&head[..], &end].concat());
        if !whole || fingerprint.is_some_and(|it| it.1 != xxh3_64(&tail)) {
            return Ok(Resumed::Edited);
        }
        let lines = Lines::at(offset, tail.last().copied(), Unit::Line);
        Ok(Resumed::Same(Box::new(Self { bytes, file, packing, lines, head, tail })))
    }

    /// Opens `file` to read its records from `offset` on, if the bytes before that are as they were.
    pub(super) fn open(
        file: &File,
        framing: Framing,
        offset: u64,
        fingerprint: Fingerprint,
        seams: &[u64],
    ) -> io::Result<Option<Box<Self>>> {
        // This comes first, since all handles of `file` share one position.
        let unit = unit_at(file, framing, offset)?;
        let Resumed::Same(mut content) = Self::resume(file, offset, fingerprint)? else { return Ok(None) };
        (content.lines.unit, content.lines.seams) = (unit, seams.into());
        Ok(Some(content))
    }

    /// Hands over the lines of the next chunk that start before `until`. An uncompressed file's last line
    /// needs no newline only if the file is `complete`, and no program has it open for writing.
    pub(super) fn read(&mut self, until: u64, complete: bool, each: &mut EachLine<'_>) -> io::Result<Reached> {
        let before = self.lines.buffer.len();
        self.lines.buffer.reserve(CHUNK);
        let whole = completes(self.bytes.by_ref().take(CHUNK as u64).read_to_end(&mut self.lines.buffer).map(drop))?;
        if !self.is_unchanged()? {
            return Ok(Reached::End);
        }
        let reached = match self.lines.buffer.len() - before {
            _ if !whole => Reached::Break,
            CHUNK => Reached::Middle,
            _ => Reached::End,
        };
        self.split(until, false, each);
        let has_rest = reached == Reached::End && self.has_unfinished_line() && self.offset() < until;
        if has_rest && (self.packing == Packing::Compressed || complete && !listing::has_writer(&self.file)) {
            if let Unit::Object(_) = self.lines.unit {
                return Ok(Reached::OpenObject);
            }
            self.split(until, true, each);
        }
        Ok(reached)
    }

    fn split(&mut self, until: u64, end: bool, each: &mut EachLine<'_>) {
        self.lines.split(until, end, each, |consumed| {
            self.head.extend(consumed.iter().take(HEAD - self.head.len()));
            keep_tail(&mut self.tail, consumed);
        });
    }

    /// A file that was truncated and has grown again would otherwise be read from the middle.
    fn is_unchanged(&self) -> io::Result<bool> {
        if self.packing != Packing::Plain {
            return Ok(true);
        }
        let now = &mut [0; TAIL][..self.tail.len()];
        Ok(completes(self.file.read_exact_at(now, self.offset() - self.tail.len() as u64))? && now == self.tail)
    }

    pub(super) fn offset(&self) -> u64 {
        self.lines.offset
    }

    pub(super) fn seams(&self) -> &Vec<u64> {
        &self.lines.seams
    }

    pub(super) fn has_unfinished_line(&self) -> bool {
        !self.lines.buffer.is_empty()
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        Fingerprint(xxh3_64(&self.head), xxh3_64(&self.tail))
    }
}

/// What a reader has learnt by `offset` of a CSV header, or of the layout of JSON.
fn unit_at(mut file: &File, framing: Framing, offset: u64) -> io::Result<Unit> {
    let mut lines = Lines::at(0, None, Unit::of(framing));
    if offset > 0 && lines.unit.is_open() {
        file.rewind()?;
        // The layout may have shown only after `offset`.
        let (reach, until) =
            if framing == Framing::JsonObjects { (json_syntax::TELLING as u64, 0) } else { (offset, offset) };
        let (mut bytes, mut end) = (decode(file.try_clone()?)?.take(reach), false);
        while !end && lines.unit.is_open() {
            let before = lines.buffer.len();
            let whole = completes(bytes.by_ref().take(HEAD as u64).read_to_end(&mut lines.buffer).map(drop))?;
            end = !whole || lines.buffer.len() == before;
            lines.split(until, end, &mut |_| {}, |_| {});
        }
    }
    Ok(lines.unit)
}

fn keep_tail(tail: &mut Vec<u8>, more: &[u8]) {
    tail.extend_from_slice(&more[more.len().saturating_sub(TAIL)..]);
    tail.drain(..tail.len().saturating_sub(TAIL));
}

/// Whether a read got all that it wanted.
fn completes(read: io::Result<()>) -> io::Result<bool> {
    match read {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(false),
        other => other.map(|()| true),
    }
}
