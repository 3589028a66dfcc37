//! Sums that keep one of their values: the least, the greatest, the first or the last.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::{Overflow, Semigroup, guessed_heap_bytes};
use crate::time::Time;

/// The least value. A NaN, or a value with one in it, is kept only if there is no other.
///
/// ```
/// use summerhouse::{Semigroup, algebra::Min};
///
/// let mut cheapest = Min(f64::NAN);
/// cheapest.plus(Min(2.5))?;
/// cheapest.plus(Min(4.0))?;
/// assert_eq!(cheapest, Min(2.5));
/// # Ok::<(), summerhouse::Overflow>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Min<T>(pub T);

/// The greatest value. A NaN, or a value with one in it, is kept only if there is no other.
///
/// With a tuple, it also says whose value that was.
///
/// ```
/// use summerhouse::{Semigroup, algebra::Max};
///
/// let mut longest = Max((131.5, "Ada".to_string()));
/// longest.plus(Max((140.2, "Grace".to_string())))?;
/// assert_eq!(longest.0.1, "Grace");
/// # Ok::<(), summerhouse::Overflow>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Max<T>(pub T);

/// The value with the earliest time. Of those with one time, the least.
///
/// ```
/// use summerhouse::{Semigroup, Time, algebra::First};
///
/// let mut landing = First::at(Time::from_millis(20)?, "checkout");
/// landing.plus(First::at(Time::from_millis(10)?, "home"))?;
/// assert_eq!(landing.value, "home");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct First<T> {
    /// When it was seen.
    pub time: Time,
    /// What was seen.
    pub value: T,
}

/// The value with the latest time. Of those with one time, the greatest.
///
/// ```
/// use summerhouse::{Semigroup, Time, algebra::Last};
///
/// let mut price = Last::at(Time::from_millis(20)?, 9.5);
/// price.plus(Last::at(Time::from_millis(10)?, 12.0))?;
/// assert_eq!(price.value, 9.5);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Last<T> {
    /// When it was seen.
    pub time: Time,
    /// What was seen.
    pub value: T,
}

/// Whether `other` lies further to the `side` than `kept`, in an order that has a place for NaN.
#[inline]
fn beats<T: PartialOrd + Serialize>(other: &T, kept: &T, side: Ordering) -> bool {
    let is_ordered = |value: &T| value.partial_cmp(value).is_some();
    match (is_ordered(other), is_ordered(kept), other.partial_cmp(kept)) {
        (true, true, Some(order)) => order == side,
        (true, false, _) => true,
        (false, true, _) => false,
        _ => encodes_lower(other, kept),
    }
}

/// `(NaN, "a")` and `(NaN, "b")` do not compare, yet the same one must win whichever comes first.
#[cold]
fn encodes_lower<T: Serialize>(one: &T, other: &T) -> bool {
    rmp_serde::to_vec(one).ok() < rmp_serde::to_vec(other).ok()
}

macro_rules! extremes {
    ($($by_value:ident and $by_time:ident keep the $side:ident;)*) => {$(
        impl<T: PartialOrd + Serialize> Semigroup for $by_value<T> {
            #[inline]
            fn heap_bytes(&self) -> usize {
                guessed_heap_bytes::<T>()
            }

            #[inline]
            fn plus(&mut self, other: Self) -> Result<(), Overflow> {
                if beats(&other.0, &self.0, Ordering::$side) {
                    *self = other;
                }
                Ok(())
            }
        }

        impl<T> $by_time<T> {
            /// A `value` that was seen at `time`.
            #[inline]
            pub fn at(time: Time, value: T) -> Self {
                Self { time, value }
            }
        }

        impl<T: PartialOrd + Serialize> Semigroup for $by_time<T> {
            #[inline]
            fn heap_bytes(&self) -> usize {
                guessed_heap_bytes::<T>()
            }

            #[inline]
            fn plus(&mut self, other: Self) -> Result<(), Overflow> {
                let order = other.time.cmp(&self.time);
                if order == Ordering::$side || (order.is_eq() && beats(&other.value, &self.value, Ordering::$side)) {
                    *self = other;
                }
                Ok(())
            }
        }
    )*};
}
extremes! {
    Min and First keep the Less;
    Max and Last keep the Greater;
}
