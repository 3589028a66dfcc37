//! A point in time, and the ways in which events spell one.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Milliseconds since 1970, within the years 0 to 9999.
///
/// As a field of an event it reads epoch milliseconds, quoted or not, and RFC 3339. It is shown
/// as RFC 3339.
///
/// ```
/// # use summerhouse::Time;
/// let time: Time = "2016-06-27T02:00:00+02:00".parse()?;
/// assert_eq!(time, "1466985600000".parse()?);
/// assert_eq!(time.to_string(), "2016-06-27T00:00:00Z");
/// # Ok::<(), summerhouse::BadTime>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

/// A value that is not a time.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a time: expected epoch milliseconds, or RFC 3339 with an offset such as 2016-06-27T00:00:00Z")]
pub struct BadTime(String);

impl Time {
    /// The first instant of the year 0.
    pub const MIN: Self = Self(-62_167_219_200_000);
    /// The last instant that every time zone can show, late in the year 9999.
    pub const MAX: Self = Self(253_402_207_200_000);

    /// Stands for the time at which a line was first read, which a replay cannot know.
    pub(crate) const UNKNOWN: Self = Self(i64::MIN);

    /// The time at `millis` since 1970.
    ///
    /// # Errors
    /// If it is out of range, as a count of microseconds or nanoseconds would be.
    #[inline]
    pub fn from_millis(millis: i64) -> Result<Self, BadTime> {
        if (Self::MIN.0..=Self::MAX.0).contains(&millis) { Ok(Self(millis)) } else { Err(BadTime(millis.to_string())) }
    }

    /// The time in range that is nearest to `millis`.
    #[inline]
    pub(crate) fn saturating(millis: i64) -> Self {
        Self(millis.clamp(Self::MIN.0, Self::MAX.0))
    }

    /// The wall clock.
    pub fn now() -> Self {
        Self::saturating(jiff::Timestamp::now().as_millisecond())
    }

    /// Milliseconds since 1970.
    #[inline]
    pub fn millis(self) -> i64 {
        self.0
    }

    pub(crate) fn timestamp(self) -> jiff::Timestamp {
        jiff::Timestamp::from_millisecond(self.0).unwrap_or(jiff::Timestamp::MAX)
    }
}

impl FromStr for Time {
    type Err = BadTime;

    fn from_str(text: &str) -> Result<Self, BadTime> {
        let text = text.trim();
        if let Ok(millis) = text.parse() {
            return Self::from_millis(millis);
        }
        let timestamp: jiff::Timestamp = text.parse().map_err(|_| BadTime(text.chars().take(64).collect()))?;
        let nanos = i64::from(timestamp.subsec_nanosecond());
        Self::from_millis(timestamp.as_second() * 1000 + nanos.div_euclid(1_000_000))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.timestamp(), f)
    }
}

impl fmt::Debug for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnySpelling)
    }
}

struct AnySpelling;

impl de::Visitor<'_> for AnySpelling {
    type Value = Time;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("epoch milliseconds or an RFC 3339 time")
    }

    #[inline]
    fn visit_i64<E: de::Error>(self, millis: i64) -> Result<Time, E> {
        Time::from_millis(millis).map_err(E::custom)
    }

    #[inline]
    fn visit_u64<E: de::Error>(self, millis: u64) -> Result<Time, E> {
        self.visit_i64(i64::try_from(millis).unwrap_or(i64::MAX))
    }

    fn visit_f64<E: de::Error>(self, millis: f64) -> Result<Time, E> {
        self.visit_i64(millis.floor() as i64)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Time, E> {
        text.parse().map_err(E::custom)
    }
}

/// What a format's time function may return: a [`Time`], epoch milliseconds, text that spells a
/// time, or [`RecordTime`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an event's time",
    note = "return a `Time`, epoch milliseconds as `i64` or `u64`, RFC 3339 text, or `RecordTime`"
)]
pub trait EventTime {
    /// The event's time, given its record's.
    ///
    /// # Errors
    /// If the value is not a time. The record then becomes a dead letter.
    fn resolve(self, record: Time) -> Result<Time, BadTime>;
}

/// Stands for the record's own time: its Kafka timestamp or, in a file, the time of reading.
#[derive(Debug, Clone, Copy)]
pub struct RecordTime;

impl EventTime for RecordTime {
    #[inline]
    fn resolve(self, record: Time) -> Result<Time, BadTime> {
        Ok(record)
    }
}

impl EventTime for Time {
    #[inline]
    fn resolve(self, _: Time) -> Result<Time, BadTime> {
        Ok(self)
    }
}

impl EventTime for i64 {
    #[inline]
    fn resolve(self, _: Time) -> Result<Time, BadTime> {
        Time::from_millis(self)
    }
}

impl EventTime for u64 {
    #[inline]
    fn resolve(self, _: Time) -> Result<Time, BadTime> {
        i64::try_from(self).map_err(|_| BadTime(self.to_string())).and_then(Time::from_millis)
    }
}

macro_rules! spelled_times {
    ($($text:ty),*) => {$(
        impl EventTime for $text {
            fn resolve(self, _: Time) -> Result<Time, BadTime> {
                self.parse()
            }
        }
    )*};
}
spelled_times!(&str, String, Cow<'_, str>);
