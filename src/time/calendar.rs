//! Hours, days and months in a time zone.

use std::fmt;
use std::ops::Range;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::{HOUR, SECOND, Time};

/// A time zone that is compared by name, so that an update to its rules changes no manifest.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Zone(#[serde(with = "jiff::fmt::serde::tz::required")] pub TimeZone);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Unit {
    Hour,
    Day,
    Month,
}

impl Zone {
    pub(super) fn named(name: &str) -> Result<Self, String> {
        TimeZone::get(name)
            .map(Self)
            .map_err(|_| format!("there is no time zone `{name}`; use an IANA name such as Europe/Paris"))
    }

    /// The hour, day or month that holds `time`.
    pub(super) fn span(&self, unit: Unit, time: Time) -> Range<Time> {
        let date = self.0.to_datetime(time.timestamp()).date();
        let (first, step) = match unit {
            Unit::Hour => return self.hour(time),
            Unit::Day => (date, jiff::Span::new().days(1)),
            Unit::Month => (date.first_of_month(), jiff::Span::new().months(1)),
        };
        let midnight = |steps: i64| {
            let time = first.checked_add(step * steps).and_then(|date: Date| self.0.to_timestamp(date.into()));
            time.map_or(if steps > 0 { Time::MAX } else { Time::MIN }, |time| Time::saturating(time.as_millisecond()))
        };
        // Where clocks go back across midnight, the old date shows again in the new day.
        match midnight(1) {
            end if time < end || end == Time::MAX => midnight(0)..end,
            start => start..midnight(2),
        }
    }

    /// A change of the clocks ends an hour too.
    fn hour(&self, time: Time) -> Range<Time> {
        let (at, just_after) = (time.timestamp(), Time::saturating(time.millis() + 1).timestamp());
        let offset = i64::from(self.0.to_offset(at).seconds()) * SECOND;
        let start = time.millis() - (time.millis() + offset).rem_euclid(HOUR);
        let last = self.0.preceding(just_after).next().map_or(i64::MIN, |it| it.timestamp().as_millisecond());
        let next = self.0.following(at).next().map_or(i64::MAX, |it| it.timestamp().as_millisecond());
        Time::saturating(start.max(last))..Time::saturating(next.min(start + HOUR))
    }
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.0.iana_name() == other.0.iana_name()
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.iana_name().unwrap_or("UTC"))
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Hour => "hours",
            Self::Day => "days",
            Self::Month => "months",
        })
    }
}
