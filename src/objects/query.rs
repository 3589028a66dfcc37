//! Queries, and how each maps to a series and a range of keys.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::ops::{Range, RangeBounds};
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::catalog::{Index, Kind};
use super::definition::ID;
use super::id::all_keys;
use super::layout::Series;
use super::{Fields, Id};
use crate::codec::stored::FORMAT;
use crate::codec::successor;
use crate::error::{Error, Result, listed};
use crate::time::Time;

/// The order of objects' ids, and so of their times.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Order {
    /// Oldest first.
    Ascending,
    /// Newest first.
    #[default]
    Descending,
}

/// Where a page ended. It can be kept as text, and holds whatever is written in the meantime.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cursor {
    /// Tells which query it belongs to.
    fingerprint: [u8; 4],
    last_key: Vec<u8>,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = [&[FORMAT], &self.fingerprint[..], &self.last_key].concat();
        f.write_str(&BASE64.encode([&bytes[..], &checksum(&bytes)].concat()))
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let bytes = BASE64.decode(text).ok()?;
            let (bytes, _) = bytes.split_last_chunk().filter(|(bytes, sum)| checksum(bytes) == **sum)?;
            let (fingerprint, last_key) = bytes.strip_prefix(&[FORMAT])?.split_first_chunk()?;
            Some(Self { fingerprint: *fingerprint, last_key: last_key.into() })
        };
        parse().ok_or_else(|| Error::Usage("that is not a cursor; give the whole of one that a list returned".into()))
    }
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    (xxh3_64(bytes) as u32).to_be_bytes()
}

/// Which objects to list or count: at first all of a type, newest first.
#[derive(Debug, Clone)]
#[must_use]
pub struct Query {
    pub(super) kind: String,
    values: BTreeMap<String, Value>,
    times: (Bound<Time>, Bound<Time>),
    ids: (Bound<Id>, Bound<Id>),
    order: Order,
    pub(super) limit: Option<usize>,
    cursor: Option<Cursor>,
    allows_filtering: bool,
    part: Option<(u32, u32)>,
}

impl Query {
    /// All objects of the type `kind`.
    pub fn of(kind: &str) -> Self {
        Self {
            kind: kind.into(),
            values: BTreeMap::new(),
            times: (Unbounded, Unbounded),
            ids: (Unbounded, Unbounded),
            order: Order::default(),
            limit: None,
            cursor: None,
            allows_filtering: false,
            part: None,
        }
    }

