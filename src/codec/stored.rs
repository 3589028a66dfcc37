//! The envelope of every stored record: a format version, LZ4 over MessagePack with named fields, and a checksum.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::checksum;
use crate::error::{Error, Result};

/// The version of everything that this build stores.
pub(crate) const FORMAT: u8 = 1;

/// LZ4 cannot expand its input further than this.
const MOST_EXPANSION: usize = 256;

pub(crate) fn encode(record: &impl Serialize) -> Result<Vec<u8>> {
    let plain = rmp_serde::to_vec_named(record).map_err(Error::worker)?;
    Ok([&[FORMAT], &checksum::append(&lz4_flex::block::compress_prepend_size(&plain))[..]].concat())
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let (&format, compressed) = bytes.split_first().ok_or_else(|| Error::damaged("a record is empty"))?;
    check_format(format.into())?;
    let (size, block) = lz4_flex::block::uncompressed_size(checksum::verify(compressed)?).map_err(Error::damaged)?;
    let plain = lz4_flex::block::decompress(block, size.min(block.len() * MOST_EXPANSION)).map_err(Error::damaged)?;
    rmp_serde::from_slice(&plain).map_err(Error::damaged)
}

pub(crate) fn check_format(format: i64) -> Result<()> {
    if format == i64::from(FORMAT) {
        return Ok(());
    }
    let advice = "use a newer build or, if none has written it, restore it from a backup";
    Err(Error::damaged(format!("it has format {format} and this build reads format {FORMAT}; {advice}")))
}
