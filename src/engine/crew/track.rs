//! One partition on its worker: its clock, its boundaries, and the fate of each record.

use std::sync::Arc;

use super::loans::{Copies, Loan};
use super::{Assignment, Job, LeastClocks, Pass, Progress, Report};
use crate::error::Result;
use crate::ledger::{Boundary, DeadLetter, LetterId, Recorder};
use crate::plan::{Baton, Pipeline};
use crate::spout::{Pace, Partition, Record};
use crate::store::Mark;
use crate::time::{BatchId, Batcher, Time};

/// How much of a dead letter's payload and reason is kept. Cassandra takes 16 MiB in one write.
const LONGEST_PAYLOAD: usize = 8 << 20;
const LONGEST_REASON: usize = 2048;

pub(super) struct Track {
    spout: usize,
    /// As of the last report.
    reported: Progress,
    records: u64,
    clock: Time,
    /// The time at which the clock next enters a new batch of some store.
    next_batch: Time,
    /// The hour of the last boundary.
    hour: Option<BatchId>,
    skip: std::iter::Peekable<std::vec::IntoIter<u64>>,
    recorder: Option<Recorder>,
    /// While records are on loan, the end of the last loan. The clock is then behind.
    lent: Option<Baton>,
}

impl Track {
    pub(super) fn new(assignment: Assignment, job: &Job, report: &mut Report) -> Self {
        let Assignment { position, spout, partition, records, clock, floor, skip, committed, .. } = assignment;
        let offset = partition.offset;
        let mut track = Self {
            spout,
            reported: Progress {
                position,
                partition: Partition { offset: committed, ..partition },
                records,
                clock,
                backlog: true,
            },
            records,
            clock,
            // A run begins with a boundary, since it may have a store that the last one lacked.
            next_batch: if let Pass::Online { .. } = job.task.pass { Time::MIN } else { Time::MAX },
            hour: None,
            skip: skip.into_iter().peekable(),
            recorder: matches!(job.task.pass, Pass::Online { archiving: true })
                .then(|| Recorder::new(position, committed)),
            lent: None,
        };
        track.raise(floor, offset, job, report);
        track
    }

    /// Returns whether the record was tried as an event: it was neither passed over nor blank.
    #[inline]
    pub(super) fn take(
        &mut self,
        record: &Record<'_>,
        clocks: &LeastClocks,
        pipeline: &mut Pipeline,
        job: &Job,
        report: &mut Report,
    ) -> bool {
        let tried = self.skip.next_if_eq(&record.offset).is_none() && {
            pipeline.set_origin((self.reported.position, record.offset), clocks.besides(self.reported.position));
            match pipeline.feed(self.spout, record, &mut self.clock) {
                Ok(()) => self.note_boundary(record.offset, job, report),
                Err(reason) => {
                    pipeline.name_source(&self.reported.partition.source);
                    let time = record.time.or(Some(pipeline.context().now));
                    self.reject(&Record { time, ..*record }, reason, None, job, report);
                }
            }
            if let Some(store) = pipeline.take_late() {
                let reason = format!(
                    "late: store `{store}` has already taken {} from its file history",
                    pipeline.context().time
                );
                self.reject(record, reason, Some(store), job, report);
            }
            let context = pipeline.context();
            if let Some(recorder) = &mut self.recorder {
                recorder.add(record, context.now, context.time);
            } else if let Pass::Offline { batcher: Some(batcher) } = &job.task.pass
                && context.time != Time::UNKNOWN
            {
                report.batches.insert(batcher.batch_of(context.time));
            }
            !context.blank
        };
        self.records += 1;
        tried
    }

    /// Notes a boundary if the clock has entered a new batch with the record at `offset`.
    #[inline]
    fn note_boundary(&mut self, offset: u64, job: &Job, report: &mut Report) {
        if self.clock >= self.next_batch {
            let (position, clock) = (self.reported.position, self.clock);
            // Re-ingestion looks for the start of an hour.
            let hours = job.plan.beams.iter().any(|beam| beam.outlet.is_replaceable()).then(|| Batcher::hours(1));
            let hourly = hours.as_ref().is_some_and(|hours| self.hour.replace(hours.batch_of(clock)) != self.hour);
            report.boundaries.push(Boundary { position, mark: Mark { offset, records: self.records }, clock, hourly });
            let batchers = job.plan.stores.iter().map(|store| &store.schema.batcher).chain(&hours);
            self.next_batch =
                batchers.map(|batcher| batcher.span_of(batcher.batch_of(clock)).end).min().unwrap_or(Time::MAX);
        }
    }

    fn raise(&mut self, to: Time, offset: u64, job: &Job, report: &mut Report) {
        self.clock = self.clock.max(to);
        self.note_boundary(offset, job, report);
    }

    /// Moves the clock over boundaries that another worker reports.
    fn catch_up(&mut self, to: Time, job: &Job) {
        self.raise(to, 0, job, &mut Report::default());
    }

