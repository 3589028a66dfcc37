//! Events into rows, rolled up on the map side.
//!
//! Until it is finished, a row's key is the start of its JSON, with its time and dimensions, and
//! its payload is its partial metrics. Rows with one key roll up, and so share a partition.

use std::io::Write;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use sonic_rs::{JsonContainerTrait, JsonValueTrait, Object, Value};

use super::datasource::{Aggregator, Druid, Kind, Number, Operation, TimeFormat};
use super::json::{PARTIAL, TIME};
use crate::beam::{Message, Messages};
use crate::error::{Error, Result};
use crate::plan::check_size;
use crate::time::Time;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
enum Partial<'s> {
    Absent,
    Long(i64),
    Double(f64),
    Sketch(#[serde(with = "serde_bytes")] &'s [u8]),
}

/// The rows with one key, as far as they have been combined.
struct RolledUp<'m> {
    first: Message<'m>,
    partials: Vec<Partial<'m>>,
    /// Each later row's sketches after their aggregator's index. They are merged at the end, so
    /// that the sum is decoded and encoded once.
    sketches: Vec<(usize, &'m [u8])>,
}

impl<'s> Partial<'s> {
    fn sketch(self) -> Option<&'s [u8]> {
        if let Self::Sketch(sketch) = self { Some(sketch) } else { None }
    }

    /// Reads a number as Druid does: from text too, and with a fraction cut off for a long.
    fn read(value: Option<&Value>, number: Number, field: &str) -> Result<Self, String> {
        let Some(value) = value.filter(|value| !value.is_null()) else { return Ok(Self::Absent) };
        let whole = value.as_i64().or(value.as_bool().map(i64::from)).or_else(|| value.as_str()?.parse().ok());
        let real = || {
            whole
                .map(|whole| whole as f64)
                .or(value.as_f64())
                .or_else(|| value.as_str()?.parse().ok())
                .filter(|real| real.is_finite())
        };
        match number {
            Number::Long => whole
                .or_else(|| real().filter(|real| real.abs() < i64::MAX as f64).map(|real| real as i64))
                .map(Self::Long),
            Number::Double => real().map(Self::Double),
        }
        .ok_or_else(|| format!("`{field}` is not a {}", number.name()))
    }

    /// `None` if the sum does not fit, so that the rows must stay apart. Sketches are left as they are.
    fn combine(self, other: Self, aggregator: &Aggregator) -> Option<Self> {
        let operation = if let Kind::Number(_, operation) = aggregator.kind { operation } else { Operation::Sum };
        Some(match (self, other, operation) {
            (Self::Long(a), Self::Long(b), Operation::Sum) => Self::Long(a.checked_add(b)?),
            (Self::Long(a), Self::Long(b), Operation::Min) => Self::Long(a.min(b)),
            (Self::Long(a), Self::Long(b), Operation::Max) => Self::Long(a.max(b)),
            (Self::Double(a), Self::Double(b), Operation::Sum) => {
                Self::Double(Some(a + b).filter(|sum| sum.is_finite())?)
            }
            (Self::Double(a), Self::Double(b), Operation::Min) => Self::Double(a.min(b)),
            (Self::Double(a), Self::Double(b), Operation::Max) => Self::Double(a.max(b)),
            (Self::Absent, Self::Sketch(_), _) => self,
            (Self::Absent, only, _) | (only, ..) => only,
        })
    }
}

impl TimeFormat {
    fn read(self, value: &Value) -> Option<Time> {
        let scaled = |times: i64, over: i64| match value.as_i64().or_else(|| value.as_str()?.parse().ok()) {
            Some(whole) => whole.checked_mul(times).map(|scaled| scaled.div_euclid(over)),
            None => value.as_f64().map(|real| (real * times as f64 / over as f64).floor() as i64),
        };
        let millis = match self {
            Self::Auto => scaled(1, 1).or_else(|| value.as_str()?.parse().ok().map(Time::millis)),
            Self::Posix => scaled(1000, 1),
            Self::Micro => scaled(1, 1000),
            Self::Nano => scaled(1, 1_000_000),
            Self::Pattern(pattern) => {
                let mut parts = jiff::fmt::strtime::parse(pattern, value.as_str()?).ok()?;
                parts.set_offset(parts.offset().or(Some(jiff::tz::Offset::UTC)));
                parts.to_timestamp().ok().map(jiff::Timestamp::as_millisecond)
            }
        };
        Time::from_millis(millis?).ok()
    }
}

pub(super) fn parse_object(json: &[u8]) -> Result<Object, String> {
    sonic_rs::from_slice::<Value>(json)
        .ok()
        .and_then(Value::into_object)
        .ok_or_else(|| "a Druid row must be a JSON object".into())
}

