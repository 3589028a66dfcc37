//! Cuts bytes into records: lines, rows of CSV, or JSON objects.
//!
//! A line ends at its first CR or LF, and an LF after a CR is passed over. So no line waits for the
//! byte after it, and input is cut alike in whatever pieces it comes.

use super::rows::{Extent, Rows, STRAY_QUOTE};
use crate::codec::Framing;
use crate::codec::format::json_syntax::{self, Objects};
use crate::spout::Record;

/// The longest record that can be an event.
const LONGEST: usize = 64 << 20;
const TOO_LONG: &str = "the record is over the limit of 64 MiB; this is its start";
const REST: &str = "this is the rest of a line that was read before it had ended";
/// How much of each end of a record that is too long is kept.
const EXCERPT: usize = 32 << 10;

/// Takes each record, as if from slot 0.
pub(super) type EachLine<'e> = dyn FnMut(Record<'_>) + 'e;

/// What a record is.
#[derive(Default)]
pub(super) enum Unit {
    #[default]
    Line,
    Row(Rows),
    Object(Objects),
    /// The start of the input will show which.
    LineOrObject,
}

impl Unit {
    /// As at the start of the input.
    pub(super) fn of(framing: Framing) -> Self {
        match framing {
            Framing::JsonObjects => Self::LineOrObject,
            _ => Rows::of(framing).map_or(Self::Line, Self::Row),
        }
    }

    /// Whether the start of the input has more to tell.
    pub(super) fn is_open(&self) -> bool {
        matches!(self, Self::LineOrObject | Self::Row(Rows { awaits_header: true, .. }))
    }
}

#[derive(Default)]
pub(super) struct Lines {
    /// The bytes from `offset` on that are not yet part of a whole record.
    pub buffer: Vec<u8>,
    pub offset: u64,
    pub unit: Unit,
    /// The offsets, in order, at which the input once ended within a record that was taken as it was. They end it
    /// whenever it is read again, so that an offline run finds the records that were counted.
    pub seams: Vec<u64>,
    /// The byte before `offset`, unless the input begins there.
    before: Option<u8>,
    /// How much of the buffer is known not to end a record.
    searched: usize,
    /// How many bytes were cut out of the middle of the first record.
    dropped: u64,
}

impl Lines {
    pub(super) fn at(offset: u64, before: Option<u8>, unit: Unit) -> Self {
        Self { offset, before, unit, ..Self::default() }
    }

    /// Hands over the whole records that start before `until`, then shows `consumed` their bytes. At
    /// the `end` of the input, a last line needs no newline.
    pub(super) fn split(&mut self, until: u64, end: bool, each: &mut EachLine<'_>, consumed: impl FnOnce(&[u8])) {
        if let Unit::LineOrObject = self.unit {
            self.unit = match json_syntax::is_spread(&self.buffer) {
                Some(true) => Unit::Object(Objects::default()),
                None if !end => return,
                _ => Unit::Line,
            };
        }
        let taken = match self.unit {
            Unit::Object(_) => self.cut_objects(until, end, each),
            _ => self.cut_at_seams(until, end, each),
        };
        consumed(&self.buffer[..taken]);
        self.buffer.drain(..taken);
        if self.searched == self.buffer.len() && self.buffer.len() as u64 + self.dropped > LONGEST as u64 {
            self.dropped += self.buffer.drain(EXCERPT..self.buffer.len() - EXCERPT).len() as u64;
            self.searched = self.buffer.len();
        }
    }

    /// Returns how much of the buffer the records took, as do the two below.
    fn cut_objects(&mut self, until: u64, end: bool, each: &mut EachLine<'_>) -> usize {
        let mut start = 0;
        while self.offset < until
            && let Unit::Object(objects) = &mut self.unit
        {
            let text = &self.buffer[start..];
            let gap = if self.searched == 0 { json_syntax::gap(text) } else { 0 };
            if gap > 0 {
                let gap = (gap as u64).min(until - self.offset);
                (start, self.offset) = (start + gap as usize, self.offset + gap);
                continue;
            }
            let found = objects.end_in(&text[self.searched..]).map(|length| self.searched + length);
            let Some(length) = found.or((end && !text.is_empty()).then_some(text.len())) else {
                self.searched = text.len();
                break;
            };
            let size = length as u64 + std::mem::take(&mut self.dropped);
            let (kept, flaw) = if size > LONGEST as u64 { (EXCERPT, Some(TOO_LONG)) } else { (length, None) };
            each(Record { flaw, ..Record::plain(0, self.offset, &text[..kept]) });
            (start, self.offset, self.searched) = (start + length, self.offset + size, 0);
        }
        start
    }

