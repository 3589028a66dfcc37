//! Instants, batches and windows. Uses nothing else in the crate.

mod batcher;
mod calendar;
mod instant;
mod window;

pub use batcher::{BatchId, Batcher, Frontier};
pub use instant::{BadTime, EventTime, RecordTime, Time};
pub(crate) use window::millis_of;
pub use window::{Tumbling, Window};

use std::time::Duration;

const SECOND: i64 = 1000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

/// A width in milliseconds, as people write it: `10s`, `1h 30m`.
fn describe_width(millis: i64) -> String {
    format!("{:#}", jiff::SignedDuration::from_millis(millis))
}

/// Parses a length of time such as `100ms`, `2h 30m` or `7d`.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let days_of_24_hours = jiff::SpanRelativeTo::days_are_24_hours();
    text.parse::<jiff::Span>()
        .and_then(|span| span.to_duration(days_of_24_hours))
        .and_then(Duration::try_from)
        .map_err(|_| format!("`{text}` is not a length of time; write it like 100ms, 30s or 2h"))
}