/// A delta's fields: those of its key and value where they are structs, and else `key` and `value`.
/// A field that both have is `value.NAME` in the value, and a tuple's parts are `key.0` and so on.
pub(super) fn flatten(delta: &Object) -> Object {
    let mut fields = Object::new();
    for (name, value) in delta.iter().filter(|(name, _)| *name != "window") {
        match value.as_object() {
            Some(parts) => {
                for (field, part) in parts.iter() {
                    let field = if fields.contains_key(&field) { format!("{name}.{field}") } else { field.into() };
                    fields.insert(&field, part.clone());
                }
            }
            None => match value.as_array() {
                // Druid would take a list for a set of values, each of which has the whole row.
                Some(parts) => parts
                    .iter()
                    .enumerate()
                    .for_each(|(index, part)| _ = fields.insert(&format!("{name}.{index}"), part.clone())),
                None => _ = fields.insert(name, value.clone()),
            },
        }
    }
    fields
}

impl Druid {
    /// Adds the unfinished row of an event whose own time is `millis`.
    pub(super) fn row(
        &self,
        event: &Object,
        millis: i64,
        watermark: Option<Time>,
        out: &mut Messages,
    ) -> Result<(), String> {
        let time = self.time_of(event, millis, watermark)?;
        let floor = self.query_granularity.floor(time);
        // Aggregators such as `first` need the exact time.
        let mut key = Vec::with_capacity(256);
        let _ = write!(key, r#"{{"{TIME}":{}"#, if self.rolls_up_early() { floor } else { time }.millis());
        self.write_fields(event, &mut key)?;
        let sketches = self.read_sketches(event)?;
        let mut sketches = sketches.iter();
        let partial = |aggregator: &Aggregator| match aggregator.kind {
            Kind::Count => Ok(Partial::Long(1)),
            Kind::Number(number, _) => Partial::read(event.get(&aggregator.field), number, &aggregator.field),
            Kind::Sketch(_) => Ok(sketches.next().and_then(Option::as_deref).map_or(Partial::Absent, Partial::Sketch)),
            Kind::Native(_) => Ok(Partial::Absent),
        };
        let partials = self.aggregators.iter().map(partial).collect::<Result<Vec<_>, _>>()?;
        check_size(key.len() + self.metric_bytes())?;
        let payload = postcard::to_vec(&partials).map_err(|error| error.to_string())?;
        out.push(&Message { millis: floor.millis(), key: Some(&key), payload: &payload, ..Message::default() });
        Ok(())
    }

    /// The event's sketch for each aggregator that takes one.
    fn read_sketches(&self, event: &Object) -> Result<Vec<Option<Vec<u8>>>, String> {
        let read = |Aggregator { field, kind, .. }: &Aggregator| {
            let Kind::Sketch(sketch) = kind else { return None };
            let read = |value: &Value| {
                let read = value.as_str().map_or_else(|| Err("not a sketch in base64".into()), sketch.read);
                read.map_err(|flaw| format!("`{field}` is {flaw}"))
            };
            Some(event.get(field).filter(|value| !value.is_null()).map(read).transpose())
        };
        self.aggregators.iter().filter_map(read).collect()
    }

    fn time_of(&self, event: &Object, millis: i64, watermark: Option<Time>) -> Result<Time, String> {
        let time = match &self.timestamp {
            Some((field, format)) => event
                .get(field)
                .and_then(|value| format.read(value))
                .ok_or_else(|| format!("`{field}` is not a time in the format {format:?}"))?,
            None => Time::from_millis(millis).map_err(|_| "the time at which the record was read is not known")?,
        };
        let Some((period, watermark)) = self.window_period.zip(watermark) else { return Ok(time) };
        let beyond = |earlier: Time, later: Time| {
            u128::try_from(later.millis() - earlier.millis()).is_ok_and(|gap| gap > period.as_millis())
        };
        if beyond(time, watermark) {
            return Err(format!("outside the window period: {time} is too late for the watermark {watermark}"));
        }
        if beyond(watermark, time) && beyond(Time::now(), time) {
            return Err(format!("outside the window period: {time} is too far in the future"));
        }
        Ok(time)
    }

    /// Writes the fields that Druid reads itself, in an order that does not depend on the event's.
    fn write_fields(&self, event: &Object, out: &mut Vec<u8>) -> Result<(), String> {
        for dimension in &self.dimensions {
            dimension
                .number
                .map(|number| Partial::read(event.get(&dimension.name), number, &dimension.name))
                .transpose()?;
        }
        for coordinate in self.spatial.iter().flat_map(|(_, coordinates)| coordinates) {
            Partial::read(event.get(coordinate), Number::Double, coordinate)?;
        }
        let whole = self.aggregators.iter().any(|it| matches!(it.kind, Kind::Native(_)));
        let wanted = |name: &str| {
            let listed = || {
                self.dimensions.iter().any(|it| it.name == name)
                    || self.spatial.iter().any(|(_, fields)| fields.iter().any(|it| it == name))
            };
            whole || listed() || (self.exclusions.is_some() && self.excluded_fields().all(|field| field != name))
        };
        let mut fields: Vec<_> =
            event.iter().filter(|(name, value)| !value.is_null() && *name != TIME && wanted(name)).collect();
        fields.sort_by_key(|(name, _)| *name);
        // Druid cuts the fraction off a number for a long dimension, but fails on one in text.
        let is_number = |name: &str| self.dimensions.iter().any(|it| it.number.is_some() && it.name == name);
        let write = |(name, value): (&str, &Value)| match value.as_str().filter(|_| is_number(name)) {
            Some(text) if let Ok(whole) = text.parse::<i64>() => write_field(out, name, &whole),
            Some(text) if let Ok(real) = text.parse::<f64>() => write_field(out, name, &real),
            _ => write_field(out, name, value),
        };
        fields.into_iter().try_for_each(write).map_err(|error| error.to_string())
    }

    pub(super) fn combine_rows(&self, messages: Messages) -> Result<Messages> {
        if !self.rolls_up_early() {
            return Ok(messages);
        }
        let (mut rows, mut by_key) = (Vec::<RolledUp>::new(), HashMap::<_, usize>::new());
        for message in messages.iter() {
            let message = message?;
            let partials: Vec<Partial> = postcard::from_bytes(message.payload).map_err(Error::worker)?;
            let combine = |row: usize| {
                let pairs = rows[row].partials.iter().zip(&partials).zip(&self.aggregators);
                pairs
                    .map(|((a, b), aggregator)| a.combine(*b, aggregator))
                    .collect::<Option<Vec<_>>>()
                    .map(|sums| (row, sums))
            };
            match by_key.get(&message.key).copied().and_then(combine) {
                Some((row, sums)) => {
                    rows[row].partials = sums;
                    let sketches =
                        partials.iter().enumerate().filter_map(|(index, partial)| Some((index, partial.sketch()?)));
                    rows[row].sketches.extend(sketches);
                }
                None => {
                    by_key.insert(message.key, rows.len());
                    rows.push(RolledUp { first: message, partials, sketches: Vec::new() });
                }
            }
        }
        let mut out = Messages::default();
        for row in rows {
            out.push(&Message { payload: &self.payload_of(&row)?, ..row.first });
        }
        Ok(out)
    }

    fn payload_of(&self, row: &RolledUp<'_>) -> Result<Vec<u8>> {
        let mut merged = Vec::new();
        for (index, aggregator) in self.aggregators.iter().enumerate() {
            let mut later = row.sketches.iter().filter(|(of, _)| *of == index).map(|(_, sketch)| *sketch).peekable();
            if let (Kind::Sketch(sketch), Some(_)) = (&aggregator.kind, later.peek()) {
                let all: Vec<_> = row.partials[index].sketch().into_iter().chain(later).collect();
                merged.push((index, (sketch.merge)(&all)?));
            }
        }
        let mut partials = row.partials.clone();
        merged.iter().for_each(|(index, sketch)| partials[*index] = Partial::Sketch(sketch));
        postcard::to_vec(&partials).map_err(Error::worker)
    }

    pub(super) fn finish_rows(&self, messages: &Messages) -> Result<Messages> {
        let (mut out, mut row) = (Messages::default(), Vec::new());
        let fields: Vec<String> = self.aggregators.iter().map(|it| format!("{PARTIAL}{}", it.name)).collect();
        for message in messages.iter() {
            let message = message?;
            let (start, partials): (_, Vec<Partial>) =
                (message.key.unwrap_or_default(), postcard::from_bytes(message.payload).map_err(Error::worker)?);
            row.clear();
            row.extend_from_slice(start);
            for ((field, partial), aggregator) in fields.iter().zip(partials).zip(&self.aggregators) {
                match (partial, &aggregator.kind) {
                    (Partial::Long(number), _) => write_field(&mut row, field, &number),
                    (Partial::Double(number), _) => write_field(&mut row, field, &number),
                    (Partial::Sketch(stored), Kind::Sketch(sketch)) => {
                        write_field(&mut row, field, &(sketch.to_json)(stored)?)
                    }
                    _ => Ok(()),
                }
                .map_err(Error::worker)?;
            }
            row.push(b'}');
            let key = self.partition_key(message.millis, start).to_be_bytes();
            out.push(&Message { key: Some(&key), payload: &row, ..message });
        }
        Ok(out)
    }

    /// A hash of the row's rounded time and its dimensions.
    fn partition_key(&self, millis: i64, start: &[u8]) -> u64 {
        let hash = |bytes: &[u8]| xxhash_rust::xxh3::xxh3_64_with_seed(bytes, millis as u64);
        if self.rolls_up_early() {
            return hash(start);
        }
        // The row has its exact time, and maybe fields that are not dimensions.
        let row = parse_object(&[start, b"}"].concat()).unwrap_or_default();
        let is_dimension = |name: &str| match self.exclusions {
            Some(_) => name != TIME && self.excluded_fields().all(|field| field != name),
            None => self.dimensions.iter().any(|it| it.name == name),
        };
        row.iter()
            .filter(|(name, _)| is_dimension(name))
            .fold(hash(&[]), |sum, field| sum.wrapping_add(hash(&sonic_rs::to_vec(&field).unwrap_or_default())))
    }
}

fn write_field(out: &mut Vec<u8>, name: &str, value: &impl Serialize) -> sonic_rs::Result<()> {
    out.push(b',');
    sonic_rs::to_writer(&mut *out, name)?;
    out.push(b':');
    sonic_rs::to_writer(out, value)
}
