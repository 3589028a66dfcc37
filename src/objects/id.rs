//! Objects' ids, and the keys under which they sort by time.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::{Builder, Uuid};

use super::field::FieldType;
use crate::error::{Error, Result};
use crate::time::Time;

/// A UUID of version 1 counts 60 bits of ticks from 15 October 1582.
const TICKS_PER_MILLI: i64 = 10_000;
const TICKS_AT_1970: i64 = 0x01B2_1DD2_1381_4000;
const TICKS: i64 = 1 << 60;

/// Every key starts with this, so that there are bytes below and above them all.
const KEY_START: u8 = 1;

/// An object's id: a UUID that holds its time, unless its type defines a field `id`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Id(pub(super) Value);

impl Id {
    /// The time in a UUID of version 1.
    pub fn time(&self) -> Option<Time> {
        let uuid = Uuid::try_parse(self.0.as_str()?).ok()?;
        ticks_of(uuid).map(|ticks| Time::saturating(millis_at(ticks)))
    }

    /// An id at the present time, later than any that this process has made so.
    pub(super) fn now() -> Self {
        static LATEST: AtomicI64 = AtomicI64::new(0);
        let now = (jiff::Timestamp::now().as_nanosecond() / 100) as i64 + TICKS_AT_1970;
        LATEST.fetch_max(now - 1, Ordering::Relaxed);
        Self::from_ticks(LATEST.fetch_add(1, Ordering::Relaxed) + 1, Uuid::new_v4().as_u64_pair().1)
    }

    /// An id in the millisecond `time`, told apart from others by 75 bits of `hash`.
    pub(super) fn at(time: Time, hash: u128) -> Result<Self> {
        let first = time.millis() * TICKS_PER_MILLI + TICKS_AT_1970;
        if !(0..=TICKS - TICKS_PER_MILLI).contains(&first) {
            return Err(Error::Misfit(format!("an id cannot hold the time {time}; it takes the years 1583 to 5235")));
        }
        Ok(Self::from_ticks(first + ((hash >> 64) as u64 % TICKS_PER_MILLI as u64) as i64, hash as u64))
    }

    fn from_ticks(ticks: i64, low: u64) -> Self {
        let variant = Builder::from_u128(low.into()).with_variant(uuid::Variant::RFC4122).into_uuid();
        uuid_at(ticks, variant.as_u64_pair().1).into()
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Value::String(text) => text.fmt(f),
            other => other.fmt(f),
        }
    }
}

macro_rules! ids_from {
    ($($source:ty),*) => {$(
        impl From<$source> for Id {
            fn from(id: $source) -> Self {
                Self(id.into())
            }
        }
    )*};
}
ids_from!(&str, String, i64, Value);

impl From<Uuid> for Id {
    fn from(id: Uuid) -> Self {
        id.to_string().into()
    }
}

impl From<&Id> for Id {
    fn from(id: &Id) -> Self {
        id.clone()
    }
}

fn ticks_of(uuid: Uuid) -> Option<i64> {
    let high = uuid.as_u64_pair().0;
    (uuid.get_version_num() == 1).then_some(((high & 0xfff) << 48 | (high >> 16 & 0xffff) << 32 | high >> 32) as i64)
}

fn uuid_at(ticks: i64, low: u64) -> Uuid {
    let ticks = ticks as u64;
    Uuid::from_u64_pair(ticks << 32 | (ticks >> 32 & 0xffff) << 16 | 0x1000 | ticks >> 48, low)
}

fn millis_at(ticks: i64) -> i64 {
    ticks.saturating_sub(TICKS_AT_1970).div_euclid(TICKS_PER_MILLI)
}

/// A key that starts with `number`, and sorts by it.
pub(super) fn numbered(number: i64, rest: &[u8]) -> Vec<u8> {
    [&[KEY_START], &(number ^ i64::MIN).to_be_bytes()[..], rest].concat()
}

/// The inverse of [`numbered`].
pub(super) fn split_number(key: &[u8]) -> Option<(i64, &[u8])> {
    let (number, rest) = key.get(1..)?.split_first_chunk()?;
    Some((i64::from_be_bytes(*number) ^ i64::MIN, rest))
}

pub(super) fn all_keys() -> Range<Vec<u8>> {
    vec![KEY_START - 1]..vec![KEY_START + 1]
}

/// How the ids of each type are keys. Part of the stored format.
impl FieldType {
    /// The key of an id that has been coerced to this type.
    pub(super) fn key(self, id: &Value) -> Vec<u8> {
        let uuid = id.as_str().filter(|_| self.is_uuid()).and_then(|text| Uuid::try_parse(text).ok());
        match (uuid, id.as_i64()) {
            (Some(uuid), _) => match ticks_of(uuid) {
                Some(ticks) => numbered(ticks, &uuid.as_bytes()[8..]),
                None => numbered(0, uuid.as_bytes()),
            },
            (_, Some(number)) if self.is_integer() => numbered(number, &[]),
            _ => [&[KEY_START], self.canonical(id).as_bytes()].concat(),
        }
    }

    pub(super) fn id(self, key: &[u8]) -> Result<Id> {
        let id = || match self {
            _ if self.is_integer() => Some(split_number(key)?.0.into()),
            _ if self.is_uuid() => {
                let (ticks, rest) = split_number(key)?;
                let timed = rest.try_into().map(|low| uuid_at(ticks, u64::from_be_bytes(low)));
                timed.or_else(|_| Uuid::from_slice(rest)).ok().map(Id::from)
            }
            _ => Some(Id(self.coerce(&str::from_utf8(key.get(1..)?).ok()?.into())?.into_owned())),
        };
        id().ok_or_else(|| Error::damaged(format!("a key is not an id of type {self}")))
    }

    pub(super) fn is_uuid(self) -> bool {
        matches!(self, Self::Uuid | Self::Timeuuid)
    }

    fn is_integer(self) -> bool {
        matches!(self, Self::Int | Self::Bigint | Self::Timestamp)
    }

    /// Whether such an id tells its object's time. A bigint counts as milliseconds.
    pub(super) fn has_time(self) -> bool {
        self.is_uuid() || matches!(self, Self::Bigint | Self::Timestamp)
    }

    pub(super) fn time_of(self, key: &[u8]) -> Option<Time> {
        let (number, _) = split_number(key).filter(|_| self.has_time())?;
        Some(Time::saturating(if self.is_uuid() { millis_at(number) } else { number }))
    }

    /// What sorts after the keys of UUIDs that have no time, and before all others.
    pub(super) fn first_timed_key(self) -> Vec<u8> {
        if self.is_uuid() { numbered(1, &[]) } else { all_keys().start }
    }

    /// What sorts before the keys of `millis`, and after all earlier ones.
    pub(super) fn first_key_at(self, millis: i64) -> Vec<u8> {
        numbered(if self.is_uuid() { millis * TICKS_PER_MILLI + TICKS_AT_1970 } else { millis }, &[])
    }
}
