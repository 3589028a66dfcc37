//! Runs the topology over bounded input.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::TryStreamExt;

use super::Site;
use super::attempt::Attempt;
use crate::engine::crew::{Assignment, Crew, Epoch, Order, Pass, Progress, Source, Summing, Task};
use crate::engine::guard::Guards;

use crate::engine::tables::Tables;
use crate::error::Result;
use crate::ledger::{DeadLetter, Digest, Forgotten};
use crate::plan::{Purpose, Uncached};
use crate::retry;
use crate::time::{BatchId, Batcher, Time};

/// What a pass reads. An assignment's position is its own place in the list.
pub(super) struct Input {
    pub sources: Vec<Source>,
    pub assignments: Vec<Assignment>,
    /// By assignment, its partition's number in the head. File history has none.
    pub positions: Vec<usize>,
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
    let mut stores = vec![None; site.plan.stores.len()];
    for attempt in attempts {
        stores[attempt.range.store] = Some(Summing {
            purpose: Purpose::Snapshot { times: times.clone(), forgotten: forgotten(attempt, &input.positions).await? },
            table: attempt.table,
            base: attempt.inherited.as_ref().map(|snapshot| snapshot.base),
            uncached: Uncached::totals(attempt.inherited.as_ref().map(|snapshot| snapshot.last_window)),
        });
    }
    let is_new = &is_new;
    let keep = |Epoch { mut cells, mut report, .. }: Epoch| async move {
        report.dead_letters.retain(is_new);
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

/// For each key that a rebuild is to leave out, the offset of each assignment from which it counts again.
async fn forgotten(attempt: &Attempt<'_>, positions: &[usize]) -> Result<BTreeMap<Digest, Vec<u64>>> {
    let (mut keys, online) = (BTreeMap::new(), attempt.range.manifest.online);
    if attempt.inherited.is_none() {
        let all: Vec<Forgotten> =
            retry::forever(|| Forgotten::read(Arc::clone(attempt.site.ledger()), online).try_collect()).await?;
        for Forgotten { key, marks } in all {
            for (from, position) in
                keys.entry(key).or_insert_with(|| vec![0; positions.len()]).iter_mut().zip(positions)
            {
                *from = marks.get(*position).map_or(0, |mark| mark.offset).max(*from);
            }
        }
    }
    Ok(keys)
}

/// Reads `input` for the given stores and beams, and hands `keep` each epoch.
pub(super) async fn pass<F: Future<Output = Result<()>>>(
    site: &Site<'_>,
    Input { sources, assignments, history, .. }: Input,
    stores: Vec<Option<Summing>>,
    beams: Vec<bool>,
    keep: impl Fn(Epoch) -> F,
) -> Result<Read> {
    let (plan, pass) = (site.plan, Pass::Offline { batcher: history.map(|(batcher, _)| batcher) });
    let mut summed = plan.stores.iter().zip(&stores).filter(|(_, summing)| summing.is_some());
    summed.try_for_each(|(store, _)| store.check_order(assignments.len(), "use --fold"))?;
    let (workers, epoch) = (site.settings.workers.get(), site.settings.epoch);
    let task = Task { stores, beams, last_epoch: 0, bounded: true, pass, workers, epoch };
    let tables = Tables::load(plan, site.settings, &task.idle(plan).lookups, false).await?;
    let job = site.job(task, sources, &tables).await?;
    let mut offsets: Vec<u64> = assignments.iter().map(|it| it.partition.offset).collect();
    let left = |it: &Assignment| it.until.filter(|until| *until != u64::MAX).map(|until| until - it.partition.offset);
    let mut lag: Option<u64> = assignments.iter().map(left).sum();
    site.metrics.set_lag(lag);
    let (mut read, mut guards) = (Read::default(), Guards::new(site.plan, site.settings, &BTreeMap::new()));
    let Crew { control, epochs, .. } = &mut site.start(job, assignments).await?;
    while let Some(mut epoch) = epochs.recv().await.transpose()? {
        guards.check(&epoch.report)?;
        if epoch.report.finished {
            control.order(Order::Stop);
        }
        let (number, counts, mut advance) = (epoch.number, epoch.counts(), 0);
        for progress in epoch.report.progress.drain(..) {
            advance += progress.partition.offset
                - std::mem::replace(&mut offsets[progress.position], progress.partition.offset);
            read.progress.insert(progress.position, progress);
        }
        read.batches.append(&mut epoch.report.batches);
        keep(epoch).await?;
        control.order(Order::Applied(number));
        lag = lag.map(|lag| lag.saturating_sub(advance));
        site.metrics.count(counts, advance, lag);
    }
    Ok(read)
}
