//! Windows: the time ranges that results are wanted for.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{HOUR, MINUTE, SECOND, Time, describe_width};

/// Back-to-back windows of one width, aligned to 1970 in UTC. An event's own time chooses its
/// window, however late it arrives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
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
    #[inline]
    pub fn start_of(self, time: Time) -> Time {
        Time::saturating(time.millis() - time.millis().rem_euclid(self.width.max(1)))
    }

    pub(crate) fn problem(self) -> Option<&'static str> {
        (self.width == 0).then_some("a window must be wider than zero")
    }
}

impl fmt::Display for Tumbling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} windows", describe_width(self.width))
    }
}
