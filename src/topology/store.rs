//! Summing a stream into a store.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Invariant, Stream};
use crate::algebra::{Max, Min};
use crate::codec::{Value, key, trace, value};
use crate::error::Error;
use crate::plan::{Declared, Kind, StorePlan, graph, lend};
use crate::settings::Place;
use crate::store::{Session, Store};
use crate::time::{Batcher, Window, millis_of};

/// A declared store, waiting for the stream that is summed into it.
#[must_use = "pass the store to `sum_by_key`"]
pub struct StoreSpec<'a> {
    pub(super) step: usize,
    pub(super) declared: Declared,
    own: Option<Place>,
    topology: Invariant<'a>,
}

impl StoreSpec<'_> {
    pub(super) fn new(step: usize, batcher: Batcher) -> Self {
        Self { step, declared: Declared::new(Kind::Sum, batcher), own: None, topology: PhantomData }
    }

    /// Says that a store which is added to a running deployment is meant to count only from then
    /// on. Without this, reads refuse its short totals.
    pub fn starting_now(mut self) -> Self {
        self.declared.starts_now = true;
        self
    }

    /// Makes the user's own log files the authority for past batches, through `offline --history`.
    ///
    /// The store then batches by each event's own time and never folds. An event for a batch that
    /// has been published is a dead letter.
    pub fn with_file_history(mut self) -> Self {
        self.declared.from_history = true;
        self
    }

    /// Has a run delete each window some time after the watermark is `duration` past its end. Late
    /// events for such a window no longer count. Without this, nothing expires.
    ///
    /// ```
    /// # use summerhouse::*;
    /// # use std::time::Duration;
    /// let mut harness = testing::Harness::new(|t| {
    ///     let seconds = t.spout("times", json(|time: &i64| *time)).map(|_| "all").window(Tumbling::seconds(1));
    ///     seconds.count(t.store("counts", Batcher::seconds(1)).retain(Duration::from_secs(60)));
    /// })?;
    /// harness.feed("times", ["0", "50000", "100000"])?;
    /// assert_eq!(harness.dump("counts")?.len(), 2);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn retain(mut self, duration: Duration) -> Self {
        self.declared.retain = Some(millis_of(duration));
        self
    }

    /// Keeps the totals in a [`Store`] of your own, which needs no binding.
    pub fn custom(self, store: impl Store + 'static) -> Self {
        Self { own: Some(Place::store(store)), ..self }
    }
}

/// Events that are summed apart for each window. [`Stream::window`] makes it.
#[must_use = "a stream does nothing until it ends in a store"]
pub struct Windowed<'a, T> {
    pub(super) events: Stream<'a, T>,
    pub(super) window: Option<Window>,
}

/// Pairs that have been summed into a store.
pub struct Summed<'a, K, V> {
    /// The summer's input, as if it came from the store's step.
    pub(super) pairs: Stream<'a, (K, V)>,
    pub(super) window: Option<Window>,
    pub(super) store: usize,
}

impl<'a, T: 'a> Stream<'a, T> {
    /// Keeps a total for each window that an event's own time falls in.
    pub fn window(self, window: impl Into<Window>) -> Windowed<'a, T> {
        Windowed { events: self, window: Some(window.into()) }
    }

    fn all_time(self) -> Windowed<'a, T> {
        Windowed { events: self, window: None }
    }
}

