//! Theta sketches, which keep the least hashes of their items.
//!
//! The hashes are kept here, since the library's sketch takes no item that is hashed already, and
//! keeps more or fewer of them by the order in which they came. It reads other programs' sketches.

use std::borrow::Cow;
use std::fmt;

use datasketches::theta::CompactThetaSketch;

use super::growing::hash_entry;
use super::item::distinct_hash;
use super::{Entry, Flaw, Growing, Item, Summary};

/// About how many different items there are, in a set that can be intersected with another.
///
/// It is exact up to 2<sup>`LG_K`</sup> items, and is stored in 8 bytes for each of those. Beyond,
/// the default size of 8 KiB has a standard error of 3.1%. `LG_K` is from 4 to 26; two more halve
/// the error. For a count alone, [`Distinct`](super::Distinct) is as good at a sixteenth of the
/// size. As in Druid, `None` and empty text count as nothing.
///
/// ```
/// use summerhouse::{Semigroup, algebra::Theta};
///
/// let (mut visitors, buyers) = (Theta::of("ada"), Theta::of("grace"));
/// visitors.plus(Theta::of("grace"))?;
/// assert_eq!(visitors.estimate(), 2);
/// assert_eq!(visitors.intersection(&buyers).estimate(), 1);
/// assert_eq!(buyers.difference(&visitors).estimate(), 0);
/// # Ok::<(), summerhouse::Overflow>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Theta<const LG_K: u8 = 10>(Growing<Sample<LG_K>>);
sketch!(Theta<const LG_K: u8>);

impl Theta {
    /// The sketch of one item, at the default size.
    #[inline]
    pub fn of(item: impl Item) -> Self {
        Self::sized(item)
    }
}

impl<const LG_K: u8> Theta<LG_K> {
    /// The sketch of one item, at any size: `Theta::<14>::sized(item)`.
    #[inline]
    pub fn sized(item: impl Item) -> Self {
        let hash = distinct_hash(&item).map(|(low, _)| low >> 1);
        Self(Growing::of(hash.filter(|hash| (1..WHOLE).contains(hash)).map(Hash)))
    }

    /// About how many different items there are. It does not depend on the order of adding.
    pub fn estimate(&self) -> u64 {
        let sample = self.0.summary();
        let sample = sample.trimmed();
        (sample.hashes.len() as f64 * (WHOLE as f64 / sample.theta as f64)).round() as u64
    }

    /// The items that are in both. The smaller a share of the two they are, the greater the error.
    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        self.filtered(other, true)
    }

    /// The items that are not in `other`.
    #[must_use]
    pub fn difference(&self, other: &Self) -> Self {
        self.filtered(other, false)
    }

    fn filtered(&self, other: &Self, shared: bool) -> Self {
        let (ours, theirs) = (self.0.summary(), other.0.summary());
        let (ours, theirs) = (ours.trimmed(), theirs.trimmed());
        // A result that is surely empty must not coarsen the sketches that it is added to.
        if ours.is_of_nothing() || (shared && theirs.is_of_nothing()) {
            return Self::default();
        }
        let theta = ours.theta.min(theirs.theta);
        let is_kept = |hash: &Hash| hash.0 < theta && theirs.hashes.binary_search(hash).is_ok() == shared;
        Self(Growing::full(Sample::below(theta, ours.hashes.iter().copied().filter(is_kept).collect())))
    }
}

impl<const LG_K: u8> fmt::Debug for Theta<LG_K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Theta").field("estimate", &self.estimate()).finish_non_exhaustive()
    }
}

/// The theta of a sample that has every item.
const WHOLE: u64 = i64::MAX as u64;

hash_entry! {
    /// An item's hash.
    Hash(u64) within 1..WHOLE
}

/// Every hash below `theta`.
#[derive(Clone)]
struct Sample<const LG_K: u8> {
    theta: u64,
    hashes: Vec<Hash>,
    /// Whether the hashes are in order, all different, and no more than the size allows.
    is_trim: bool,
}

