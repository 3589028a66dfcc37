//! Cuts bytes into records: lines, or rows of CSV.

use super::rows::{Extent, Rows, STRAY_QUOTE};
use crate::spout::Record;

/// The longest line that can be an event.
const LONGEST_LINE: usize = 64 << 20;
/// How much of each end of a longer line is kept.
const EXCERPT: usize = 32 << 10;

/// Takes each record, as if from slot 0.
pub(super) type EachLine<'e> = dyn FnMut(Record<'_>) + 'e;

#[derive(Default)]
pub(super) struct Lines {
    /// The bytes from `offset` on that are not yet part of a whole record.
    pub buffer: Vec<u8>,
    pub offset: u64,
    /// Present if the lines are CSV.
    pub rows: Option<Rows>,
    /// Whether the bytes before `offset` were taken as a line though no newline ended them.
    mid_line: bool,
    /// How much of the buffer is known to hold no newline.
    searched: usize,
    /// How many bytes were cut out of the middle of the first line.
    dropped: u64,
}

impl Lines {
    pub(super) fn at(offset: u64, mid_line: bool, rows: Option<Rows>) -> Self {
        Self { offset, mid_line, rows, ..Self::default() }
    }

    /// Hands over the whole records that start before `until`, then shows `consumed` their bytes. At
    /// the `end` of the input, a last line needs no newline.
    pub(super) fn split(&mut self, until: u64, end: bool, each: &mut EachLine<'_>, consumed: impl FnOnce(&[u8])) {
        let mut start = 0;
        while self.offset < until {
            let Some((length, flaw)) = self.measure(start, end) else { break };
            let (line, size) = (&self.buffer[start..start + length], length as u64 + std::mem::take(&mut self.dropped));
            let (line, ended) = line.strip_suffix(b"\n").map_or((line, false), |line| (line, true));
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            let record = match (std::mem::replace(&mut self.mid_line, !ended), &mut self.rows) {
                _ if size > LONGEST_LINE as u64 => {
                    Some((&line[..EXCERPT], Some("the line is over the limit of 64 MiB; this is its start")))
                }
                (true, _) if line.is_empty() => None,
                (true, _) => Some((line, Some("this is the rest of a line that was read before it had ended"))),
                // A header goes as a blank row, so that the format checks it even if no row follows.
                (false, Some(rows)) if rows.awaits_header => rows.take_heading(line).then_some((&[][..], None)),
                (false, _) => Some((line, flaw)),
            };
            if let Some((payload, flaw)) = record {
                let record = Record { flaw, ..Record::plain(0, self.offset, payload) };
                each(self.rows.as_ref().map_or(record, |rows| Record { envelope: rows, ..record }));
            }
            (start, self.offset, self.searched) = (start + length, self.offset + size, 0);
        }
        consumed(&self.buffer[..start]);
        self.buffer.drain(..start);
        if self.searched == self.buffer.len() && self.buffer.len() as u64 + self.dropped > LONGEST_LINE as u64 {
            self.dropped += self.buffer.drain(EXCERPT..self.buffer.len() - EXCERPT).len() as u64;
            self.searched = self.buffer.len();
        }
    }

    /// The length of the record at `start` in the buffer, if it is whole, and why it cannot be an event.
    #[inline]
    fn measure(&mut self, start: usize, end: bool) -> Option<(usize, Option<&'static str>)> {
        let text = &self.buffer[start..];
        let line = match memchr::memchr(b'\n', &text[self.searched..]) {
            Some(at) => self.searched + at + 1,
            None if end && !text.is_empty() => text.len(),
            None => {
                self.searched = text.len();
                return None;
            }
        };
        let rows = self.rows.as_ref().filter(|_| !self.mid_line && self.dropped == 0);
        match rows.map_or(Extent::Bytes(line), |rows| rows.extent(text, line, end)) {
            Extent::Bytes(length) => Some((length, None)),
            Extent::Broken => Some((line, Some(STRAY_QUOTE))),
            Extent::Unknown => None,
        }
    }
}
