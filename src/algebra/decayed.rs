//! A sum that forgets.

use serde::{Deserialize, Serialize};

use super::{Overflow, Semigroup};
use crate::time::Time;

/// A sum in which each number halves every `HALF_LIFE_SECONDS`.
///
/// ```
/// use summerhouse::{Semigroup, Time, algebra::Decayed};
///
/// let minute = |count: i64| Time::from_millis(count * 60_000);
/// let mut heat = Decayed::<60>::at(minute(0)?, 8.0);
/// heat.plus(Decayed::at(minute(1)?, 2.0))?;
/// assert_eq!(heat.value_at(minute(2)?), 3.0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Decayed<const HALF_LIFE_SECONDS: u32> {
    /// The time of the latest number.
    pub time: Time,
    /// The sum as of that time.
    pub value: f64,
}

impl<const HALF_LIFE_SECONDS: u32> Decayed<HALF_LIFE_SECONDS> {
    const HALF_LIFE_MILLIS: f64 = {
        assert!(HALF_LIFE_SECONDS > 0, "a half-life must be at least a second");
        HALF_LIFE_SECONDS as f64 * 1000.0
    };

    /// A `value` that starts to decay at `time`. NaN and the infinities, which never would, count as zero.
    #[inline]
    pub fn at(time: Time, value: f64) -> Self {
        Self { time, value: if value.is_finite() { value } else { 0.0 } }
    }

    /// What is left at `time`. For a time before that of the latest number, it is the sum as of that number.
    #[inline]
    pub fn value_at(&self, time: Time) -> f64 {
        match time.millis().saturating_sub(self.time.millis()) {
            ..=0 => self.value,
            age => self.value * (-(age as f64) / Self::HALF_LIFE_MILLIS).exp2(),
        }
    }
}

impl<const HALF_LIFE_SECONDS: u32> Semigroup for Decayed<HALF_LIFE_SECONDS> {
    #[inline]
    fn plus(&mut self, other: Self) -> Result<(), Overflow> {
        let time = self.time.max(other.time);
        *self = Self { time, value: self.value_at(time) };
        self.value.plus(other.value_at(time))
    }
}
