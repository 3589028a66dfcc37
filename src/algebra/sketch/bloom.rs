//! Bloom filters.

use std::fmt;

use datasketches::bloom::{BloomFilter, BloomFilterBuilder};

use super::growing::hash_entry;
use super::item::fingerprint;
use super::{Flaw, Growing, Item, Summary, of_checked_size};

/// Whether an item may have come: a Bloom filter of `BITS` bits, of which each item sets `HASHES`.
///
/// It never misses an item. With 10 bits for each item and the default `HASHES`, it takes 1 stranger
/// in 120 for one, so the default size is for about 3,000 items. `BITS` is a power of two from 64
/// to 2<sup>27</sup>, and `HASHES` is from 1 to 32.
///
/// ```
/// use summerhouse::{Semigroup, algebra::Bloom};
///
/// let mut seen = Bloom::of("ada");
/// seen.plus(Bloom::of("grace"))?;
/// assert!(seen.may_contain("ada") && !seen.may_contain("edsger"));
/// # Ok::<(), summerhouse::Overflow>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Bloom<const BITS: u32 = 32_768, const HASHES: u8 = 7>(Growing<Bits<BITS, HASHES>>);
sketch!(Bloom<const BITS: u32, const HASHES: u8>);

impl Bloom {
    /// The filter of one item, at the default size.
    #[inline]
    pub fn of(item: impl Item) -> Self {
        Self::sized(item)
    }
}

impl<const BITS: u32, const HASHES: u8> Bloom<BITS, HASHES> {
    /// The filter of one item, at any size: `Bloom::<{ 1 << 20 }>::sized(item)`.
    #[inline]
    pub fn sized(item: impl Item) -> Self {
        Self(Growing::of(fingerprint(&item).map(Fingerprint)))
    }

    /// False only if `item` never came. It does not depend on the order of adding.
    pub fn may_contain(&self, item: impl Item) -> bool {
        fingerprint(&item).is_some_and(|item| self.0.summary().0.contains(item))
    }

    /// The chance that [`Bloom::may_contain`] is true of an item that never came.
    pub fn false_positive_rate(&self) -> f64 {
        self.0.summary().0.estimated_fpp()
    }
}

impl<const BITS: u32, const HASHES: u8> fmt::Debug for Bloom<BITS, HASHES> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bloom").field("bits_set", &self.0.summary().0.bits_used()).finish_non_exhaustive()
    }
}

hash_entry! {
    /// What stands for an item.
    Fingerprint(u64) within 0..=u64::MAX
}

#[derive(Clone)]
struct Bits<const BITS: u32, const HASHES: u8>(BloomFilter);

impl<const BITS: u32, const HASHES: u8> Summary for Bits<BITS, HASHES> {
    type Entry = Fingerprint;

    const TAG: [u8; 3] = {
        assert!(
            BITS.is_power_of_two() && 64 <= BITS && BITS <= 1 << 27,
            "the BITS of a Bloom must be a power of two from 64 to 2^27"
        );
        assert!(1 <= HASHES && HASHES <= 32, "the HASHES of a Bloom must be from 1 to 32");
        [b'B', BITS.ilog2() as u8, HASHES]
    };

    const MOST_ENTRIES: usize = (BITS / u64::BITS) as usize;

    fn name() -> String {
        format!("Bloom<{BITS}, {HASHES}>")
    }

    fn new(entries: &[Fingerprint]) -> Self {
        let mut bits = Self(of_checked_size(BloomFilterBuilder::with_size(BITS.into(), HASHES.into()).build()));
        bits.insert_all(entries);
        bits
    }

    #[inline]
    fn insert(&mut self, entry: &Fingerprint) {
        self.0.insert(entry.0);
    }

    fn merge(&mut self, other: &Self) {
        of_checked_size(self.0.union(&other.0));
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        BITS as usize / 8
    }

    fn export(&self) -> Vec<u8> {
        self.0.serialize()
    }

    fn import(bytes: &[u8]) -> Result<Growing<Self>, Flaw> {
        const SEED: u64 = 9001;
        // The number of words. The library would allocate as many as the bytes name.
        Flaw::Mismatch.unless(bytes.get(16..20) == Some(&(BITS / u64::BITS).to_le_bytes()))?;
        let filter = BloomFilter::deserialize(bytes)?;
        Flaw::Mismatch.unless(filter.num_hashes() == u16::from(HASHES) && filter.seed() == SEED)?;
        Ok(Growing::full(Self(filter)))
    }
}
