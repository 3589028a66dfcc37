//! Input from memory: one partition, in which each record is its own offset.

use std::task::Waker;
use std::time::Instant;

use summerhouse::spout::{Pace, Partition, Reader, Record, Spout};
use summerhouse::{Result, Start, Stream, Topology, bytes};

const RECORDS_PER_POLL: u64 = 512;

#[derive(Clone, Copy)]
pub(crate) struct Numbers {
    at_first: u64,
    per_second: u64,
    began: Instant,
}

impl Numbers {
    pub(crate) fn below(end: u64) -> Self {
        Self::growing(end, 0)
    }

    /// More arrive by the clock from now on, whether or not they are read.
    pub(crate) fn growing(at_first: u64, per_second: u64) -> Self {
        Self { at_first, per_second, began: Instant::now() }
    }

    pub(crate) fn end(&self) -> u64 {
        self.at_first + (self.began.elapsed().as_secs_f64() * self.per_second as f64) as u64
    }

    /// All have one time, so that no batch ends during a run.
    pub(crate) fn stream<'a>(self, t: &Topology<'a>) -> Stream<'a, u64> {
        let records = t.custom_spout("numbers", self, bytes().timed_by(|_| 0i64));
        records.map(|record| u64::from_le_bytes(record.try_into().unwrap()))
    }
}

impl Spout for Numbers {
    fn survey(&self, known: &[Partition], _: Start) -> Result<Vec<Partition>> {
        let (offset, end) = (known.first().map_or(0, |partition| partition.offset), Some(self.end()));
        Ok(vec![Partition { source: "numbers".into(), number: 0, offset, end, identity: Vec::new() }])
    }

    fn reader(&self, _: Waker) -> Result<Box<dyn Reader>> {
        Ok(Box::new(Counter { numbers: *self, assigned: None }))
    }
}

struct Counter {
    numbers: Numbers,
    /// The partition, and the offset at which it is to end.
    assigned: Option<(Partition, u64)>,
}

impl Reader for Counter {
    fn assign(&mut self, partition: Partition, until: Option<u64>) -> Result<()> {
        self.assigned = Some((partition, until.unwrap_or(u64::MAX)));
        Ok(())
    }

    fn poll(&mut self, each: &mut dyn FnMut(Record<'_>)) -> Result<bool> {
        let Some((partition, until)) = &mut self.assigned else { return Ok(false) };
        let end = self.numbers.end().min(*until);
        let offsets = partition.offset..end.min(partition.offset + RECORDS_PER_POLL);
        (partition.offset, partition.end) = (offsets.end, Some(end));
        offsets.for_each(|offset| each(Record::plain(0, offset, &offset.to_le_bytes())));
        // A worker that has caught up rests, rather than spin on the clock.
        Ok(partition.offset < end)
    }

    fn position(&self, _: usize) -> (&Partition, Pace) {
        let (partition, until) = self.assigned.as_ref().unwrap();
        let pace = match partition.lag() {
            _ if partition.offset == *until => Pace::Finished,
            Some(0) => Pace::CaughtUp,
            _ => Pace::Behind,
        };
        (partition, pace)
    }
}
