//! JSON, one value a record.

pub(crate) mod syntax;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Envelope, Format, Framing, Scratch, Undecoded, probe, resolve, utf8};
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

    /// Only if an event must be an object is an array of objects sure to be many events.
    fn framing() -> Framing {
        if probe::is_object::<T>() { Framing::JsonObjects } else { Framing::Lines }
    }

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
fn decode_unescaped<'a, T: Deserialize<'a>>(text: &'a str, scratch: &'a Scratch) -> Result<Option<T>, String> {
    // Joining files with `cat` leaves their byte-order marks at the start of lines.
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Ok(None);
    }
    // The parser's message goes on to quote the input, which the dead letter already holds.
    let first_line = |error: sonic_rs::Error| error.to_string().lines().next().unwrap_or_default().to_owned();
    let hint = || match text.trim().as_bytes() {
        [b'[', ..] | [.., b','] | b"]" => "; each event of a JSON array needs a record of its own instead",
        _ => "",
    };
    let malformed = |error| format!("not one JSON value: {}{}", first_line(error), hint());
    // The copy takes many times the memory of the text, so it is made only where it can help.
    let event = if text.contains('\\') {
        let parsed = sonic_rs::from_str(text).map_err(malformed)?;
        sonic_rs::from_value(scratch.unescaped.get_or_init(|| parsed))
    } else {
        sonic_rs::from_str::<IgnoredAny>(text).map_err(malformed)?;
        sonic_rs::from_str(text)
    };
    event.map(Some).map_err(|error| first_line(error) + hint())
}
