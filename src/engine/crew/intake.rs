//! One worker's reading: its readers, its operators, and what the open epoch has gathered.

use std::sync::Arc;
use std::task::Waker;

use super::loans::Copies;
use super::parked::Parked;
use super::track::Track;
use super::worker::Shared;
use super::{Assignment, Job, Pass, Report};
use crate::error::Result;
use crate::ledger::{DeadLetter, Tally};
use crate::plan::{Pipeline, Purpose};
use crate::spout::{Pace, Partition, Reader, Record};
use crate::time::Time;

/// A poll of fewer records shows that there is no backlog worth lending.
const WORTH_LENDING: usize = 64;

struct Source {
    /// Its place among the job's sources, and its spout's in the plan.
    id: (usize, usize),
    reader: Box<dyn Reader>,
    /// By the reader's slots.
    tracks: Vec<Track>,
    /// How many records its last poll gave.
    last_poll: usize,
    /// The raw bytes in its tracks' open chunks.
    recorded: usize,
}

pub(super) struct Intake<'j> {
    shared: &'j Shared,
    job: &'j Job,
    waker: Waker,
    sources: Vec<Source>,
    pub pipeline: Pipeline,

    report: Report,
    /// The memory that is held by partial sums and open chunks, and by the report.
    open_bytes: usize,
    report_bytes: usize,
    any_succeeded: bool,
    /// Whether its own readers had nothing at the last poll.
    is_idle: bool,
}

impl<'j> Intake<'j> {
    pub(super) fn new(shared: &'j Shared) -> Self {
        let job = &shared.job;
        let mut pipeline = Pipeline::new(&job.plan, &job.outside);
        pipeline.replaying = matches!(job.task.pass, Pass::Offline { .. });
        for (store, summing) in job.task.stores.iter().enumerate() {
            pipeline.set_purpose(store, summing.as_ref().map_or(Purpose::NONE, |summing| summing.purpose.clone()));
        }
        job.task.beams.iter().enumerate().for_each(|(beam, active)| pipeline.set_active(beam, *active));
        Self {
            shared,
            job,
            waker: shared.control.enlist(),
            sources: Vec::new(),
            pipeline,
            report: Report::new(&job.plan),
            open_bytes: 0,
            report_bytes: 0,
            any_succeeded: false,
            is_idle: false,
        }
    }

    pub(super) fn assign(&mut self, assignment: Assignment) -> Result<()> {
        let id = (assignment.source, assignment.spout);
        let source = match self.sources.iter().position(|source| source.id == id) {
            Some(index) => &mut self.sources[index],
            None => {
                let reader = (self.job.sources[assignment.source].open)(self.waker.clone())?;
                self.sources.push_mut(Source { id, reader, tracks: Vec::new(), last_poll: 0, recorded: 0 })
            }
        };
        source.reader.assign(assignment.partition.clone(), assignment.until)?;
        source.tracks.push(Track::new(assignment, self.job, &mut self.report));
        Ok(())
    }

    /// Runs a few records of each source through the operators, or else a loan. Returns whether more may be waiting.
    pub(super) fn poll(&mut self, epoch: u64) -> Result<bool> {
        let (loans, mut busy, mut has_lent) = (&self.shared.loans, false, false);
        for index in 0..self.sources.len() {
            let Source { reader, last_poll, tracks, .. } = &self.sources[index];
            if *last_poll >= WORTH_LENDING && reader.can_be_shared() && loans.are_wanted() {
                self.lend(index, epoch)?;
                has_lent = true;
                continue;
            }
            if tracks.iter().any(Track::has_lent) {
                self.recall_loans(epoch)?;
            }
            busy |= self.read(index)?;
        }
        if self.is_idle == (busy || has_lent) {
            self.is_idle = !self.is_idle;
            loans.note_idle(self.is_idle);
        }
        Ok(busy || self.run_loan(epoch)? || has_lent)
    }

    fn read(&mut self, index: usize) -> Result<bool> {
        let (job, clocks, pipeline, report) =
            (self.job, self.shared.control.clocks(), &mut self.pipeline, &mut self.report);
        let Source { id: (_, spout), reader, tracks, last_poll, recorded } = &mut self.sources[index];
        let (spout, before) = (*spout, (report.dead_letters.len(), report.chunks.len()));
        let (mut tried, mut parked) = (0, Vec::new());
        pipeline.tick();
        let busy = reader.poll(&mut |record| match pipeline.context().missed {
            true => parked.push(Parked::copy(record)),
            false => tried += usize::from(tracks[record.slot].take(&record, &clocks, pipeline, job, report)),
        })?;
        if !parked.is_empty() {
            pipeline.scout(spout, parked.iter().map(Parked::record))?;
        }
        for record in parked.iter().map(Parked::record) {
            tried += usize::from(tracks[record.slot].take(&record, &clocks, pipeline, job, report));
        }
        if let Pass::Online { archiving: true } = job.task.pass {
            let pack = |(slot, track): (usize, &mut Track)| track.pack(reader.position(slot).0, report);
            *recorded = tracks.iter_mut().enumerate().map(pack).sum::<Result<_>>()?;
        }
        *last_poll = tried;
        self.end_poll(spout, tried as u64, before).map(|()| busy)
    }

