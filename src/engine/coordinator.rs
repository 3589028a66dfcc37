//! The owner's loop: hands partitions to the workers, and commits the epochs that they close.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::archiver::{self, Archiver};
use super::beams::Beams;
use super::commit::Committer;
use super::crew::{Assignment, Control, Crew, Epoch, Job, Order, Pass, Summing, Task};
use super::cuts::{self, Request, Scheduled};
use super::following::Following;
use super::reading::Reading;
use super::site::Site;
use super::spouts::Spouts;
use super::tables::Tables;
use crate::error::{Error, Result};
use crate::ledger::{Head, Outputs};
use crate::plan::follow::{Followed, News};
use crate::plan::{Purpose, Uncached};
use crate::register::{Certainty, Versioned};
use crate::retry;
use crate::spout::Partition;
use crate::time::Time;

const SURVEY_EVERY: Duration = Duration::from_secs(1);
const TEND_EVERY: Duration = Duration::from_secs(2);
const TIDY_EVERY: Duration = Duration::from_millis(500);

/// Each spout's partitions.
type Survey = Vec<Vec<Partition>>;

/// A committed epoch, what is left to apply of it, and the views that it fills.
type Decided = (u64, Outputs, Vec<usize>);

/// What the deciding loop hears from the others, and tells them.
struct Channels<'c> {
    epochs: &'c mut mpsc::UnboundedReceiver<Result<Epoch>>,
    surveys: mpsc::Receiver<Survey>,
    cuts: mpsc::Receiver<Versioned<Request>>,
    applied: watch::Receiver<u64>,
    to_apply: mpsc::UnboundedSender<Decided>,
}

pub(super) struct Coordinator<'r> {
    pub site: &'r Site<'r>,
    pub spouts: &'r Spouts,
    pub tables: &'r Tables,
    pub beams: &'r Beams,
    pub committer: &'r Committer<'r>,
    pub archiver: Option<Archiver<'r>>,
}

