//! What callers hand in, and the checks that it passes before anything is written.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::definition::{Definition, ID, TTL};
use super::field::{Decimal, FieldType, integer};
use super::{Fields, Id, Keyspace};
use crate::error::{Error, Result, listed};
use crate::time::Time;
use crate::wide::NEVER;

const LONGEST_KEY: usize = 1024;
/// Of an object's names and values, in bytes.
const LARGEST_OBJECT: usize = 1 << 20;

/// An object to insert. Its id is made from the present time, unless it has an `id` or is given an
/// id or a time.
#[derive(Debug, Clone)]
pub struct NewObject {
    kind: String,
    fields: Result<Fields>,
    time: Option<Time>,
    ttl: Option<Duration>,
}

/// An object from a source that may be read again. See [`Objects::store_once`](super::Objects::store_once).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    /// The object's time. Its `_ttl`, if it has one, counts from then.
    pub time: Time,
    /// A hash of where it came from, which no other object of that time has.
    pub position: u128,
    /// The object, without an `id`.
    pub object: Value,
}

/// An object that fits its type.
pub(crate) struct Accepted {
    pub(super) kind: String,
    pub(super) id: Id,
    pub(super) key: Vec<u8>,
    /// Whether the caller chose the id, so that another object may have it.
    pub(super) is_id_given: bool,
    pub(super) fields: Fields,
    pub(super) expires: Time,
}

impl NewObject {
    /// An object of the type `kind`, from a struct, a map or a JSON value.
    pub fn of(kind: &str, object: &impl Serialize) -> Self {
        Self { kind: kind.into(), fields: fields_of(object), time: None, ttl: None }
    }

    /// Has its id made from `time`. Objects of the same time get different ids.
    #[must_use]
    pub fn at(self, time: Time) -> Self {
        Self { time: Some(time), ..self }
    }

    /// Gives it an id. It replaces any object that has the same.
    #[must_use]
    pub fn with_id(mut self, id: impl Into<Id>) -> Self {
        if let Ok(fields) = &mut self.fields {
            fields.insert(ID.into(), id.into().0);
        }
        self
    }

    /// Has it vanish `ttl` after it is inserted, as a field `_ttl` in seconds does.
    #[must_use]
    pub fn expiring_after(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    pub(super) fn kind(&self) -> &str {
        &self.kind
    }
}

impl Keyspace {
    /// Checks, without any I/O, that [`Objects::store_once`](super::Objects::store_once) would take
    /// `object` as an event of the type `kind` at `time`.
    ///
    /// # Errors
    /// [`Error::Misfit`] names the field at fault. [`Error::Usage`] means that no event can be
    /// stored as `kind`.
    pub fn check_event(&self, kind: &str, time: Time, object: &Value) -> Result<()> {
        let definition = self.definition(kind)?;
        definition.require_indexed(definition.check_event(time, object)?)?;
        Id::at(time, 0).map(drop)
    }
}

pub(super) fn fields_of(object: &impl Serialize) -> Result<Fields> {
    match serde_json::to_value(object) {
        Ok(Value::Object(fields)) => Ok(fields),
        Ok(other) => Err(not_an_object(&other)),
        Err(error) => Err(Error::Misfit(format!("an object cannot be written as JSON: {error}"))),
    }
}

fn not_an_object(value: &Value) -> Error {
    Error::Misfit(format!("expected an object with named fields, not {}", excerpt(value)))
}

fn excerpt(value: &Value) -> String {
    let text = value.to_string();
    text.char_indices().nth(60).map_or(text.clone(), |(end, _)| format!("{}…", &text[..end]))
}

fn coerce<'v>(name: &str, field_type: FieldType, value: &'v Value) -> Result<Cow<'v, Value>> {
    let misfit =
        || Error::Misfit(format!("field `{name}` must be {}, not {}", field_type.expectation(), excerpt(value)));
    field_type.coerce(value).ok_or_else(misfit)
}

