//! HyperLogLog.
//!
//! The registers are kept here, since the library's sketch estimates by the order in which items
//! came, and a sum must not. The library estimates from them, and reads other programs' sketches.

use std::fmt;

use datasketches::hll::{HllSketch, HllType, HllUnion};

use super::growing::hash_entry;
use super::item::distinct_hash;
use super::{Entry, Flaw, Growing, Item, Summary, take};

/// About how many different items there are: a HyperLogLog of 2<sup>`LG_K`</sup> registers.
///
/// At the default size it is all but exact up to 384 items. Beyond, it has a standard error of
/// 1.6% and is stored in 2 KiB. `LG_K` is from 4 to 21; two more halve the error. As in Druid,
/// `None` and empty text count as nothing.
///
/// ```
/// use summerhouse::{Semigroup, algebra::Distinct};
///
/// let mut users = Distinct::of("ada");
/// users.plus(Distinct::of("grace"))?;
/// users.plus(Distinct::of("ada"))?;
/// assert_eq!(users.estimate(), 2);
/// # Ok::<(), summerhouse::Overflow>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Distinct<const LG_K: u8 = 12>(Growing<Registers<LG_K>>);
sketch!(Distinct<const LG_K: u8>);

impl Distinct {
    /// The sketch of one item, at the default size.
    #[inline]
    pub fn of(item: impl Item) -> Self {
        Self::sized(item)
    }
}

impl<const LG_K: u8> Distinct<LG_K> {
    /// The sketch of one item, at any size: `Distinct::<14>::sized(item)`.
    #[inline]
    pub fn sized(item: impl Item) -> Self {
        let coupon =
            |(low, high): (u64, u64)| Coupon::new(low as usize, (high.leading_zeros() as u8 + 1).min(TOP_RANK));
        Self(Growing::of(distinct_hash(&item).map(coupon)))
    }

    /// About how many different items there are. It does not depend on the order of adding.
    pub fn estimate(&self) -> u64 {
        HllSketch::deserialize(&self.0.export()).map_or(0, |sketch| sketch.estimate().round() as u64)
    }
}

impl<const LG_K: u8> fmt::Debug for Distinct<LG_K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Distinct").field("estimate", &self.estimate()).finish_non_exhaustive()
    }
}

const SLOT_BITS: u32 = 26;
const TOP_RANK: u8 = 63;
/// The half byte of a register that is too far above the least to fit in one.
const OUTLIER: u8 = 15;

// DataSketches' preamble.
const VERSION: u8 = 1;
const FAMILY: u8 = 7;
const EMPTY: u8 = 4;
const COMPACT: u8 = 8;
const OUT_OF_ORDER: u8 = 16;
const LIST: u8 = 0;
const SET: u8 = 1;
const ARRAY: u8 = 2;
/// A list holds fewer coupons than 2 to this power.
const LG_LIST: u8 = 3;

hash_entry! {
    /// What an item's hash comes to: a rank above the number of a register.
    Coupon(u32) within 1 << SLOT_BITS..
}

impl Coupon {
    #[inline]
    fn new(slot: usize, rank: u8) -> Self {
        Self(u32::from(rank) << SLOT_BITS | slot as u32 & ((1 << SLOT_BITS) - 1))
    }
}

/// The greatest rank that each register has seen.
#[derive(Clone)]
struct Registers<const LG_K: u8>(Box<[u8]>);

impl<const LG_K: u8> Registers<LG_K> {
    const COUNT: usize = 1 << LG_K;

    fn least(&self) -> u8 {
        self.0.iter().copied().fold(TOP_RANK, u8::min)
    }

    /// Appends half a byte for each register, counted from the `least`, then the outliers' coupons.
    fn pack(&self, least: u8, out: &mut Vec<u8>) {
        let half = |rank: u8| rank.saturating_sub(least).min(OUTLIER);
        out.extend(self.0.as_chunks().0.iter().map(|&[even, odd]| half(even) | half(odd) << 4));
        // Outliers are rare, and a block without one is passed over in a few instructions.
        const BLOCK: usize = 128;
        for (block, ranks) in self.0.chunks(BLOCK).enumerate() {
            if half(ranks.iter().copied().fold(0, u8::max)) == OUTLIER {
                let outliers = (block * BLOCK..).zip(ranks).filter(|(_, rank)| half(**rank) == OUTLIER);
                outliers.for_each(|(slot, rank)| Coupon::new(slot, *rank).write(out));
            }
        }
    }

    fn checked(ranks: Box<[u8]>) -> Result<Self, Flaw> {
        Flaw::Damaged.unless(ranks.len() == Self::COUNT && ranks.iter().copied().fold(0, u8::max) <= TOP_RANK)?;
        Ok(Self(ranks))
    }
}

