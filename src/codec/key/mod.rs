//! Keys as stored: a stable encoding that keeps order and describes itself.
//!
//! It follows JSON's data model, so a key can be shown without its type. Each value starts with a
//! tag. Integers of all widths share one encoding, and the entries of a struct or map are sorted,
//! so equal keys are equal bytes.

mod json;
mod write;

pub(crate) use json::to_json;

use serde::{Deserialize, Serialize};

use super::{Shape, trace};

/// The longest encoded key, in bytes: half of what a Cassandra clustering key can hold.
pub(crate) const LONGEST: usize = 32 * 1024;

/// Ends text, a list or a map.
const END: u8 = 0;
/// After `END` in text, says that it was a zero byte.
const ESCAPED: u8 = 0xff;
const NULL: u8 = 1;
const FALSE: u8 = 2;
const TRUE: u8 = 3;
const FLOAT: u8 = 4;
const TEXT: u8 = 5;
const LIST: u8 = 6;
const MAP: u8 = 7;
/// An integer of `n` bytes has the tag `ZERO + n`, or `ZERO - n` if it is negative.
const ZERO: u8 = 0x20;

/// Why a value cannot be a key.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct BadKey(String);

impl serde::ser::Error for BadKey {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self(message.to_string())
    }
}

/// Appends `key` to `out`. After an error, `out` may end in part of it.
#[inline]
pub(crate) fn encode<K: Serialize + ?Sized>(key: &K, out: &mut Vec<u8>) -> Result<(), BadKey> {
    let start = out.len();
    key.serialize(write::Writer(out))?;
    match out.len() - start {
        ..=LONGEST => Ok(()),
        size => Err(BadKey(format!("a key of {size} bytes is over the limit of {LONGEST}"))),
    }
}

pub(crate) fn to_vec<K: Serialize + ?Sized>(key: &K) -> Result<Vec<u8>, BadKey> {
    let mut encoded = Vec::new();
    encode(key, &mut encoded).map(|()| encoded)
}

pub(crate) fn shape_of<'de, K: Deserialize<'de>>() -> Shape {
    trace::shape_of::<K>().0
}

/// The hash that places a key in a worker and in a bucket. It is part of the stored format.
#[inline]
pub(crate) fn hash(key: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(key)
}
