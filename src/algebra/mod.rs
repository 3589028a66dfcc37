//! Values that can be summed, and a check of their laws. Uses only `time`.

mod collections;
mod decayed;
mod extremes;
pub mod laws;
mod moments;
mod numbers;
mod products;
mod sketch;

pub use decayed::Decayed;
pub use extremes::{First, Last, Max, Min};
pub use moments::{Mean, Moments};
pub(crate) use sketch::SKETCH_MARK;
pub use sketch::{BadSketch, Bloom, CountMin, Distinct, Frequency, Frequent, Item, Quantiles, Sketch, Theta};

/// A sum that does not fit its type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the sum would overflow")]
pub struct Overflow;

/// A value that can absorb another of its type.
///
/// `plus` must be associative and, unless declared otherwise, commutative: values are combined in
/// whatever groups and order they reach the workers. For a struct of such values, use
/// [`semigroup!`](crate::semigroup).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be summed",
    note = "sum numbers, the types of `summerhouse::algebra`, or tuples, `Option`s or maps of them, or declare a struct inside `summerhouse::semigroup! {{ … }}`"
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

/// A guess at what a `T` that cannot be asked holds outside itself: a short string, if anything.
const fn guessed_heap_bytes<T>() -> usize {
    if std::mem::needs_drop::<T>() { 32 } else { 0 }
}
