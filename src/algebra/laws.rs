//! Checks that a type is fit to be summed, for use in a test of your own.
//!
//! The engine adds values in any grouping and order, and stores them in between. A type for which
//! that changes the sum gives totals that depend on timing. Each check draws values from a
//! generator with fixed seeds, so a failure comes again on every run.
//!
//! ```
//! use summerhouse::algebra::{Max, laws};
//!
//! summerhouse::semigroup! {
//!     #[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
//!     struct Orders { count: u64, largest: Max<u32> }
//! }
//!
//! laws::check(|random| Orders { count: random.u64(..1000), largest: Max(random.u32(..)) })?;
//! # Ok::<(), laws::Violation>(())
//! ```

use std::fmt;

/// The source of a generator's random numbers.
pub use fastrand::Rng;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::Semigroup;

const ROUNDS: u64 = 100;
/// In later rounds each operand is a sum of up to this many values, since some flaws need a big one.
const MOST_TERMS: u64 = 8;

/// What a summed type must keep to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Law {
    /// `(a + b) + c` is `a + (b + c)`.
    Associativity,
    /// `a + b` is `b + a`, unless [`Semigroup::COMMUTATIVE`] is false.
    Commutativity,
    /// A value that is stored and read back is the same, and adds up the same.
    Storage,
    /// The generator's values can be added without overflow, in at least some rounds.
    Summability,
}

/// A law that a type breaks, with the values that show it.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}: {evidence}", self.advice())]
pub struct Violation {
    /// The law.
    pub law: Law,
    evidence: String,
}

impl Violation {
    fn advice(&self) -> &'static str {
        match self.law {
            Law::Associativity => "the grouping changes the sum; if only by rounding, use `check_within`",
            Law::Commutativity => "the order changes the sum; if it is meant to, declare `COMMUTATIVE = false`",
            Law::Storage => "a value does not survive being stored; serde must write and read all of it",
            Law::Summability => "every sum overflowed, so nothing was checked; generate smaller values",
        }
    }
}

/// As it is displayed, since this is what a failed test prints.
impl fmt::Debug for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Checks the laws on values from `generate`. Sums must be equal.
///
/// # Errors
/// The first law that is broken.
pub fn check<T>(generate: impl FnMut(&mut Rng) -> T) -> Result<(), Violation>
where
    T: Semigroup + Serialize + DeserializeOwned + Clone + fmt::Debug + PartialEq,
{
    check_by(generate, T::eq)
}

/// As [`check`], for a type with floats in it. Sums are compared as JSON, whose floats may differ
/// by `tolerance`: as a share of the greater one, or outright where both are below 1.
///
/// ```
/// use summerhouse::algebra::laws;
///
/// assert!(laws::check(|random| random.f64()).is_err());
/// laws::check_within(1e-12, |random| random.f64())?;
/// # Ok::<(), laws::Violation>(())
/// ```
///
/// # Errors
/// The first law that is broken.
pub fn check_within<T>(tolerance: f64, generate: impl FnMut(&mut Rng) -> T) -> Result<(), Violation>
where
    T: Semigroup + Serialize + DeserializeOwned + Clone + fmt::Debug,
{
    check_by(generate, |one, other| match (serde_json::to_value(one), serde_json::to_value(other)) {
        (Ok(one), Ok(other)) => are_close(&one, &other, tolerance),
        _ => false,
    })
}

/// As [`check`], where `agree` says whether two sums are as good as equal.
///
/// ```
/// use summerhouse::algebra::{Quantiles, laws};
///
/// laws::check_by(|random| Quantiles::of(random.f64()), |a, b| a.quantile(0.5) == b.quantile(0.5))?;
/// # Ok::<(), laws::Violation>(())
/// ```
///
/// # Errors
/// The first law that is broken.
pub fn check_by<T>(mut generate: impl FnMut(&mut Rng) -> T, agree: impl Fn(&T, &T) -> bool) -> Result<(), Violation>
where
    T: Semigroup + Serialize + DeserializeOwned + Clone + fmt::Debug,
{
    let mut checked = 0;
    for round in 0..ROUNDS {
        let mut random = Rng::with_seed(round);
        let mut operand = || {
            let more = random.u64(..=round * MOST_TERMS / ROUNDS);
            (0..more).try_fold(generate(&mut random), |total, _| sum(&total, &generate(&mut random)))
        };
        let (Some(a), Some(b), Some(c)) = (operand(), operand(), operand()) else { continue };
        match check_three(&a, &b, &c, &agree) {
            Some(outcome) => outcome?,
            None => continue,
        }
        checked += 1;
    }
    if checked > 0 { Ok(()) } else { Err(Violation { law: Law::Summability, evidence: format!("{ROUNDS} rounds") }) }
}

/// `None` if a sum overflows, which stops a run and so breaks no law.
fn check_three<T>(a: &T, b: &T, c: &T, agree: impl Fn(&T, &T) -> bool) -> Option<Result<(), Violation>>
where
    T: Semigroup + Serialize + DeserializeOwned + Clone + fmt::Debug,
{
    let a_b = sum(a, b)?;
    let (stored_a, stored_a_b) = match (stored(a), stored(&a_b)) {
        (Ok(a), Ok(a_b)) => (a, a_b),
        (Err(violation), _) | (_, Err(violation)) => return Some(Err(violation)),
    };
    let a_b_c = sum(&a_b, c)?;
    let mut claims = vec![(Law::Associativity, "(a + b) + c", &a_b_c, "a + (b + c)", sum(a, &sum(b, c)?)?)];
    if T::COMMUTATIVE {
        claims.push((Law::Commutativity, "a + b", &a_b, "b + a", sum(b, a)?));
    }
    claims.push((Law::Storage, "a", a, "stored(a)", stored_a));
    claims.push((Law::Storage, "(a + b) + c", &a_b_c, "stored(a + b) + c", sum(&stored_a_b, c)?));
    let broken = claims.into_iter().find(|(_, _, left, _, right)| !agree(left, right));
    Some(broken.map_or(Ok(()), |(law, left_name, left, right_name, right)| {
        let evidence =
            format!("{left_name} = {left:?}, but {right_name} = {right:?}, for a = {a:?}, b = {b:?}, c = {c:?}");
        Err(Violation { law, evidence })
    }))
}

fn sum<T: Semigroup + Clone>(one: &T, other: &T) -> Option<T> {
    let mut sum = one.clone();
    sum.plus(other.clone()).ok().map(|()| sum)
}

/// `value` after a trip through the encoding of stores.
fn stored<T: Serialize + DeserializeOwned + fmt::Debug>(value: &T) -> Result<T, Violation> {
    let lost = |cause: &dyn fmt::Display| Violation { law: Law::Storage, evidence: format!("{cause}, for {value:?}") };
    let bytes = rmp_serde::to_vec_named(value).map_err(|error| lost(&error))?;
    rmp_serde::from_slice(&bytes).map_err(|error| lost(&error))
}

fn are_close(one: &Json, other: &Json, tolerance: f64) -> bool {
    match (one, other) {
        (Json::Number(one), Json::Number(other)) if one.is_f64() || other.is_f64() => {
            (one.as_f64().zip(other.as_f64()))
                .is_some_and(|(one, other)| (one - other).abs() <= tolerance * one.abs().max(other.abs()).max(1.0))
        }
        (Json::Array(one), Json::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| are_close(one, other, tolerance))
        }
        (Json::Object(one), Json::Object(other)) => {
            one.len() == other.len()
                && one.iter().all(|(name, one)| other.get(name).is_some_and(|other| are_close(one, other, tolerance)))
        }
        _ => one == other,
    }
}
