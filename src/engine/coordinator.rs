//! The owner's loop: hands partitions to the workers, and commits the epochs that they close.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::archiver::{self, Archiver};
use super::commit::Committer;
use super::crew::{Assignment, Control, Crew, Epoch, Job, Pass, Summing};
use super::offline::Site;
use super::reading::Reading;
use super::spouts::Spouts;
use crate::error::Result;
use crate::ledger::{Head, Outputs};
use crate::plan::{Purpose, Uncached};
use crate::register::Certainty;
use crate::retry;
use crate::spout::Partition;
use crate::store::Manifest;
use crate::time::Frontier;

const SURVEY_EVERY: Duration = Duration::from_secs(1);
const TIDY_EVERY: Duration = Duration::from_millis(500);

/// Each spout's partitions.
type Survey = Vec<Vec<Partition>>;

pub(super) struct Coordinator<'r> {
    pub site: &'r Site<'r>,
    pub spouts: &'r Spouts,
    pub committer: &'r Committer<'r>,
    pub archiver: Option<Archiver<'r>>,
}

impl Coordinator<'_> {
    pub(super) async fn run(self, stop: &CancellationToken) -> Result<()> {
        let (Site { plan, settings, .. }, head) = (self.site, self.committer.ownership.head().await);
        let Some(survey) = stop.run_until_cancelled(self.spouts.survey(&head, settings.start)).await else {
            return Ok(());
        };
        let job = self.job(&head).await?;
        let mut reading = Reading::new(plan, settings, head);
        let assignments = self.discover(&mut reading, survey?).await?;

        let Crew { control, epochs } = &mut Crew::start(job, settings, assignments)?;
        let ((to_apply, decided), (to_discover, surveys)) = (mpsc::unbounded_channel(), mpsc::channel(1));
        let applied = CancellationToken::new();
        let apply = async { self.apply(control, decided).await.inspect(|()| applied.cancel()) };
        // These change the head, which must not be cut short, so each of them ends by itself.
        let work = async {
            let decide = self.decide(reading, control, epochs, surveys, to_apply);
            tokio::try_join!(
                decide,
                apply,
                until(&applied, || self.committer.tidy()),
                until(&applied, || self.upload())
            )
        };
        let heed_stop = async {
            stop.cancelled().await;
            control.stop();
            std::future::pending().await
        };
        tokio::select! {
            done = work => done.map(drop),
            failed = self.survey(to_discover) => failed,
            failed = self.follow_history(control) => failed,
            never = self.site.keep_folding() => never,
            never = heed_stop => never,
        }?;
        self.spouts.acknowledge(&self.committer.ownership.head().await, true).await;
        stop.run_until_cancelled(self.site.fold_piles()).await;
        Ok(())
    }

    async fn job(&self, head: &Head) -> Result<Job> {
        let mut stores = Vec::new();
        for (index, target) in self.committer.targets.iter().enumerate() {
            let written = retry::forever(|| target.store.written(target.table)).await?;
            let floor = self.history_floor(index).await?.unwrap_or_else(|| head.stores[&target.name].floor());
            let uncached = Uncached::online(written.batches.last().copied());
            stores.push(Some(Summing {
                purpose: Purpose::Online { floor },
                target: target.clone(),
                base: None,
                uncached,
            }));
        }
        Ok(Job {
            plan: self.site.plan.clone(),
            sources: self.spouts.sources(),
            stores,
            last_epoch: head.epoch,
            bounded: self.site.settings.until_end || self.spouts.are_finite(),
            pass: Pass::Online { archiving: self.archiver.is_some() },
        })
    }

    async fn decide(
        &self,
        mut reading: Reading<'_>,
        control: &Control,
        epochs: &mut mpsc::UnboundedReceiver<Result<Epoch>>,
        mut surveys: mpsc::Receiver<Survey>,
        to_apply: mpsc::UnboundedSender<(u64, Outputs)>,
    ) -> Result<()> {
        let Site { plan, metrics, .. } = self.site;
        loop {
            let epoch = tokio::select! {
                epoch = epochs.recv() => epoch,
                Some(survey) = surveys.recv() => {
                    control.assign(self.discover(&mut reading, survey).await?);
                    self.open_segment(false).await?;
                    continue;
                }
            };
            let Some(epoch) = epoch.transpose()? else { return self.open_segment(true).await.map(drop) };
            let advance = reading.take_in(&epoch.report)?;
            control.lead_to(reading.lead());
            if epoch.report.finished {
                control.stop();
            }
            let (counts, Epoch { number, cells, report, .. }) = (epoch.counts(), epoch);
            let named = plan.stores.iter().zip(cells).filter(|(_, cells)| !cells.is_empty());
            let outputs = Outputs {
                cells: named.map(|(store, cells)| (store.name.clone(), cells.into())).collect(),
                dead_letters: report.dead_letters,
                boundaries: report.boundaries,
                chunks: (self.open_segment(false).await?, report.chunks),
            };
            let change = |head: &mut Head| {
                reading.copy_to(head);
                archiver::note(head, number, &outputs.chunks.1);
            };
            let unapplied = self.committer.decide(number, &outputs, change).await?;
            let _ = to_apply.send((number, if unapplied { outputs } else { Outputs::default() }));
            metrics.count(counts, advance, reading.lag());
        }
    }

    async fn apply(&self, control: &Control, mut decided: mpsc::UnboundedReceiver<(u64, Outputs)>) -> Result<()> {
        while let Some((epoch, outputs)) = decided.recv().await {
            self.committer.apply(epoch, &outputs).await?;
            control.note_applied(epoch);
        }
        Ok(())
    }

    async fn survey(&self, to_discover: mpsc::Sender<Survey>) -> Result<()> {
        loop {
            tokio::time::sleep(SURVEY_EVERY).await;
            let head = self.committer.ownership.head().await;
            self.spouts.acknowledge(&head, false).await;
            let survey = self.spouts.survey(&head, self.site.settings.start).await?;
            // A run to the present end surveys only to notice input that is lost.
            if !self.site.settings.until_end {
                let _ = to_discover.send(survey).await;
            }
        }
    }

    async fn discover(&self, reading: &mut Reading<'_>, survey: Survey) -> Result<Vec<Assignment>> {
        let (assignments, ownership) = (reading.discover(survey), self.committer.ownership);
        // Where a partition begins is decided once, even if no record follows.
        if reading.is_wider_than(&ownership.head().await) {
            ownership.update(|head| reading.copy_to(head), None).await?;
        }
        self.site.metrics.set_lag(reading.lag());
        Ok(assignments)
    }

    async fn open_segment(&self, last: bool) -> Result<i64> {
        let Some(archiver) = &self.archiver else { return Ok(0) };
        archiver.seal_if_due(last).await
    }

    async fn upload(&self) -> Result<()> {
        let Some(archiver) = &self.archiver else { return Ok(()) };
        archiver.upload(self.committer.applied()).await
    }

    /// What file history has covered of a store, if it has one.
    async fn history_floor(&self, store: usize) -> Result<Option<Frontier>> {
        let (target, has_history) = (&self.committer.targets[store], self.site.plan.stores[store].schema.from_history);
        if !has_history {
            return Ok(None);
        }
        let manifest =
            retry::forever(|| Manifest::current(&*target.store, &target.name, Certainty::Acknowledged)).await?;
        Ok(Some(manifest.value.frontier()))
    }

    async fn follow_history(&self, control: &Control) -> Result<()> {
        loop {
            tokio::time::sleep(TIDY_EVERY).await;
            for store in 0..self.committer.targets.len() {
                self.history_floor(store).await?.into_iter().for_each(|floor| control.raise_floor(store, floor));
            }
        }
    }
}

/// Does a chore now and then, and a last time once `done` is cancelled.
async fn until<F: Future<Output = Result<()>>>(done: &CancellationToken, chore: impl Fn() -> F) -> Result<()> {
    loop {
        let last = tokio::time::timeout(TIDY_EVERY, done.cancelled()).await.is_ok();
        chore().await?;
        if last {
            return Ok(());
        }
    }
}
