//! What the baselines are made of: one thread, the engine's parsers and hash map, and nothing stored.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::events::Event;

const BUFFER: usize = 1 << 16;

/// A line of `get`, `dump` or `totals()`.
#[derive(Serialize, Deserialize)]
pub(super) struct Row<'a> {
    pub key: &'a str,
    pub value: u64,
}

/// What results are compared by.
#[derive(Debug, Clone, Copy)]
pub(super) struct Tally {
    rows: u64,
    sum: u64,
}

impl Tally {
    pub(super) fn of(figures: impl IntoIterator<Item = u64>) -> Self {
        let add = |tally: Self, figure| Self { rows: tally.rows + 1, sum: tally.sum + figure };
        figures.into_iter().fold(Self { rows: 0, sum: 0 }, add)
    }

    /// A dump of numbers, sessions or ranked lists.
    pub(super) fn of_rows(dump: &str) -> Self {
        fn figure(value: &Value) -> u64 {
            match value {
                Value::Object(fields) => figure(&fields["value"]),
                Value::Array(items) => items.iter().map(figure).sum(),
                number => number.as_u64().unwrap(),
            }
        }
        Self::of(dump.lines().map(|line| figure(&serde_json::from_str(line).unwrap())))
    }

    /// The sum may be off by the share `tolerance`.
    pub(super) fn check(self, expected: Self, tolerance: f64) {
        let is_near = self.sum.abs_diff(expected.sum) as f64 <= tolerance * expected.sum as f64;
        assert!(self.rows > 0 && self.rows == expected.rows && is_near, "found {self:?}, not {expected:?}");
    }
}

/// Decompresses by the file's extension.
pub(super) fn each_line(path: &str, mut each: impl FnMut(&str)) {
    let file = File::open(path).unwrap();
    let bytes: Box<dyn Read> = match path.rsplit('.').next() {
        Some("gz") => Box::new(flate2::read::MultiGzDecoder::new(file)),
        Some("zst") => Box::new(zstd::Decoder::new(file).unwrap()),
        _ => Box::new(file),
    };
    let (mut input, mut line) = (BufReader::with_capacity(BUFFER, bytes), String::new());
    while input.read_line(&mut line).unwrap() > 0 {
        each(&line);
        line.clear();
    }
}

pub(super) fn each_event(path: &str, mut each: impl FnMut(Event<'_>)) {
    if !path.ends_with(".csv") {
        return each_line(path, |line| each(sonic_rs::from_str(line).unwrap()));
    }
    let mut rows = csv::ReaderBuilder::new().buffer_capacity(BUFFER).from_path(path).unwrap();
    let (header, mut row) = (rows.headers().unwrap().clone(), csv::StringRecord::new());
    while rows.read_record(&mut row).unwrap() {
        each(row.deserialize(Some(&header)).unwrap());
    }
}

pub(super) fn by_key<V>(path: &str, new: impl Fn() -> V, add: impl Fn(&mut V, &Event<'_>)) -> HashMap<String, V> {
    let mut values = HashMap::<String, V>::new();
    each_event(path, |event| add(values.entry_ref(event.key).or_insert_with(&new), &event));
    values
}

/// Each key's amounts, added up.
pub(super) fn sums(path: &str) -> HashMap<String, u64> {
    by_key(path, || 0, |sum, event| *sum += event.amount)
}

pub(super) fn tally_of_sums(path: &str) -> Tally {
    Tally::of(sums(path).into_values())
}

/// A file of JSON Lines.
pub(super) struct Lines(BufWriter<File>);

impl Lines {
    pub(super) fn create(path: &str) -> Self {
        Self(BufWriter::with_capacity(BUFFER, File::create(path).unwrap()))
    }

    pub(super) fn write(&mut self, line: &impl Serialize) {
        serde_json::to_writer(&mut self.0, line).unwrap();
        self.0.write_all(b"\n").unwrap();
    }

    pub(super) fn sync(self) {
        self.0.into_inner().unwrap().sync_all().unwrap();
    }
}
