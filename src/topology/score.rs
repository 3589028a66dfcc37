//! What a view can rank by.

use serde::Serialize;

use crate::time::Time;

/// What [`Summed::top`](super::Summed::top) ranks by: a number, a string, a time or a tuple of them.
#[diagnostic::on_unimplemented(
    message = "a view cannot rank by `{Self}`",
    note = "return `(group, item, score)`, where the score is a number, a string, a `Time` or a tuple of them"
)]
pub trait Score: Serialize {
    /// Integers and strings that sort as the score does. `None`, as for NaN, leaves the item out.
    fn order(&self) -> Option<impl Serialize>;
}

macro_rules! sort_as_they_are {
    ($($score:ty),*) => {$(
        impl Score for $score {
            fn order(&self) -> Option<impl Serialize> {
                Some(self)
            }
        }
    )*};
}

sort_as_they_are!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize, bool, char, &str, String);

macro_rules! sort_by_their_bits {
    ($($score:ty),*) => {$(
        impl Score for $score {
            fn order(&self) -> Option<impl Serialize> {
                let magnitude = self.abs().to_bits().cast_signed();
                (!self.is_nan()).then_some(if *self < 0.0 { -magnitude } else { magnitude })
            }
        }
    )*};
}

sort_by_their_bits!(f32, f64);

impl Score for Time {
    fn order(&self) -> Option<impl Serialize> {
        Some(self.millis())
    }
}

/// An item without a score is left out.
impl<S: Score> Score for Option<S> {
    fn order(&self) -> Option<impl Serialize> {
        self.as_ref()?.order()
    }
}

impl<A: Score, B: Score> Score for (A, B) {
    fn order(&self) -> Option<impl Serialize> {
        Some((self.0.order()?, self.1.order()?))
    }
}

impl<A: Score, B: Score, C: Score> Score for (A, B, C) {
    fn order(&self) -> Option<impl Serialize> {
        Some((self.0.order()?, self.1.order()?, self.2.order()?))
    }
}
