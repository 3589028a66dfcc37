//! The sketches that Druid can merge.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::algebra::{Distinct, Quantiles, Semigroup, Theta};
use crate::codec::value::{decode, encode};
use crate::error::{Error, Result};

/// A sketch that Druid can merge: a [`Distinct`], a [`Theta`] or a [`Quantiles`], of any size.
pub trait DruidSketch: Column {}

impl<S: Column> DruidSketch for S {}

/// Seals [`DruidSketch`].
pub trait Column: Semigroup + Default + Serialize + DeserializeOwned {
    /// The most that it takes in DataSketches' format.
    const MOST_BYTES: usize;

    /// Druid's aggregator, but for its name and field.
    fn aggregator() -> Value;

    /// The count that it keeps, if any, which could overflow.
    fn exact_count(&self) -> u64 {
        0
    }
}

/// Room for any sketch's preamble.
const PREAMBLE_BYTES: usize = 64;
/// No real row has a greater count, and with it a million rows add up without overflow.
const LG_MOST_COUNT: usize = 43;

impl<const LG_K: u8> Column for Distinct<LG_K> {
    /// Half a byte a register, and as much again for outliers.
    const MOST_BYTES: usize = PREAMBLE_BYTES + (1 << LG_K);

    fn aggregator() -> Value {
        // The encoding says how the sketches' strings were hashed. Druid's own default is UTF-16.
        json!({"type": "HLLSketchMerge", "lgK": LG_K, "tgtHllType": "HLL_4", "stringEncoding": "utf8"})
    }
}

impl<const LG_K: u8> Column for Theta<LG_K> {
    const MOST_BYTES: usize = PREAMBLE_BYTES + (8 << LG_K);

    fn aggregator() -> Value {
        json!({"type": "thetaSketch", "size": 1u32 << LG_K, "isInputThetaSketch": true})
    }
}

impl<const K: u16> Column for Quantiles<K> {
    const MOST_BYTES: usize = PREAMBLE_BYTES + 8 * K as usize * LG_MOST_COUNT;

    fn aggregator() -> Value {
        json!({"type": "quantilesDoublesSketch", "k": K})
    }

    fn exact_count(&self) -> u64 {
        self.count()
    }
}

type Merge = fn(&[&[u8]]) -> Result<Vec<u8>>;

/// A kind of sketch with its type taken out. Within unfinished rows, sketches are in their stored form.
#[derive(Debug, Clone)]
pub(super) struct SketchType {
    pub aggregator: Value,
    /// The most that it takes in a finished row.
    pub most_bytes: usize,
    /// Reads base64.
    pub read: fn(&str) -> Result<Vec<u8>, String>,
    pub merge: Merge,
    pub to_json: fn(&[u8]) -> Result<Value>,
}

impl PartialEq for SketchType {
    fn eq(&self, other: &Self) -> bool {
        self.aggregator == other.aggregator
    }
}

impl SketchType {
    pub(super) fn of<S: DruidSketch>() -> Self {
        Self {
            aggregator: S::aggregator(),
            most_bytes: S::MOST_BYTES.div_ceil(3) * 4,
            read: |base64| {
                let sketch = S::deserialize(Value::from(base64)).map_err(|error| error.to_string())?;
                if sketch.exact_count() >> LG_MOST_COUNT > 0 {
                    return Err("a sketch of more numbers than Druid can add up".into());
                }
                stored(&sketch).map_err(|error| error.to_string())
            },
            merge: |sketches| {
                let mut sum = S::default();
                sketches.iter().try_for_each(|sketch| sum.plus(decode(sketch)?).map_err(Error::worker))?;
                stored(&sum)
            },
            to_json: |sketch| serde_json::to_value(decode::<S>(sketch)?).map_err(Error::worker),
        }
    }
}

fn stored(sketch: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    encode(sketch, &mut bytes).map(|()| bytes)
}
