//! Lends a record to the user's operators for the lifetime `'a` of their topology.
//!
//! `'a` stands for "the current record", which no Rust lifetime can express, so the borrow is
//! stretched. That is sound as long as nothing that holds `'a` outlives the call it was lent for:
//!
//! - The topology is built by a closure that is generic over `'a`, and `'a` is invariant, so user
//!   code cannot pass `'a` off as `'static` or as any lifetime from outside.
//! - Closures, formats and summed values must be `'static`, so none of them can hold `'a`.
//! - No operator in this crate keeps an event between calls. A key is encoded at once.
//! - Branches of a fan-out can pass a borrow to each other through a shared cell in their event, so
//!   whatever an operator lends lives until the whole record is done.
//!
//! Each way to keep a borrow fails to compile. In a captured variable:
//!
//! ```compile_fail,E0521
//! # use summerhouse::*;
//! Plan::new(|t| {
//!     let kept = std::sync::Mutex::new(Vec::new());
//!     let lines = t.spout("lines", text()).map(move |line| { kept.lock().unwrap().push(line); (line, 1u64) });
//!     lines.sum_by_key(t.store("counts", Batcher::unit()));
//! });
//! ```
//!
//! In a static:
//!
//! ```compile_fail,E0521
//! # use summerhouse::*;
//! static KEPT: std::sync::Mutex<Vec<&str>> = std::sync::Mutex::new(Vec::new());
//! Plan::new(|t| {
//!     let lines = t.spout("lines", text()).map(|line| { KEPT.lock().unwrap().push(line); (line, 1u64) });
//!     lines.sum_by_key(t.store("counts", Batcher::unit()));
//! });
//! ```
//!
//! In a summed value:
//!
//! ```compile_fail,E0521
//! # use summerhouse::*;
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Last<'a>(std::borrow::Cow<'a, str>);
//! impl Semigroup for Last<'_> {
//!     fn plus(&mut self, other: Self) -> Result<(), Overflow> { *self = other; Ok(()) }
//! }
//! Plan::new(|t| {
//!     t.spout("lines", text()).map(|line| (0, Last(line.into()))).sum_by_key(t.store("last", Batcher::unit()));
//! });
//! ```
//!
//! In an event that claims to be `'static`:
//!
//! ```compile_fail,E0521
//! # use summerhouse::*;
//! #[derive(serde::Deserialize)]
//! struct Event { name: &'static str }
//! Plan::new(|t| {
//!     let events = t.spout("events", json(|_: &Event| RecordTime));
//!     events.map(|event| (event.name, 1u64)).sum_by_key(t.store("counts", Batcher::unit()));
//! });
//! ```
//!
//! In a format:
//!
//! ```compile_fail,E0521
//! # use summerhouse::*;
//! Plan::new(|t| {
//!     let kept = std::sync::Mutex::new(Vec::new());
//!     let names = t.spout("names", json(move |name: &&str| { kept.lock().unwrap().push(*name); RecordTime }));
//!     names.map(|name| (name, 1u64)).sum_by_key(t.store("counts", Batcher::unit()));
//! });
//! ```
//!
//! From a lookup:
//!
//! ```compile_fail,E0521
//! # use summerhouse::*;
//! static KEPT: std::sync::Mutex<Vec<&u64>> = std::sync::Mutex::new(Vec::new());
//! Plan::new(|t| {
//!     let found = t.spout("lines", text()).lookup(t.stored::<u64>("counts"));
//!     found.map(|(line, count)| { KEPT.lock().unwrap().extend(count); line }).count(t.store("counts", Batcher::unit()));
//! });
//! ```
//!
//! By taking a stream out of its topology:
//!
//! ```compile_fail,E0521
//! # use summerhouse::*;
//! let mut kept = None;
//! Plan::new(|t| kept = Some(t.spout("lines", text())));
//! ```

#![allow(unsafe_code)]

use std::mem::transmute;

use serde::{Deserialize, Serialize};

