//! Batches: the units in which results pass from the online side to the offline side.

use std::fmt;
use std::ops::Range;

use jiff::civil::Date;

use serde::{Deserialize, Serialize};

use super::calendar::Zone;
use super::{DAY, HOUR, MINUTE, SECOND, Time, describe_width};

/// The number of a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BatchId(pub i64);

/// The first batch that is *not* covered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Frontier(pub BatchId);

impl Frontier {
    /// The frontier that covers nothing.
    pub const START: Self = Self(BatchId(i64::MIN));

    /// The frontier that covers everything.
    pub const END: Self = Self(BatchId(i64::MAX));

    /// Whether `batch` lies below the frontier.
    pub fn covers(self, batch: BatchId) -> bool {
        batch < self.0
    }
}

/// Cuts time into consecutively numbered batches.
///
/// A batcher that cannot work, such as one of zero width, is reported when the plan is checked.
///
/// ```
/// # use summerhouse::{BatchId, Batcher, Time};
/// let hourly = Batcher::hours(1);
/// assert_eq!(hourly.batch_of(Time::from_millis(3_600_000)?), BatchId(1));
/// assert_eq!(hourly.batch_of(Time::from_millis(-1)?), BatchId(-1));
/// # Ok::<(), summerhouse::BadTime>(())
/// ```
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Batcher(Kind);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Kind {
    Fixed { width: i64 },
    Days { count: u32, zone: Zone },
    Unit,
    Cutover { before: Box<Batcher>, at: Time, after: Box<Batcher> },
    Invalid { problem: String },
}

const FIRST_DAY: Date = jiff::civil::date(1970, 1, 1);

impl Batcher {
    /// Batches of `count` milliseconds.
    pub fn millis(count: u32) -> Self {
        Self::fixed(count.into())
    }

    /// Batches of `count` seconds.
    pub fn seconds(count: u32) -> Self {
        Self::fixed(i64::from(count) * SECOND)
    }

    /// Batches of `count` minutes.
    pub fn minutes(count: u32) -> Self {
        Self::fixed(i64::from(count) * MINUTE)
    }

    /// Batches of `count` hours.
    pub fn hours(count: u32) -> Self {
        Self::fixed(i64::from(count) * HOUR)
    }

    /// Batches of `count` calendar days, from midnight to midnight in the IANA time zone `zone`.
    pub fn days(count: u32, zone: &str) -> Self {
        match Zone::named(zone) {
            _ if count == 0 => Self::fixed(0),
            Ok(zone) => Self(Kind::Days { count, zone }),
            Err(problem) => Self::invalid(problem),
        }
    }

    /// One batch for all time. It is never complete.
    pub fn unit() -> Self {
        Self(Kind::Unit)
    }

    /// This batcher before `cutover`, and `next` from then on. A new batch begins at the cutover,
    /// and the numbers stay consecutive.
    #[must_use]
    pub fn until(self, cutover: Time, next: Batcher) -> Self {
        match self.problem().or(next.problem()) {
            Some(problem) => Self::invalid(problem.to_owned()),
            None => Self(Kind::Cutover { before: Box::new(self), at: cutover, after: Box::new(next) }),
        }
    }

    fn fixed(width: i64) -> Self {
        if width > 0 { Self(Kind::Fixed { width }) } else { Self::invalid("a batch must be wider than zero".into()) }
    }

    fn invalid(problem: String) -> Self {
        Self(Kind::Invalid { problem })
    }

    pub(crate) fn problem(&self) -> Option<&str> {
        if let Kind::Invalid { problem } = &self.0 { Some(problem) } else { None }
    }

    /// The batch that holds `time`.
    pub fn batch_of(&self, time: Time) -> BatchId {
        BatchId(match &self.0 {
            Kind::Fixed { width } => time.millis().div_euclid(*width),
            Kind::Days { count, zone } => {
                let date = zone.0.to_datetime(time.timestamp()).date();
                let batch = (date.duration_since(FIRST_DAY).as_secs() * SECOND / DAY).div_euclid((*count).into());
                // Where clocks go back across midnight, the old date shows again in the new batch.
                batch + i64::from(time < Time::MAX && self.start_of(BatchId(batch + 1)) <= time)
            }
            Kind::Unit | Kind::Invalid { .. } => 0,
            Kind::Cutover { before, at, .. } if time < *at => before.batch_of(time).0,
            Kind::Cutover { before, at, after } => {
                before.first_after(*at) + (after.batch_of(time).0 - after.batch_of(*at).0)
            }
        })
    }

    /// The first instant of `batch`, or the nearest end of time if there is no such batch.
    pub fn start_of(&self, batch: BatchId) -> Time {
        let beyond = if batch.0 > 0 { Time::MAX } else { Time::MIN };
        match &self.0 {
            Kind::Fixed { width } => Time::saturating(batch.0.saturating_mul(*width)),
            Kind::Days { count, zone } => jiff::Span::new()
                .try_days(batch.0.saturating_mul((*count).into()))
                .and_then(|days| FIRST_DAY.checked_add(days))
                .and_then(|date| zone.0.to_timestamp(date.into()))
                .map_or(beyond, |midnight| Time::saturating(midnight.as_millisecond())),
            Kind::Unit | Kind::Invalid { .. } => beyond,
            Kind::Cutover { before, at, after } => match batch.0.saturating_sub(before.first_after(*at)) {
                ..0 => before.start_of(batch),
                0 => *at,
                later => after.start_of(BatchId(after.batch_of(*at).0.saturating_add(later))),
            },
        }
    }

    /// The times that `batch` holds.
    pub fn span_of(&self, batch: BatchId) -> Range<Time> {
        self.start_of(batch)..self.start_of(BatchId(batch.0.saturating_add(1)))
    }

    /// The number that the batch beginning at a cutover gets.
    fn first_after(&self, cutover: Time) -> i64 {
        self.batch_of(Time::saturating(cutover.millis() - 1)).0 + 1
    }

    /// Whether this is `older` with cutovers added after `clock`, so that no batch in use changes.
    pub(crate) fn extends(&self, older: &Batcher, clock: Time) -> bool {
        self == older
            || matches!(&self.0, Kind::Cutover { before, at, .. } if *at > clock && before.extends(older, clock))
    }
}

impl fmt::Display for Batcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Fixed { width } => write!(f, "{} batches", describe_width(*width)),
            Kind::Days { count, zone } => write!(f, "{count}-day batches in {zone}"),
            Kind::Unit => f.write_str("one batch"),
            Kind::Cutover { before, at, after } => write!(f, "{before} until {at}, then {after}"),
            Kind::Invalid { problem } => f.write_str(problem),
        }
    }
}
