//! Text that costs no allocation while it is short.

use std::hash::{Hash, Hasher};

use datasketches::codec::{BytesReader, BytesWriter, Value};

use super::weighted::Counted;
use super::{Flaw, take_varint, write_varint};

const INLINE_WORDS: usize = 3;
/// The last byte holds the length.
const INLINE_BYTES: usize = INLINE_WORDS * 8 - 1;

/// Its order is arbitrary, but quick: short text is compared as a few words.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Text {
    Short([u64; INLINE_WORDS]),
    Long(Box<str>),
}

impl Text {
    #[inline]
    pub(super) fn new(text: &str) -> Self {
        if text.len() > INLINE_BYTES {
            return Self::Long(text.into());
        }
        let mut words = [[0; 8]; INLINE_WORDS];
        let bytes = words.as_flattened_mut();
        bytes[..text.len()].copy_from_slice(text.as_bytes());
        bytes[INLINE_BYTES] = text.len() as u8;
        Self::Short(words.map(u64::from_le_bytes))
    }

    /// Lends its UTF-8.
    #[inline]
    fn with_bytes<R>(&self, look: impl FnOnce(&[u8]) -> R) -> R {
        match self {
            Self::Short(words) => {
                let words = words.map(u64::to_le_bytes);
                let bytes = words.as_flattened();
                look(&bytes[..usize::from(bytes[INLINE_BYTES])])
            }
            Self::Long(text) => look(text.as_bytes()),
        }
    }

    pub(super) fn to_owned_string(&self) -> String {
        self.with_bytes(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }

    #[inline]
    pub(super) fn heap_bytes(&self) -> usize {
        if let Self::Long(text) = self { text.len() } else { 0 }
    }
}

impl Hash for Text {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.with_bytes(|bytes| state.write(bytes));
    }
}

impl Counted for Text {
    fn write(&self, out: &mut Vec<u8>) {
        self.with_bytes(|bytes| {
            write_varint(bytes.len() as u64, out);
            out.extend_from_slice(bytes);
        });
    }

    fn read(bytes: &mut &[u8]) -> Result<Self, Flaw> {
        let length = usize::try_from(take_varint(bytes)?).map_err(|_| Flaw::Damaged)?;
        let text = bytes.split_off(..length).ok_or(Flaw::Damaged)?;
        str::from_utf8(text).map(Self::new).map_err(|_| Flaw::Damaged)
    }
}

/// As DataSketches writes strings.
impl Value for Text {
    fn encode(&self, writer: &mut BytesWriter) {
        self.with_bytes(|bytes| {
            writer.write_u32_le(bytes.len() as u32);
            writer.write_slice(bytes);
        });
    }

    fn decode(reader: &mut BytesReader<'_>) -> Result<Self, datasketches::error::Error> {
        String::decode(reader).map(|text| Self::new(&text))
    }
}
