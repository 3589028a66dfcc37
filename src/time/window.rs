//! Windows: the time ranges that results are wanted for.
//!
//! An event is summed into one **pane**, whatever the window. Windows that overlap or merge are
//! put together from panes when they are read.

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::calendar::{Unit, Zone};
use super::{HOUR, MINUTE, SECOND, Time, describe_width};

/// Reading a hopping window adds up this many panes at most.
const MOST_PANES: i64 = 10_000;

/// Back-to-back windows of one width, aligned to 1970 in UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tumbling {
    width: i64,
}

impl Tumbling {
    /// Windows of `count` milliseconds.
    pub fn millis(count: u32) -> Self {
        Self { width: count.into() }
    }

    /// Windows of `count` seconds.
    pub fn seconds(count: u32) -> Self {
        Self { width: i64::from(count) * SECOND }
    }

    /// Windows of `count` minutes.
    pub fn minutes(count: u32) -> Self {
        Self { width: i64::from(count) * MINUTE }
    }

    /// Windows of `count` hours.
    pub fn hours(count: u32) -> Self {
        Self { width: i64::from(count) * HOUR }
    }

    /// The start of the window that holds `time`.
    pub fn start_of(self, time: Time) -> Time {
        Window::from(self).pane_of(time).start
    }
}

/// How time is cut into windows. An event's own time chooses them, however late it arrives.
///
/// ```
/// # use summerhouse::*;
/// # use std::time::Duration;
/// let plan = Plan::new(|t| {
///     let times = t.spout("times", json(|time: &Time| *time)).map(|_| "all");
///     times.clone().window(Window::local_days("Asia/Tokyo")).count(t.store("daily", Batcher::hours(1)));
///     let hopping = Window::hopping(Duration::from_hours(1), Duration::from_mins(30));
///     times.window(hopping).count(t.store("hourly", Batcher::hours(1)));
/// })?;
/// let mut reference = Reference::new(&plan);
/// reference.feed("times", r#""2024-03-01T16:10:00Z""#)?;
/// assert_eq!(reference.totals("daily")?[0].window.unwrap().to_string(), "2024-03-01T15:00:00Z");
/// assert_eq!(reference.totals("hourly")?.len(), 2);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Window(Kind);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Kind {
    Fixed {
        width: i64,
        hop: i64,
        pane: i64,
    },
    Calendar {
        unit: Unit,
        zone: Zone,
    },
    /// Its panes are one gap wide, so that all events of a pane share a session.
    Sessions {
        gap: i64,
    },
    /// A view's, which are stored as its source shows them.
    Given,
    Invalid {
        problem: String,
    },
}

impl From<Tumbling> for Window {
    fn from(Tumbling { width }: Tumbling) -> Self {
        Self::fixed(width, width)
    }
}

/// No window is longer than all time, so sums of a few cannot overflow.
pub(crate) fn millis_of(duration: Duration) -> i64 {
    duration.as_millis().min(Time::MAX.millis() as u128) as i64
}

impl Window {
    pub(crate) const GIVEN: Self = Self(Kind::Given);

    /// Windows of `width` that begin every `hop`, aligned to 1970 in UTC. An event costs the same
    /// however many of them hold it.
    pub fn hopping(width: Duration, hop: Duration) -> Self {
        Self::fixed(millis_of(width), millis_of(hop))
    }

    /// The hours on the clocks of the IANA time zone `zone`. An hour that repeats is two windows.
    pub fn local_hours(zone: &str) -> Self {
        Self::calendar(Unit::Hour, zone)
    }

    /// Calendar days in the IANA time zone `zone`.
    pub fn local_days(zone: &str) -> Self {
        Self::calendar(Unit::Day, zone)
    }

    /// Calendar months in the IANA time zone `zone`.
    pub fn local_months(zone: &str) -> Self {
        Self::calendar(Unit::Month, zone)
    }