    /// Combines what a poll has staged, and takes stock. `before` it, the report had so many dead letters and chunks.
    fn end_poll(&mut self, spout: usize, records: u64, before: (usize, usize)) -> Result<()> {
        let (letters, chunks) = (&self.report.dead_letters[before.0..], &self.report.chunks[before.1..]);
        let letter_bytes = |letter: &DeadLetter| size_of::<DeadLetter>() + letter.reason.len() + letter.payload.len();
        self.report_bytes += letters.iter().map(letter_bytes).sum::<usize>();
        self.report_bytes += chunks.iter().map(|chunk| chunk.records.len()).sum::<usize>();
        let dead_letters = letters.len() as u64;
        self.report.tallies[spout] += Tally { records, dead_letters };
        self.any_succeeded |= records > dead_letters;
        self.open_bytes = self.pipeline.combine()? + self.sources.iter().map(|source| source.recorded).sum::<usize>();
        Ok(())
    }

    /// Reads ahead for the workers that are idle.
    fn lend(&mut self, index: usize, epoch: u64) -> Result<()> {
        let (Source { reader, tracks, last_poll, .. }, loans) = (&mut self.sources[index], &self.shared.loans);
        for _ in 0..loans.room() {
            if *last_poll < WORTH_LENDING {
                break;
            }
            let mut copies = Copies::default();
            reader.poll(&mut |record| copies.push(record))?;
            *last_poll = copies.iter().len();
            let Some(Record { slot, offset: last, .. }) = copies.iter().next_back() else { break };
            loans.offer(tracks[slot].lend(copies, last, epoch));
            self.shared.control.wake();
        }
        Ok(())
    }

    /// Runs the oldest loan of `epoch`, and returns whether there was one.
    fn run_loan(&mut self, epoch: u64) -> Result<bool> {
        let Some(mut loan) = self.shared.loans.take(epoch) else { return Ok(false) };
        let (clocks, before) =
            (self.shared.control.clocks(), (self.report.dead_letters.len(), self.report.chunks.len()));
        self.pipeline.tick();
        self.pipeline.baton = Some(Arc::clone(&loan.before));
        let tried = Track::run_loan(&mut loan, &clocks, &mut self.pipeline, self.job, &mut self.report);
        self.end_poll(loan.track.spout(), tried, before)?;
        self.pipeline.baton = None;
        Ok(true)
    }

    /// Returns once all records that it has lent have been run.
    pub(super) fn recall_loans(&mut self, epoch: u64) -> Result<()> {
        while self.sources.iter().flat_map(|source| &source.tracks).any(Track::awaits_loans) && self.run_loan(epoch)? {}
        self.sources.iter_mut().flat_map(|source| &mut source.tracks).for_each(|track| track.await_loans(self.job));
        Ok(())
    }

    pub(super) fn bytes(&self) -> usize {
        self.open_bytes + self.report_bytes
    }

    fn partitions(&self) -> impl Iterator<Item = (&Track, (&Partition, Pace))> {
        self.sources.iter().flat_map(|source| {
            source.tracks.iter().zip((0..source.tracks.len()).map(|slot| source.reader.position(slot)))
        })
    }

    /// Whether a longer epoch is better: it combines more of a backlog, and it lets a spout that
    /// has only failed be judged on more records before any is committed.
    pub(super) fn wants_longer_epoch(&self) -> bool {
        (!self.any_succeeded && !self.report.dead_letters.is_empty())
            || self.partitions().any(|(_, (_, pace))| pace == Pace::Behind)
    }

    pub(super) fn may_stop(&mut self) -> bool {
        self.sources.iter_mut().all(|source| source.reader.may_stop())
    }

    pub(super) fn is_finished(&self) -> bool {
        self.job.task.bounded && self.partitions().all(|(_, (_, pace))| pace == Pace::Finished)
    }

    pub(super) fn has_news(&self, lead: Time) -> bool {
        self.partitions().any(|(track, (partition, pace))| track.has_news(partition, pace, lead))
    }

    /// Ends the epoch's reading, once the partial sums have been drained.
    pub(super) fn close(&mut self, lead: Time) -> Result<Report> {
        let mut report = std::mem::replace(&mut self.report, Report::new(&self.job.plan));
        for Source { reader, tracks, recorded, .. } in &mut self.sources {
            *recorded = 0;
            for (slot, track) in tracks.iter_mut().enumerate() {
                let (partition, pace) = reader.position(slot);
                track.close(partition, pace, lead, self.job, &mut report)?;
            }
        }
        for (beam, batch) in report.messages.iter_mut().enumerate() {
            let (messages, rolled_up) = self.pipeline.drain_beam(beam)?;
            batch.extend((!messages.is_empty()).then_some(messages));
            report.rolled_up += rolled_up;
        }
        (self.open_bytes, self.report_bytes) = (0, 0);
        Ok(Report { finished: self.is_finished(), counts: self.pipeline.end_epoch(), ..report })
    }
}
