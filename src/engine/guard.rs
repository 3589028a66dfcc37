//! Stops a run whose spout has the wrong format or topic, before its input is spent on dead letters.

use std::collections::BTreeMap;

use super::crew::Report;
use crate::error::{Error, Result};
use crate::ledger::{Retries, Tally};
use crate::plan::Plan;
use crate::settings::Settings;

/// "Nearly everything", in percent.
const FAILING: u64 = 95;
/// How many records it takes to judge a spout that has had no good one yet, and one that has.
const SAMPLE_AT_FIRST: u64 = 20;
const SAMPLE_LATER: u64 = 1000;

struct Guard {
    spout: String,
    has_worked: bool,
    /// The latest stretch of failing epochs, and its first failure.
    stretch: Tally,
    first: Option<String>,
}

/// One for each spout, or none if the user says to keep going.
pub(super) struct Guards(Vec<Guard>);

impl Guards {
    pub(super) fn new(plan: &Plan, settings: &Settings, past: &BTreeMap<String, Tally>) -> Self {
        let guard = |spout: String| {
            let has_worked = past.get(&spout).is_some_and(|past| past.records > past.dead_letters);
            Guard { spout, has_worked, stretch: Tally::default(), first: None }
        };
        Self(plan.spouts.iter().filter(|_| !settings.keep_going).map(|spout| guard(spout.name.clone())).collect())
    }

    /// Judges an epoch before it is committed.
    pub(super) fn check(&mut self, report: &Report) -> Result<()> {
        self.0.iter_mut().zip(&report.tallies).try_for_each(|(guard, epoch)| guard.check(*epoch, report))
    }
}

impl Guard {
    fn check(&mut self, epoch: Tally, report: &Report) -> Result<()> {
        // A record that is merely late for one store has not failed, and a retried one says nothing of the spout.
        let failures = report
            .dead_letters
            .iter()
            .filter(|letter| letter.spout == self.spout && letter.store.is_none() && letter.source != Retries::SOURCE);
        self.stretch += Tally { dead_letters: failures.clone().count() as u64, ..epoch };
        let Tally { records, dead_letters: failed } = self.stretch;
        if failed * 100 < records * FAILING {
            (self.has_worked, self.stretch, self.first) = (true, Tally::default(), None);
        } else if let Some(letter) = failures.min_by_key(|letter| (letter.id.position, letter.offset)) {
            let first = self
                .first
                .get_or_insert_with(|| format!("offset {} of {}: {}", letter.offset, letter.source, letter.reason));
            if records >= SAMPLE_LATER || (!self.has_worked && (report.finished || records >= SAMPLE_AT_FIRST)) {
                return Err(Error::BadInput { spout: self.spout.clone(), failed, records, first: first.clone() });
            }
        }
        Ok(())
    }
}
