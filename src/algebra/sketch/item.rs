//! What a sketch can count, and how that is hashed.

use std::borrow::Cow;

/// Something that a sketch can count: text, bytes, an integer, or an `Option` of one.
///
/// Text is its UTF-8. Integers of all widths are 64 bits wide, so `7u8` and `7i64` are one item,
/// and `"7"` is another.
#[diagnostic::on_unimplemented(
    message = "a sketch cannot count `{Self}`",
    note = "give it text, bytes, an integer or an `Option` of one, such as an id or `to_string()`"
)]
pub trait Item {
    /// The bytes that identify it, or `None` if there is nothing to count.
    fn identity(&self) -> Option<impl AsRef<[u8]>>;
}

macro_rules! bytes {
    ($($type:ty),*) => {$(
        impl Item for $type {
            #[inline]
            fn identity(&self) -> Option<impl AsRef<[u8]>> {
                Some(&self[..])
            }
        }
    )*};
}
bytes!(str, String, Cow<'_, str>, [u8], Vec<u8>);

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Item for $integer {
            #[inline]
            fn identity(&self) -> Option<impl AsRef<[u8]>> {
                Some((*self as i64).to_le_bytes())
            }
        }
    )*};
}
integers!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize);

impl<const N: usize> Item for [u8; N] {
    #[inline]
    fn identity(&self) -> Option<impl AsRef<[u8]>> {
        Some(self)
    }
}

impl<T: Item + ?Sized> Item for &T {
    #[inline]
    fn identity(&self) -> Option<impl AsRef<[u8]>> {
        T::identity(self)
    }
}

impl<T: Item> Item for Option<T> {
    #[inline]
    fn identity(&self) -> Option<impl AsRef<[u8]>> {
        self.as_ref()?.identity()
    }
}

/// The hash by which DataSketches counts distinct items. As there, empty text is no item.
#[inline]
pub(super) fn distinct_hash(item: &impl Item) -> Option<(u64, u64)> {
    Some(item.identity()?.as_ref()).filter(|bytes| !bytes.is_empty()).map(murmur3)
}

/// What stands for an item in the sketches that hash it several times, so that it need not be kept.
#[inline]
pub(super) fn fingerprint(item: &impl Item) -> Option<u64> {
    item.identity().map(|bytes| xxhash_rust::xxh3::xxh3_64(bytes.as_ref()))
}

/// MurmurHash3 x64-128 with DataSketches' seed. The library keeps its own to itself.
#[inline]
fn murmur3(bytes: &[u8]) -> (u64, u64) {
    const SEED: u64 = 9001;
    const ONE: u64 = 0x87c3_7b91_1142_53d5;
    const TWO: u64 = 0x4cf5_ad43_2745_937f;
    let mix_low = |word: u64| word.wrapping_mul(ONE).rotate_left(31).wrapping_mul(TWO);
    let mix_high = |word: u64| word.wrapping_mul(TWO).rotate_left(33).wrapping_mul(ONE);
    let avalanche = |word: u64| {
        let word = (word ^ (word >> 33)).wrapping_mul(0xff51_afd7_ed55_8ccd);
        let word = (word ^ (word >> 33)).wrapping_mul(0xc4ce_b9fe_1a85_ec53);
        word ^ (word >> 33)
    };

    let (mut low, mut high) = (SEED, SEED);
    let (blocks, tail) = bytes.as_chunks::<16>();
    for block in blocks {
        low ^= mix_low(word(&block[..8]));
        low = low.rotate_left(27).wrapping_add(high).wrapping_mul(5).wrapping_add(0x52dc_e729);
        high ^= mix_high(word(&block[8..]));
        high = high.rotate_left(31).wrapping_add(low).wrapping_mul(5).wrapping_add(0x3849_5ab5);
    }
    let (first, second) = tail.split_at(tail.len().min(8));
    low ^= mix_low(word(first)) ^ bytes.len() as u64;
    high ^= mix_high(word(second)) ^ bytes.len() as u64;
    low = low.wrapping_add(high);
    (low, high) = (avalanche(low), avalanche(high.wrapping_add(low)));
    low = low.wrapping_add(high);
    (low, high.wrapping_add(low))
}

/// Up to eight bytes, little-endian. Two reads that overlap are quicker than a copy of any length.
#[inline]
fn word(bytes: &[u8]) -> u64 {
    match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(first), Some(last)) => {
            u64::from(u32::from_le_bytes(*first)) | u64::from(u32::from_le_bytes(*last)) << ((bytes.len() - 4) * 8)
        }
        _ => bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
    }
}
