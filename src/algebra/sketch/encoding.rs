//! Sketches in serde. Text formats get DataSketches' bytes in base64. Binary ones get the stored
//! form: the summary's tag, a byte for what follows, and then the entries or the summary.

use std::fmt;
use std::marker::PhantomData;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::growing::Settled;
use super::{BadSketch, Entry, Flaw, Growing, Summary, take};

/// The name of the newtype that every sketch claims to be. Whoever traces a type knows a sketch by
/// it. The visitor then expects the sketch's kind and size, and makes an empty one from a unit.
pub(crate) const SKETCH_MARK: &str = "summerhouse::Sketch";

const ENTRIES: u8 = 0;
const SUMMARY: u8 = 1;

impl<S: Summary> Growing<S> {
    pub(super) fn export(&self) -> Vec<u8> {
        match self.settled() {
            Settled::Entries(entries) => S::export_entries(&entries),
            Settled::Full(summary) => summary.export(),
        }
    }

    pub(super) fn import(bytes: &[u8]) -> Result<Self, BadSketch> {
        S::import(bytes).map_err(Flaw::of::<S>)
    }

    fn to_stored(&self) -> Vec<u8> {
        let start = |form: u8, room: usize| {
            let mut out = Vec::with_capacity(S::TAG.len() + 1 + room);
            out.extend(S::TAG.into_iter().chain([form]));
            out
        };
        match self.settled() {
            Settled::Entries(entries) => {
                let mut out = start(ENTRIES, size_of_val(&*entries));
                entries.iter().for_each(|entry| entry.write(&mut out));
                out
            }
            Settled::Full(summary) => {
                let mut out = start(SUMMARY, summary.heap_bytes());
                summary.write(&mut out);
                out
            }
        }
    }

    fn from_stored(mut bytes: &[u8]) -> Result<Self, Flaw> {
        Flaw::Mismatch.unless(take(&mut bytes)? == S::TAG)?;
        match take(&mut bytes)? {
            [ENTRIES] => Self::read_entries(bytes),
            [SUMMARY] => S::read(bytes),
            _ => Err(Flaw::Damaged),
        }
    }
}

impl<S: Summary> Serialize for Growing<S> {
    fn serialize<To: Serializer>(&self, serializer: To) -> Result<To::Ok, To::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_newtype_struct(SKETCH_MARK, &BASE64.encode(self.export()))
        } else {
            serializer.serialize_newtype_struct(SKETCH_MARK, serde_bytes::Bytes::new(&self.to_stored()))
        }
    }
}

impl<'de, S: Summary> Deserialize<'de> for Growing<S> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(SKETCH_MARK, Marked(PhantomData))
    }
}

/// Reads the newtype.
struct Marked<S>(PhantomData<S>);

impl<'de, S: Summary> de::Visitor<'de> for Marked<S> {
    type Value = Growing<S>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&S::name())
    }

    fn visit_unit<E: de::Error>(self) -> Result<Growing<S>, E> {
        Ok(Growing::of(None))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<Growing<S>, D::Error> {
        if inner.is_human_readable() {
            inner.deserialize_str(Contents(self.0))
        } else {
            inner.deserialize_bytes(Contents(self.0))
        }
    }
}

/// Reads what is in the newtype.
struct Contents<S>(PhantomData<S>);

impl<S: Summary> de::Visitor<'_> for Contents<S> {
    type Value = Growing<S>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a {} sketch, as bytes or in base64", S::name())
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Growing<S>, E> {
        Growing::from_stored(bytes).map_err(|flaw| E::custom(flaw.of::<S>()))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Growing<S>, E> {
        let bytes = BASE64.decode(text).map_err(|_| Flaw::Unreadable("it is not base64".into()).of::<S>());
        bytes.and_then(|bytes| Growing::import(&bytes)).map_err(E::custom)
    }
}
