//! Plain text.

use super::{Envelope, Format, Scratch, Undecoded, resolve, utf8};
use crate::time::{EventTime, RecordTime, Time};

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
        resolve((self.0)(line), record)
    }
}
