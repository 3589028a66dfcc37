//! Messages, packed back to back.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::spout::Header;

/// The record that a message came from. No two messages of one deployment's beam share one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    /// The number of the record's partition within the deployment.
    pub position: usize,
    /// The record's offset.
    pub offset: u64,
    /// How many messages the record had made before this one.
    pub index: u32,
}

/// What a beam writes for an event.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message<'m> {
    /// The event's time, in epoch milliseconds.
    pub millis: i64,
    /// Where it came from. A delta or a rolled-up row has no one origin, and has the default.
    pub origin: Origin,
    /// What chooses its partition.
    #[serde(borrow, with = "serde_bytes")]
    pub key: Option<&'m [u8]>,
    /// Its headers.
    #[serde(borrow)]
    pub headers: Vec<Header<'m>>,
    /// The event, as JSON unless the beam was told otherwise.
    #[serde(borrow, with = "serde_bytes")]
    pub payload: &'m [u8],
}

impl Message<'_> {
    /// What counts against [`LARGEST_MESSAGE`](super::LARGEST_MESSAGE).
    pub(crate) fn size(&self) -> usize {
        let headers = self.headers.iter().map(|(name, value)| name.len() + value.map_or(0, <[u8]>::len));
        self.key.map_or(0, <[u8]>::len) + headers.sum::<usize>() + self.payload.len()
    }
}

/// A sequence of messages in one buffer.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Messages {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    count: usize,
}

impl Messages {
    /// Appends `message`.
    #[inline]
    pub fn push(&mut self, message: &Message<'_>) {
        // Neither bytes and integers nor a growable buffer can fail.
        let _ = postcard::to_extend(message, &mut self.bytes);
        self.count += 1;
    }

    /// The messages in order. An item is an error where the buffer is damaged.
    pub fn iter(&self) -> impl Iterator<Item = Result<Message<'_>>> {
        crate::codec::unpack(&self.bytes)
    }

    /// The messages of a whole batch, in order.
    pub fn all(batch: &[Messages]) -> impl Iterator<Item = Result<Message<'_>>> {
        batch.iter().flat_map(Self::iter)
    }

    /// How many messages there are.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Makes room for so many `bytes` in all, and no more.
    pub(crate) fn make_room(&mut self, bytes: usize) {
        self.bytes.reserve_exact(bytes.saturating_sub(self.bytes.len()));
    }

    /// Where the buffer ends now.
    pub(crate) fn end(&self) -> (usize, usize) {
        (self.bytes.len(), self.count)
    }

    /// Forgets what was pushed after `end`.
    pub(crate) fn truncate(&mut self, (bytes, count): (usize, usize)) {
        self.bytes.truncate(bytes);
        self.count = count;
    }
}
