//! Formats: how a record's bytes become an event with a time.

use std::cell::OnceCell;

use serde::Deserialize;

use crate::time::{EventTime, RecordTime, Time};

/// Decodes records into events of type `T`, which may borrow from the record.
///
/// A format is `'static`, so it cannot keep anything that it is lent.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a format for `{T}`",
    note = "use `text()`, or `json(|event: &YourEvent| event.time)` with a type that derives `Deserialize`"
)]
pub trait Format<'a, T>: Send + Sync + 'static {
    /// The name that `plan` shows.
    const NAME: &'static str;

    /// The event in `payload`, or `None` if it holds no event, like a blank line between JSON values.
    ///
    /// # Errors
    /// The reason, for the dead letter.
    fn decode(&self, payload: &'a [u8], scratch: &'a Scratch) -> Result<Option<T>, String>;

    /// The event's time, given its record's.
    ///
    /// # Errors
    /// The reason, for the dead letter.
    fn time_of(&self, event: &T, record: Time) -> Result<Time, String>;
}

/// Room for what an event borrows but its record does not hold as it is. It lasts as long as the record.
#[derive(Debug, Default)]
pub struct Scratch {
    unescaped: OnceCell<sonic_rs::Value>,
}

/// The format that [`json`] makes.
#[derive(Debug, Clone, Copy)]
pub struct Json<F>(F);

/// One JSON value a record, timed by `time`.
///
/// Fields of type `&str` borrow from the record and cost no allocation.
///
/// ```
/// # use summerhouse::{RecordTime, Time, json};
/// #[derive(serde::Deserialize)]
/// struct Click<'a> { page: &'a str, at: Time }
///
/// let by_field = json(|click: &Click| click.at);
/// let by_kafka_timestamp = json(|_: &Click| RecordTime);
/// ```
pub fn json<T, R: EventTime, F: Fn(&T) -> R>(time: F) -> Json<F> {
    Json(time)
}

impl<'a, T, R, F> Format<'a, T> for Json<F>
where
    T: Deserialize<'a>,
    R: EventTime,
    F: Fn(&T) -> R + Send + Sync + 'static,
{
    const NAME: &'static str = "json";

    #[inline]
    fn decode(&self, payload: &'a [u8], scratch: &'a Scratch) -> Result<Option<T>, String> {
        let text = utf8(payload)?;
        sonic_rs::from_str(text).map(Some).or_else(|_| decode_unescaped(text, scratch))
    }

    #[inline]
    fn time_of(&self, event: &T, record: Time) -> Result<Time, String> {
        (self.0)(event).resolve(record).map_err(|error| error.to_string())
    }
}

/// A `&str` cannot borrow text that has escapes, but it can borrow from a parsed copy.
#[cold]
fn decode_unescaped<'a, T: Deserialize<'a>>(text: &str, scratch: &'a Scratch) -> Result<Option<T>, String> {
    // Joining files with `cat` leaves their byte-order marks at the start of lines.
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Ok(None);
    }
    // The parser's message goes on to quote the input, which the dead letter already holds.
    let first_line = |error: sonic_rs::Error| error.to_string().lines().next().unwrap_or_default().to_owned();
    let hint = if text.trim_start().starts_with('[') {
        "; in a JSON array, each event needs a line of its own instead"
    } else {
        ""
    };
    let parsed =
        sonic_rs::from_str(text).map_err(|error| format!("not one JSON value: {}{hint}", first_line(error)))?;
    sonic_rs::from_value(scratch.unescaped.get_or_init(|| parsed)).map(Some).map_err(|error| first_line(error) + hint)
}

/// The format that [`text`] makes.
#[derive(Debug, Clone, Copy)]
pub struct Text<F = fn(&str) -> RecordTime>(F);

/// Each record as UTF-8 text, at the record's own time.
pub fn text() -> Text {
    Text(|_| RecordTime)
}

impl Text {
    /// Takes the time from the text.
    ///
    /// ```
    /// # use summerhouse::text;
    /// let log = text().timed_by(|line| line.split(' ').next().unwrap_or_default().to_owned());
    /// ```
    pub fn timed_by<R: EventTime, F: Fn(&str) -> R>(self, time: F) -> Text<F> {
        Text(time)
    }
}

impl<'a, R: EventTime, F: Fn(&str) -> R + Send + Sync + 'static> Format<'a, &'a str> for Text<F> {
    const NAME: &'static str = "text";

    #[inline]
    fn decode(&self, payload: &'a [u8], _: &'a Scratch) -> Result<Option<&'a str>, String> {
        utf8(payload).map(|text| Some(text.trim_start_matches('\u{feff}')))
    }

    #[inline]
    fn time_of(&self, line: &&'a str, record: Time) -> Result<Time, String> {
        (self.0)(line).resolve(record).map_err(|error| error.to_string())
    }
}

#[inline]
fn utf8(payload: &[u8]) -> Result<&str, String> {
    simdutf8::basic::from_utf8(payload).map_err(|_| "the record is not UTF-8 text".into())
}
