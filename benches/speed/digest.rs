//! What the engines' results are compared by. It must agree with `benches/peers/common/Digest.java`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// One standard error of a sketch of 4,096 registers.
const TOLERANCE: f64 = 0.016;

/// Stands for a whole result, however it is split or ordered.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Digest {
    /// The sum of each row's first figure.
    pub count: u64,
    checksum: u64,
    estimates: BTreeMap<String, f64>,
}

impl Digest {
    pub(crate) fn add(&mut self, key: u64, window: i64, figures: &[u64]) {
        let mut weight = mix(key).wrapping_add_signed(window);
        for figure in figures {
            weight = mix(weight);
            self.checksum = self.checksum.wrapping_add((weight | 1).wrapping_mul(*figure));
        }
        self.count += figures[0];
    }

    pub(crate) fn estimate(&mut self, key: &str, window: i64, estimate: f64) {
        self.estimates.insert(format!("{key}/{window}"), estimate);
    }

    /// Ends the benchmark unless what `engine` found is `expected`.
    pub(crate) fn check(&self, engine: &str, expected: &Self) {
        let exact = |digest: &Self| (digest.count, digest.checksum, digest.estimates.len());
        assert!(expected.count > 0, "there is no result to check {engine} against");
        assert_eq!(exact(self), exact(expected), "{engine} has another count, checksum or number of sketches");
        for (row, due) in &expected.estimates {
            let found = self.estimates.get(row);
            let is_near = found.is_some_and(|found| (found - due).abs() <= (TOLERANCE * due).max(1.0));
            assert!(is_near, "{engine} estimates {found:?} for {row}, not {due}");
        }
    }
}

/// Java's `hashCode` of ASCII text. A peer has worked that out already, so the digest hardly slows it.
pub(crate) fn text_key(text: impl AsRef<[u8]>) -> u64 {
    text.as_ref().iter().fold(0i32, |hash, byte| hash.wrapping_mul(31).wrapping_add((*byte).into())) as u64
}

fn mix(bits: u64) -> u64 {
    let product = bits.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    product ^ (product >> 32)
}
