//! Count-min.

use std::fmt;

use datasketches::countmin::CountMinSketch;

use super::item::fingerprint;
use super::weighted::Weighted;
use super::{Flaw, Growing, Item, Summary, of_checked_size, take_varint, write_varint};

/// About how often any item came: `DEPTH` rows of `WIDTH` counters.
///
/// An estimate is never too low. At the default size it is too high by at most 0.53% of the
/// total, 98 times in 100: that is e / `WIDTH`, with a chance of 1 − e<sup>−`DEPTH`</sup>. `WIDTH`
/// is a power of two from 4 to 2<sup>22</sup>, and `DEPTH` is from 1 to 16.
///
/// ```
/// use summerhouse::{Semigroup, algebra::CountMin};
///
/// let mut bytes_sent = CountMin::weighted("10.0.0.7", 1500);
/// bytes_sent.plus(CountMin::weighted("10.0.0.7", 40))?;
/// assert_eq!((bytes_sent.estimate("10.0.0.7"), bytes_sent.estimate("10.0.0.8")), (1540, 0));
/// # Ok::<(), summerhouse::Overflow>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct CountMin<const WIDTH: u32 = 512, const DEPTH: u8 = 4>(Growing<Table<WIDTH, DEPTH>>);
sketch!(CountMin<const WIDTH: u32, const DEPTH: u8>);

impl CountMin {
    /// The sketch of one item, at the default size.
    #[inline]
    pub fn of(item: impl Item) -> Self {
        Self::sized(item, 1)
    }

    /// The sketch of an item that counts `weight` times, at the default size.
    #[inline]
    pub fn weighted(item: impl Item, weight: u64) -> Self {
        Self::sized(item, weight)
    }
}

impl<const WIDTH: u32, const DEPTH: u8> CountMin<WIDTH, DEPTH> {
    /// The sketch of an item that counts `weight` times, at any size: `CountMin::<4096, 5>::sized(item, 1)`.
    #[inline]
    pub fn sized(item: impl Item, weight: u64) -> Self {
        Self(Growing::of(Weighted::new(fingerprint(&item), weight)))
    }

    /// Exactly the sum of all weights.
    pub fn total(&self) -> u64 {
        self.0.weight()
    }

    /// How often `item` came, or more. It does not depend on the order of adding.
    pub fn estimate(&self, item: impl Item) -> u64 {
        fingerprint(&item).map_or(0, |item| self.0.summary().0.estimate(item))
    }
}

impl<const WIDTH: u32, const DEPTH: u8> fmt::Debug for CountMin<WIDTH, DEPTH> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CountMin").field("total", &self.total()).finish_non_exhaustive()
    }
}

#[derive(Clone)]
struct Table<const WIDTH: u32, const DEPTH: u8>(CountMinSketch<u64>);

impl<const WIDTH: u32, const DEPTH: u8> Table<WIDTH, DEPTH> {
    const COUNTERS: usize = WIDTH as usize * DEPTH as usize;
}

impl<const WIDTH: u32, const DEPTH: u8> Summary for Table<WIDTH, DEPTH> {
    type Entry = Weighted<u64>;

    const TAG: [u8; 3] = {
        assert!(
            WIDTH.is_power_of_two() && 4 <= WIDTH && WIDTH <= 1 << 22,
            "the WIDTH of a CountMin must be a power of two from 4 to 2^22"
        );
        assert!(1 <= DEPTH && DEPTH <= 16, "the DEPTH of a CountMin must be from 1 to 16");
        [b'C', WIDTH.ilog2() as u8, DEPTH]
    };

    /// Stored, an entry takes about nine bytes and a small counter one.
    const MOST_ENTRIES: usize = Self::COUNTERS / 9;

    fn name() -> String {
        format!("CountMin<{WIDTH}, {DEPTH}>")
    }

    fn new(entries: &[Weighted<u64>]) -> Self {
        let mut table = Self(of_checked_size(CountMinSketch::new(DEPTH, WIDTH)));
        table.insert_all(entries);
        table
    }

    #[inline]
    fn insert(&mut self, entry: &Weighted<u64>) {
        self.0.update_with_weight(entry.item, entry.weight);
    }

    fn merge(&mut self, other: &Self) {
        of_checked_size(self.0.merge(&other.0));
    }

    #[inline]
    fn weight(&self) -> u64 {
        self.0.total_weight()
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        Self::COUNTERS * size_of::<u64>()
    }

    fn export(&self) -> Vec<u8> {
        self.0.serialize()
    }

    fn import(bytes: &[u8]) -> Result<Growing<Self>, Flaw> {
        // The version, the width and the depth. Another version hashes differently, and the library
        // would allocate a table of any size that the bytes name.
        let [a, b, c, d] = WIDTH.to_le_bytes();
        Flaw::Mismatch.unless(bytes.get(1) == Some(&2) && bytes.get(8..13) == Some(&[a, b, c, d, DEPTH]))?;
        let sketch = CountMinSketch::deserialize(bytes)?;
        // After the preamble and the total. A counter above the total could overflow unnoticed.
        let mut counters = bytes.as_chunks().0.iter().skip(3).map(|word| u64::from_le_bytes(*word));
        Flaw::Damaged.unless(counters.all(|counter| counter <= sketch.total_weight()))?;
        Ok(Growing::full(Self(sketch)))
    }

    /// DataSketches' bytes are all 64-bit words, most of them small.
    fn write(&self, out: &mut Vec<u8>) {
        self.export().as_chunks().0.iter().for_each(|word| write_varint(u64::from_le_bytes(*word), out));
    }

    fn read(mut bytes: &[u8]) -> Result<Growing<Self>, Flaw> {
        let mut words = Vec::with_capacity(bytes.len());
        while !bytes.is_empty() {
            words.push(take_varint(&mut bytes)?.to_le_bytes());
        }
        Self::import(words.as_flattened())
    }
}