/// When an object with this `_ttl` expires. As in Cassandra, 0 means never.
pub(super) fn expiry(ttl: &Value, from: Time) -> Result<Time> {
    match if ttl.is_null() { Some(0) } else { integer(ttl) } {
        Some(0) => Ok(NEVER),
        Some(seconds @ 1..) => Ok(later(from, Duration::from_secs(seconds as u64))),
        _ => Err(Error::Misfit(format!("field `{TTL}` must be a number of seconds, not {}", excerpt(ttl)))),
    }
}

fn later(from: Time, by: Duration) -> Time {
    Time::saturating(from.millis().saturating_add(by.as_millis().try_into().unwrap_or(i64::MAX)))
}

pub(super) fn check_size(fields: &Fields) -> Result<()> {
    let size = |value: &Value| value.as_str().map(str::len).or(value.as_array().map(|it| it.len() * 4)).unwrap_or(8);
    if fields.iter().map(|(name, value)| name.len() + size(value)).sum::<usize>() <= LARGEST_OBJECT {
        return Ok(());
    }
    let largest = fields.iter().max_by_key(|(_, value)| size(value)).map_or("", |(name, _)| name);
    Err(Error::Misfit(format!("field `{largest}` takes the object over the limit of 1 MiB")))
}

impl Definition {
    /// `value` as the field `name` stores it.
    pub(super) fn coerce<'v>(&self, name: &str, value: &'v Value) -> Result<Cow<'v, Value>> {
        match self.type_of(name) {
            Some(_) if value.is_null() => Ok(Cow::Borrowed(value)),
            Some(field_type) => coerce(name, field_type, value),
            None => {
                let known = listed(self.fields.iter().map(|field| &field.name));
                Err(Error::Misfit(format!("type `{}` has no field `{name}`; its fields are {known}", self.name)))
            }
        }
    }

    pub(super) fn coerce_all(&self, fields: &mut Fields) -> Result<()> {
        for (name, value) in &mut *fields {
            if let Cow::Owned(stored) = self.coerce(name, value)? {
                *value = stored;
            }
        }
        check_size(fields)
    }

    pub(super) fn key(&self, id: &Id) -> Result<Vec<u8>> {
        let key = self.id_type().key(&*coerce(ID, self.id_type(), &id.0)?);
        if key.len() > LONGEST_KEY + 1 {
            return Err(Error::Misfit(format!("field `{ID}` is over the limit of {LONGEST_KEY} bytes")));
        }
        Ok(key)
    }

    /// Refuses to be without a field that an index needs, unless the type allows that.
    pub(super) fn require(&self, is_missing: impl Fn(&str) -> bool) -> Result<()> {
        let mut names = self.fields.iter().map(|field| &field.name);
        match names.find(|name| !self.allow_null_primary_key_inserts && is_missing(name) && self.is_indexed(name)) {
            Some(name) => Err(Error::Misfit(format!(
                "field `{name}` is missing, and an index needs it; give it, or set allowNullPrimaryKeyInserts"
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn require_indexed(&self, fields: &Fields) -> Result<()> {
        self.require(|name| fields.get(name).is_none_or(Value::is_null))
    }

    pub(super) fn accept(&self, object: NewObject) -> Result<Accepted> {
        let (NewObject { kind, fields, time, ttl }, id_type) = (object, self.id_type());
        let mut fields = fields?;
        let given = fields.shift_remove(ID).filter(|id| !id.is_null()).map(Id);
        let own_expiry = fields.shift_remove(TTL).map(|ttl| expiry(&ttl, Time::now())).transpose()?;
        let expires = ttl.map(|ttl| later(Time::now(), ttl)).or(own_expiry).unwrap_or(NEVER);
        self.coerce_all(&mut fields)?;
        self.require_indexed(&fields)?;
        fields.retain(|_, value| !value.is_null());
        let is_id_given = given.is_some();
        let id = match (given, time) {
            (Some(id), None) => id,
            (Some(_), Some(_)) => {
                return Err(Error::Misfit(format!("field `{ID}` decides an object's time; give an id or a time")));
            }
            (None, _) if !id_type.is_uuid() => {
                return Err(Error::Misfit(format!("field `{ID}` is missing; it must be {}", id_type.expectation())));
            }
            (None, Some(time)) => Id::at(time, uuid::Uuid::new_v4().as_u128())?,
            (None, None) => Id::now(),
        };
        let key = self.key(&id)?;
        Ok(Accepted { kind, id: id_type.id(&key)?, key, is_id_given, fields, expires })
    }

    /// All but whether the indexed fields are there.
    fn check_event<'v>(&self, time: Time, object: &'v Value) -> Result<&'v Fields> {
        if !self.id_type().is_uuid() {
            let (name, id_type) = (&self.name, self.id_type());
            return Err(Error::Usage(format!(
                "events need a type whose id is a UUID, and that of `{name}` is {id_type}"
            )));
        }
        let fields = object.as_object().ok_or_else(|| not_an_object(object))?;
        for (name, value) in fields {
            match name.as_str() {
                ID if value.is_null() => {}
                ID => return Err(Error::Misfit(format!("field `{ID}` is made from an event's time and position"))),
                TTL => drop(expiry(value, time)?),
                _ => drop(self.coerce(name, value)?),
            }
        }
        check_size(fields).map(|()| fields)
    }

    /// An event that lacks an indexed field only stays out of that index: a migration may have
    /// added the index since the event was checked, and a replay must not get stuck on it.
    pub(super) fn accept_event(&self, event: &Event) -> Result<Accepted> {
        let given = self.check_event(event.time, &event.object)?;
        let expires = given.get(TTL).map_or(Ok(NEVER), |ttl| expiry(ttl, event.time))?;
        let stored = |(name, value): (&String, &Value)| Ok((name.clone(), self.coerce(name, value)?.into_owned()));
        let fields = given.iter().filter(|(name, value)| *name != TTL && !value.is_null()).map(stored);
        let (fields, id) = (fields.collect::<Result<_>>()?, Id::at(event.time, event.position)?);
        Ok(Accepted { kind: self.name.clone(), key: self.key(&id)?, id, is_id_given: false, fields, expires })
    }
}

/// A stored type, for reading many objects of it from text.
pub(crate) struct Reader(pub(super) Definition);

impl Reader {
    /// Parses an object. A number too long for a `Value` becomes a string, and so keeps its digits.
    pub(crate) fn parse(&self, text: &str) -> Result<Fields> {
        let not_json = |error: serde_json::Error| {
            let message = error.to_string();
            let problem = message.rsplit_once(" at line").map_or(&*message, |(problem, _)| problem);
            Error::Misfit(format!("expected one JSON object: {problem} at column {}", error.column()))
        };
        let mut fields: Fields = serde_json::from_str(text).map_err(not_json)?;
        let is_exact = |name: &str| matches!(self.0.type_of(name), Some(FieldType::Decimal | FieldType::Varint));
        if fields.iter().any(|(name, value)| value.is_f64() && is_exact(name)) {
            let spellings: HashMap<String, &RawValue> = serde_json::from_str(text).map_err(not_json)?;
            for (name, value) in fields.iter_mut().filter(|(name, value)| value.is_f64() && is_exact(name)) {
                let spelling = spellings.get(name).map_or("", |raw| raw.get());
                if Decimal::parse(spelling) != Decimal::of(value) || self.0.coerce(name, value).is_err() {
                    *value = spelling.into();
                }
            }
        }
        Ok(fields)
    }

    /// `time_field` gives the object's time, and is stored only if the type has such a field.
    pub(crate) fn accept(&self, text: &str, time_field: Option<&str>) -> Result<Accepted> {
        let mut fields = self.parse(text)?;
        let time_in = |name: &str| {
            let value =
                if self.0.type_of(name).is_some() { fields.get(name).cloned() } else { fields.shift_remove(name) };
            let value =
                value.ok_or_else(|| Error::Misfit(format!("field `{name}`, which gives the time, is missing")))?;
            Time::deserialize(&*coerce(name, FieldType::Timestamp, &value)?).map_err(Error::worker)
        };
        let time = time_field.map(time_in).transpose()?;
        self.0.accept(NewObject { kind: self.0.name.clone(), fields: Ok(fields), time, ttl: None })
    }
}
