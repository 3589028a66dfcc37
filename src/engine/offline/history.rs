//! File history: the user's own log files are the authority for the batches that they cover.

use std::collections::HashSet;
use std::sync::Arc;

use futures::TryStreamExt;

use super::attempt::Attempt;
use super::recompute::{self, Input};
use super::{Offline, Site};
use crate::engine::crew::{Assignment, Reach};
use crate::engine::spouts;
use crate::error::{Error, Result};
use crate::ledger::{DeadLetter, Letters};
use crate::spout::Start;
use crate::time::{BatchId, Frontier, Time};

pub(super) async fn recompute(site: &Site<'_>, attempts: &[Attempt<'_>], request: &Offline) -> Result<()> {
    let Some(attempt) = attempts.first() else { return Ok(()) };
    let (plan, range) = (attempt.plan(), &attempt.range);
    let batcher = &plan.schema.batcher;
    let history = Some((batcher.clone(), batcher.start_of(range.from.0)..batcher.start_of(range.to.0)));
    let mut input = Input { sources: Vec::new(), assignments: Vec::new(), history };
    for (source, name) in plan.spouts.iter().enumerate() {
        if request.history.get(name).is_none() {
            return Err(Error::Usage(format!("store `{}` also needs --history {name}=PATH", plan.name)));
        }
        let (spout, files) =
            (site.plan.spout(name)?, spouts::open(site.plan, name, site.settings, &request.history, true).await?);
        for partition in spouts::survey(&files, Vec::new(), Start::Earliest).await? {
            let (position, until, clock) =
                (input.assignments.len(), Some(partition.end.unwrap_or(u64::MAX)), Time::MIN);
            input.assignments.push(Assignment {
                position,
                spout,
                source,
                partition,
                committed: 0,
                records: 0,
                until,
                clock,
                floor: clock,
                skip: Vec::new(),
            });
        }
        input.sources.push(spouts::source(&files, Reach::Leader));
    }

    // A line that has no time is met again by every run over its file.
    let place_of = |letter: &DeadLetter| (letter.source.clone(), letter.offset);
    let mut known = HashSet::new();
    for id in attempt.inherited.iter().flat_map(|snapshot| snapshot.letters.clone()).collect::<Vec<_>>() {
        let letters = Letters::Offline(id).read(Arc::clone(site.ledger()), 0);
        known.extend(letters.map_ok(|letter| (letter.source, letter.offset)).try_collect::<Vec<_>>().await?);
    }
    let mut seen = recompute::run(site, attempts, input, |letter| !known.contains(&place_of(letter))).await?.batches;

    seen.retain(|batch| !range.from.covers(*batch) && range.to.covers(*batch));
    let known = |attempt: &Attempt<'_>| {
        [attempt.range.manifest.snapshot.as_ref().and_then(|it| it.first), attempt.range.batches.first().copied()]
    };
    let earliest = attempts
        .iter()
        .flat_map(known)
        .chain([seen.first().copied()])
        .flatten()
        .min()
        .unwrap_or(BatchId(range.to.0.0 - 1));
    attempts.iter().for_each(|attempt| _ = attempt.first.set(earliest));
    let first = if range.from == Frontier::START { earliest.0 } else { range.from.0.0 };
    match (first..range.to.0.0).map(BatchId).find(|batch| !request.allow_gaps && !seen.contains(batch)) {
        None => Ok(()),
        Some(gap) => {
            let span = batcher.span_of(gap);
            Err(Error::InputLost(format!(
                "the history has no event from {} to {}; add the missing files, or pass --allow-gaps if there were none",
                span.start, span.end
            )))
        }
    }
}
