//! What a header says of the rows below it.

use std::collections::HashSet;

use csv::{DeserializeErrorKind, ErrorKind, StringRecord};
use serde::Deserialize;

use super::splitter::Splitter;
use super::syntax;
use crate::codec::Undecoded;
use crate::codec::format::{probe, without_bom};
use crate::error::Error;

/// Each dead letter and each archived row keeps a copy of its header.
const LONGEST_HEADER: usize = 1 << 20;

pub(super) struct Layout {
    pub header: Vec<u8>,
    splitter: Splitter,
    /// The names as they are written, and as the fields of the user's type spell them.
    written: Vec<String>,
    names: StringRecord,
    /// Whether the header has spaces around its names. Those around values then mean nothing either.
    padded: bool,
    /// The columns that the type reads as `bool`.
    booleans: Vec<usize>,
    row: StringRecord,
    spare: StringRecord,
}

impl Layout {
    /// For rows of type `T`.
    #[cold]
    pub(super) fn new<'a, T: Deserialize<'a>>(header: &[u8]) -> Result<Self, Undecoded> {
        if header.len() > LONGEST_HEADER {
            return Err(unfit(header, "is over the limit of 1 MiB"));
        }
        let fields = probe::fields::<T>();
        let (separator, line) = syntax::split_header(header);
        let (mut splitter, mut row) = (Splitter::new(separator), StringRecord::new());
        splitter.split(line, &mut row).map_err(|problem| unfit(header, &format!("cannot be read: {problem}")))?;

        let padded = row.iter().any(|name| name != name.trim());
        let mut written: Vec<String> = row.iter().map(|name| name.trim().to_owned()).collect();
        while written.pop_if(|name| name.is_empty()).is_some() {}
        let loosely = |name: &str| name.to_lowercase().replace([' ', '-', '_'], "");
        let unclaimed: Vec<_> = fields.iter().filter(|field| !written.iter().any(|name| name == **field)).collect();
        let as_field = |name: &String| {
            let alike = unclaimed.iter().copied().find(|field| loosely(field) == loosely(name));
            alike.filter(|_| !fields.contains(&name.as_str())).map_or(name.clone(), |field| (*field).to_owned())
        };
        let names: StringRecord = written.iter().map(as_field).collect();
        if !fields.is_empty() && !names.iter().any(|name| fields.contains(&name)) {
            let fields = fields.join(", ");
            let advice = "A file must start with its header, with no title above it; without one, give `.columns`";
            return Err(unfit(header, &format!("names none of the columns {fields}. {advice}")));
        }
        let booleans = (0..names.len()).filter(|column| probe::is_boolean::<T>(&names[*column])).collect();
        Ok(Self {
            header: header.to_vec(),
            splitter,
            written,
            names,
            padded,
            booleans,
            row,
            spare: StringRecord::new(),
        })
    }

    /// Takes the next row, and says whether it holds an event.
    pub(super) fn load(&mut self, row: &[u8]) -> Result<bool, Undecoded> {
        self.splitter.split(row, &mut self.row).map_err(|problem| format!("not a row of CSV: {problem}"))?;
        if self.padded && self.row.iter().any(|value| value.starts_with(' ') && value.trim_start().starts_with('"')) {
            return Err(String::from("a quote must follow its separator directly, with no space between").into());
        }
        self.tidy();
        let (columns, is_empty) = (self.names.len(), |value: &str| value.trim().is_empty());
        if self.row.iter().all(is_empty) {
            return Ok(false);
        }
        if self.row.len() < columns || !self.row.iter().skip(columns).all(is_empty) {
            return Err(format!("the row has {} fields, and the header has {columns}", self.row.len()).into());
        }
        self.row.truncate(columns);
        // Joining files leaves their headers among the rows.
        let values = || self.row.iter().map(str::trim);
        let has_all = |values: HashSet<&str>| self.written.iter().all(|name| values.contains(name.as_str()));
        let starts_with_name = || values().next().is_some_and(|first| self.written.iter().any(|name| name == first));
        if columns > 1 && starts_with_name() && has_all(values().collect()) {
            let problem = "is followed by one with its columns in another order; keep such files apart";
            return if values().eq(&self.written) { Ok(false) } else { Err(unfit(&self.header, problem)) };
        }
        Ok(true)
    }

    /// Drops padding, and respells the `TRUE` of spreadsheets as the parser wants it.
    fn tidy(&mut self) {
        if !self.padded && self.booleans.is_empty() {
            return;
        }
        self.spare.clear();
        for (column, value) in self.row.iter().enumerate() {
            let value = if self.padded { value.trim() } else { value };
            let is_spelt = |word: &&str| self.booleans.contains(&column) && value.eq_ignore_ascii_case(word);
            self.spare.push_field(["true", "false"].into_iter().find(is_spelt).unwrap_or(value));
        }
        std::mem::swap(&mut self.row, &mut self.spare);
    }

    /// The event in the row that was loaded.
    pub(super) fn event<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Undecoded> {
        self.row.deserialize(Some(&self.names)).map_err(|error| self.explain(&error))
    }

    #[cold]
    fn explain(&self, error: &csv::Error) -> Undecoded {
        let ErrorKind::Deserialize { err: error, .. } = error.kind() else { return error.to_string().into() };
        let blames_header = |message: &str| {
            ["missing field", "duplicate field", "unknown field"].iter().any(|start| message.starts_with(start))
        };
        match (
            error.kind(),
            error.field().and_then(|index| self.written.get(index as usize).zip(self.row.get(index as usize))),
        ) {
            (DeserializeErrorKind::Message(message), _) if blames_header(message) => {
                unfit(&self.header, &format!("does not fit the type: {message}"))
            }
            (problem, Some((column, value))) => format!("column `{column}` has `{value:.40}`: {problem}").into(),
            (problem, None) => problem.to_string().into(),
        }
    }
}

/// No row is at fault for its header, and all of them would fail.
fn unfit(header: &[u8], problem: &str) -> Undecoded {
    let start: String = String::from_utf8_lossy(without_bom(header)).chars().take(200).collect();
    Undecoded::Stop(Error::Mismatch(format!("the CSV header {start:?} {problem}")))
}
