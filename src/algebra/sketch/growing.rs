//! How a sketch grows, so that an event's costs no allocation and a small one few bytes.

use std::borrow::Cow;

use super::Flaw;
use crate::algebra::Overflow;

/// What one item adds to a sketch.
pub(super) trait Entry: Clone {
    /// How much it adds to a count that the sketch keeps.
    #[inline]
    fn weight(&self) -> u64 {
        0
    }

    /// Whether [`Entry::tidy`] would leave these as they are.
    fn are_tidy(entries: &[Self]) -> bool;

    /// Combines the entries that stand for the same item.
    fn tidy(entries: &mut Vec<Self>);

    fn write(&self, out: &mut Vec<u8>);

    /// Takes one off the front.
    fn read(bytes: &mut &[u8]) -> Result<Self, Flaw>;
}

/// A sketch at its full size.
pub(super) trait Summary: Clone {
    type Entry: Entry;

    /// Its kind and size, which start its stored bytes. Does not compile for a size out of range.
    const TAG: [u8; 3];

    /// The most entries that are kept as a list.
    const MOST_ENTRIES: usize;

    /// Its kind and size, as manifests record them.
    fn name() -> String;

    fn new(entries: &[Self::Entry]) -> Self;

    fn insert(&mut self, entry: &Self::Entry);

    fn insert_all(&mut self, entries: &[Self::Entry]) {
        entries.iter().for_each(|entry| self.insert(entry));
    }

    fn merge(&mut self, other: &Self);

    /// The sum of its entries' weights.
    #[inline]
    fn weight(&self) -> u64 {
        0
    }

    fn heap_bytes(&self) -> usize;

    /// Its bytes in DataSketches' format.
    fn export(&self) -> Vec<u8>;

    /// The same for a tidy list.
    fn export_entries(entries: &[Self::Entry]) -> Vec<u8> {
        Self::new(entries).export()
    }

    /// Reads DataSketches' format.
    fn import(bytes: &[u8]) -> Result<Growing<Self>, Flaw>;

    /// Appends its stored form.
    fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.export());
    }

    fn read(bytes: &[u8]) -> Result<Growing<Self>, Flaw> {
        Self::import(bytes)
    }

    /// Whether the two say the same of their items.
    fn agree(one: &Growing<Self>, other: &Growing<Self>) -> bool {
        one.export() == other.export()
    }
}

/// A sketch of any size.
#[derive(Clone)]
pub(super) enum Growing<S: Summary> {
    One(S::Entry),
    /// In the order of arrival since they were last tidied, with the sum of their weights.
    Few(Vec<S::Entry>, u64),
    Full(Box<S>),
}

