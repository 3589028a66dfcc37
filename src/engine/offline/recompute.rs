//! Runs the topology over bounded input.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Site;
use super::attempt::Attempt;
use crate::engine::crew::{Assignment, Crew, Epoch, Job, OpenReader, Pass, Progress, Summing};
use crate::engine::guard::Guards;
use crate::engine::stores::Target;
use crate::engine::tables::Tables;
use crate::error::Result;
use crate::ledger::DeadLetter;
use crate::plan::{Purpose, Uncached};
use crate::time::{BatchId, Batcher, Time};

/// What a pass reads. An assignment's position is its own place in the list.
pub(super) struct Input {
    pub sources: Vec<OpenReader>,
    pub assignments: Vec<Assignment>,
    /// For file history, the store's batcher and the event times that count.
    pub history: Option<(Batcher, std::ops::Range<Time>)>,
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
    let times = input.history.clone().map(|(_, times)| times);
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
    let is_new = &is_new;
    let keep = |Epoch { mut cells, mut report, .. }: Epoch| async move {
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
        futures::future::try_join_all(writes).await.map(drop)
    };
    pass(site, input, stores, vec![false; site.plan.beams.len()], keep).await
}

/// Reads `input` for the given stores and beams, and hands `keep` each epoch.
pub(super) async fn pass<F: Future<Output = Result<()>>>(
    site: &Site<'_>,
    Input { sources, assignments, history }: Input,
    stores: Vec<Option<Summing>>,
    beams: Vec<bool>,
    keep: impl Fn(Epoch) -> F,
) -> Result<Read> {
    let (plan, pass) = (site.plan, Pass::Offline { batcher: history.map(|(batcher, _)| batcher) });
    let summed = || plan.stores.iter().zip(&stores).filter(|(_, summing)| summing.is_some()).map(|(store, _)| store);
    summed().try_for_each(|store| store.check_order(assignments.len(), "use --fold"))?;
    let written = plan.beams.iter().zip(&beams).filter(|(_, active)| **active).flat_map(|(beam, _)| &beam.lookups);
    let used: Vec<usize> = summed().flat_map(|store| &store.lookups).chain(written).copied().collect();
    let unused: Vec<usize> = (0..plan.lookups.len()).filter(|lookup| !used.contains(lookup)).collect();
    let scratch =
        plan.looked_up(&used).filter_map(|store| Some((store, stores[store].as_ref()?.target.clone()))).collect();
    let tables = Tables::load(plan, site.settings, &unused, false).await?;
    let outside = site.outside(Some(&tables), unused, scratch).await?;
    let job = Job { plan: plan.clone(), outside, sources, stores, beams, last_epoch: 0, bounded: true, pass };
    let mut offsets: Vec<u64> = assignments.iter().map(|it| it.partition.offset).collect();
    let left = |it: &Assignment| it.until.filter(|until| *until != u64::MAX).map(|until| until - it.partition.offset);
    let mut lag: Option<u64> = assignments.iter().map(left).sum();
    site.metrics.set_lag(lag);
    let (mut read, mut guards) = (Read::default(), Guards::new(site.plan, site.settings, &BTreeMap::new()));
    let Crew { control, epochs } = &mut Crew::start(job, site.settings, assignments)?;
    while let Some(mut epoch) = epochs.recv().await.transpose()? {
        guards.check(&epoch.report)?;
        if epoch.report.finished {
            control.stop();
        }
        let (number, counts, mut advance) = (epoch.number, epoch.counts(), 0);
        for progress in epoch.report.progress.drain(..) {
            advance += progress.partition.offset
                - std::mem::replace(&mut offsets[progress.position], progress.partition.offset);
            read.progress.insert(progress.position, progress);
        }
        read.batches.append(&mut epoch.report.batches);
        keep(epoch).await?;
        control.note_applied(number);
        lag = lag.map(|lag| lag.saturating_sub(advance));
        site.metrics.count(counts, advance, lag);
    }
    Ok(read)
}
