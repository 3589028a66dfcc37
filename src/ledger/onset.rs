//! Where a beam's rows for each hour began, so that re-ingestion need not read all input.

use std::ops::Range;
use std::sync::Arc;

use futures::{TryStreamExt, future};
use serde::{Deserialize, Serialize};

use super::{Entry, Ledger, key_of, records};
use crate::codec::stored;
use crate::error::Result;
use crate::store::Mark;
use crate::time::Time;

/// A point in the input just before some rows of one hour. The earliest is before all of them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Onset {
    pub beam: String,
    pub hour: i64,
    /// The epoch that has those rows.
    pub epoch: u64,
    /// By position number.
    pub marks: Vec<Mark>,
}

impl Onset {
    /// Counted from the first hour that a [`Time`] can have.
    pub(crate) fn hour_of(millis: i64) -> i64 {
        (Time::saturating(millis).millis() - Time::MIN.millis()) / 3_600_000
    }

    pub(super) fn entry(&self) -> Result<Entry> {
        Ok(Entry {
            shelf: shelf(&self.beam),
            key: key_of([self.hour as u64, self.epoch]),
            value: stored::encode(self)?,
        })
    }

    /// The point before every row of `beam` within `times`, if there has been any.
    pub(crate) async fn earliest(ledger: Arc<dyn Ledger>, beam: &str, times: &Range<Time>) -> Result<Option<Self>> {
        let (first, last) = (Self::hour_of(times.start.millis()), Self::hour_of(times.end.millis() - 1));
        let within = records(ledger, shelf(beam), key_of([first as u64]))
            .try_take_while(|it: &Self| future::ready(Ok(it.hour <= last)));
        within
            .try_fold(None, |best: Option<Self>, it| future::ok(best.into_iter().chain([it]).min_by_key(|it| it.epoch)))
            .await
    }
}

fn shelf(beam: &str) -> String {
    format!("onsets/{beam}")
}