    pub(crate) fn sessions(gap: Duration) -> Self {
        match millis_of(gap) {
            0 => Self::invalid("a session's gap must be at least 1ms"),
            gap => Self(Kind::Sessions { gap }),
        }
    }

    pub(crate) fn fixed(width: i64, hop: i64) -> Self {
        let (mut pane, mut rest) = (width, hop);
        while rest > 0 {
            (pane, rest) = (rest, pane % rest);
        }
        match () {
            () if width == 0 => Self::invalid("a window must be wider than zero"),
            () if hop == 0 || hop > width => {
                Self::invalid("a hop must be at least 1ms, and at most the window's width")
            }
            () if width / pane > MOST_PANES => Self::invalid(format!(
                "width and hop must be multiples of a length that is at least 1/{MOST_PANES} of the width"
            )),
            () => Self(Kind::Fixed { width, hop, pane }),
        }
    }

    fn calendar(unit: Unit, zone: &str) -> Self {
        Zone::named(zone).map_or_else(Self::invalid, |zone| Self(Kind::Calendar { unit, zone }))
    }

    pub(crate) fn invalid(problem: impl Into<String>) -> Self {
        Self(Kind::Invalid { problem: problem.into() })
    }

    pub(crate) fn problem(&self) -> Option<&str> {
        if let Kind::Invalid { problem } = &self.0 { Some(problem) } else { None }
    }

    /// The pane that holds `time`.
    pub(crate) fn pane_of(&self, time: Time) -> Range<Time> {
        match &self.0 {
            Kind::Fixed { pane: width, .. } | Kind::Sessions { gap: width } => {
                let start = time.millis() - time.millis().rem_euclid(*width);
                Time::saturating(start)..Time::saturating(start + width)
            }
            Kind::Calendar { unit, zone } => zone.span(*unit, time),
            Kind::Given | Kind::Invalid { .. } => time..time,
        }
    }

    /// The width and hop of windows that overlap.
    pub(crate) fn overlap(&self) -> Option<(i64, i64)> {
        match self.0 {
            Kind::Fixed { width, hop, .. } if hop < width => Some((width, hop)),
            _ => None,
        }
    }

    pub(crate) fn gap(&self) -> Option<i64> {
        if let Kind::Sessions { gap } = self.0 { Some(gap) } else { None }
    }

    /// The end of the window that begins at `start`, unless it is a session.
    pub(crate) fn end_of(&self, start: i64) -> Time {
        self.overlap()
            .map_or_else(|| self.pane_of(Time::saturating(start)).end, |(width, _)| Time::saturating(start + width))
    }

    /// The start of the first window that has not ended by `time`.
    pub(crate) fn first_unended(&self, time: Time) -> i64 {
        match self.overlap() {
            Some((width, hop)) => (time.millis() - width).div_euclid(hop) * hop + hop,
            None => self.pane_of(time).start.millis(),
        }
    }

    /// The panes that decide the windows which begin within `starts`.
    pub(crate) fn panes_for(&self, starts: &RangeInclusive<i64>) -> RangeInclusive<i64> {
        match (self.overlap(), self.gap()) {
            (Some((width, _)), _) => *starts.start()..=starts.end().saturating_add(width - 1),
            (_, Some(gap)) => starts.start().saturating_sub(2 * gap)..=i64::MAX,
            _ => starts.clone(),
        }
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Fixed { width, hop, .. } if hop == width => write!(f, "{} windows", describe_width(*width)),
            Kind::Fixed { width, hop, .. } => {
                write!(f, "{} windows every {}", describe_width(*width), describe_width(*hop))
            }
            Kind::Calendar { unit, zone } => write!(f, "{unit} in {zone}"),
            Kind::Sessions { gap } => write!(f, "sessions with a gap of {}", describe_width(*gap)),
            Kind::Given => f.write_str("its source's windows"),
            Kind::Invalid { problem } => f.write_str(problem),
        }
    }
}
