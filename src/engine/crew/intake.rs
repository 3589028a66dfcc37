//! One worker's reading: its partitions, their clocks and boundaries, and its dead letters.

use std::task::Waker;

use serde::{Deserialize, Serialize};

use super::Job;
use crate::error::Result;
use crate::ledger::{Boundary, DeadLetter, Tally};
use crate::plan::{Pipeline, Plan};
use crate::spout::{Pace, Partition, Reader, Record};
use crate::time::Time;

/// How much of a dead letter's payload and reason is kept. Cassandra takes 16 MiB in one write.
const LONGEST_PAYLOAD: usize = 8 << 20;
const LONGEST_REASON: usize = 2048;

/// A partition for a worker to read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::engine) struct Assignment {
    pub position: usize,
    pub spout: usize,
    pub partition: Partition,
    pub until: Option<u64>,
    pub clock: Time,
    /// The clock starts no lower than this, so that complete batches stay complete.
    pub floor: Time,
}

/// Where a partition stands at the end of an epoch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::engine) struct Progress {
    pub position: usize,
    pub partition: Partition,
    pub clock: Time,
    pub backlog: bool,
}

/// What was read in an epoch.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(in crate::engine) struct Report {
    /// Only the partitions that changed.
    pub progress: Vec<Progress>,
    pub boundaries: Vec<Boundary>,
    /// Each with its position number.
    pub dead_letters: Vec<(usize, DeadLetter)>,
    /// By spout.
    pub tallies: Vec<Tally>,
    /// Whether the input has ended.
    pub finished: bool,
}

impl Report {
    pub(super) fn new(plan: &Plan) -> Self {
        Self { tallies: vec![Tally::default(); plan.spouts.len()], finished: true, ..Self::default() }
    }

    pub(super) fn absorb(&mut self, other: Report) {
        self.progress.extend(other.progress);
        self.boundaries.extend(other.boundaries);
        self.dead_letters.extend(other.dead_letters);
        self.tallies.iter_mut().zip(other.tallies).for_each(|(sum, tally)| *sum += tally);
        self.finished &= other.finished;
    }
}

struct Track {
    /// As of the last report.
    reported: Progress,
    clock: Time,
    /// The time at which the clock next enters a new batch of some store.
    next_batch: Time,
}

impl Track {
    /// Notes a boundary if the clock has entered a new batch with the record at `offset`.
    #[inline]
    fn note_boundary(&mut self, offset: u64, plan: &Plan, boundaries: &mut Vec<Boundary>) {
        if self.clock >= self.next_batch {
            boundaries.push(Boundary { position: self.reported.position, offset, clock: self.clock });
            self.next_batch = next_batch(plan, self.clock);
        }
    }

    fn raise(&mut self, to: Time, offset: u64, plan: &Plan, boundaries: &mut Vec<Boundary>) {
        self.clock = self.clock.max(to);
        self.note_boundary(offset, plan, boundaries);
    }
}

fn next_batch(plan: &Plan, clock: Time) -> Time {
    let batchers = plan.stores.iter().map(|store| &store.schema.batcher);
    batchers.map(|batcher| batcher.span_of(batcher.batch_of(clock)).end).min().unwrap_or(Time::MAX)
}

struct Source {
    spout: usize,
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
    /// The memory that the epoch's partial sums and dead letters hold.
    sum_bytes: usize,
    letter_bytes: usize,
    any_succeeded: bool,
}

impl<'j> Intake<'j> {
    pub(super) fn new(job: &'j Job, waker: Waker) -> Self {
        let (pipeline, report) = (Pipeline::new(&job.plan), Report::new(&job.plan));
        Self { job, waker, sources: Vec::new(), pipeline, report, sum_bytes: 0, letter_bytes: 0, any_succeeded: false }
    }

    pub(super) fn assign(
        &mut self,
        Assignment { position, spout, partition, until, clock, floor }: Assignment,
    ) -> Result<()> {
        let source = match self.sources.iter().position(|source| source.spout == spout) {
            Some(index) => &mut self.sources[index],
            None => {
                let reader = self.job.spouts.0[spout].1.reader(self.waker.clone())?;
                self.sources.push_mut(Source { spout, reader, tracks: Vec::new() })
            }
        };
        source.reader.assign(partition.clone(), until)?;
        let (offset, plan) = (partition.offset, &self.job.plan);
        let reported = Progress { position, partition, clock, backlog: true };
        let track = source.tracks.push_mut(Track { reported, clock, next_batch: next_batch(plan, clock) });
        track.raise(floor, offset, plan, &mut self.report.boundaries);
        Ok(())
    }

