//! Checksums of stored bytes, so that damage is refused and never read as other data.

use xxhash_rust::xxh3::xxh3_64;

use crate::error::{Error, Result};

/// How many bytes one takes.
pub(crate) const SIZE: usize = 4;

fn of(bytes: &[u8]) -> [u8; SIZE] {
    (xxh3_64(bytes) as u32).to_le_bytes()
}

/// `bytes`, followed by their checksum.
pub(crate) fn append(bytes: &[u8]) -> Vec<u8> {
    [bytes, &of(bytes)].concat()
}

/// The bytes that [`append`] was given.
pub(crate) fn verify(stored: &[u8]) -> Result<&[u8]> {
    match stored.split_last_chunk() {
        Some((bytes, checksum)) if *checksum == of(bytes) => Ok(bytes),
        _ => Err(Error::damaged("a checksum does not match, so it is damaged; restore it from a backup")),
    }
}
