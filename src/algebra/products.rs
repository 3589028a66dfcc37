//! Tuples, options, arrays and structs, which are summed part by part.

use super::{Overflow, Semigroup};

macro_rules! tuples {
    ($(($($part:ident $index:tt),+))*) => {$(
        impl<$($part: Semigroup),+> Semigroup for ($($part,)+) {
            const COMMUTATIVE: bool = $($part::COMMUTATIVE)&&+;

            #[inline]
            fn heap_bytes(&self) -> usize {
                0 $(+ self.$index.heap_bytes())+
            }

            #[inline]
            fn plus(&mut self, other: Self) -> Result<(), Overflow> {
                $(self.$index.plus(other.$index)?;)+
                Ok(())
            }
        }
    )*};
}
tuples! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}

/// `None` adds nothing.
impl<T: Semigroup> Semigroup for Option<T> {
    const COMMUTATIVE: bool = T::COMMUTATIVE;

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.as_ref().map_or(0, T::heap_bytes)
    }

    #[inline]
    fn plus(&mut self, other: Self) -> Result<(), Overflow> {
        match (self.as_mut(), other) {
            (Some(sum), Some(other)) => return sum.plus(other),
            (None, other) => *self = other,
            (Some(_), None) => {}
        }
        Ok(())
    }
}

/// Adds place by place, as for a histogram with fixed buckets.
///
/// ```
/// # use summerhouse::Semigroup;
/// let mut buckets = [1u64, 0, 0];
/// buckets.plus([1, 0, 1])?;
/// assert_eq!(buckets, [2, 0, 1]);
/// # Ok::<(), summerhouse::Overflow>(())
/// ```
impl<T: Semigroup, const N: usize> Semigroup for [T; N] {
    const COMMUTATIVE: bool = T::COMMUTATIVE;

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.iter().map(T::heap_bytes).sum()
    }

    #[inline]
    fn plus(&mut self, other: Self) -> Result<(), Overflow> {
        self.iter_mut().zip(other).try_for_each(|(sum, other)| sum.plus(other))
    }
}

/// Declares a struct that is summed field by field.
///
/// ```
/// use serde::{Deserialize, Serialize};
/// use summerhouse::Semigroup;
///
/// summerhouse::semigroup! {
///     #[derive(Serialize, Deserialize)]
///     struct Sales { orders: u64, revenue: f64 }
/// }
///
/// let mut sales = Sales { orders: 1, revenue: 2.5 };
/// sales.plus(Sales { orders: 2, revenue: 0.5 })?;
/// assert_eq!((sales.orders, sales.revenue), (3, 3.0));
/// # Ok::<(), summerhouse::Overflow>(())
/// ```
#[macro_export]
macro_rules! semigroup {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$field_attribute:meta])* $field_visibility:vis $field:ident: $type:ty),+ $(,)?
        }
    )+) => {$(
        $(#[$attribute])*
        $visibility struct $name {
            $($(#[$field_attribute])* $field_visibility $field: $type),+
        }

        impl $crate::Semigroup for $name {
            const COMMUTATIVE: bool = $(<$type as $crate::Semigroup>::COMMUTATIVE)&&+;

            #[inline]
            fn heap_bytes(&self) -> usize {
                0 $(+ $crate::Semigroup::heap_bytes(&self.$field))+
            }

            #[inline]
            fn plus(&mut self, other: Self) -> ::core::result::Result<(), $crate::Overflow> {
                $($crate::Semigroup::plus(&mut self.$field, other.$field)?;)+
                ::core::result::Result::Ok(())
            }
        }
    )+};
}