    fn cut_at_seams(&mut self, until: u64, end: bool, each: &mut EachLine<'_>) -> usize {
        let mut start = 0;
        while self.offset < until
            && let Some(seam) = self.seams.get(self.seams.partition_point(|seam| *seam <= self.offset))
            && let Some(length) = (seam - self.offset).checked_sub(self.dropped)
            && (self.searched.max(1) as u64..=(self.buffer.len() - start) as u64).contains(&length)
        {
            start = self.cut_lines(start, start + length as usize, until, true, each);
        }
        self.cut_lines(start, self.buffer.len(), until, end, each)
    }

    /// Looks only at the buffer from `start` to `stop`.
    fn cut_lines(&mut self, mut start: usize, stop: usize, until: u64, end: bool, each: &mut EachLine<'_>) -> usize {
        while self.offset < until {
            if self.before == Some(b'\r') && self.buffer[start..stop].starts_with(b"\n") {
                (start, self.offset, self.before) = (start + 1, self.offset + 1, Some(b'\n'));
                continue;
            }
            let is_rest = self.is_mid_line();
            let Some((mut length, flaw)) = self.measure(start, stop, end) else { break };
            let (whole, dropped) = (&self.buffer[start..start + length], std::mem::take(&mut self.dropped));
            let line = if let [line @ .., b'\n' | b'\r'] = whole { line } else { whole };
            // The input ended at `until` once, and has gained the line's ending since.
            if until - self.offset == line.len() as u64 + dropped {
                length = line.len();
            }
            let size = length as u64 + dropped;
            self.before = whole[..length].last().copied();
            let record = match &mut self.unit {
                // An ending alone needs no seam.
                _ if is_rest && line.is_empty() => None,
                _ if is_rest => {
                    add_seam(&mut self.seams, self.offset);
                    Some((line, Some(REST)))
                }
                _ if line.len() as u64 + dropped > LONGEST as u64 => Some((&line[..EXCERPT], Some(TOO_LONG))),
                // A header goes as a blank row, so that the format checks it even if no row follows.
                Unit::Row(rows) if rows.awaits_header => rows.take_heading(line).then_some((&[][..], None)),
                _ => Some((line, flaw)),
            };
            if let Some((payload, flaw)) = record {
                let record = Record { flaw, ..Record::plain(0, self.offset, payload) };
                each(if let Unit::Row(rows) = &self.unit { Record { envelope: rows, ..record } } else { record });
            }
            if flaw.is_some() && end {
                // More input might have closed the quote.
                add_seam(&mut self.seams, self.offset + (stop - start) as u64);
            }
            (start, self.offset, self.searched) = (start + length, self.offset + size, 0);
        }
        start
    }

    /// Whether the last record was taken without an ending.
    fn is_mid_line(&self) -> bool {
        !matches!(self.before, None | Some(b'\n' | b'\r'))
    }

    /// The length of the record at `start` in the buffer, if it is whole, and why it cannot be an event.
    #[inline]
    fn measure(&mut self, start: usize, stop: usize, end: bool) -> Option<(usize, Option<&'static str>)> {
        let text = &self.buffer[start..stop];
        let line = match memchr::memchr2(b'\n', b'\r', &text[self.searched..]) {
            Some(at) => self.searched + at + 1,
            None if end && !text.is_empty() => text.len(),
            None => {
                self.searched = text.len();
                return None;
            }
        };
        match &self.unit {
            Unit::Row(rows) if !self.is_mid_line() && self.dropped == 0 => match rows.extent(text, line, end) {
                Extent::Bytes(length) => Some((length, None)),
                Extent::Broken => Some((line, Some(STRAY_QUOTE))),
                Extent::Unknown => None,
            },
            _ => Some((line, None)),
        }
    }
}

#[cold]
pub(super) fn add_seam(seams: &mut Vec<u64>, offset: u64) {
    if let Err(at) = seams.binary_search(&offset) {
        seams.insert(at, offset);
    }
}