impl<const LG_K: u8> Sample<LG_K> {
    const SIZE: usize = 1 << LG_K;

    fn below(theta: u64, hashes: Vec<Hash>) -> Self {
        let mut sample = Self { theta, hashes, is_trim: false };
        sample.trim();
        sample
    }

    fn trim(&mut self) {
        if std::mem::replace(&mut self.is_trim, true) {
            return;
        }
        Hash::tidy(&mut self.hashes);
        self.theta = self.hashes.get(Self::SIZE).map_or(self.theta, |first_left_out| first_left_out.0.min(self.theta));
        self.hashes.truncate(self.hashes.partition_point(|hash| hash.0 < self.theta));
    }

    fn trimmed(&self) -> Cow<'_, Self> {
        if self.is_trim { Cow::Borrowed(self) } else { Cow::Owned(Self::below(self.theta, self.hashes.clone())) }
    }

    fn is_of_nothing(&self) -> bool {
        self.theta == WHOLE && self.hashes.is_empty()
    }
}

impl<const LG_K: u8> Summary for Sample<LG_K> {
    type Entry = Hash;

    const TAG: [u8; 3] = {
        assert!(4 <= LG_K && LG_K <= 26, "the LG_K of a Theta must be from 4 to 26");
        [b'T', LG_K, 0]
    };

    const MOST_ENTRIES: usize = Self::SIZE;

    fn name() -> String {
        format!("Theta<{LG_K}>")
    }

    fn new(hashes: &[Hash]) -> Self {
        Self::below(WHOLE, hashes.to_vec())
    }

    #[inline]
    fn insert(&mut self, hash: &Hash) {
        if hash.0 < self.theta {
            self.hashes.push(*hash);
            self.is_trim = false;
            if self.hashes.len() >= 2 * Self::SIZE {
                self.trim();
            }
        }
    }

    fn insert_all(&mut self, hashes: &[Hash]) {
        hashes.iter().for_each(|hash| self.insert(hash));
        self.trim();
    }

    fn merge(&mut self, other: &Self) {
        if other.theta < self.theta {
            (self.theta, self.is_trim) = (other.theta, false);
        }
        self.insert_all(&other.hashes);
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.hashes.capacity() * size_of::<Hash>()
    }

    fn export(&self) -> Vec<u8> {
        const VERSION: u8 = 3;
        const FAMILY: u8 = 3;
        const READ_ONLY_COMPACT_ORDERED: u8 = 2 | 8 | 16;
        const EMPTY: u8 = 4;
        const SEED_HASH: [u8; 2] = 0x93cc_u16.to_le_bytes();

        let sample = self.trimmed();
        if sample.is_of_nothing() {
            return vec![1, VERSION, FAMILY, 0, 0, READ_ONLY_COMPACT_ORDERED | EMPTY, 0, 0];
        }
        let count = sample.hashes.len() as u64;
        // The preamble leaves out a theta that is whole, and then a count of one.
        let preamble = match (count, sample.theta) {
            (1, WHOLE) => &[][..],
            (_, WHOLE) => &[count],
            (_, theta) => &[count, theta],
        };
        let first =
            [preamble.len() as u8 + 1, VERSION, FAMILY, 0, 0, READ_ONLY_COMPACT_ORDERED, SEED_HASH[0], SEED_HASH[1]];
        let rest = preamble.iter().copied().chain(sample.hashes.iter().map(|hash| hash.0)).map(u64::to_le_bytes);
        std::iter::once(first).chain(rest).collect::<Vec<_>>().into_flattened()
    }

    /// The format records no size, and a sample of any size can be cut down to this one.
    fn import(bytes: &[u8]) -> Result<Growing<Self>, Flaw> {
        let sketch = CompactThetaSketch::deserialize(bytes)?;
        let sample = Self::below(sketch.theta64(), sketch.iter().map(|entry| Hash(entry.hash())).collect());
        Ok(if sample.theta == WHOLE { Growing::Few(sample.hashes, 0) } else { Growing::full(sample) })
    }
}
