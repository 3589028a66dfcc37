//! Raw records for the archive, compressed a run of offsets at a time.

use std::sync::Arc;

use futures::{Stream, TryStreamExt, future};
use serde::{Deserialize, Serialize};

use super::outputs::PIECE;
use super::{Entry, Ledger, Segment, entries, key_of};
use crate::codec::stored;
use crate::error::{Error, Result};
use crate::spout::{Envelope, Header, Record};
use crate::time::Time;

/// A chunk is closed once it has this many raw bytes.
const FULL: usize = 1 << 20;

/// Every record of one partition from the offset `from` up to `to`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub position: usize,
    pub from: u64,
    pub to: u64,
    /// The least and the greatest event time.
    pub times: (Time, Time),
    /// [`Raw`] records in postcard, compressed with zstd.
    #[serde(with = "serde_bytes")]
    pub records: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Raw<'r> {
    offset: u64,
    millis: i64,
    #[serde(borrow, with = "serde_bytes")]
    key: Option<&'r [u8]>,
    #[serde(borrow)]
    headers: Vec<Header<'r>>,
    flaw: Option<&'r str>,
    #[serde(borrow, with = "serde_bytes")]
    payload: &'r [u8],
}

impl Envelope for Raw<'_> {
    fn key(&self) -> Option<&[u8]> {
        self.key
    }

    fn headers(&self) -> Vec<Header<'_>> {
        self.headers.clone()
    }
}

impl Chunk {
    /// One record may be larger than a server takes in one write, so a chunk may take several entries. A key ends
    /// with the number of its piece, and how many there are.
    pub(super) fn entries(&self, segment: i64) -> Result<Vec<Entry>> {
        let encoded = stored::encode(self)?;
        let count = encoded.len().div_ceil(PIECE) as u64;
        let entry = |(piece, bytes): (u64, &[u8])| Entry {
            shelf: shelf(segment),
            key: key_of([self.position as u64, self.to, piece, count]),
            value: bytes.to_vec(),
        };
        Ok((1..).zip(encoded.chunks(PIECE)).map(entry).collect())
    }

    /// Lends `each` record, as if from `slot`.
    pub(crate) fn replay(&self, slot: usize, mut each: impl FnMut(Record<'_>)) -> Result<()> {
        let plain = zstd::decode_all(&self.records[..]).map_err(Error::damaged)?;
        for raw in crate::codec::unpack(&plain) {
            let raw: Raw = raw?;
            let Raw { offset, millis, flaw, payload, .. } = raw;
            each(Record { slot, offset, time: Some(Time::saturating(millis)), payload, flaw, envelope: &raw });
        }
        Ok(())
    }
}

fn shelf(segment: i64) -> String {
    format!("archive/{segment}")
}

impl Segment {
    pub(crate) fn shelf(&self) -> String {
        shelf(self.id)
    }

    /// Its chunks in the order of position and offset, from the one of `position` that holds `offset`.
    pub(crate) fn read(
        &self,
        ledger: Arc<dyn Ledger>,
        position: usize,
        offset: u64,
    ) -> impl Stream<Item = Result<Chunk>> + use<> {
        let mut pieces: Vec<Entry> = Vec::new();
        entries(ledger, self.shelf(), key_of([position as u64, offset + 1])).try_filter_map(move |entry| {
            // A chunk that lacks pieces is still being applied, and is left out like one that has none yet.
            pieces.retain(|earlier| earlier.key.get(..16) == entry.key.get(..16));
            let count = entry.key.last_chunk().map(|count| u64::from_be_bytes(*count));
            pieces.push(entry);
            let whole = (count == Some(pieces.len() as u64)).then(|| pieces.drain(..).map(|piece| piece.value));
            future::ready(whole.map(|values| stored::decode(&values.collect::<Vec<_>>().concat())).transpose())
        })
    }
}

/// Gathers one partition's records into chunks.
pub(crate) struct Recorder {
    position: usize,
    from: u64,
    times: (Time, Time),
    plain: Vec<u8>,
}

impl Recorder {
    pub(crate) fn new(position: usize, from: u64) -> Self {
        Self { position, from, times: (Time::MAX, Time::MIN), plain: Vec::new() }
    }

    /// Adds a record that was read at `now`, and whose event has the time `event`.
    pub(crate) fn add(&mut self, record: &Record<'_>, now: Time, event: Time) {
        let Record { offset, time, payload, flaw, envelope, .. } = *record;
        let raw = Raw {
            offset,
            millis: time.unwrap_or(now).millis(),
            key: envelope.key(),
            headers: envelope.headers(),
            flaw,
            payload,
        };
        // Neither bytes and integers nor a growable buffer can fail.
        let _ = postcard::to_extend(&raw, &mut self.plain);
        self.times = (self.times.0.min(event), self.times.1.max(event));
    }

    pub(crate) fn bytes(&self) -> usize {
        self.plain.len()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.plain.len() >= FULL
    }

    /// Ends the chunk at the offset `to`, unless that is where it began.
    pub(crate) fn close(&mut self, to: u64) -> Result<Option<Chunk>> {
        if to == self.from {
            return Ok(None);
        }
        let Self { position, from, times, plain } = std::mem::replace(self, Self::new(self.position, to));
        let mut compressor = zstd::bulk::Compressor::new(1).map_err(Error::worker)?;
        let records =
            compressor.include_checksum(true).and_then(|()| compressor.compress(&plain)).map_err(Error::worker)?;
        Ok(Some(Chunk { position, from, to, times, records }))
    }
}