impl<const LG_K: u8> Summary for Registers<LG_K> {
    type Entry = Coupon;

    const TAG: [u8; 3] = {
        assert!(4 <= LG_K && LG_K <= 21, "the LG_K of a Distinct must be from 4 to 21");
        [b'H', LG_K, 0]
    };

    /// Where DataSketches turns to registers too.
    const MOST_ENTRIES: usize = if LG_K < 8 { (1 << LG_LIST) - 1 } else { Self::COUNT / 8 * 3 / 4 };

    fn name() -> String {
        format!("Distinct<{LG_K}>")
    }

    fn new(coupons: &[Coupon]) -> Self {
        let mut registers = Self(vec![0; Self::COUNT].into());
        registers.insert_all(coupons);
        registers
    }

    #[inline]
    fn insert(&mut self, coupon: &Coupon) {
        let register = &mut self.0[coupon.0 as usize % Self::COUNT];
        *register = (*register).max((coupon.0 >> SLOT_BITS) as u8);
    }

    fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(rank, other)| *rank = (*rank).max(*other));
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        Self::COUNT
    }

    fn export(&self) -> Vec<u8> {
        let (least, mut counts) = (self.least(), [0u32; TOP_RANK as usize + 1]);
        self.0.iter().for_each(|rank| counts[usize::from(*rank)] += 1);
        let inverse_powers = |ranks: std::ops::Range<usize>| -> f64 {
            ranks.map(|rank| f64::from(counts[rank]) / (1u64 << rank) as f64).sum()
        };
        let outliers: u32 = counts.iter().skip(usize::from(least + OUTLIER)).sum();
        let mut out = vec![10, VERSION, FAMILY, LG_K, 0, COMPACT | OUT_OF_ORDER, least, ARRAY];
        // The first is the estimate by order of arrival, which is not kept.
        out.extend([0.0, inverse_powers(0..32), inverse_powers(32..64)].into_iter().flat_map(f64::to_le_bytes));
        out.extend([counts[usize::from(least)], outliers].into_iter().flat_map(u32::to_le_bytes));
        self.pack(least, &mut out);
        out
    }

    fn export_entries(coupons: &[Coupon]) -> Vec<u8> {
        let count = coupons.len();
        let mut out = Vec::with_capacity(12 + size_of_val(coupons));
        if count < 1 << LG_LIST {
            let flags = if count == 0 { COMPACT | EMPTY } else { COMPACT };
            out.extend([2, VERSION, FAMILY, LG_K, LG_LIST, flags, count as u8, LIST]);
        } else {
            // The reader's table, which must be at most three quarters full.
            let lg_table = (count * 4).div_ceil(3).next_power_of_two().ilog2().max(5) as u8;
            out.extend([3, VERSION, FAMILY, LG_K, lg_table, COMPACT, 0, SET]);
            out.extend((count as u32).to_le_bytes());
        }
        coupons.iter().for_each(|coupon| coupon.write(&mut out));
        out
    }

    fn import(bytes: &[u8]) -> Result<Growing<Self>, Flaw> {
        // The least rank, or a list's length. The library adds to it unchecked.
        Flaw::Damaged.unless(bytes.get(6).is_some_and(|least| *least <= TOP_RANK))?;
        let sketch = HllSketch::deserialize(bytes)?;
        Flaw::Mismatch.unless(sketch.lg_config_k() == LG_K)?;
        // A union writes each of the many layouts as plain coupons, or as a byte for each register.
        let mut union = HllUnion::new(LG_K)?;
        union.update(&sketch);
        let plain = union.serialize(HllType::Hll8);
        let [preamble_words, .., mode] = take::<8>(&mut &plain[..])?;
        let body = plain.get(usize::from(preamble_words) * 4..).ok_or(Flaw::Damaged)?;
        if mode & 3 == ARRAY { Self::checked(body.into()).map(Growing::full) } else { Growing::read_entries(body) }
    }

    fn write(&self, out: &mut Vec<u8>) {
        let least = self.least();
        out.push(least);
        self.pack(least, out);
    }

    fn read(mut bytes: &[u8]) -> Result<Growing<Self>, Flaw> {
        let [least] = take(&mut bytes)?;
        let (halves, mut outliers) = bytes.split_at_checked(Self::COUNT / 2).ok_or(Flaw::Damaged)?;
        let pairs: Vec<_> =
            halves.iter().map(|both| [both & 15, both >> 4].map(|half| least.saturating_add(half))).collect();
        let mut registers = Self::checked(pairs.into_flattened().into())?;
        while !outliers.is_empty() {
            registers.insert(&Coupon::read(&mut outliers)?);
        }
        Ok(Growing::full(registers))
    }
}