    pub(super) fn spout(&self) -> usize {
        self.spout
    }

    /// A copy that goes on from here with its own records, and passes over those at `skip`.
    fn fork(&self, skip: Vec<u64>) -> Self {
        let (reported, skip) = (self.reported.clone(), skip.into_iter().peekable());
        Self { reported, skip, recorder: None, lent: None, ..*self }
    }

    /// Leaves the next records, up to the offset `last`, to whichever worker takes the loan.
    pub(super) fn lend(&mut self, copies: Copies, last: u64, epoch: u64) -> Loan {
        let skip = std::iter::from_fn(|| self.skip.next_if(|offset| *offset <= last)).collect();
        let (track, after) = (self.fork(skip), Baton::default());
        let before = self.lent.replace(Arc::clone(&after)).unwrap_or_else(|| Arc::new(self.clock.into()));
        self.records += copies.iter().len() as u64;
        Loan { epoch, copies, track, before, after }
    }

    /// Runs a loan's records. Returns how many were tried as events.
    pub(super) fn run_loan(
        loan: &mut Loan,
        clocks: &LeastClocks,
        pipeline: &mut Pipeline,
        job: &Job,
        report: &mut Report,
    ) -> u64 {
        let (mut exact, earlier) = (loan.track.fork(Vec::new()), report.boundaries.len());
        let tried = loan.copies.iter().filter(|record| loan.track.take(record, clocks, pipeline, job, report)).count();
        // A clock that starts behind crosses each true boundary too, along with some that have been passed.
        exact.catch_up(pipeline.await_baton(), job);
        for Boundary { mark, clock, .. } in report.boundaries.split_off(earlier) {
            exact.records = mark.records;
            exact.raise(clock, mark.offset, job, report);
        }
        let _ = loan.after.set(exact.clock.max(loan.track.clock));
        tried as u64
    }

    pub(super) fn has_lent(&self) -> bool {
        self.lent.is_some()
    }

    pub(super) fn awaits_loans(&self) -> bool {
        self.lent.as_ref().is_some_and(|last| last.get().is_none())
    }

    /// Waits for its loans, all of which must have been taken.
    pub(super) fn await_loans(&mut self, job: &Job) {
        if let Some(last) = self.lent.take() {
            self.catch_up(*last.wait(), job);
        }
    }

    #[cold]
    fn reject(&self, record: &Record<'_>, mut reason: String, store: Option<String>, job: &Job, report: &mut Report) {
        reason.truncate(reason.floor_char_boundary(LONGEST_REASON));
        let is_cut = record.payload.len() > LONGEST_PAYLOAD;
        if is_cut {
            reason += &format!(" (only the first 8 MiB of its {} bytes are kept)", record.payload.len());
        }
        let letter = DeadLetter {
            id: LetterId { attempt: None, position: self.reported.position, offset: record.offset },
            time: record.time,
            flaw: record.flaw.or(is_cut.then_some("its bytes were too many to be kept")).map(Into::into),
            envelope: record.envelope.into(),
            spout: job.plan.spouts[self.spout].name.clone(),
            source: self.reported.partition.source.clone(),
            partition: self.reported.partition.number,
            offset: record.offset,
            reason,
            payload: record.payload[..record.payload.len().min(LONGEST_PAYLOAD)].to_vec(),
            store,
        };
        report.dead_letters.push(letter);
    }

    /// Compresses what has been recorded if it fills a chunk, and returns the raw bytes that are left.
    pub(super) fn pack(&mut self, partition: &Partition, report: &mut Report) -> Result<usize> {
        let Some(recorder) = &mut self.recorder else { return Ok(0) };
        if recorder.is_full() {
            report.chunks.extend(recorder.close(partition.offset)?);
        }
        Ok(recorder.bytes())
    }

    /// Whether a report would change the head.
    pub(super) fn has_news(&self, partition: &Partition, pace: Pace, lead: Time) -> bool {
        let (backlog, was) = (pace.has_backlog(), &self.reported);
        (was.partition.offset, was.clock, was.backlog) != (partition.offset, self.clock, backlog)
            || (!backlog && self.clock < lead)
    }

    /// Ends an epoch. A partition that had nothing to read moves its clock up to `lead`.
    pub(super) fn close(
        &mut self,
        partition: &Partition,
        pace: Pace,
        lead: Time,
        job: &Job,
        report: &mut Report,
    ) -> Result<()> {
        let (backlog, moved) = (pace.has_backlog(), *partition != self.reported.partition);
        if !backlog && !moved {
            self.raise(lead, partition.offset, job, report);
        }
        let Self { records, clock, .. } = *self;
        if moved || (clock, backlog) != (self.reported.clock, self.reported.backlog) {
            self.reported = Progress { partition: partition.clone(), records, clock, backlog, ..self.reported };
            report.progress.push(self.reported.clone());
        }
        if let Some(recorder) = &mut self.recorder {
            report.chunks.extend(recorder.close(partition.offset)?);
        }
        Ok(())
    }
}
