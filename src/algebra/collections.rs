//! Sets unite, maps add up key by key, and lists and strings are joined.
//!
//! A map's `heap_bytes` takes its first value to be typical, since a walk would cost too much.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, btree_map, hash_map};
use std::hash::{BuildHasher, Hash};

use super::{Overflow, Semigroup, guessed_heap_bytes};

/// What a `T` takes up in a set or as a map's key.
const fn member_bytes<T>() -> usize {
    size_of::<T>() + guessed_heap_bytes::<T>()
}

/// Trees and tables are about two thirds full.
const fn with_slack(bytes: usize) -> usize {
    bytes + bytes / 2
}

macro_rules! sets_and_maps {
    ($($set:ident, $map:ident in $module:ident, by [$($bound:tt)+] $(and $hasher:ident)?;)*) => {$(
        /// The union.
        ///
        /// ```
        #[doc = concat!("# use {std::collections::", stringify!($set), ", summerhouse::Semigroup};")]
        #[doc = concat!("let mut tags = ", stringify!($set), "::from([1, 2]);")]
        /// tags.plus([2, 3].into())?;
        /// assert_eq!(tags, [1, 2, 3].into());
        /// # Ok::<(), summerhouse::Overflow>(())
        /// ```
        impl<T: $($bound)+ $(, $hasher: BuildHasher)?> Semigroup for $set<T $(, $hasher)?> {
            #[inline]
            fn heap_bytes(&self) -> usize {
                with_slack(self.len() * member_bytes::<T>())
            }

            fn plus(&mut self, mut other: Self) -> Result<(), Overflow> {
                if other.len() > self.len() {
                    std::mem::swap(self, &mut other);
                }
                self.extend(other);
                Ok(())
            }
        }

        /// Adds up the values of each key. A key whose sum is zero stays.
        ///
        /// ```
        #[doc = concat!("# use {std::collections::", stringify!($map), ", summerhouse::Semigroup};")]
        #[doc = concat!("let mut stock = ", stringify!($map), "::from([('a', 2)]);")]
        /// stock.plus([('a', -2), ('b', 1)].into())?;
        /// assert_eq!(stock, [('a', 0), ('b', 1)].into());
        /// # Ok::<(), summerhouse::Overflow>(())
        /// ```
        impl<K: $($bound)+, V: Semigroup $(, $hasher: BuildHasher)?> Semigroup for $map<K, V $(, $hasher)?> {
            const COMMUTATIVE: bool = V::COMMUTATIVE;

            #[inline]
            fn heap_bytes(&self) -> usize {
                let held = self.values().next().map_or(0, V::heap_bytes);
                with_slack(self.len() * (member_bytes::<K>() + size_of::<V>())) + self.len() * held
            }

            fn plus(&mut self, mut other: Self) -> Result<(), Overflow> {
                if V::COMMUTATIVE && other.len() > self.len() {
                    std::mem::swap(self, &mut other);
                }
                for (key, value) in other {
                    match self.entry(key) {
                        $module::Entry::Occupied(sum) => sum.into_mut().plus(value)?,
                        $module::Entry::Vacant(place) => _ = place.insert(value),
                    }
                }
                Ok(())
            }
        }
    )*};
}
sets_and_maps! {
    BTreeSet, BTreeMap in btree_map, by [Ord];
    HashSet, HashMap in hash_map, by [Eq + Hash] and S;
}

/// Appends, so the order of adding matters.
///
/// ```
/// # use summerhouse::Semigroup;
/// let mut path = vec!["home"];
/// path.plus(vec!["checkout"])?;
/// assert_eq!(path, ["home", "checkout"]);
/// # Ok::<(), summerhouse::Overflow>(())
/// ```
impl<T> Semigroup for Vec<T> {
    const COMMUTATIVE: bool = false;

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.capacity() * size_of::<T>() + self.len() * guessed_heap_bytes::<T>()
    }

    #[inline]
    fn plus(&mut self, mut other: Self) -> Result<(), Overflow> {
        self.append(&mut other);
        Ok(())
    }
}

/// Appends, so the order of adding matters.
///
/// ```
/// # use summerhouse::Semigroup;
/// let mut text = String::from("summer");
/// text.plus("house".into())?;
/// assert_eq!(text, "summerhouse");
/// # Ok::<(), summerhouse::Overflow>(())
/// ```
impl Semigroup for String {
    const COMMUTATIVE: bool = false;

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.capacity()
    }

    #[inline]
    fn plus(&mut self, other: Self) -> Result<(), Overflow> {
        self.push_str(&other);
        Ok(())
    }
}