    /// Only those whose `field` is `value`. The fields so named must be those of an index.
    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.values.insert(field.into(), value.into());
        self
    }

    /// Only those whose time is in `times`.
    pub fn during(self, times: impl RangeBounds<Time>) -> Self {
        Self { times: (times.start_bound().cloned(), times.end_bound().cloned()), ..self }
    }

    /// Only those whose id is in `ids`.
    pub fn ids(self, ids: impl RangeBounds<Id>) -> Self {
        Self { ids: (ids.start_bound().cloned(), ids.end_bound().cloned()), ..self }
    }

    /// In this order.
    pub fn order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// At most so many.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Only those after the page that returned `cursor`, or from the start with `None`.
    pub fn after(self, cursor: impl Into<Option<Cursor>>) -> Self {
        Self { cursor: cursor.into(), ..self }
    }

    /// Lets the query name fields beyond an index's. It then reads the index that has most of them,
    /// or else every object, and checks the rest itself.
    pub fn allow_filtering(self) -> Self {
        Self { allows_filtering: true, ..self }
    }

    /// Only the share `part`, from 0, of `parts` that together hold each object once. With a
    /// cursor for each, this is a parallel scan that can be resumed.
    pub fn part(self, part: u32, parts: u32) -> Self {
        Self { part: Some((part, parts)), ..self }
    }

    pub(super) fn plan(&self, kind: &Kind) -> Result<Route> {
        let mut values = Fields::new();
        for (name, value) in &self.values {
            if name == ID || value.is_null() {
                return Err(Error::Usage(format!(
                    "a query cannot ask for `{name}` to be {value}; use `get` for an id"
                )));
            }
            values.insert(name.clone(), kind.definition.coerce(name, value)?.into_owned());
        }
        if let Some((part, parts)) = self.part.filter(|(part, parts)| part >= parts) {
            return Err(Error::Usage(format!("there is no part {part} of {parts}; they are counted from 0")));
        }
        let index = self.index(kind)?;
        let series = index.and_then(|index| kind.index_series(index, &values)).unwrap_or_else(|| kind.series());
        let is_filtered = index.map_or(0, |index| index.fields.len()) < values.len();
        let canonical = |(name, value): (&String, &Value)| {
            Some((name.clone(), kind.definition.type_of(name)?.canonical(value).into_owned()))
        };
        let wanted: Vec<_> = values.iter().filter_map(canonical).collect();
        let descending = self.order == Order::Descending;
        let described = serde_json::to_vec(&(&self.kind, &wanted, descending, self.part)).map_err(Error::worker)?;
        let fingerprint = checksum(&described);
        let keys = self.keys(kind, fingerprint)?;
        Ok(Route { series, keys, descending, part: self.part, wanted, is_filtered, fingerprint })
    }

    /// `None` stands for the objects themselves.
    fn index<'k>(&self, kind: &'k Kind) -> Result<Option<&'k Index>> {
        let usable = kind.indexes.iter().filter(|index| index.fields.iter().all(|it| self.values.contains_key(it)));
        let best = usable.clone().filter(|index| index.ready).max_by_key(|index| index.fields.len());
        if self.allows_filtering || best.map_or(0, |index| index.fields.len()) == self.values.len() {
            return Ok(best);
        }
        let (name, key) = (&self.kind, self.values.keys().cloned().collect::<Vec<_>>().join(":"));
        if usable.clone().any(|index| index.fields.len() == self.values.len()) {
            return Err(Error::Usage(format!(
                "the index `{key}` of `{name}` is not ready until `migrate` has finished"
            )));
        }
        let known = listed(kind.indexes.iter().filter(|index| index.ready).map(Index::key));
        Err(Error::Usage(format!(
            "no index of `{name}` is on `{key}`; its indexes are {known}. Give the fields of one, or allow filtering"
        )))
    }

    fn keys(&self, kind: &Kind, fingerprint: [u8; 4]) -> Result<Range<Vec<u8>>> {
        let (Range { mut start, mut end }, definition) = (all_keys(), &kind.definition);
        let id_type = definition.id_type();
        if self.times != (Unbounded, Unbounded) && !id_type.has_time() {
            return Err(Error::Usage(format!("`{}` has no times to ask for, since its id is {id_type}", self.kind)));
        }
        match self.times.0 {
            Included(time) => start = id_type.first_key_at(time.millis()),
            Excluded(time) => start = id_type.first_key_at(time.millis() + 1),
            Unbounded => {}
        }
        match self.times.1 {
            Included(time) => end = id_type.first_key_at(time.millis() + 1),
            Excluded(time) => end = id_type.first_key_at(time.millis()),
            Unbounded => {}
        }
        if self.times != (Unbounded, Unbounded) {
            start = start.max(id_type.first_timed_key());
        }
        match &self.ids.0 {
            Included(id) => start = start.max(definition.key(id)?),
            Excluded(id) => start = start.max(successor(&definition.key(id)?)),
            Unbounded => {}
        }
        match &self.ids.1 {
            Included(id) => end = end.min(successor(&definition.key(id)?)),
            Excluded(id) => end = end.min(definition.key(id)?),
            Unbounded => {}
        }
        match (&self.cursor, self.order) {
            (None, _) => Ok(start..end),
            (Some(cursor), _) if cursor.fingerprint != fingerprint => {
                Err(Error::Usage("the cursor is another query's; keep the type, the values and the order".into()))
            }
            (Some(cursor), Order::Ascending) => Ok(start.max(successor(&cursor.last_key))..end),
            (Some(cursor), Order::Descending) => Ok(start..end.min(cursor.last_key.clone())),
        }
    }
}

/// How a query is answered.
pub(super) struct Route {
    pub series: Series,
    pub keys: Range<Vec<u8>>,
    pub descending: bool,
    pub part: Option<(u32, u32)>,
    /// Each field that is asked for, and the canonical text of its value.
    wanted: Vec<(String, String)>,
    /// Whether the series holds other objects too.
    pub is_filtered: bool,
    fingerprint: [u8; 4],
}

impl Route {
    pub(super) fn matches(&self, kind: &Kind, fields: &Fields) -> bool {
        self.wanted.iter().all(|(name, wanted)| {
            let found = kind.definition.type_of(name).zip(fields.get(name));
            found.is_some_and(|(field_type, value)| field_type.canonical(value) == **wanted)
        })
    }

    pub(super) fn cursor(&self, last_key: Vec<u8>) -> Cursor {
        Cursor { fingerprint: self.fingerprint, last_key }
    }
}
