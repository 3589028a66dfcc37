//! Copies of the records that wait for their lookups, until the end of a poll.

use crate::spout::{OwnedEnvelope, Record};
use crate::time::Time;

pub(super) struct Parked {
    slot: usize,
    offset: u64,
    time: Option<Time>,
    payload: Vec<u8>,
    flaw: Option<String>,
    envelope: OwnedEnvelope,
}

impl Parked {
    pub(super) fn copy(Record { slot, offset, time, payload, flaw, envelope }: Record<'_>) -> Self {
        Self { slot, offset, time, payload: payload.to_vec(), flaw: flaw.map(Into::into), envelope: envelope.into() }
    }

    pub(super) fn record(&self) -> Record<'_> {
        let Self { slot, offset, time, .. } = *self;
        Record { slot, offset, time, payload: &self.payload, flaw: self.flaw.as_deref(), envelope: &self.envelope }
    }
}
