//! JSON, one value a record.

use serde::Deserialize;

use super::{Envelope, Format, Scratch, Undecoded, resolve, utf8};
use crate::time::{EventTime, Time};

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
        resolve((self.0)(event), record)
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