use super::{Context, Push, Rejection};
use crate::codec::{Envelope, Format, Scratch, Undecoded, key};
use crate::error::{Error, Result};
use crate::spout::Record;

/// # Safety
/// Nothing that holds the result may be used once `borrowed` has ended.
#[inline(always)]
unsafe fn stretch<'a, T: ?Sized>(borrowed: &T) -> &'a T {
    // SAFETY: the pointer comes from a reference, and the caller keeps to its true lifetime.
    unsafe { &*std::ptr::from_ref(borrowed) }
}

/// Decodes `payload` and pushes its event through the user's operators.
#[inline]
pub(crate) fn decode_and_push<'a, T>(
    format: &impl Format<'a, T>,
    record: &Record<'_>,
    scratch: &mut Scratch,
    context: &mut Context,
    push: &mut Push<'a, T>,
) -> Result<(), Rejection> {
    scratch.clear();
    // SAFETY: the event is dropped before `push` returns, and by the argument above neither
    // `format` nor `push` can keep any part of it. The cast changes only a lifetime.
    let (payload, scratch, envelope) = unsafe {
        (stretch(record.payload), stretch(scratch), transmute::<&dyn Envelope, &'a dyn Envelope>(record.envelope))
    };
    let event = match format.decode(payload, envelope, scratch) {
        Ok(Some(event)) => event,
        Ok(None) => {
            context.blank = true;
            return Ok(());
        }
        Err(Undecoded::Malformed(reason)) => return Err(reason.into()),
        Err(Undecoded::Stop(error)) => return Err(context.stop_decoding(error)),
    };
    // SAFETY: the cast changes only a lifetime, and `envelope` says when the pointer is followed.
    context.envelope = LentEnvelope(unsafe { transmute::<&dyn Envelope, &'static dyn Envelope>(envelope) });
    context.observe(format.time_of(&event, context.time)?);
    push(context, event)
}

/// The envelope of the record that was last pushed.
pub(super) struct LentEnvelope(*const dyn Envelope);

impl Default for LentEnvelope {
    fn default() -> Self {
        Self(&())
    }
}

/// Lends an operator its record's envelope.
#[inline]
pub(crate) fn envelope<'a, R: 'static>(
    context: &mut Context,
    then: impl FnOnce(&mut Context, &'a dyn Envelope) -> R,
) -> R {
    // SAFETY: an operator runs within `decode_and_push`, while the envelope lives, or else after a
    // summer, whose context has only ever had the empty one.
    let envelope = unsafe { &*context.envelope.0 };
    then(context, envelope)
}

/// Lends `value` to the operators that `then` calls. It must outlive every event that led to the call.
#[inline]
pub(crate) fn during<'a, T: ?Sized + 'a, R: 'static>(value: &T, then: impl FnOnce(&'a T) -> R) -> R {
    // SAFETY: the result holds no borrow, and by the argument above no operator keeps one.
    then(unsafe { stretch(value) })
}

/// Lends the decoded form of a stored key.
pub(crate) fn key<'a, K: Deserialize<'a>, R: 'static>(key: &[u8], then: impl FnOnce(K) -> R) -> Result<R> {
    let text = key::to_json(key)?;
    during(text.as_str(), |text| match serde_json::from_str(text) {
        Ok(key) => Ok(then(key)),
        // A `&str` cannot borrow text that has escapes, but it can borrow from a parsed copy.
        Err(_) => serde_json::from_str(text)
            .and_then(|json: serde_json::Value| during(&json, |it| K::deserialize(it).map(then))),
    })
    .map_err(Error::damaged)
}

/// Encodes the key that `json` spells.
pub(super) fn key_from_json<'a, K: Serialize + Deserialize<'a>>(json: &serde_json::Value) -> Result<Vec<u8>, String> {
    during(json, |json| key::to_vec(&K::deserialize(json).map_err(|it| it.to_string())?).map_err(|it| it.to_string()))
}
