//! Joins the lines of CSV into rows, and keeps the header that each row takes along.

use crate::codec::format::csv_syntax::{self as syntax, RowEnd};
use crate::codec::{Envelope, Framing, Header};

/// A quote that has not closed within so many bytes is taken for a stray one.
const LONGEST_ROW: usize = 1 << 20;

pub(super) const STRAY_QUOTE: &str =
    "a quote on this line is not properly closed within 1 MiB; reading goes on with the next line";

/// How far a row reaches.
pub(super) enum Extent {
    Bytes(usize),
    /// Its first line can be no part of a row.
    Broken,
    /// More input will tell.
    Unknown,
}

#[derive(Clone, Default)]
pub(super) struct Rows {
    pub awaits_header: bool,
    separator: Option<u8>,
    /// Any `sep=` line, and the header line.
    header: Vec<u8>,
}

impl Rows {
    /// As at the start of a file, if it is CSV.
    pub(super) fn of(framing: Framing) -> Option<Self> {
        let awaits_header = framing == Framing::CsvWithHeader;
        (awaits_header || framing == Framing::Csv).then(|| Self { awaits_header, ..Self::default() })
    }

    /// Measures the row that `text` starts with, whose first line has `first_line` bytes. `end` says
    /// that nothing will follow `text`.
    pub(super) fn extent(&self, text: &[u8], first_line: usize, end: bool) -> Extent {
        let within = &text[..text.len().min(LONGEST_ROW.max(first_line))];
        let is_all = within.len() == text.len();
        match syntax::row_end(within, self.separator) {
            RowEnd::Newline(length) => Extent::Bytes(length),
            RowEnd::Unended if is_all && end => Extent::Bytes(text.len()),
            RowEnd::Unended | RowEnd::InQuotes if is_all && !end => Extent::Unknown,
            _ => Extent::Broken,
        }
    }

    /// Takes the next line of a file that `awaits_header`, and says whether it was the header.
    pub(super) fn take_heading(&mut self, line: &[u8]) -> bool {
        if let Some(separator) = syntax::announced_separator(line) {
            (self.separator, self.header) = (Some(separator), [line, b"\n"].concat());
        } else if !syntax::is_blank(line) {
            self.header.extend(line);
            (self.separator, self.awaits_header) = (Some(syntax::split_header(&self.header).0), false);
        }
        !self.awaits_header
    }
}

impl Envelope for Rows {
    fn headers(&self) -> Vec<Header<'_>> {
        self.header(syntax::HEADER).map(|header| (syntax::HEADER, Some(header))).into_iter().collect()
    }

    fn header(&self, name: &[u8]) -> Option<&[u8]> {
        (name == syntax::HEADER && !self.header.is_empty()).then_some(&self.header)
    }
}
