//! Records as they are.

use super::{Envelope, Format, Scratch, Undecoded, resolve};
use crate::time::{EventTime, RecordTime, Time};

/// The format that [`bytes`] makes.
#[derive(Debug, Clone, Copy)]
pub struct Bytes<F = fn(&[u8]) -> RecordTime>(F);

/// Each record's bytes, at the record's own time. In a file, a record is a line.
///
/// ```
/// # use summerhouse::*;
/// let plan = Plan::new(|t| {
///     t.spout("packets", bytes()).map(|packet| (packet.len(), 1u64)).sum_by_key(t.store("sizes", Batcher::unit()));
/// })?;
/// let mut reference = Reference::new(&plan);
/// reference.feed("packets", [0xff, 0, 7])?;
/// assert_eq!(reference.totals("sizes")?[0].to_string(), r#"{"key":3,"value":1}"#);
/// # Ok::<(), Error>(())
/// ```
pub fn bytes() -> Bytes {
    Bytes(|_| RecordTime)
}

impl Bytes {
    /// Takes the time from the bytes.
    ///
    /// ```
    /// # use summerhouse::bytes;
    /// let stamped = bytes().timed_by(|packet| packet.first_chunk().map_or(0, |millis| i64::from_be_bytes(*millis)));
    /// ```
    pub fn timed_by<R: EventTime, F: Fn(&[u8]) -> R>(self, time: F) -> Bytes<F> {
        Bytes(time)
    }
}

impl<'a, R: EventTime, F: Fn(&[u8]) -> R + Send + Sync + 'static> Format<'a, &'a [u8]> for Bytes<F> {
    const NAME: &'static str = "bytes";

    #[inline]
    fn decode(&self, payload: &'a [u8], _: &'a dyn Envelope, _: &'a Scratch) -> Result<Option<&'a [u8]>, Undecoded> {
        Ok(Some(payload))
    }

    #[inline]
    fn time_of(&self, payload: &&'a [u8], record: Time) -> Result<Time, String> {
        resolve((self.0)(payload), record)
    }
}
