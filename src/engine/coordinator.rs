//! The owner's loop: hands partitions to the workers, and commits the epochs that they close.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::commit::Committer;
use super::crew::{Assignment, Control, Crew, Epoch, Job, Progress};
use super::guard::Guard;
use super::spouts::Spouts;
use crate::error::Result;
use crate::ledger::{Head, Outputs, Position};
use crate::metrics::Metrics;
use crate::plan::Plan;
use crate::settings::Settings;
use crate::spout::Partition;
use crate::time::Time;

const SURVEY_EVERY: Duration = Duration::from_secs(1);
const TIDY_EVERY: Duration = Duration::from_millis(500);

pub(super) struct Coordinator<'r> {
    plan: &'r Plan,
    settings: &'r Settings,
    metrics: &'r Metrics,
    spouts: &'r Spouts,
    committer: &'r Committer<'r>,
}

/// What the coordinator knows of the input beyond the committed head.
struct Reading {
    /// The head as the next commit is to leave it, as far as input goes.
    head: Head,
    /// Whether each position that is being read has a backlog.
    behind: BTreeMap<usize, bool>,
    guards: Vec<Guard>,
}

impl<'r> Coordinator<'r> {
    pub(super) fn new(
        plan: &'r Plan,
        settings: &'r Settings,
        metrics: &'r Metrics,
        spouts: &'r Spouts,
        committer: &'r Committer<'r>,
    ) -> Self {
        Self { plan, settings, metrics, spouts, committer }
    }

    pub(super) async fn run(self, stop: &CancellationToken) -> Result<()> {
        let head = self.committer.ownership.head().await;
        let Some(survey) = stop.run_until_cancelled(self.spouts.survey(&head, self.settings.start)).await else {
            return Ok(());
        };
        let guards = self.plan.spouts.iter().map(|_| Guard::default()).collect();
        let mut reading = Reading { head, behind: BTreeMap::new(), guards };
        let assignments = self.discover(&mut reading, survey?).await?;

        let job = Job {
            plan: self.plan.clone(),
            spouts: self.spouts.clone(),
            state: self.committer.targets.clone(),
            written_through: reading.head.greatest_clock(),
            last_epoch: reading.head.epoch,
            bounded: self.settings.until_end || self.spouts.are_finite(),
        };
        let Crew { control, epochs } = &mut Crew::start(job, self.settings, assignments)?;
        let (to_apply, decided) = mpsc::unbounded_channel();
        let (to_discover, surveys) = mpsc::channel(1);
        let applied = CancellationToken::new();
        let apply = async { self.apply(control, decided).await.inspect(|()| applied.cancel()) };
        let work = async {
            tokio::try_join!(self.decide(reading, control, epochs, surveys, to_apply), apply, self.tidy(&applied))
        };
        let heed_stop = async {
            stop.cancelled().await;
            control.stop();
            std::future::pending().await
        };
        tokio::select! {
            done = work => done.map(drop),
            failed = self.survey(to_discover) => failed,
            never = heed_stop => never,
        }?;
        self.spouts.acknowledge(&self.committer.ownership.head().await, true).await;
        Ok(())
    }

    async fn decide(
        &self,
        mut reading: Reading,
        control: &Control,
        epochs: &mut mpsc::UnboundedReceiver<Result<Epoch>>,
        mut surveys: mpsc::Receiver<Vec<Vec<Partition>>>,
        to_apply: mpsc::UnboundedSender<(u64, Outputs)>,
    ) -> Result<()> {
        loop {
            let epoch = tokio::select! {
                epoch = epochs.recv() => epoch,
                Some(survey) = surveys.recv() => {
                    control.assign(self.discover(&mut reading, survey).await?);
                    continue;
                }
            };
            let Some(epoch) = epoch.transpose()? else { return Ok(()) };
            let advance = self.take_in(&mut reading, &epoch)?;
            control.lead_to(reading.lead());
            if epoch.report.finished {
                control.stop();
            }
            let Epoch { number, cells, cell_count, report } = epoch;
            let named = self.plan.stores.iter().zip(cells).filter(|(_, cells)| !cells.is_empty());
            let cells = named.map(|(store, cells)| (store.name.clone(), cells.into())).collect();
            let outputs = Outputs { cells, dead_letters: report.dead_letters, boundaries: report.boundaries };
            let outputs = self.committer.decide(number, outputs, |head| reading.copy_to(head)).await?;
            let _ = to_apply.send((number, outputs));

            self.metrics.records.add(report.tallies.iter().map(|tally| tally.records).sum());
            self.metrics.dead_letters.add(report.tallies.iter().map(|tally| tally.dead_letters).sum());
            self.metrics.cells.add(cell_count as u64);
            self.metrics.advance.add(advance);
            self.metrics.lag.set(reading.lag());
        }
    }