impl<'a, K: Serialize + Deserialize<'a> + 'a> Stream<'a, K> {
    /// Counts each event, as a key, in `store`.
    ///
    /// ```
    /// # use summerhouse::*;
    /// let plan = Plan::new(|t| {
    ///     t.spout("lines", text()).flat_map(str::split_whitespace).count(t.store("counts", Batcher::hours(1)));
    /// })?;
    /// let mut reference = Reference::new(&plan);
    /// reference.feed("lines", "to be or not to be")?;
    /// assert_eq!(reference.totals("counts")?[0].value, "2");
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn count(self, store: StoreSpec<'a>) -> Summed<'a, K, u64> {
        self.all_time().count(store)
    }
}

impl<'a, K: Serialize + Deserialize<'a> + 'a> Windowed<'a, K> {
    /// [`Stream::count`] for each window.
    #[track_caller]
    pub fn count(self, store: StoreSpec<'a>) -> Summed<'a, K, u64> {
        Windowed { events: self.events.map(|key| (key, 1)).called("count"), window: self.window }.sum_by_key(store)
    }
}

/// What [`Stream::min_by`] and [`Stream::max_by`] keep, and what they rank it by.
pub trait Comparable: PartialOrd + Serialize + serde::de::DeserializeOwned + 'static {}

impl<T: PartialOrd + Serialize + serde::de::DeserializeOwned + 'static> Comparable for T {}

impl<'a, K: Serialize + Deserialize<'a> + 'a, V: 'a> Stream<'a, (K, V)> {
    /// Adds each value to its key's total in `store`, exactly once.
    ///
    /// A key is any serde type, borrowed or owned. A value is any owned [`Semigroup`](crate::Semigroup).
    pub fn sum_by_key(self, store: StoreSpec<'a>) -> Summed<'a, K, V>
    where
        V: Value,
    {
        self.all_time().sum_by_key(store)
    }

    /// Keeps each key's value with the greatest `score`. Of equals, the greater value wins.
    ///
    /// ```
    /// # use summerhouse::*;
    /// let plan = Plan::new(|t| {
    ///     let words = t.spout("lines", text()).flat_map(str::split_whitespace).map(|word| ("all", word.to_owned()));
    ///     words.clone().max_by(String::len, t.store("longest", Batcher::hours(1)));
    ///     words.min_by(String::len, t.store("shortest", Batcher::hours(1)));
    /// })?;
    /// let mut reference = Reference::new(&plan);
    /// reference.feed("lines", "to be or not to be")?;
    /// assert_eq!(reference.totals("longest")?[0].value, r#""not""#);
    /// assert_eq!(reference.totals("shortest")?[0].value, r#""be""#);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn max_by<S: Comparable>(
        self,
        score: impl Fn(&V) -> S + Send + Sync + 'static,
        store: StoreSpec<'a>,
    ) -> Summed<'a, K, Max<(S, V)>>
    where
        V: Comparable,
    {
        self.all_time().max_by(score, store)
    }

    /// Like [`max_by`](Self::max_by), for the least.
    #[track_caller]
    pub fn min_by<S: Comparable>(
        self,
        score: impl Fn(&V) -> S + Send + Sync + 'static,
        store: StoreSpec<'a>,
    ) -> Summed<'a, K, Min<(S, V)>>
    where
        V: Comparable,
    {
        self.all_time().min_by(score, store)
    }

    /// Keeps a total for each of a key's sessions: runs of events that are less than `gap` apart.
    /// A late event may join two sessions into one.
    ///
    /// ```
    /// # use summerhouse::*;
    /// # use std::time::Duration;
    /// let plan = Plan::new(|t| {
    ///     let visits = t.spout("visits", json(|(_, time): &(&str, i64)| *time)).map_values(|_| 1u64);
    ///     visits.sessions(Duration::from_secs(5)).sum_by_key(t.store("sessions", Batcher::hours(1)));
    /// })?;
    /// let mut reference = Reference::new(&plan);
    /// reference.feed("visits", r#"["ann", 0]"#)?;
    /// reference.feed("visits", r#"["ann", 8000]"#)?;
    /// assert_eq!(reference.totals("sessions")?.len(), 2);
    /// reference.feed("visits", r#"["ann", 4000]"#)?;
    /// let whole = r#"{"first":"1970-01-01T00:00:00Z","last":"1970-01-01T00:00:08Z","value":3}"#;
    /// assert_eq!(reference.totals("sessions")?[0].value, whole);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn sessions(self, gap: Duration) -> Windowed<'a, (K, Session<V>)> {
        let timed = self.timed("sessions", |(key, value), time| (key, Session { first: time, last: time, value }));
        timed.window(Window::sessions(gap))
    }
}

