//! Formats: how a record's bytes become an event with a time.

use std::cell::OnceCell;
use std::sync::Arc;

use serde::Deserialize;

use super::Envelope;
use crate::error::Error;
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

    /// How a file is cut into records.
    const FRAMING: Framing = Framing::Lines;

    /// The event in `payload`, or `None` if it holds no event, like a blank line between JSON values.
    ///
    /// # Errors
    /// Usually the reason for a dead letter.
    fn decode(
        &self,
        payload: &'a [u8],
        envelope: &'a dyn Envelope,
        scratch: &'a Scratch,
    ) -> Result<Option<T>, Undecoded>;

    /// The event's time, given its record's.
    ///
    /// # Errors
    /// The reason, for the dead letter.
    fn time_of(&self, event: &T, record: Time) -> Result<Time, String>;
}

/// How a file is cut into records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Framing {
    /// A line is a record.
    Lines,
}

/// Why a record gave no event.
#[derive(Debug)]
pub enum Undecoded {
    /// The record is at fault, and becomes a dead letter with this reason.
    Malformed(String),
    /// The record may be good, so the run stops before it.
    Stop(Error),
}

impl From<String> for Undecoded {
    fn from(reason: String) -> Self {
        Self::Malformed(reason)
    }
}

/// Where the schemas that records name by id are found.
#[allow(dead_code)]
pub(crate) trait Schemas: Send + Sync {
    /// The schema's text, if there is one of that id. It waits for a registry that is down.
    fn find(&self, id: u32) -> Result<Option<String>, Error>;
}

/// Room for what an event borrows but its record does not hold as it is. It lasts as long as the record.
#[derive(Default)]
pub struct Scratch {
    unescaped: OnceCell<sonic_rs::Value>,
    #[allow(dead_code)]
    schemas: Option<Arc<dyn Schemas>>,
}

impl Scratch {
    /// For one spout on one worker.
    pub(crate) fn new(schemas: Option<Arc<dyn Schemas>>) -> Self {
        Self { schemas, ..Self::default() }
    }

    /// Called before each record, once nothing borrows from the last.
    #[inline]
    pub(crate) fn clear(&mut self) {
        self.unescaped.take();
    }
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
    fn decode(&self, payload: &'a [u8], _: &'a dyn Envelope, scratch: &'a Scratch) -> Result<Option<T>, Undecoded> {
        let text = utf8(payload)?;
        sonic_rs::from_str(text).map(Some).or_else(|_| Ok(decode_unescaped(text, scratch)?))
    }

    #[inline]
    fn time_of(&self, event: &T, record: Time) -> Result<Time, String> {
        (self.0)(event).resolve(record).map_err(|error| error.to_string())
    }
}

/// A format's time function for events that have no time of their own, such as a table's rows.
pub fn untimed<T>(_: &T) -> RecordTime {
    RecordTime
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
    fn decode(&self, payload: &'a [u8], _: &'a dyn Envelope, _: &'a Scratch) -> Result<Option<&'a str>, Undecoded> {
        Ok(Some(utf8(payload)?.trim_start_matches('\u{feff}')))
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