    /// Runs a few records of each spout through the operators. Returns whether more may be waiting.
    pub(super) fn poll(&mut self) -> Result<bool> {
        let Self { job, pipeline, report, letter_bytes, .. } = self;
        let mut busy = false;
        pipeline.tick();
        for Source { spout, reader, tracks } in &mut self.sources {
            let (spout, mut records, letters) = (*spout, 0, report.dead_letters.len());
            busy |= reader.poll(&mut |record| {
                records += 1;
                let track = &mut tracks[record.slot];
                match pipeline.feed(spout, &record, &mut track.clock) {
                    Ok(()) => track.note_boundary(record.offset, &job.plan, &mut report.boundaries),
                    Err(reason) => {
                        let letter =
                            dead_letter(&job.plan.spouts[spout].name, &track.reported.partition, &record, reason);
                        *letter_bytes += size_of::<DeadLetter>() + letter.reason.len() + letter.payload.len();
                        report.dead_letters.push((track.reported.position, letter));
                    }
                }
            })?;
            let dead_letters = (report.dead_letters.len() - letters) as u64;
            report.tallies[spout] += Tally { records, dead_letters };
            self.any_succeeded |= records > dead_letters;
        }
        self.sum_bytes = pipeline.combine()?;
        Ok(busy)
    }

    pub(super) fn bytes(&self) -> usize {
        self.sum_bytes + self.letter_bytes
    }

    fn partitions(&self) -> impl Iterator<Item = (&Track, &Partition, Pace)> {
        self.sources.iter().flat_map(|source| {
            source.tracks.iter().enumerate().map(|(slot, track)| {
                let (partition, pace) = source.reader.position(slot);
                (track, partition, pace)
            })
        })
    }

    /// Whether a longer epoch is better: it combines more of a backlog, and it lets a spout that
    /// has only failed be judged on more records before any is committed.
    pub(super) fn wants_longer_epoch(&self) -> bool {
        (self.letter_bytes > 0 && !self.any_succeeded) || self.partitions().any(|(.., pace)| pace == Pace::Behind)
    }

    pub(super) fn is_finished(&self) -> bool {
        self.job.bounded && self.partitions().all(|(.., pace)| pace == Pace::Finished)
    }

    /// Whether a report would change the head.
    pub(super) fn has_news(&self, lead: Time) -> bool {
        self.partitions().any(|(Track { reported, clock, .. }, partition, pace)| {
            let backlog = pace == Pace::Behind;
            (reported.partition.offset, reported.clock, reported.backlog) != (partition.offset, *clock, backlog)
                || (!backlog && *clock < lead)
        })
    }

    /// Ends the epoch's reading. A partition that had nothing to read moves its clock up to `lead`.
    pub(super) fn close(&mut self, lead: Time) -> Report {
        let plan = &self.job.plan;
        let mut report = std::mem::replace(&mut self.report, Report::new(plan));
        for Source { reader, tracks, .. } in &mut self.sources {
            for (slot, track) in tracks.iter_mut().enumerate() {
                let (partition, pace) = reader.position(slot);
                let (backlog, moved) = (pace == Pace::Behind, *partition != track.reported.partition);
                if !backlog && !moved {
                    track.raise(lead, partition.offset, plan, &mut report.boundaries);
                }
                if moved || (track.clock, backlog) != (track.reported.clock, track.reported.backlog) {
                    track.reported =
                        Progress { partition: partition.clone(), clock: track.clock, backlog, ..track.reported };
                    report.progress.push(track.reported.clone());
                }
            }
        }
        (self.sum_bytes, self.letter_bytes) = (0, 0);
        Report { finished: self.is_finished(), ..report }
    }
}

#[cold]
fn dead_letter(spout: &str, partition: &Partition, record: &Record<'_>, mut reason: String) -> DeadLetter {
    reason.truncate(reason.floor_char_boundary(LONGEST_REASON));
    if record.payload.len() > LONGEST_PAYLOAD {
        reason += &format!(" (only the first 8 MiB of its {} bytes are kept)", record.payload.len());
    }
    DeadLetter {
        spout: spout.into(),
        source: partition.source.clone(),
        partition: partition.number,
        offset: record.offset,
        reason,
        payload: record.payload[..record.payload.len().min(LONGEST_PAYLOAD)].to_vec(),
    }
}
