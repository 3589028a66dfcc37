//! A format made of two functions.

use std::fmt::Display;

use super::{Envelope, Format, Scratch, Undecoded, resolve};
use crate::time::{EventTime, Time};

/// The format that [`decoder`] makes.
#[derive(Debug, Clone, Copy)]
pub struct Decoder<D, F> {
    decode: D,
    time: F,
}

/// Whatever `decode` makes of a record's bytes, timed by `time`. In a file, a record is a line.
///
/// The event may borrow from the bytes. An error makes the record a dead letter.
///
/// ```
/// # use summerhouse::*;
/// struct Reading<'a> { sensor: &'a str, at: Time }
///
/// fn reading(record: &[u8]) -> Result<Reading<'_>, Box<dyn std::error::Error>> {
///     let (sensor, at) = str::from_utf8(record)?.split_once('@').ok_or("there is no @")?;
///     Ok(Reading { sensor, at: at.parse()? })
/// }
///
/// let plan = Plan::new(|t| {
///     let readings = t.spout("readings", decoder(reading, |reading| reading.at));
///     readings.map(|reading| (reading.sensor, 1u64)).sum_by_key(t.store("counts", Batcher::hours(1)));
/// })?;
/// let mut reference = Reference::new(&plan);
/// reference.feed("readings", "attic@2027-01-02T03:04:05Z")?;
/// reference.feed("readings", "cellar")?;
/// assert_eq!(reference.totals("counts")?[0].to_string(), r#"{"key":"attic","value":1}"#);
/// assert_eq!(reference.failures(), ["there is no @"]);
/// # Ok::<(), Error>(())
/// ```
pub fn decoder<'a, T, E, R, D, F>(decode: D, time: F) -> Decoder<D, F>
where
    E: Display,
    R: EventTime,
    D: Fn(&'a [u8]) -> Result<T, E>,
    F: Fn(&T) -> R,
{
    Decoder { decode, time }
}

impl<'a, T, E, R, D, F> Format<'a, T> for Decoder<D, F>
where
    E: Display,
    R: EventTime,
    D: Fn(&'a [u8]) -> Result<T, E> + Send + Sync + 'static,
    F: Fn(&T) -> R + Send + Sync + 'static,
{
    const NAME: &'static str = "decoder";

    #[inline]
    fn decode(&self, payload: &'a [u8], _: &'a dyn Envelope, _: &'a Scratch) -> Result<Option<T>, Undecoded> {
        (self.decode)(payload).map(Some).map_err(|error| error.to_string().into())
    }

    #[inline]
    fn time_of(&self, event: &T, record: Time) -> Result<Time, String> {
        resolve((self.time)(event), record)
    }
}
