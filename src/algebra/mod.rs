//! Values that can be summed. Uses nothing else in the crate.

/// A sum that does not fit its type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the sum would overflow")]
pub struct Overflow;

/// A value that can absorb another of its type.
///
/// `plus` must be associative and commutative: values are combined in whatever groups and order
/// they reach the workers. For a struct of such values, use [`semigroup!`](crate::semigroup).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be summed",
    note = "sum numbers, tuples or `Option`s of them, or declare a struct inside `summerhouse::semigroup! {{ … }}`"
)]
pub trait Semigroup {
    /// Whether the order of adding plays no part. If it does, the engine keeps the order of the
    /// input, and refuses input that has none, such as a topic with several partitions.
    const COMMUTATIVE: bool = true;

    /// Roughly the bytes that it holds outside itself, which count against the cache's size. It is
    /// called at each addition, so it must be quick.
    #[inline]
    fn heap_bytes(&self) -> usize {
        0
    }

    /// Adds `other` in place.
    ///
    /// # Errors
    /// If the sum does not fit. The value is then unspecified, and the run stops.
    fn plus(&mut self, other: Self) -> Result<(), Overflow>;
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Semigroup for $integer {
            #[inline]
            fn plus(&mut self, other: Self) -> Result<(), Overflow> {
                *self = self.checked_add(other).ok_or(Overflow)?;
                Ok(())
            }
        }
    )*};
}
integers!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize);

macro_rules! floats {
    ($($float:ty)*) => {$(
        impl Semigroup for $float {
            #[inline]
            fn plus(&mut self, other: Self) -> Result<(), Overflow> {
                let were_finite = self.is_finite() && other.is_finite();
                *self += other;
                if were_finite && self.is_infinite() { Err(Overflow) } else { Ok(()) }
            }
        }
    )*};
}
floats!(f32 f64);

macro_rules! tuples {
    ($(($($part:ident $index:tt),+))*) => {$(
        impl<$($part: Semigroup),+> Semigroup for ($($part,)+) {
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
            #[inline]
            fn plus(&mut self, other: Self) -> ::core::result::Result<(), $crate::Overflow> {
                $($crate::Semigroup::plus(&mut self.$field, other.$field)?;)+
                ::core::result::Result::Ok(())
            }
        }
    )+};
}
