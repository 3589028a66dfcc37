//! One worker's reading: its readers, its operators, and what the open epoch has gathered.

use std::task::Waker;

use super::parked::Parked;
use super::track::Track;
use super::{Assignment, Job, LeastClocks, Pass, Report};
use crate::error::Result;
use crate::ledger::{DeadLetter, Tally};
use crate::plan::{Pipeline, Purpose};
use crate::spout::{Pace, Partition, Reader};
use crate::time::Time;

struct Source {
    /// Its place among the job's sources, and its spout's in the plan.
    id: (usize, usize),
    reader: Box<dyn Reader>,
    /// By the reader's slots.
    tracks: Vec<Track>,
}

pub(super) struct Intake<'j> {
    job: &'j Job,
    waker: Waker,
    sources: Vec<Source>,
    pub pipeline: Pipeline,

    report: Report,
    /// The memory that is held by partial sums and open chunks, and by the report.
    open_bytes: usize,
    report_bytes: usize,
    any_succeeded: bool,
}

impl<'j> Intake<'j> {
    pub(super) fn new(job: &'j Job, waker: Waker) -> Self {
        let mut pipeline = Pipeline::new(&job.plan, &job.outside);
        pipeline.replaying = matches!(job.task.pass, Pass::Offline { .. });
        for (store, summing) in job.task.stores.iter().enumerate() {
            pipeline.set_purpose(store, summing.as_ref().map_or(Purpose::NONE, |summing| summing.purpose.clone()));
        }
        job.task.beams.iter().enumerate().for_each(|(beam, active)| pipeline.set_active(beam, *active));
        let report = Report::new(&job.plan);
        Self { job, waker, sources: Vec::new(), pipeline, report, open_bytes: 0, report_bytes: 0, any_succeeded: false }
    }

    pub(super) fn assign(&mut self, assignment: Assignment) -> Result<()> {
        let id = (assignment.source, assignment.spout);
        let source = match self.sources.iter().position(|source| source.id == id) {
            Some(index) => &mut self.sources[index],
            None => {
                let reader = (self.job.sources[assignment.source].open)(self.waker.clone())?;
                self.sources.push_mut(Source { id, reader, tracks: Vec::new() })
            }
        };
        source.reader.assign(assignment.partition.clone(), assignment.until)?;
        source.tracks.push(Track::new(assignment, self.job, &mut self.report));
        Ok(())
    }

    /// Runs a few records of each source through the operators. Returns whether more may be waiting.
    pub(super) fn poll(&mut self, clocks: LeastClocks) -> Result<bool> {
        let Self { job, pipeline, report, .. } = self;
        let (mut busy, mut recorded, before) = (false, 0, (report.dead_letters.len(), report.chunks.len()));
        pipeline.tick();
        for Source { id: (_, spout), reader, tracks } in &mut self.sources {
            let (mut records, letters) = (0, report.dead_letters.len());
            let mut parked = Vec::new();
            busy |= reader.poll(&mut |record| match pipeline.context().missed {
                true => parked.push(Parked::copy(record)),
                false => records += u64::from(tracks[record.slot].take(&record, &clocks, pipeline, job, report)),
            })?;
            if !parked.is_empty() {
                pipeline.scout(*spout, parked.iter().map(Parked::record))?;
            }
            for record in parked.iter().map(Parked::record) {
                records += u64::from(tracks[record.slot].take(&record, &clocks, pipeline, job, report));
            }
            let dead_letters = (report.dead_letters.len() - letters) as u64;
            report.tallies[*spout] += Tally { records, dead_letters };
            self.any_succeeded |= records > dead_letters;
            if let Pass::Online { archiving: true } = job.task.pass {
                for (slot, track) in tracks.iter_mut().enumerate() {
                    recorded += track.pack(reader.position(slot).0, report)?;
                }
            }
        }
        let letter_bytes =
            |(_, letter): &(usize, DeadLetter)| size_of::<DeadLetter>() + letter.reason.len() + letter.payload.len();
        self.report_bytes += report.dead_letters[before.0..].iter().map(letter_bytes).sum::<usize>();
        self.report_bytes += report.chunks[before.1..].iter().map(|chunk| chunk.records.len()).sum::<usize>();
        self.open_bytes = pipeline.combine()? + recorded;
        Ok(busy)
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
        for Source { reader, tracks, .. } in &mut self.sources {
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
