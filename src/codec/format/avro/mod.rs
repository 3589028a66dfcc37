//! Avro in Confluent's framing. `serde_avro_fast` reads the bytes, and `guided` fits them to the user's types.

mod guided;
mod writer;

pub(super) use writer::Writers;

use serde::Deserialize;

use super::{Envelope, Format, Framing, Scratch, Undecoded, confluent, resolve};
use crate::time::{EventTime, Time};

/// The format that [`avro`] makes.
#[derive(Debug, Clone, Copy)]
pub struct Avro<F>(F);

/// One Avro value a record, in Confluent's framing, timed by `time`.
///
/// Each record names the schema that it was written with, which comes from `--schema-registry`. Your
/// type is the reader's schema: fields go by name, and those that it lacks are skipped. Fields of
/// type `&str` cost no allocation.
///
/// ```
/// # use summerhouse::*;
/// #[derive(serde::Deserialize)]
/// struct Impression<'a> {
///     ad_id: &'a str,
///     time: Time,
///     // Older schemas lack it.
///     #[serde(default)]
///     price_micros: i64,
/// }
///
/// Plan::new(|t| {
///     let impressions = t.spout("impressions", avro(|seen: &Impression| seen.time));
///     impressions.map(|seen| (seen.ad_id, seen.price_micros)).sum_by_key(t.store("spent", Batcher::hours(1)));
/// })?;
/// # Ok::<(), Error>(())
/// ```
pub fn avro<T, R: EventTime, F: Fn(&T) -> R>(time: F) -> Avro<F> {
    Avro(time)
}

impl<'a, T, R, F> Format<'a, T> for Avro<F>
where
    T: Deserialize<'a>,
    R: EventTime,
    F: Fn(&T) -> R + Send + Sync + 'static,
{
    const NAME: &'static str = "avro";

    fn framing() -> Framing {
        Framing::Messages
    }

    #[inline]
    fn decode(&self, payload: &'a [u8], _: &'a dyn Envelope, scratch: &'a Scratch) -> Result<Option<T>, Undecoded> {
        let (id, datum) = confluent::split(payload)?;
        let event = guided::read(scratch.writers.get(id)?, datum);
        event.map(Some).map_err(|error| format!("with Avro schema {id}: {error}").into())
    }

    #[inline]
    fn time_of(&self, event: &T, record: Time) -> Result<Time, String> {
        resolve((self.0)(event), record)
    }
}
