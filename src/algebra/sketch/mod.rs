//! Sketches: summaries of bounded size, which are exchanged in the formats of Apache DataSketches.
//!
//! They all grow alike, from one entry held inline through a list of entries to a [`Summary`].

/// Gives a public sketch, which wraps a [`Growing`], all that sketches have in common.
macro_rules! sketch {
    ($name:ident<$(const $size:ident: $type:ty),+>) => {
        /// The sketch of nothing.
        impl<$(const $size: $type),+> Default for $name<$($size),+> {
            #[inline]
            fn default() -> Self {
                Self(super::Growing::of(None))
            }
        }

        impl<$(const $size: $type),+> crate::algebra::Semigroup for $name<$($size),+> {
            #[inline]
            fn heap_bytes(&self) -> usize {
                self.0.heap_bytes()
            }

            #[inline]
            fn plus(&mut self, other: Self) -> Result<(), crate::algebra::Overflow> {
                self.0.plus(other.0)
            }
        }

        impl<$(const $size: $type),+> super::Sketch for $name<$($size),+> {
            fn to_bytes(&self) -> Vec<u8> {
                self.0.export()
            }

            fn from_bytes(bytes: &[u8]) -> Result<Self, super::BadSketch> {
                super::Growing::import(bytes).map(Self)
            }
        }

        impl<$(const $size: $type),+> serde::Serialize for $name<$($size),+> {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                self.0.serialize(serializer)
            }
        }

        impl<'de, $(const $size: $type),+> serde::Deserialize<'de> for $name<$($size),+> {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                super::Growing::deserialize(deserializer).map(Self)
            }
        }
    };
}

mod bloom;
mod count_min;
mod distinct;
mod encoding;
mod frequent;
mod growing;
mod item;
mod quantiles;
mod text;
mod theta;
mod weighted;

pub use bloom::Bloom;
pub use count_min::CountMin;
pub use distinct::Distinct;
pub(crate) use encoding::SKETCH_MARK;
pub use frequent::{Frequency, Frequent};
use growing::{Entry, Growing, Summary};
pub use item::Item;
pub use quantiles::Quantiles;
pub use theta::Theta;

/// A summary that the Apache DataSketches libraries, and so Druid, can read and write.
///
/// In JSON a sketch is these bytes in base64.
///
/// ```
/// use summerhouse::algebra::{Distinct, Sketch};
///
/// let bytes = Distinct::of("ada").to_bytes();
/// assert_eq!(Distinct::<12>::from_bytes(&bytes)?.estimate(), 1);
/// assert!(Distinct::<14>::from_bytes(&bytes).is_err());
/// # Ok::<(), summerhouse::algebra::BadSketch>(())
/// ```
pub trait Sketch: Sized {
    /// The sketch in DataSketches' format.
    fn to_bytes(&self) -> Vec<u8>;

    /// Reads DataSketches' format.
    ///
    /// # Errors
    /// If the bytes are damaged, or are a sketch of another kind or size.
    fn from_bytes(bytes: &[u8]) -> Result<Self, BadSketch>;
}

/// Bytes that are not the sketch that was asked for.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("not a {wanted} sketch: {flaw}")]
pub struct BadSketch {
    wanted: String,
    flaw: Flaw,
}

/// What is wrong with a sketch's bytes.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
enum Flaw {
    #[error("it is of another kind or size; read it as the type that wrote it")]
    Mismatch,
    #[error("its bytes are damaged")]
    Damaged,
    #[error("{0}")]
    Unreadable(String),
}

impl Flaw {
    fn unless(self, holds: bool) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(self) }
    }

    fn of<S: Summary>(self) -> BadSketch {
        BadSketch { wanted: S::name(), flaw: self }
    }
}

impl From<datasketches::error::Error> for Flaw {
    fn from(error: datasketches::error::Error) -> Self {
        Self::Unreadable(error.message().into())
    }
}

/// Takes `N` bytes off the front.
#[inline]
fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Flaw> {
    let (taken, rest) = bytes.split_first_chunk().ok_or(Flaw::Damaged)?;
    *bytes = rest;
    Ok(*taken)
}

/// Takes a number off the front that [`write_varint`] wrote.
#[inline]
fn take_varint(bytes: &mut &[u8]) -> Result<u64, Flaw> {
    let number;
    (number, *bytes) = postcard::take_from_bytes(bytes).map_err(|_| Flaw::Damaged)?;
    Ok(number)
}

/// Appends `number` in seven bits a byte.
#[inline]
fn write_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Unwraps the library's making or merging of sketches, which fails only if their sizes are wrong.
#[expect(clippy::expect_used, reason = "`TAG` checks a size at compile time, and `import` that of a sketch read")]
fn of_checked_size<T>(made: Result<T, datasketches::error::Error>) -> T {
    made.expect("the size has been checked")
}
