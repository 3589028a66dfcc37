//! Means and variances. They keep no sum of squares, which would cancel for numbers far from zero.

use serde::{Deserialize, Serialize};

use super::{Overflow, Semigroup};

/// How many numbers there are, and their mean. NaN and the infinities count as nothing.
///
/// ```
/// use summerhouse::{Semigroup, algebra::Mean};
///
/// let mut price = Mean::of(2.0);
/// price.plus(Mean::of(5.0))?;
/// assert_eq!((price.count(), price.mean()), (2, Some(3.5)));
/// # Ok::<(), summerhouse::Overflow>(())
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Mean {
    count: u64,
    mean: f64,
}

impl Mean {
    /// The mean of one number.
    #[inline]
    pub fn of(number: f64) -> Self {
        if number.is_finite() { Self { count: 1, mean: number } } else { Self::default() }
    }

    /// How many numbers there are.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Their mean, if there are any.
    pub fn mean(&self) -> Option<f64> {
        (self.count > 0).then_some(self.mean)
    }

    /// Adds `other`, and returns the shares that the two have in the sum.
    #[inline]
    fn absorb(&mut self, other: Self) -> Result<(f64, f64), Overflow> {
        let count = self.count.checked_add(other.count).ok_or(Overflow)?;
        let share = |part: Self| part.count as f64 / count.max(1) as f64;
        let shares = (share(*self), share(other));
        // The mean moves from that of the greater part, so that the step is the smaller one.
        let (most, rest) = if self.count >= other.count { (*self, other) } else { (other, *self) };
        *self = Self { count, mean: most.mean + (rest.mean * share(rest) - most.mean * share(rest)) };
        Ok(shares)
    }
}

impl Semigroup for Mean {
    #[inline]
    fn plus(&mut self, other: Self) -> Result<(), Overflow> {
        self.absorb(other).map(drop)
    }
}

/// How many numbers there are, their mean and their variance. NaN and the infinities count as nothing.
///
/// ```
/// use summerhouse::{Semigroup, algebra::Moments};
///
/// let mut latency = Moments::of(1e9 + 1.0);
/// latency.plus(Moments::of(1e9 + 5.0))?;
/// assert_eq!((latency.mean(), latency.variance()), (Some(1e9 + 3.0), Some(4.0)));
/// # Ok::<(), summerhouse::Overflow>(())
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Moments {
    count: u64,
    mean: f64,
    variance: f64,
}

impl Moments {
    /// The moments of one number.
    #[inline]
    pub fn of(number: f64) -> Self {
        let Mean { count, mean } = Mean::of(number);
        Self { count, mean, variance: 0.0 }
    }

    /// How many numbers there are.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Their mean, if there are any.
    pub fn mean(&self) -> Option<f64> {
        self.centre().mean()
    }

    /// Their variance as a whole population, if there are any.
    pub fn variance(&self) -> Option<f64> {
        (self.count > 0).then_some(self.variance)
    }

    /// Their variance as a sample, if there are at least two.
    pub fn sample_variance(&self) -> Option<f64> {
        (self.count > 1).then(|| self.variance * (self.count as f64 / (self.count - 1) as f64))
    }

    /// The square root of [`Moments::variance`].
    pub fn standard_deviation(&self) -> Option<f64> {
        self.variance().map(f64::sqrt)
    }

    #[inline]
    fn centre(&self) -> Mean {
        Mean { count: self.count, mean: self.mean }
    }
}

impl Semigroup for Moments {
    #[inline]
    fn plus(&mut self, other: Self) -> Result<(), Overflow> {
        let (mut centre, gap) = (self.centre(), other.mean - self.mean);
        let (ours, theirs) = centre.absorb(other.centre())?;
        let variance = ours * self.variance + theirs * other.variance + (ours * gap) * (theirs * gap);
        *self = Self { count: centre.count, mean: centre.mean, variance };
        if variance.is_finite() { Ok(()) } else { Err(Overflow) }
    }
}