    async fn apply(&self, control: &Control, mut decided: mpsc::UnboundedReceiver<(u64, Outputs)>) -> Result<()> {
        while let Some((epoch, outputs)) = decided.recv().await {
            self.committer.apply(epoch, &outputs).await?;
            control.note_applied(epoch);
        }
        Ok(())
    }

    async fn survey(&self, to_discover: mpsc::Sender<Vec<Vec<Partition>>>) -> Result<()> {
        loop {
            tokio::time::sleep(SURVEY_EVERY).await;
            let head = self.committer.ownership.head().await;
            self.spouts.acknowledge(&head, false).await;
            let survey = self.spouts.survey(&head, self.settings.start).await?;
            // A run to the present end surveys only to notice input that is lost.
            if !self.settings.until_end {
                let _ = to_discover.send(survey).await;
            }
        }
    }

    /// Ends by itself once all is `applied`, since a change of the head must not be cut short.
    async fn tidy(&self, applied: &CancellationToken) -> Result<()> {
        loop {
            let last = tokio::time::timeout(TIDY_EVERY, applied.cancelled()).await.is_ok();
            self.committer.tidy().await?;
            if last {
                return Ok(());
            }
        }
    }

    /// Takes note of a survey, and returns the partitions that nobody is reading yet.
    async fn discover(&self, reading: &mut Reading, survey: Vec<Vec<Partition>>) -> Result<Vec<Assignment>> {
        let (Reading { head, behind, .. }, mut assignments) = (&mut *reading, Vec::new());
        let numbered = head.positions.iter().zip(0..);
        let mut numbers: BTreeMap<_, usize> = numbered
            .map(|(at, number)| ((at.spout.clone(), at.partition.source.clone(), at.partition.number), number))
            .collect();
        let known = (head.positions.len(), head.tallies.len());
        for (spout, (plan, partitions)) in self.plan.spouts.iter().zip(survey).enumerate() {
            head.tallies.entry(plan.name.clone()).or_default();
            for partition in partitions {
                let position = numbers
                    .remove(&(plan.name.clone(), partition.source.clone(), partition.number))
                    .unwrap_or_else(|| {
                        let (spout, first) = (plan.name.clone(), partition.offset);
                        head.positions.push(Position { spout, partition: partition.clone(), first, clock: Time::MIN });
                        head.positions.len() - 1
                    });
                head.positions[position].partition.end = partition.end;
                if let Entry::Vacant(unread) = behind.entry(position) {
                    unread.insert(true);
                    let until = self.settings.until_end.then(|| partition.end.unwrap_or(u64::MAX));
                    let clock = head.positions[position].clock;
                    assignments.push(Assignment { position, spout, partition, until, clock, floor: head.watermark });
                }
            }
        }
        // Where a partition begins is decided once, even if no record follows.
        if known != (head.positions.len(), head.tallies.len()) {
            self.committer.ownership.update(|head| reading.copy_to(head), None).await?;
        }
        self.metrics.lag.set(reading.lag());
        Ok(assignments)
    }

    /// Moves the positions past `epoch`, and returns by how many offsets.
    fn take_in(&self, reading: &mut Reading, Epoch { report, .. }: &Epoch) -> Result<u64> {
        let Reading { head, behind, guards } = reading;
        for ((spout, guard), tally) in self.plan.spouts.iter().zip(guards).zip(&report.tallies) {
            let past = head.tallies.entry(spout.name.clone()).or_default();
            if !self.settings.keep_going {
                let first =
                    report.dead_letters.iter().map(|(_, letter)| letter).find(|letter| letter.spout == spout.name);
                guard.check(*past, *tally, first, report.finished)?;
            }
            *past += *tally;
        }
        let mut advance = 0;
        for Progress { position, partition, clock, backlog } in &report.progress {
            let at = &mut head.positions[*position];
            advance += partition.offset.saturating_sub(at.partition.offset);
            at.partition =
                Partition { end: at.partition.end.map(|end| end.max(partition.offset)), ..partition.clone() };
            at.clock = *clock;
            behind.insert(*position, *backlog);
        }
        let least = behind.keys().map(|position| head.positions[*position].clock).min();
        head.watermark = head.watermark.max(least.unwrap_or(Time::MIN));
        Ok(advance)
    }
}

impl Reading {
    fn copy_to(&self, head: &mut Head) {
        head.positions.clone_from(&self.head.positions);
        head.tallies.clone_from(&self.head.tallies);
        head.watermark = self.head.watermark;
    }

    /// The clock that partitions without a backlog follow.
    fn lead(&self) -> Time {
        let behind = self.behind.iter().filter(|(_, behind)| **behind);
        behind
            .map(|(position, _)| self.head.positions[*position].clock)
            .min()
            .unwrap_or_else(|| self.head.greatest_clock())
    }

    fn lag(&self) -> u64 {
        self.behind.keys().filter_map(|position| self.head.positions[*position].partition.lag()).sum()
    }
}
