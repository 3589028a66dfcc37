//! A spout's internal partition, which has its retried dead letters.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::crew::{Reach, Source};
use crate::error::{Error, Result};
use crate::ledger::{Head, Ledger, Retries};
use crate::register::Certainty;
use crate::retry::{self, Waiter};
use crate::spout::{Pace, Partition, Reader, Record};

const ASK_EVERY: Duration = Duration::from_secs(1);

/// The partition of `spout`, once it has any record.
pub(super) fn partition(retries: &Retries, head: &Head, spout: &str) -> Option<Partition> {
    let known = head.positions.iter().find(|at| at.spout == spout && at.is_internal());
    let (offset, end) = (known.map_or(0, |at| at.partition.offset), Some(*retries.ends.get(spout)?));
    Some(Partition { source: Retries::SOURCE.into(), number: 0, offset, end, identity: spout.into() })
}

/// If the job is `bounded`, a partition ends where it did when it was assigned.
pub(super) fn source(ledger: &Arc<dyn Ledger>, bounded: bool) -> Source {
    let (ledger, waiter) = (Arc::clone(ledger), Waiter::new(Default::default()));
    let open = move |_| {
        Ok(Box::new(Retried { ledger: Arc::clone(&ledger), waiter: waiter.clone(), bounded, slots: Vec::new() }) as _)
    };
    Source { open: Box::new(open), reach: Reach::Leader }
}

struct Slot {
    partition: Partition,
    /// When the end was last asked for.
    asked: Instant,
}

struct Retried {
    ledger: Arc<dyn Ledger>,
    waiter: Waiter,
    bounded: bool,
    slots: Vec<Slot>,
}

impl Reader for Retried {
    fn assign(&mut self, partition: Partition, until: Option<u64>) -> Result<()> {
        let partition = Partition { end: until.or(partition.end), ..partition };
        self.slots.push(Slot { partition, asked: Instant::now() });
        Ok(())
    }

    fn poll(&mut self, each: &mut dyn FnMut(Record<'_>)) -> Result<bool> {
        let mut busy = false;
        for (slot, Slot { partition, asked }) in self.slots.iter_mut().enumerate() {
            let (ledger, spout) = (Arc::clone(&self.ledger), String::from_utf8_lossy(&partition.identity).into_owned());
            let (offset, end) = (partition.offset, partition.end.unwrap_or_default());
            if offset < end {
                let letters = self
                    .waiter
                    .wait(async move { retry::forever(|| Retries::list(&*ledger, &spout, offset)).await })?;
                if letters.is_empty() {
                    return Err(Error::damaged("the ledger has lost a retried dead letter"));
                }
                for (offset, letter) in (offset..end).zip(&letters) {
                    each(letter.record(slot, offset));
                    (partition.offset, busy) = (offset + 1, true);
                }
            } else if !self.bounded && asked.elapsed() >= ASK_EVERY {
                let retries =
                    self.waiter.wait(async move { Retries::read(&*ledger, Certainty::Acknowledged).await })?;
                (partition.end, *asked) = (retries.value.ends.get(&spout).copied().max(partition.end), Instant::now());
            }
        }
        Ok(busy)
    }

    fn position(&self, slot: usize) -> (&Partition, Pace) {
        let partition = &self.slots[slot].partition;
        let at_end = if self.bounded { Pace::Finished } else { Pace::CaughtUp };
        (partition, if partition.lag() == Some(0) { at_end } else { Pace::Behind })
    }
}