impl Coordinator<'_> {
    pub(super) async fn run(self, stop: &CancellationToken) -> Result<()> {
        let (Site { plan, settings, .. }, head) = (self.site, self.committer.ownership.head().await);
        let Some(survey) = stop.run_until_cancelled(self.spouts.survey(self.site, &head)).await else {
            return Ok(());
        };
        let job = self.job(&head).await?;
        let mut reading = Reading::new(plan, settings, head);
        self.spouts.losses().for_each(|(spout, lost)| reading.note_loss(spout, lost));
        let assignments = self.discover(&mut reading, survey?).await?;
        self.site.drop_closings(self.committer.ownership).await?;

        let following = plan
            .has_followers()
            .then(|| Following::start(self.site, &job.outside, job.task.beams.clone()))
            .transpose()?;
        let (to_decide, last_applied) = watch::channel(job.task.last_epoch);
        let Some(crew) = stop.run_until_cancelled(self.site.start(job, assignments)).await else { return Ok(()) };
        let Crew { control, epochs, .. } = &mut crew?;
        let ((to_apply, decided), (to_discover, surveys)) = (mpsc::unbounded_channel(), mpsc::channel(1));
        let ((to_cut, cuts), applied) = (mpsc::channel(1), CancellationToken::new());
        let apply = async { self.apply(control, decided, to_decide).await.inspect(|()| applied.cancel()) };
        // These change the head, which must not be cut short, so each of them ends by itself.
        let work = async {
            let channels = Channels { epochs, surveys, cuts, applied: last_applied, to_apply };
            let decide = self.decide(reading, control, following.as_ref(), channels);
            tokio::try_join!(
                decide,
                apply,
                until(&applied, || self.committer.tidy()),
                until(&applied, || self.upload(stop))
            )
        };
        let heed_stop = async {
            stop.cancelled().await;
            control.order(Order::Stop);
            std::future::pending().await
        };
        tokio::select! {
            done = work => done.map(drop),
            failed = self.survey(to_discover) => failed,
            failed = self.watch_manifests(control) => failed,
            failed = self.await_cut_requests(to_cut) => failed,
            failed = self.tend() => failed,
            failure = self.tables.failure() => Err(failure),
            never = self.site.keep_folding() => never,
            never = heed_stop => never,
        }?;
        self.spouts.acknowledge(&self.committer.ownership.head().await, true).await;
        stop.run_until_cancelled(self.site.fold_piles()).await;
        match stop.run_until_cancelled(self.beams.close(true)).await {
            Some(drained) => drained,
            None => self.beams.close(false).await,
        }
    }

    async fn job(&self, head: &Head) -> Result<Job> {
        let mut stores = Vec::new();
        for (index, target) in self.committer.applier.targets.iter().enumerate() {
            let written = retry::forever(|| target.store.written(target.table)).await?;
            let floor = match self.site.plan.stores[index].schema.from_history {
                true => self.site.manifest(index, Certainty::Acknowledged).await?.frontier(),
                false => head.stores[&target.name].floor(),
            };
            let uncached = Uncached::online(written.batches.last().copied());
            stores.push(Some(Summing {
                purpose: Purpose::Online { floor },
                table: target.table,
                base: None,
                uncached,
            }));
        }
        let settings = self.site.settings;
        let task = Task {
            stores,
            beams: self.beams.active(),
            last_epoch: head.epoch,
            bounded: settings.until_end || self.spouts.are_finite(),
            pass: Pass::Online { archiving: self.archiver.is_some() },
            workers: settings.workers.get(),
            epoch: settings.epoch,
        };
        self.site.job(task, self.spouts.sources(self.site), self.tables).await
    }

    async fn decide(
        &self,
        mut reading: Reading<'_>,
        control: &Control,
        following: Option<&Following>,
        Channels { epochs, mut surveys, mut cuts, mut applied, to_apply }: Channels<'_>,
    ) -> Result<()> {
        let (Site { plan, metrics, .. }, mut cut) = (self.site, None::<Scheduled>);
        loop {
            let epoch = tokio::select! {
                epoch = epochs.recv() => epoch,
                Some(request) = cuts.recv(), if cut.is_none() => {
                    cut = Some(self.schedule_cut(control, request).await);
                    continue;
                }
                Some(survey) = surveys.recv() => {
                    control.assign(self.discover(&mut reading, survey).await?);
                    self.open_segment(false).await?;
                    continue;
                }
            };
            let Some(mut epoch) = epoch.transpose()? else { return self.open_segment(true).await.map(drop) };
            let onsets = self.beams.onsets(plan, &epoch.report.messages, epoch.number, reading.head())?;
            let (before, advance) = (reading.head().watermark, reading.take_in(&epoch.report)?);
            control.order(Order::Clocks(reading.least_clocks(), reading.lead()));
            control.pace(&epoch);
            let mut followed = Followed::default();
            if let Some(following) = following {
                applied.wait_for(|applied| applied + 1 == epoch.number).await.map_err(Error::worker)?;
                followed = self.follow(following, &mut epoch, (before, reading.head().watermark)).await?;
            }
            // A run to the end lets its watermark catch up, so that it announces all that it can.
            let lags =
                epoch.report.finished && !followed.closing.is_empty() && reading.least_clocks().0[0].0 < reading.lead();
            if followed.backlog || lags {
                control.hurry();
            } else if epoch.report.finished {
                control.order(Order::Stop);
            }
            epoch.add_to(plan, &mut metrics.detail.lock());
            let (counts, Epoch { number, cells, report, .. }) = (epoch.counts(), epoch);
            let mut outputs = Outputs {
                cells: by_name(plan.stores.iter().map(|store| &store.name), cells),
                messages: by_name(plan.beams.iter().map(|beam| &beam.name), report.messages),
                follows: Default::default(),
                onsets,
                dead_letters: report.dead_letters,
                boundaries: report.boundaries,
                chunks: (self.open_segment(false).await?, report.chunks),
            };
            let change = |head: &mut Head, outputs: &Outputs| {
                reading.copy_to(head);
                head.closing = followed.closing;
                cut.take_if(|cut| cut.epoch == number).inspect(|cut| cut.note(head));
                archiver::note(head, number, &outputs.chunks.1);
            };
            let began = Instant::now();
            let unapplied = self.committer.decide(number, &mut outputs, change).await?;
            let _ = to_apply.send((number, if unapplied { outputs } else { Outputs::default() }, followed.filled));
            metrics.count(counts, advance, reading.lag());
            let (detail, head) = (&mut *metrics.detail.lock(), reading.head());
            (detail.epoch, detail.watermark) = (number, Some(head.watermark).filter(|time| *time != Time::MIN));
            detail.counters.clone_from(&head.counters);
            detail.commits.add(began.elapsed());
        }
    }

    /// Adds what followers make of `epoch` to it.
    async fn follow(&self, following: &Following, epoch: &mut Epoch, watermarks: (Time, Time)) -> Result<Followed> {
        let (deltas, closing) =
            (std::mem::take(&mut epoch.report.deltas), self.committer.ownership.head().await.closing);
        let mut followed =
            following.step(News { epoch: epoch.number, deltas, watermarks: Some(watermarks), closing }).await?;
        followed.cells.drain(..).for_each(|(view, cells)| epoch.cells[view].push(cells));
        for (all, more) in epoch.report.messages.iter_mut().zip(followed.messages.drain(..)) {
            all.extend((!more.is_empty()).then_some(more));
        }
        Ok(followed)
    }

    async fn apply(
        &self,
        control: &Control,
        mut decided: mpsc::UnboundedReceiver<Decided>,
        applied: watch::Sender<u64>,
    ) -> Result<()> {
        while let Some((epoch, outputs, filled)) = decided.recv().await {
            let began = Instant::now();
            self.committer.apply(epoch, &outputs).await?;
            self.site.metrics.detail.lock().applies.add(began.elapsed());
            self.site.open_views(&filled).await?;
            control.order(Order::Applied(epoch));
            applied.send_replace(epoch);
        }
        Ok(())
    }

    async fn survey(&self, to_discover: mpsc::Sender<Survey>) -> Result<()> {
        loop {
            tokio::time::sleep(SURVEY_EVERY).await;
            let head = self.committer.ownership.head().await;
            self.spouts.acknowledge(&head, false).await;
            let survey = self.spouts.survey(self.site, &head).await?;
            // A run to the present end surveys only to notice input that is lost.
            if !self.site.settings.until_end {
                let _ = to_discover.send(survey).await;
            }
        }
    }

    async fn discover(&self, reading: &mut Reading<'_>, survey: Survey) -> Result<Vec<Assignment>> {
        let (assignments, ownership) = (reading.discover(survey)?, self.committer.ownership);
        // Where a partition begins is decided once, even if no record follows.
        if reading.is_wider_than(&ownership.head().await) {
            ownership.update(|head| reading.copy_to(head), None).await?;
        }
        self.site.metrics.set_lag(reading.lag());
        Ok(assignments)
    }

    async fn tend(&self) -> Result<()> {
        loop {
            tokio::time::sleep(TEND_EVERY).await;
            self.committer.check_stores().await?;
            self.beams.tend().await?;
        }
    }

    async fn open_segment(&self, last: bool) -> Result<i64> {
        let Some(archiver) = &self.archiver else { return Ok(0) };
        archiver.seal_if_due(last).await
    }

    async fn upload(&self, stop: &CancellationToken) -> Result<()> {
        let Some(archiver) = &self.archiver else { return Ok(()) };
        archiver.upload(self.committer.applied(), stop).await
    }

    /// Notices what offline runs publish: file history raises a floor, and new totals outdate a view.
    async fn watch_manifests(&self, control: &Control) -> Result<()> {
        let plan = self.site.plan;
        let (mut floors, mut lineages) = (vec![None; plan.stores.len()], vec![None; plan.stores.len()]);
        loop {
            for store in (0..plan.stores.len()).filter(|it| plan.stores[*it].schema.from_history || plan.is_viewed(*it))
            {
                let manifest = self.site.manifest(store, Certainty::Acknowledged).await?;
                let (floor, lineage) = (manifest.frontier(), manifest.lineage());
                if manifest.schema.from_history && floors[store].replace(floor) != Some(floor) {
                    control.raise_floors([(store, floor)]);
                }
                if plan.is_viewed(store) && lineages[store].replace(lineage) != Some(lineage) {
                    control.hurry();
                }
            }
            tokio::time::sleep(TIDY_EVERY).await;
        }
    }

    async fn await_cut_requests(&self, to_cut: mpsc::Sender<Versioned<Request>>) -> Result<()> {
        let mut last = self.committer.ownership.head().await.cut_request;
        loop {
            tokio::time::sleep(TIDY_EVERY).await;
            let request = Request::read(&**self.site.ledger()).await?;
            if request.version > last {
                last = request.version;
                let _ = to_cut.send(request).await;
            }
        }
    }

    async fn schedule_cut(&self, control: &Control, request: Versioned<Request>) -> Scheduled {
        let (plan, head) = (self.site.plan, self.committer.ownership.head().await);
        let (mut floors, mut stores) = (Vec::new(), Vec::new());
        for (name, published) in request.value.0 {
            let Some((store, floor)) =
                plan.store(&name).ok().and_then(|store| Some((store, cuts::next_floor(&head, &plan.stores[store])?)))
            else {
                continue;
            };
            floors.push((store, floor));
            stores.push((name, floor, published));
        }
        Scheduled { request: request.version, epoch: control.raise_floors(floors), stores }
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

/// The parts that each store or beam got, for those that got any.
fn by_name<'n, T>(names: impl Iterator<Item = &'n String>, parts: Vec<Vec<T>>) -> Vec<(String, Arc<[T]>)> {
    names.zip(parts).filter(|(_, parts)| !parts.is_empty()).map(|(name, parts)| (name.clone(), parts.into())).collect()
}
