//! Numbers add up, and say when the sum does not fit.

use super::{Overflow, Semigroup};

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
