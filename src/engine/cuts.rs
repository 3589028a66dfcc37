//! Closing a store's open batches, so that a rebuild can cover all that has been read.

use serde::{Deserialize, Serialize};

use crate::codec::stored;
use crate::error::Result;
use crate::ledger::{Cut, Head, Ledger};
use crate::plan::StorePlan;
use crate::register::{self, Certainty, Versioned};
use crate::retry;
use crate::time::{BatchId, Frontier};

/// The register in which a rebuild asks the owner for a cut. Its version numbers the requests.
const REQUEST: &str = "cut-request";

/// The stores to cut, each with its published frontier.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Request(pub Vec<(String, Frontier)>);

impl Request {
    pub(super) async fn read(ledger: &dyn Ledger) -> Result<Versioned<Self>> {
        let found = retry::forever(|| register::read(ledger, REQUEST, Certainty::Acknowledged)).await?;
        Ok(found.unwrap_or(Versioned { version: 0, value: Self::default() }))
    }

    /// Leaves the request, along with any that `head` has not answered, and returns its number.
    pub(super) async fn send(&self, ledger: &dyn Ledger, head: &Head) -> Result<u64> {
        loop {
            let Versioned { version, value: Self(mut stores) } = Self::read(ledger).await?;
            stores.retain(|(name, _)| version > head.cut_request && self.0.iter().all(|(ours, _)| ours != name));
            stores.extend_from_slice(&self.0);
            if register::swap_surely(ledger, REQUEST, version, &stored::encode(&Self(stores))?).await? {
                return Ok(version + 1);
            }
        }
    }
}

/// The first batch of `store` that has no record so far, unless nothing has been read since its last cut.
pub(super) fn next_floor(head: &Head, store: &StorePlan) -> Option<Frontier> {
    let mark =
        head.stores.get(&store.name).filter(|mark| mark.cuts.last().is_none_or(|cut| cut.marks != head.marks()))?;
    Some(Frontier(BatchId(store.schema.batcher.batch_of(head.greatest_clock()).max(mark.floor().0).0 + 1)))
}

/// Notes that all records of `store` after the head's positions join `floor` or a later batch.
pub(super) fn note(head: &mut Head, store: &str, floor: Frontier, published: Frontier) {
    let marks = head.marks();
    if let Some(mark) = head.stores.get_mut(store) {
        mark.cuts.retain(|cut| cut.floor >= published);
        mark.cuts.push(Cut { floor, marks });
    }
}

/// A cut that the workers will make when `epoch` closes.
pub(super) struct Scheduled {
    pub request: u64,
    pub epoch: u64,
    /// Each store's name, floor and published frontier.
    pub stores: Vec<(String, Frontier, Frontier)>,
}

impl Scheduled {
    pub(super) fn note(&self, head: &mut Head) {
        self.stores.iter().for_each(|(store, floor, published)| note(head, store, *floor, *published));
        head.cut_request = self.request;
    }
}