impl<'a, K: Serialize + Deserialize<'a> + 'a, V: 'a> Windowed<'a, (K, V)> {
    /// Adds each value to the total of its key and window in `store`, exactly once.
    pub fn sum_by_key(self, store: StoreSpec<'a>) -> Summed<'a, K, V>
    where
        V: Value,
    {
        let Self { events: pairs, window } = self;
        let mut draft = pairs.draft.borrow_mut();
        let (name, upstream) = (draft.steps[store.step].name.clone(), graph::upstream(&draft.steps, pairs.step));
        draft.own.stores.extend(store.own.map(|place| (name.clone(), place)));
        let plan = StorePlan::of::<K, V>(name, store.declared, window.clone(), upstream);
        let (schema, step) = (&plan.schema, &mut draft.steps[store.step]);
        let windows = window.as_ref().map(|window| format!(", {window}")).unwrap_or_default();
        step.inputs.push(pairs.step);
        step.detail = format!("{} → {}{windows}, {}", schema.key, schema.value, schema.batcher);
        draft.fault(store.step, schema.batcher.problem().or(window.as_ref().and_then(Window::problem)));

        let index = draft.stores.len();
        draft.stores.push(plan);
        drop(draft);
        pairs.node.connect(move |wiring| {
            let sums = wiring.partial::<V>(index);
            Box::new(move |context, (key, value)| sums.borrow_mut().stage(context, &key, value))
        });
        Summed { pairs: Stream { step: store.step, ..pairs }, window, store: index }
    }

    /// [`Stream::max_by`] for each window.
    #[track_caller]
    pub fn max_by<S: Comparable>(
        self,
        score: impl Fn(&V) -> S + Send + Sync + 'static,
        store: StoreSpec<'a>,
    ) -> Summed<'a, K, Max<(S, V)>>
    where
        V: Comparable,
    {
        let events = self.events.map_values(move |value| Max((score(&value), value))).called("max_by");
        Windowed { events, window: self.window }.sum_by_key(store).present_as(|Max((_, value))| value)
    }

    /// [`Stream::min_by`] for each window.
    #[track_caller]
    pub fn min_by<S: Comparable>(
        self,
        score: impl Fn(&V) -> S + Send + Sync + 'static,
        store: StoreSpec<'a>,
    ) -> Summed<'a, K, Min<(S, V)>>
    where
        V: Comparable,
    {
        let events = self.events.map_values(move |value| Min((score(&value), value))).called("min_by");
        Windowed { events, window: self.window }.sum_by_key(store).present_as(|Min((_, value))| value)
    }
}

impl<'a, K: Serialize + Deserialize<'a>, V> Summed<'a, K, V> {
    /// Why stored keys cannot be handed to the user's code, if a sample shows that.
    pub(super) fn unreadable_key() -> Option<&'static str> {
        let sample = key::to_vec(&trace::shape_of::<K>().1?).ok()?;
        let problem = "the store's keys cannot be read back; use an owned type, as `Vec<u8>` for `&[u8]`";
        lend::key(&sample, drop::<K>).is_err().then_some(problem)
    }
}

impl<K, V: Value> Summed<'_, K, V> {
    /// Has `get`, `dump` and `serve` show `f(&total)` in place of the total. It can be changed at
    /// any time, since nothing stored depends on it.
    ///
    /// ```
    /// # use summerhouse::*;
    /// let plan = Plan::new(|t| {
    ///     let lengths = t.spout("lines", text()).map(|line| ("all", (line.len(), 1usize)));
    ///     lengths.sum_by_key(t.store("mean", Batcher::hours(1))).present(|(sum, count)| sum / count);
    /// })?;
    /// let mut reference = Reference::new(&plan);
    /// reference.feed("lines", "a")?;
    /// reference.feed("lines", "three")?;
    /// assert_eq!(reference.totals("mean")?[0].value, "3");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn present<R: Serialize>(self, f: impl Fn(&V) -> R + Send + Sync + 'static) -> Self {
        self.present_as(move |total| f(&total))
    }

    fn present_as<R: Serialize>(self, f: impl Fn(V) -> R + Send + Sync + 'static) -> Self {
        self.pairs.draft.borrow_mut().stores[self.store].present =
            Arc::new(move |total| serde_json::to_string(&f(value::decode(total)?)).map_err(Error::worker));
        self
    }
}
