//! Quantiles, in the classic sketch that Druid calls `quantilesDoublesSketch`.

use std::fmt;

use datasketches::codec::Deserializer;
use datasketches::common::{NonNanFloat, SearchCriteria};
use datasketches::quantiles::{QuantilesDeserializer, QuantilesSketch};
use xxhash_rust::xxh3::xxh3_64;

use super::{Entry, Flaw, Growing, Summary, of_checked_size, take};

type Number = NonNanFloat<f64>;

/// About how some numbers are distributed: their median, percentiles and ranks.
///
/// It is exact for fewer than 2 × `K` numbers. Beyond, ranks at the default size are within 1.4%
/// of all numbers, 99 times in 100, and which way they are off depends on the order of adding.
/// `K` is a power of two from 2 to 32,768. NaN counts as nothing.
///
/// ```
/// use summerhouse::{Semigroup, algebra::Quantiles};
///
/// let mut latency = Quantiles::of(1.0);
/// for millis in 2..=100 {
///     latency.plus(Quantiles::of(f64::from(millis)))?;
/// }
/// assert_eq!((latency.quantile(0.99), latency.rank(25.0)), (Some(99.0), Some(0.25)));
/// # Ok::<(), summerhouse::Overflow>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Quantiles<const K: u16 = 128>(Growing<Levels<K>>);
sketch!(Quantiles<const K: u16>);

impl Quantiles {
    /// The sketch of one number, at the default size.
    #[inline]
    pub fn of(number: f64) -> Self {
        Self::sized(number)
    }
}

impl<const K: u16> Quantiles<K> {
    /// The sketch of one number, at any size: `Quantiles::<512>::sized(number)`.
    #[inline]
    pub fn sized(number: f64) -> Self {
        Self(Growing::of(Number::new(number).ok()))
    }

    /// Exactly how many numbers there are.
    pub fn count(&self) -> u64 {
        self.0.weight()
    }

    /// The least number that a share `rank` of the numbers do not exceed. At 0 and 1 it is exactly
    /// the least and the greatest. `None` if there are no numbers, or `rank` is not from 0 to 1.
    pub fn quantile(&self, rank: f64) -> Option<f64> {
        self.0.summary().0.quantile(rank, SearchCriteria::Inclusive).ok()?.map(Number::into_inner)
    }

    /// The share of the numbers that do not exceed `number`. `None` if there are none, or for NaN.
    pub fn rank(&self, number: f64) -> Option<f64> {
        self.0.summary().0.rank(&Number::new(number).ok()?, SearchCriteria::Inclusive)
    }
}

impl<const K: u16> fmt::Debug for Quantiles<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Quantiles")
            .field("count", &self.count())
            .field("median", &self.quantile(0.5))
            .finish_non_exhaustive()
    }
}

/// Every number counts, so there is nothing to tidy.
impl Entry for Number {
    #[inline]
    fn weight(&self) -> u64 {
        1
    }

    fn are_tidy(_: &[Self]) -> bool {
        true
    }

    fn tidy(_: &mut Vec<Self>) {}

    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.to_le_bytes());
    }

    #[inline]
    fn read(bytes: &mut &[u8]) -> Result<Self, Flaw> {
        Ok(Self::new(f64::from_le_bytes(take(bytes)?))?)
    }
}

/// Its coin is seeded by its contents. So the same additions give the same sketch, and yet the
/// errors of different sketches do not all lean one way.
#[derive(Clone)]
struct Levels<const K: u16>(QuantilesSketch<Number>);

impl<const K: u16> Summary for Levels<K> {
    type Entry = Number;

    const TAG: [u8; 3] = {
        assert!(K >= 2 && K.is_power_of_two(), "the K of a Quantiles must be a power of two from 2 to 32,768");
        [b'Q', K.ilog2() as u8, 0]
    };

    const MOST_ENTRIES: usize = 2 * K as usize - 1;

    fn name() -> String {
        format!("Quantiles<{K}>")
    }

    fn new(numbers: &[Number]) -> Self {
        let seed = numbers.iter().fold(0u64, |seed, number| seed.rotate_left(7).wrapping_add(number.to_bits()));
        let mut levels = Self(of_checked_size(QuantilesSketch::new(K)).with_random_seed(seed));
        levels.insert_all(numbers);
        levels
    }

    #[inline]
    fn insert(&mut self, number: &Number) {
        self.0.update(*number);
    }

    fn merge(&mut self, other: &Self) {
        self.0.merge(&other.0);
    }

    #[inline]
    fn weight(&self) -> u64 {
        self.0.total_weight()
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        // A buffer of 2 × K numbers, and a level of K for each bit in the count of full buffers.
        let levels = (self.weight() / (2 * u64::from(K))).count_ones() as usize;
        (2 + levels) * usize::from(K) * size_of::<Number>()
    }

    fn export(&self) -> Vec<u8> {
        self.0.serialize()
    }

    fn import(bytes: &[u8]) -> Result<Growing<Self>, Flaw> {
        let sketch = QuantilesDeserializer::doubles().deserialize(bytes)?;
        Flaw::Mismatch.unless(sketch.k() == K)?;
        if sketch.is_estimation_mode() {
            return Ok(Growing::full(Self(sketch.with_random_seed(xxh3_64(bytes)))));
        }
        Ok(Growing::Few(sketch.iter().map(|(number, _)| *number).collect(), sketch.total_weight()))
    }
}
