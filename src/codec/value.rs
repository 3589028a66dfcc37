//! Summed values as stored: MessagePack with named fields, so that a struct can gain one.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{key, trace};
use crate::algebra::Semigroup;
use crate::codec::{Cell, Cells, Shape};
use crate::error::{Error, Result};
use crate::time::BatchId;

/// The most bytes of a stored value. Cassandra refuses a write of 16 MiB, and would refuse it only after the commit.
const LARGEST: usize = 15 << 20;

/// What a store can sum and keep. Every owned [`Semigroup`] that serde can write and read is one.
#[diagnostic::on_unimplemented(
    message = "a store cannot sum `{Self}`",
    note = "sum numbers, the types of `summerhouse::algebra`, or tuples, `Option`s or maps of them; borrowed text must become a `String`",
    note = "for a struct of those, write `summerhouse::semigroup! {{ #[derive(Serialize, Deserialize)] struct … }}`"
)]
pub trait Value: Semigroup + Serialize + DeserializeOwned + 'static {}

impl<V: Semigroup + Serialize + DeserializeOwned + 'static> Value for V {}

/// Replaces the contents of `out` with `value`.
#[inline]
pub(crate) fn encode<V: Serialize>(value: &V, out: &mut Vec<u8>) -> Result<()> {
    out.clear();
    rmp_serde::encode::write_named(out, value).map_err(Error::worker)
}

#[inline]
pub(crate) fn decode<V: DeserializeOwned>(bytes: &[u8]) -> Result<V> {
    rmp_serde::from_slice(bytes).map_err(Error::damaged)
}

/// Refuses an `encoded` value that is too large for `store` to keep.
#[inline]
pub(crate) fn check_size(encoded: &[u8], store: &str, key: &[u8]) -> Result<()> {
    match encoded.len() {
        ..=LARGEST => Ok(()),
        bytes => Err(Error::TooLarge { store: store.into(), key: key::to_json(key)?, bytes }),
    }
}

/// Adds `other` to the `sum` that `store` holds for `key`.
#[inline]
pub(crate) fn add<V: Semigroup>(sum: &mut V, other: V, store: &str, key: &[u8]) -> Result<()> {
    sum.plus(other).map_err(|_| Error::Overflow { store: store.into(), key: key::to_json(key).unwrap_or_default() })
}

/// Sums the encoded values of one key of a store, oldest first.
type Sum = fn(store: &str, key: &[u8], first: &[u8], rest: &mut dyn Iterator<Item = &[u8]>) -> Result<Vec<u8>>;

/// A value type with the type taken out, for code that sees only bytes.
#[derive(Debug, Clone)]
pub(crate) struct ValueType {
    pub shape: Shape,
    /// Some value of the type, by which later code shows that it can read this one's.
    pub sample: Option<Vec<u8>>,
    pub sum: Sum,
    pub to_json: fn(&[u8]) -> Result<String>,
}

impl ValueType {
    pub(crate) fn of<V: Value>() -> Self {
        let (shape, sample) = trace::shape_of::<V>();
        Self {
            shape,
            sample: sample.and_then(|value| rmp_serde::to_vec_named(&value).ok()),
            sum: |store, key, first, rest| {
                let mut sum: V = decode(first)?;
                for other in rest {
                    add(&mut sum, decode(other)?, store, key)?;
                }
                rmp_serde::to_vec_named(&sum).map_err(Error::worker)
            },
            to_json: |bytes| serde_json::to_string(&decode::<V>(bytes)?).map_err(Error::worker),
        }
    }
}

/// How one store's encoded values add up.
pub(crate) struct Summation<'s> {
    pub store: &'s str,
    pub value: &'s ValueType,
}

impl Summation<'_> {
    /// Sums `cells` over their batches, oldest first. The totals are sorted, and have batch 0.
    pub(crate) fn merge(&self, mut cells: Vec<Cell<'_>>) -> Result<Cells> {
        cells.sort_by(Cell::cmp_address);
        let mut totals = Cells::default();
        for parts in cells.chunk_by(|a, b| a.window == b.window && a.key == b.key) {
            self.push_sum(Cell { batch: BatchId(0), ..parts[0] }, parts, &mut totals)?;
        }
        Ok(totals)
    }

    /// The sum of two values of `key`.
    pub(crate) fn add(&self, key: &[u8], older: &[u8], newer: &[u8]) -> Result<Vec<u8>> {
        (self.value.sum)(self.store, key, older, &mut [newer].into_iter())
    }

    /// Appends the sum of `parts`, of which there is at least one, at the address of `total`.
    #[inline]
    pub(crate) fn push_sum(&self, total: Cell<'_>, parts: &[Cell<'_>], out: &mut Cells) -> Result<()> {
        let (first, rest) = (parts[0].value, &mut parts[1..].iter().map(|cell| cell.value));
        match parts.len() {
            1 => out.push(Cell { value: first, ..total }),
            _ => out.push(Cell { value: &(self.value.sum)(self.store, total.key, first, rest)?, ..total }),
        }
        Ok(())
    }
}
