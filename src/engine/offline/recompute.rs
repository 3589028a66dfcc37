//! Runs the topology over bounded input, into attempts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Site;
use super::attempt::Attempt;
use crate::engine::crew::{Assignment, Crew, Epoch, Job, OpenReader, Pass, Progress, Summing};
use crate::engine::guard::Guards;
use crate::engine::stores::Target;
use crate::error::Result;
use crate::ledger::DeadLetter;
use crate::plan::{Purpose, Uncached};
use crate::time::{BatchId, Time};

/// What a pass reads. An assignment's position is its own place in the list.
pub(super) struct Input {
    pub sources: Vec<OpenReader>,
    pub assignments: Vec<Assignment>,
    /// For file history, the event times that count.
    pub times: Option<std::ops::Range<Time>>,
}

/// What a pass has read.
#[derive(Default)]
pub(super) struct Read {
    /// By assignment.
    pub progress: BTreeMap<usize, Progress>,
    /// For file history, the batches that had events.
    pub batches: BTreeSet<BatchId>,
}

/// `is_new` says which dead letters the attempts are to keep.
pub(super) async fn run(
    site: &Site<'_>,
    attempts: &[Attempt<'_>],
    input: Input,
    is_new: impl Fn(&DeadLetter) -> bool,
) -> Result<Read> {
    let Input { sources, assignments, times } = input;
    let summing = |attempt: &Attempt<'_>| Summing {
        purpose: Purpose::Snapshot { times: times.clone() },
        target: Target {
            name: attempt.plan().name.clone(),
            store: Arc::clone(&site.stores.places[attempt.range.store].1),
            table: attempt.table,
        },
        base: attempt.inherited.as_ref().map(|snapshot| snapshot.base),
        uncached: Uncached::totals(attempt.inherited.as_ref().map(|snapshot| snapshot.last_window)),
    };
    let stores = (0..site.plan.stores.len())
        .map(|store| attempts.iter().find(|it| it.range.store == store).map(summing))
        .collect();
    let batcher = attempts.first().filter(|_| times.is_some()).map(|attempt| attempt.plan().schema.batcher.clone());
    let job =
        Job { plan: site.plan.clone(), sources, stores, last_epoch: 0, bounded: true, pass: Pass::Offline { batcher } };

    let mut offsets: Vec<u64> = assignments.iter().map(|it| it.partition.offset).collect();
    let left = |it: &Assignment| it.until.filter(|until| *until != u64::MAX).map(|until| until - it.partition.offset);
    let mut lag: Option<u64> = assignments.iter().map(left).sum();
    site.metrics.set_lag(lag);
    let (mut read, mut guards) = (Read::default(), Guards::new(site.plan, site.settings, &BTreeMap::new()));
    let Crew { control, epochs } = &mut Crew::start(job, site.settings, assignments)?;
    while let Some(epoch) = epochs.recv().await.transpose()? {
        guards.check(&epoch.report)?;
        let (counts, Epoch { number, mut cells, mut report, .. }) = (epoch.counts(), epoch);
        if report.finished {
            control.stop();
        }
        report.dead_letters.retain(|(_, letter)| is_new(letter));
        let mut writes = Vec::new();
        for attempt in attempts {
            let (totals, letters) = (std::mem::take(&mut cells[attempt.range.store]), &report.dead_letters);
            writes.push(async move {
                if !letters.is_empty() {
                    attempt.keep_letters(letters).await?;
                }
                if totals.is_empty() { Ok(()) } else { attempt.write(totals.into()).await }
            });
        }
        futures::future::try_join_all(writes).await?;
        control.note_applied(number);

        let mut advance = 0;
        for progress in report.progress {
            advance += progress.partition.offset
                - std::mem::replace(&mut offsets[progress.position], progress.partition.offset);
            read.progress.insert(progress.position, progress);
        }
        read.batches.extend(report.batches);
        lag = lag.map(|lag| lag.saturating_sub(advance));
        site.metrics.count(counts, advance, lag);
    }
    Ok(read)
}
