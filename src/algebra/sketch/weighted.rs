//! The entries of sketches that count how often each item came.

use super::{Entry, Flaw, take, take_varint, write_varint};

/// An item as such a sketch holds it.
pub(super) trait Counted: Clone + Ord {
    fn write(&self, out: &mut Vec<u8>);

    /// Takes one off the front.
    fn read(bytes: &mut &[u8]) -> Result<Self, Flaw>;
}

impl Counted for u64 {
    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.to_le_bytes());
    }

    #[inline]
    fn read(bytes: &mut &[u8]) -> Result<Self, Flaw> {
        take(bytes).map(Self::from_le_bytes)
    }
}

/// An item, and how often it came.
#[derive(Clone)]
pub(super) struct Weighted<T> {
    pub item: T,
    pub weight: u64,
}

impl<T> Weighted<T> {
    /// `None` if there is nothing to count.
    #[inline]
    pub(super) fn new(item: Option<T>, weight: u64) -> Option<Self> {
        item.filter(|_| weight > 0).map(|item| Self { item, weight })
    }
}

impl<T: Counted> Entry for Weighted<T> {
    #[inline]
    fn weight(&self) -> u64 {
        self.weight
    }

    fn are_tidy(entries: &[Self]) -> bool {
        entries.is_sorted_by(|one, next| one.item < next.item)
    }

    fn tidy(entries: &mut Vec<Self>) {
        entries.sort_by(|one, other| one.item.cmp(&other.item));
        entries.dedup_by(|next, kept| {
            let is_repeat = next.item == kept.item;
            kept.weight += if is_repeat { next.weight } else { 0 };
            is_repeat
        });
    }

    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        self.item.write(out);
        write_varint(self.weight, out);
    }

    #[inline]
    fn read(bytes: &mut &[u8]) -> Result<Self, Flaw> {
        Self::new(Some(T::read(bytes)?), take_varint(bytes)?).ok_or(Flaw::Damaged)
    }
}
