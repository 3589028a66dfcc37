//! The most frequent items.

use std::fmt;

use datasketches::frequencies::{ErrorType, FrequentItemsSketch};
use serde::Serialize;

use super::text::Text;
use super::weighted::Weighted;
use super::{Flaw, Growing, Summary, of_checked_size};

/// The strings that come most often, and about how often.
///
/// It is exact up to ¾ × `SIZE` different strings. Beyond, counts are within 3.5 / `SIZE` of the
/// total, which is 1.4% at the default size, and depend on the order of adding. `SIZE` is a power
/// of two from 8 to 2<sup>20</sup>. A string of more than 23 bytes costs an allocation.
///
/// ```
/// use summerhouse::{Semigroup, algebra::Frequent};
///
/// let mut pages = Frequent::of("/about");
/// pages.plus(Frequent::weighted("/home", 5))?;
/// let top = &pages.top(1)[0];
/// assert_eq!((top.item.as_str(), top.at_least, top.at_most), ("/home", 5, 5));
/// # Ok::<(), summerhouse::Overflow>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Frequent<const SIZE: usize = 256>(Growing<Counters<SIZE>>);
sketch!(Frequent<const SIZE: usize>);

/// How often an item came. Both bounds are certain.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Frequency {
    /// The item.
    pub item: String,
    /// It came at least this often.
    pub at_least: u64,
    /// It came at most this often.
    pub at_most: u64,
}

impl Frequent {
    /// The sketch of one string, at the default size.
    #[inline]
    pub fn of(item: impl AsRef<str>) -> Self {
        Self::sized(item, 1)
    }

    /// The sketch of a string that counts `weight` times, at the default size.
    #[inline]
    pub fn weighted(item: impl AsRef<str>, weight: u64) -> Self {
        Self::sized(item, weight)
    }
}

impl<const SIZE: usize> Frequent<SIZE> {
    /// The sketch of a string that counts `weight` times, at any size: `Frequent::<1024>::sized(item, 1)`.
    #[inline]
    pub fn sized(item: impl AsRef<str>, weight: u64) -> Self {
        Self(Growing::of(Weighted::new(Some(Text::new(item.as_ref())), weight)))
    }

    /// Exactly the sum of all weights.
    pub fn total(&self) -> u64 {
        self.0.weight()
    }

    /// Up to `count` strings, the most frequent first, and those that tie in their own order.
    pub fn top(&self, count: usize) -> Vec<Frequency> {
        let mut frequencies = self.0.summary().frequencies();
        frequencies.truncate(count);
        frequencies
    }
}

impl<const SIZE: usize> fmt::Debug for Frequent<SIZE> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frequent").field("total", &self.total()).field("top", &self.top(3)).finish_non_exhaustive()
    }
}

#[derive(Clone)]
struct Counters<const SIZE: usize> {
    sketch: FrequentItemsSketch<Text>,
    /// What a recent item held on the heap, which is taken to be typical.
    item_bytes: usize,
}

impl<const SIZE: usize> Counters<SIZE> {
    fn frequencies(&self) -> Vec<Frequency> {
        let rows = self.sketch.frequent_items(ErrorType::NoFalseNegatives).into_iter();
        let mut frequencies: Vec<_> = rows
            .map(|row| Frequency {
                item: row.item().to_owned_string(),
                at_least: row.lower_bound(),
                at_most: row.upper_bound(),
            })
            .collect();
        frequencies.sort_unstable_by(|one, other| (other.at_least, &one.item).cmp(&(one.at_least, &other.item)));
        frequencies
    }
}

impl<const SIZE: usize> Summary for Counters<SIZE> {
    type Entry = Weighted<Text>;

    const TAG: [u8; 3] = {
        assert!(
            SIZE.is_power_of_two() && 8 <= SIZE && SIZE <= 1 << 20,
            "the SIZE of a Frequent must be a power of two from 8 to 2^20"
        );
        [b'F', SIZE.ilog2() as u8, 0]
    };

    const MOST_ENTRIES: usize = SIZE / 4 * 3;

    fn name() -> String {
        format!("Frequent<{SIZE}>")
    }

    fn new(entries: &[Weighted<Text>]) -> Self {
        let mut counters = Self { sketch: of_checked_size(FrequentItemsSketch::new(SIZE)), item_bytes: 0 };
        counters.insert_all(entries);
        counters
    }

    #[inline]
    fn insert(&mut self, entry: &Weighted<Text>) {
        self.item_bytes = entry.item.heap_bytes();
        self.sketch.update_with_weight_ref(&entry.item, entry.weight);
    }

    fn merge(&mut self, other: &Self) {
        self.item_bytes = self.item_bytes.max(other.item_bytes);
        self.sketch.merge(&other.sketch);
    }

    #[inline]
    fn weight(&self) -> u64 {
        self.sketch.total_weight()
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.sketch.estimated_size() + self.sketch.num_retained() * self.item_bytes
    }

    fn export(&self) -> Vec<u8> {
        self.sketch.serialize()
    }

    fn import(bytes: &[u8]) -> Result<Growing<Self>, Flaw> {
        let sketch = FrequentItemsSketch::deserialize(bytes)?;
        Flaw::Mismatch.unless(sketch.max_map_size() == SIZE)?;
        Ok(Growing::full(Self { item_bytes: bytes.len() / sketch.num_retained().max(1), sketch }))
    }

    /// The bytes are in the order of a hash table, so they differ for sketches that do not.
    fn agree(one: &Growing<Self>, other: &Growing<Self>) -> bool {
        one.weight() == other.weight() && one.summary().frequencies() == other.summary().frequencies()
    }
}
