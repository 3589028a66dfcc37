//! Formats: how a record's bytes become an event with a time.

mod avro;
mod bytes;
pub(crate) mod confluent;
mod csv;
mod decoder;
mod json;
pub(crate) mod probe;
mod protobuf;
mod scratch;
mod text;

pub use avro::{Avro, avro};
pub use bytes::{Bytes, bytes};
pub(crate) use confluent::Schemas;
pub(crate) use csv::syntax as csv_syntax;
pub use csv::{Csv, csv};
pub use decoder::{Decoder, decoder};
pub(crate) use json::syntax as json_syntax;
pub use json::{Json, json};
pub use protobuf::{Protobuf, protobuf};
pub use scratch::Scratch;
pub use text::{Text, text};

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
    fn framing() -> Framing {
        Framing::Lines
    }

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
    /// The same, unless the file starts as a JSON array of objects or as an indented object. Then each object is one.
    JsonObjects,
    /// A row of CSV is a record. It takes several lines if its quotes do.
    Csv,
    /// The same, but the first row is no record. It comes with each of the others, as the header `csv-header`.
    CsvWithHeader,
    /// Records are binary, and nothing would mark their ends in a file. So files are refused.
    Messages,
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

/// A format's time function for events that have no time of their own, such as a table's rows.
pub fn untimed<T>() -> impl Fn(&T) -> RecordTime + Copy + Send + Sync + 'static {
    |_| RecordTime
}

#[inline]
fn resolve(time: impl EventTime, record: Time) -> Result<Time, String> {
    time.resolve(record).map_err(|error| error.to_string())
}

#[inline]
fn utf8(payload: &[u8]) -> Result<&str, String> {
    simdutf8::basic::from_utf8(payload).map_err(|_| "the record is not UTF-8 text".into())
}

pub(crate) fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
