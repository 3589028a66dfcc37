//! Input formats and the stored encodings. Uses `algebra` and `time`.

mod cells;
pub(crate) mod checksum;
mod envelope;
pub(crate) mod format;
pub(crate) mod key;
mod shape;
pub(crate) mod stored;
pub(crate) mod trace;
pub(crate) mod value;

pub use cells::{Cell, Cells};
pub use envelope::{Envelope, Header};
pub(crate) use format::{Format, Framing, Schemas, Scratch, Undecoded};
pub(crate) use shape::Shape;
pub use value::Value;

use crate::error::{Error, Result};

/// The items that are packed back to back in `bytes`, in postcard. Damage ends them with an error.
#[inline]
pub(crate) fn unpack<'b, T: serde::Deserialize<'b>>(mut bytes: &'b [u8]) -> impl Iterator<Item = Result<T>> {
    std::iter::from_fn(move || {
        (!bytes.is_empty()).then(|| {
            let (item, rest) = postcard::take_from_bytes(std::mem::take(&mut bytes)).map_err(Error::damaged)?;
            bytes = rest;
            Ok(item)
        })
    })
}

/// The least key that is greater than `key`.
pub(crate) fn successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

/// How many bytes two keys begin with alike.
#[inline]
pub(crate) fn shared_prefix(a: &[u8], b: &[u8]) -> usize {
    let words = 8 * a.as_chunks::<8>().0.iter().zip(b.as_chunks().0).take_while(|(a, b)| a == b).count();
    words + a[words..].iter().zip(&b[words..]).take_while(|(a, b)| a == b).count()
}
