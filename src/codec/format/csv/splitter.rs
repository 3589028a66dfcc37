//! Splits one row at a time into its fields.

use std::io::{Cursor, SeekFrom};

use csv::{ErrorKind, Position, Reader, ReaderBuilder, StringRecord};

use super::syntax::{self, RowEnd};
use crate::codec::format::without_bom;

/// A field takes eight bytes of memory even if it is empty.
const MOST_FIELDS: usize = 100_000;

pub(super) struct Splitter {
    /// One is slow to build, so it is refilled.
    reader: Reader<Cursor<Vec<u8>>>,
    separator: u8,
}

impl Splitter {
    pub(super) fn new(separator: u8) -> Self {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(separator).has_headers(false).flexible(true);
        Self { reader: builder.from_reader(Cursor::default()), separator }
    }

    pub(super) fn split(&mut self, row: &[u8], fields: &mut StringRecord) -> Result<(), String> {
        let mut row = without_bom(row);
        while let [rest @ .., b'\r' | b'\n'] = row {
            row = rest;
        }
        if matches!(syntax::row_end(row, Some(self.separator)), RowEnd::InQuotes | RowEnd::StrayQuote) {
            return Err("a quote is not closed".into());
        }
        if row.len() >= MOST_FIELDS && syntax::count_unquoted(row, self.separator) >= MOST_FIELDS {
            return Err(format!("it is over the limit of {MOST_FIELDS} fields"));
        }
        row.clone_into(self.reader.get_mut().get_mut());
        let rewound = self.reader.seek_raw(SeekFrom::Start(0), Position::new());
        match rewound.and_then(|()| self.reader.read_record(fields)) {
            Ok(_) if self.reader.position().byte() == row.len() as u64 => Ok(()),
            Ok(_) => Err("it has a line break outside quotes".into()),
            Err(error) if matches!(error.kind(), ErrorKind::Utf8 { .. }) => Err("it is not UTF-8 text".into()),
            Err(error) => Err(error.to_string()),
        }
    }
}