/// A sketch in the form that its items call for, whatever order they came in.
pub(super) enum Settled<'g, S: Summary> {
    Entries(Cow<'g, [S::Entry]>),
    Full(Cow<'g, S>),
}

impl<S: Summary> Growing<S> {
    /// A list's first allocation, which spares it the first few doublings.
    const FIRST_CAPACITY: usize = 16;
    /// A shorter list grows without a look for repeats.
    const WORTH_TIDYING: usize = 128;

    #[inline]
    pub(super) fn of(entry: Option<S::Entry>) -> Self {
        let _size_is_checked = const { S::TAG };
        entry.map_or(Self::Few(Vec::new(), 0), Self::One)
    }

    pub(super) fn full(summary: S) -> Self {
        Self::Full(Box::new(summary))
    }

    /// Reads entries that lie back to back.
    pub(super) fn read_entries(mut bytes: &[u8]) -> Result<Self, Flaw> {
        if bytes.is_empty() {
            return Ok(Self::of(None));
        }
        let length = bytes.len();
        let first = S::Entry::read(&mut bytes)?;
        if bytes.is_empty() {
            return Ok(Self::One(first));
        }
        let (mut entries, mut weight) = (Vec::with_capacity(length / (length - bytes.len())), first.weight());
        entries.push(first);
        while !bytes.is_empty() {
            let entry = S::Entry::read(&mut bytes)?;
            weight = weight.checked_add(entry.weight()).ok_or(Flaw::Damaged)?;
            entries.push(entry);
        }
        Ok(Self::Few(entries, weight))
    }

    #[inline]
    pub(super) fn weight(&self) -> u64 {
        match self {
            Self::One(entry) => entry.weight(),
            Self::Few(_, weight) => *weight,
            Self::Full(summary) => summary.weight(),
        }
    }

    #[inline]
    pub(super) fn heap_bytes(&self) -> usize {
        match self {
            Self::One(_) => 0,
            Self::Few(entries, _) => entries.capacity() * size_of::<S::Entry>(),
            Self::Full(summary) => size_of::<S>() + summary.heap_bytes(),
        }
    }

    #[inline]
    pub(super) fn plus(&mut self, other: Self) -> Result<(), Overflow> {
        // No count in a sketch exceeds its weight, so nothing after this can overflow.
        let sum = self.weight().checked_add(other.weight()).ok_or(Overflow)?;
        match (&mut *self, other) {
            (Self::Full(summary), Self::One(entry)) => summary.insert(&entry),
            (Self::Few(entries, weight), Self::One(entry)) if entries.len() < entries.capacity() => {
                entries.push(entry);
                *weight = sum;
            }
            (_, other) => *self = std::mem::replace(self, Self::of(None)).merged(other, sum),
        }
        Ok(())
    }

    fn merged(self, other: Self, weight: u64) -> Self {
        match (self, other) {
            (Self::Full(mut summary), other) | (other, Self::Full(mut summary)) => {
                match other {
                    Self::One(entry) => summary.insert(&entry),
                    Self::Few(entries, _) => summary.insert_all(&entries),
                    Self::Full(other) => summary.merge(&other),
                }
                Self::Full(summary)
            }
            (Self::Few(none, _), other) if none.is_empty() => other,
            (sum, Self::Few(none, _)) if none.is_empty() => sum,
            (Self::One(first), Self::One(second)) => {
                let mut entries = Vec::with_capacity(Self::FIRST_CAPACITY);
                entries.extend([first, second]);
                Self::Few(entries, weight)
            }
            (Self::Few(mut entries, _), Self::One(entry)) | (Self::One(entry), Self::Few(mut entries, _)) => {
                if entries.len() >= Self::WORTH_TIDYING {
                    S::Entry::tidy(&mut entries);
                    // Room for as many again, so that the next tidying is as far off.
                    entries.reserve(entries.len());
                }
                let outgrown = entries.len() >= Self::WORTH_TIDYING.max(S::MOST_ENTRIES + 1);
                entries.push(entry);
                if outgrown { Self::full(S::new(&entries)) } else { Self::Few(entries, weight) }
            }
            (Self::Few(mut entries, _), Self::Few(mut more, _)) => {
                entries.append(&mut more);
                S::Entry::tidy(&mut entries);
                if entries.len() > S::MOST_ENTRIES { Self::full(S::new(&entries)) } else { Self::Few(entries, weight) }
            }
        }
    }

    pub(super) fn settled(&self) -> Settled<'_, S> {
        let mut entries = match self {
            Self::One(entry) => Cow::Borrowed(std::slice::from_ref(entry)),
            Self::Few(entries, _) => Cow::Borrowed(&entries[..]),
            Self::Full(summary) => return Settled::Full(Cow::Borrowed(summary)),
        };
        if !S::Entry::are_tidy(&entries) {
            S::Entry::tidy(entries.to_mut());
        }
        if entries.len() > S::MOST_ENTRIES {
            Settled::Full(Cow::Owned(S::new(&entries)))
        } else {
            Settled::Entries(entries)
        }
    }

    /// The sketch at its full size, to answer a question.
    pub(super) fn summary(&self) -> Cow<'_, S> {
        match self.settled() {
            Settled::Entries(entries) => Cow::Owned(S::new(&entries)),
            Settled::Full(summary) => summary,
        }
    }
}

impl<S: Summary> PartialEq for Growing<S> {
    fn eq(&self, other: &Self) -> bool {
        S::agree(self, other)
    }
}

/// Declares an [`Entry`] that is a hash, which counts once however often it comes.
macro_rules! hash_entry {
    ($(#[$doc:meta])* $name:ident($integer:ty) within $range:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        struct $name($integer);

        impl super::Entry for $name {
            fn are_tidy(entries: &[Self]) -> bool {
                entries.is_sorted_by(|one, next| one < next)
            }

            fn tidy(entries: &mut Vec<Self>) {
                // The stable sort makes use of the part that is in order already.
                entries.sort();
                entries.dedup();
            }

            #[inline]
            fn write(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.0.to_le_bytes());
            }

            #[inline]
            fn read(bytes: &mut &[u8]) -> Result<Self, super::Flaw> {
                let hash = <$integer>::from_le_bytes(super::take(bytes)?);
                if ($range).contains(&hash) { Ok(Self(hash)) } else { Err(super::Flaw::Damaged) }
            }
        }
    };
}
pub(super) use hash_entry;
