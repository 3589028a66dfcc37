//! Stops a run whose spout has the wrong format or topic, before its input is spent on dead letters.

use crate::error::{Error, Result};
use crate::ledger::{DeadLetter, Tally};

/// "Nearly everything", in percent.
const FAILING: u64 = 95;
/// How many records it takes to judge a spout that has had no good one yet, and one that has.
const SAMPLE_AT_FIRST: u64 = 20;
const SAMPLE_LATER: u64 = 1000;

/// Watches one spout's latest stretch of failing epochs.
#[derive(Default)]
pub(super) struct Guard {
    stretch: Tally,
    first: Option<String>,
}

impl Guard {
    /// Judges an epoch before it is committed. `before` is the spout's whole past, and `finished`
    /// says that no more records will come.
    pub(super) fn check(
        &mut self,
        before: Tally,
        epoch: Tally,
        first: Option<&DeadLetter>,
        finished: bool,
    ) -> Result<()> {
        self.stretch += epoch;
        let Tally { records, dead_letters: failed } = self.stretch;
        if failed * 100 < records * FAILING {
            *self = Self::default();
        }
        let Some(letter) = first.filter(|_| self.stretch.records > 0) else { return Ok(()) };
        let first = self
            .first
            .get_or_insert_with(|| format!("offset {} of {}: {}", letter.offset, letter.source, letter.reason));
        let never_worked = before.records == before.dead_letters;
        if records >= SAMPLE_LATER || (never_worked && (finished || records >= SAMPLE_AT_FIRST)) {
            return Err(Error::BadInput { spout: letter.spout.clone(), failed, records, first: first.clone() });
        }
        Ok(())
    }
}
