//! Zipf's law: the nth thing comes 1/n as often as the first.

use std::f64::consts::LN_2;
use std::num::NonZero;

/// A number below `count`, of which 0 is the most likely.
pub(super) fn zipf(random: &mut fastrand::Rng, count: NonZero<u64>) -> u64 {
    loop {
        // This draws n in proportion to ln(1 + 1/n). Turning some down makes that 1/n, with no table.
        let rank = (count.get() as f64 + 1.0).powf(random.f64()).floor();
        if random.f64() * rank * rank.recip().ln_1p() < LN_2 {
            return (rank as u64).clamp(1, count.get()) - 1;
        }
    }
}
