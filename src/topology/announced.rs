//! Running totals and closed windows, on their way to beams.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::beam::Takes;
use super::{BeamSpec, Stream, Summed};
use crate::client::Total;
use crate::codec::{Value, value};
use crate::plan::follow::{Announce, Announcement, AnnouncerPlan};
use crate::plan::graph::Role;
use crate::plan::{Wiring, lend};
use crate::time::{Time, millis_of};

/// A window that the watermark has passed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Closed<K, V> {
    /// The key.
    pub key: K,
    /// The window's start.
    pub window: Time,
    /// The first instant after it.
    pub end: Time,
    /// Its whole total.
    pub value: V,
    /// Whether late events have changed it since it closed. It then replaces what was announced for
    /// this key and window, or for the key's sessions that it overlaps.
    pub correction: bool,
}

/// Whole totals, or what is made of them. Adding them up would count events again, so they go only
/// to beams, and not to Druid's.
///
/// They have no record to become a dead letter, so a panic here stops the run.
#[must_use = "totals do nothing until they are written to a beam"]
pub struct Announced<'a, T>(Stream<'a, T>);

impl<'a, T: Clone + 'a> Clone for Announced<'a, T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<'a, K: Serialize + Deserialize<'a> + 'a, V: Value> Summed<'a, K, V> {
    /// Each total that an epoch has changed, with the snapshot and all batches merged in.
    ///
    /// ```
    /// # use summerhouse::*;
    /// let plan = Plan::new(|t| {
    ///     let failures = t.spout("users", text()).count(t.store("failures", Batcher::hours(1)));
    ///     failures.totals().filter(|total| total.value >= 2).write(t.beam("alerts"));
    /// })?;
    /// let mut reference = Reference::new(&plan);
    /// ["ann", "bob", "ann"].iter().try_for_each(|user| reference.feed("users", user))?;
    /// assert_eq!(reference.payloads("alerts")?, [br#"{"key":"ann","value":2}"#]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn totals(&self) -> Announced<'a, Total<K, V>> {
        let has_windows = self.window.is_some();
        self.announce("totals", None, move |key, value, Announcement { total, .. }| Total {
            key,
            window: has_windows.then(|| Time::saturating(total.window)),
            value,
        })
    }

    /// Each window's total, once, when the watermark passes its end. After that, each change to it
    /// comes as a correction.
    ///
    /// ```
    /// # use summerhouse::*;
    /// let plan = Plan::new(|t| {
    ///     let seconds = t.spout("times", json(|time: &i64| *time)).map(|_| "all").window(Tumbling::seconds(1));
    ///     let closed = seconds.count(t.store("counts", Batcher::hours(1))).closed();
    ///     closed.map(|window| (window.value, window.correction)).write(t.beam("closed"));
    /// })?;
    /// let mut reference = Reference::new(&plan);
    /// ["0", "500", "1000", "700"].iter().try_for_each(|time| reference.feed("times", time))?;
    /// assert_eq!(reference.payloads("closed")?, [&b"[2,false]"[..], b"[3,true]"]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn closed(&self) -> Announced<'a, Closed<K, V>> {
        self.closed_after(Duration::ZERO)
    }

    /// Like [`closed`](Self::closed), but waits until the watermark is `grace` past the end, so
    /// that events which are a little late cause no correction.
    ///
    /// ```
    /// # use summerhouse::*;
    /// let plan = Plan::new(|t| {
    ///     let seconds = t.spout("times", json(|time: &i64| *time)).map(|_| "all").window(Tumbling::seconds(1));
    ///     let counts = seconds.count(t.store("counts", Batcher::hours(1)));
    ///     counts.closed_after(std::time::Duration::from_millis(500)).map(|it| it.value).write(t.beam("closed"));
    /// })?;
    /// let mut reference = Reference::new(&plan);
    /// ["0", "1200", "700", "1500"].iter().try_for_each(|time| reference.feed("times", time))?;
    /// assert_eq!(reference.payloads("closed")?, [b"2"]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn closed_after(&self, grace: Duration) -> Announced<'a, Closed<K, V>> {
        let grace = millis_of(grace);
        let closed = self.announce("closed", Some(grace), |key, value, Announcement { total, closed }| {
            let (end, correction) = closed.unwrap_or((Time::MAX, false));
            Closed { key, window: Time::saturating(total.window), end, value, correction }
        });
        let draft = &mut *self.pairs.draft.borrow_mut();
        let differs =
            draft.announcers.iter().any(|it| it.store == self.store && it.grace.is_some_and(|it| it != grace));
        draft.fault(closed.0.step, self.window.is_none().then_some("a store without windows has none to close"));
        draft
            .fault(closed.0.step, differs.then_some("a store's windows close once; give each `closed` the same grace"));
        closed
    }

    #[track_caller]
    fn announce<T: 'a>(
        &self,
        name: &str,
        grace: Option<i64>,
        make: impl Fn(K, V, &Announcement<'_>) -> T + Copy + Send + Sync + 'static,
    ) -> Announced<'a, T> {
        let draft = &mut *self.pairs.draft.borrow_mut();
        let output = Stream::at(&self.pairs.draft, draft.add(Role::Operator, name, vec![self.pairs.step]));
        draft.fault(output.step, Self::unreadable_key());
        let node = Arc::clone(&output.node);
        let instantiate = move |wiring: &Wiring| -> Announce<'a> {
            let mut next = node.instantiate(wiring);
            Box::new(move |context, announcement| {
                let value = value::decode(announcement.total.value).map_err(|error| error.to_string())?;
                let pushed = lend::key(announcement.total.key, |key| next(context, make(key, value, announcement)));
                pushed.map_err(|error| error.to_string())?
            })
        };
        draft.announcers.push(AnnouncerPlan { store: self.store, grace, instantiate: Box::new(instantiate) });
        Announced(output)
    }
}

impl<'a, T: 'a> Announced<'a, T> {
    /// See [`Stream::map`].
    #[track_caller]
    pub fn map<U: 'a>(self, f: impl Fn(T) -> U + Send + Sync + 'static) -> Announced<'a, U> {
        Announced(self.0.map(f))
    }

    /// See [`Stream::filter`].
    #[track_caller]
    pub fn filter(self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        Self(self.0.filter(keep))
    }

    /// See [`Stream::flat_map`].
    #[track_caller]
    pub fn flat_map<I>(self, f: impl Fn(T) -> I + Send + Sync + 'static) -> Announced<'a, I::Item>
    where
        I: IntoIterator<Item: 'a>,
    {
        Announced(self.0.flat_map(f))
    }

    /// See [`Stream::merge`].
    #[track_caller]
    pub fn merge(self, other: Self) -> Self {
        Self(self.0.merge(other.0))
    }

    /// Writes each item to `beam`, exactly once. Its time is its window's start, or else the present.
    pub fn write(self, beam: BeamSpec<'a, T>)
    where
        T: Serialize,
    {
        self.0.write_as(beam, Takes::Totals);
    }
}
