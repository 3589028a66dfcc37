//! What a row holds: one version of an object, or a pointer to whichever is current.

use std::sync::Arc;

use super::Fields;
use crate::codec::stored::{FORMAT, check_format};
use crate::error::{Error, Result};
use crate::time::Time;

/// An index row that holds only this says: look at the object itself.
pub(super) const POINTER: &[u8] = &[FORMAT];

/// The version of an object whose id was made for it, until its first change.
pub(super) const FIRST_VERSION: i64 = 1;

#[derive(Debug, Clone)]
pub(super) struct Record {
    pub version: i64,
    /// When readers stop seeing the object.
    pub expires: Time,
    /// When its own row may go: not before any earlier version would have, or a replay could
    /// bring that back.
    pub kept_until: Time,
    /// `None` once it is deleted.
    pub fields: Option<Fields>,
}

impl Record {
    pub(super) fn encode(&self) -> Result<Arc<[u8]>> {
        let mut bytes = Vec::with_capacity(256);
        bytes.push(FORMAT);
        bytes.extend(
            [self.version, self.expires.millis(), self.kept_until.millis()].map(i64::to_be_bytes).as_flattened(),
        );
        if let Some(fields) = &self.fields {
            serde_json::to_writer(&mut bytes, fields).map_err(Error::worker)?;
        }
        Ok(bytes.into())
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self> {
        let cut_short = || Error::damaged("an object is cut short");
        let (&format, rest) = bytes.split_first().ok_or_else(cut_short)?;
        check_format(format.into())?;
        let (header, json) = rest.split_at_checked(24).ok_or_else(cut_short)?;
        let number = |at: usize| i64::from_be_bytes(header.as_chunks().0[at]);
        let fields = (!json.is_empty()).then(|| serde_json::from_slice(json)).transpose().map_err(Error::damaged)?;
        let (expires, kept_until) = (Time::saturating(number(1)), Time::saturating(number(2)));
        Ok(Self { version: number(0), expires, kept_until, fields })
    }

    /// Its fields, unless it is deleted or has expired.
    pub(super) fn live(&self, now: Time) -> Option<&Fields> {
        self.fields.as_ref().filter(|_| now < self.expires)
    }

    pub(super) fn into_live(self, now: Time) -> Option<Fields> {
        self.fields.filter(|_| now < self.expires)
    }

    /// The stamp of this version's copies, and of the removal of rows that it has left.
    pub(super) fn stamp(&self) -> i64 {
        self.version * 2
    }

    /// Above all that earlier versions wrote, and below what this one will.
    pub(super) fn pointer_stamp(&self) -> i64 {
        self.stamp() - 1
    }
}
