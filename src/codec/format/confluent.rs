//! Confluent's wire format: a zero byte and the id of a schema, before the message.

use crate::error::Error;

/// Where the schemas that records name by id are found.
pub(crate) trait Schemas: Send + Sync {
    /// The schema's text, if there is one of that id. It waits for a registry that is down.
    fn find(&self, id: u32) -> Result<Option<String>, Error>;

    /// The texts of the schemas that it refers to, directly or not.
    fn references(&self, _id: u32) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }
}

/// What comes before a message of the schema `id`.
pub(crate) fn prefix(id: u32) -> [u8; 5] {
    let [a, b, c, d] = id.to_be_bytes();
    [0, a, b, c, d]
}

/// The schema's id, and what follows it.
#[inline]
pub(super) fn split(payload: &[u8]) -> Result<(u32, &[u8]), String> {
    match payload {
        // Ids are Java's integers, and never negative.
        [0, a @ ..0x80, b, c, d, message @ ..] => Ok((u32::from_be_bytes([*a, *b, *c, *d]), message)),
        _ => Err("the record lacks Confluent's framing: a zero byte, then a schema's id".into()),
    }
}
