//! Protocol Buffers, through prost.

use prost::Message;

use super::{Envelope, Format, Framing, Scratch, Undecoded, confluent, resolve};
use crate::time::{EventTime, Time};

/// The format that [`protobuf`] makes.
#[derive(Debug, Clone)]
pub struct Protobuf<F> {
    time: F,
    expected: Expected,
}

/// What comes before a message.
#[derive(Debug, Clone)]
enum Expected {
    AnyIndexes,
    Indexes(Vec<usize>),
    Nothing,
}

/// One Protobuf message a record, in Confluent's framing, timed by `time`.
///
/// The type is one that prost made. Fields are known by number, so no Schema Registry is needed.
///
/// ```
/// # use summerhouse::*;
/// #[derive(prost::Message)]
/// struct Click {
///     #[prost(string, tag = "1")]
///     page: String,
///     #[prost(int64, tag = "2")]
///     millis: i64,
/// }
///
/// let plan = Plan::new(|t| {
///     let clicks = t.spout("clicks", protobuf(|click: &Click| click.millis));
///     clicks.map(|click| (click.page, 1u64)).sum_by_key(t.store("counts", Batcher::hours(1)));
/// })?;
/// let mut reference = Reference::new(&plan);
/// reference.feed("clicks", b"\0\0\0\0\x01\0\x0a\x04home\x10\x07")?;
/// assert_eq!(reference.totals("counts")?[0].to_string(), r#"{"key":"home","value":1}"#);
/// # Ok::<(), Error>(())
/// ```
pub fn protobuf<T, R: EventTime, F: Fn(&T) -> R>(time: F) -> Protobuf<F> {
    Protobuf { time, expected: Expected::AnyIndexes }
}

impl<F> Protobuf<F> {
    /// For records that are a message and nothing else.
    pub fn unframed(self) -> Self {
        Self { expected: Expected::Nothing, ..self }
    }

    /// Makes a dead letter of any other type of message than the one at `indexes` in its `.proto`
    /// file: `[0]` is the first, and `[1, 0]` is the first that is nested in the second.
    pub fn message_at(self, indexes: impl Into<Vec<usize>>) -> Self {
        Self { expected: Expected::Indexes(indexes.into()), ..self }
    }
}

impl<'a, T, R, F> Format<'a, T> for Protobuf<F>
where
    T: Message + Default,
    R: EventTime,
    F: Fn(&T) -> R + Send + Sync + 'static,
{
    const NAME: &'static str = "protobuf";

    fn framing() -> Framing {
        Framing::Messages
    }

    #[inline]
    fn decode(&self, payload: &'a [u8], _: &'a dyn Envelope, _: &'a Scratch) -> Result<Option<T>, Undecoded> {
        let message = match &self.expected {
            Expected::AnyIndexes => unframe(payload, None)?,
            Expected::Indexes(wanted) => unframe(payload, Some(wanted))?,
            // No field has the number 0, so no message starts like this.
            Expected::Nothing if payload.starts_with(&[0]) => {
                return Err(String::from("the record seems to have Confluent's framing; drop `.unframed()`").into());
            }
            Expected::Nothing => payload,
        };
        T::decode(message).map(Some).map_err(|error| error.to_string().into())
    }

    #[inline]
    fn time_of(&self, event: &T, record: Time) -> Result<Time, String> {
        resolve((self.time)(event), record)
    }
}

/// After the schema's id come a count and so many indexes. A count of 0 is short for `[0]`.
fn unframe<'a>(payload: &'a [u8], wanted: Option<&[usize]>) -> Result<&'a [u8], String> {
    let (_, mut rest) = confluent::split(payload).map_err(|reason| reason + "; bare messages need `.unframed()`")?;
    let count = take_number(&mut rest)?;
    let mut is_wanted = wanted.is_none_or(|wanted| wanted.len() == count.max(1));
    for level in 0..count.max(1) {
        let index = if count == 0 { 0 } else { take_number(&mut rest)? };
        is_wanted &= wanted.is_none_or(|wanted| wanted.get(level) == Some(&index));
    }
    match wanted {
        Some(wanted) if !is_wanted => Err(format!("the message is of another type than the one at {wanted:?}")),
        _ => Ok(rest),
    }
}

/// The numbers are zigzag varints, of which the odd ones would be negative.
fn take_number(bytes: &mut &[u8]) -> Result<usize, String> {
    match prost::decode_length_delimiter(bytes) {
        Ok(zigzag) if zigzag.is_multiple_of(2) => Ok(zigzag / 2),
        _ => Err("the message indexes after the schema's id are malformed".into()),
    }
}
