//! Streams, and the operators that work on one event at a time.

use std::cell::RefCell;
use std::fmt::Display;
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;

use super::Draft;
use super::node::Node;
use crate::plan::graph::Role;
use crate::plan::{Context, Push, Rejection, Wiring};

/// Events of type `T`. Clone a stream to fan it out.
///
/// A record counts whole or not at all: if any operator fails or panics on it, in any branch, it
/// becomes a dead letter and reaches no store.
///
/// ```
/// # use summerhouse::*;
/// Plan::new(|t| {
///     let words = t.spout("lines", text()).flat_map(str::split_whitespace);
///     words.clone().map(|word| (word, 1u64)).sum_by_key(t.store("counts", Batcher::hours(1)));
///     words.map(|word| (word.len(), 1u64)).sum_by_key(t.store("lengths", Batcher::hours(1)));
/// })?;
/// # Ok::<(), Error>(())
/// ```
#[must_use = "a stream does nothing until it ends in a store"]
pub struct Stream<'a, T> {
    pub(super) draft: Rc<RefCell<Draft<'a>>>,
    pub(super) step: usize,
    pub(super) node: Arc<Node<'a, T>>,
}

impl<'a, T: Clone + 'a> Clone for Stream<'a, T> {
    fn clone(&self) -> Self {
        self.node.allow_fan_out(T::clone);
        Self { draft: Rc::clone(&self.draft), step: self.step, node: Arc::clone(&self.node) }
    }
}

impl<'a, T: 'a> Stream<'a, T> {
    pub(super) fn at(draft: &Rc<RefCell<Draft<'a>>>, step: usize) -> Self {
        Self { draft: Rc::clone(draft), step, node: Arc::new(Node::new()) }
    }

    /// The primitive under each operator: `make` gets what comes next, once for each worker.
    #[track_caller]
    pub(super) fn then_each<U: 'a>(
        self,
        name: &str,
        make: impl Fn(&Wiring, Push<'a, U>) -> Push<'a, T> + Send + Sync + 'static,
    ) -> Stream<'a, U> {
        let step = self.draft.borrow_mut().add(Role::Operator, name, vec![self.step]);
        let output = Stream::at(&self.draft, step);
        let next = Arc::clone(&output.node);
        self.node.connect(move |wiring| make(wiring, next.instantiate(wiring)));
        output
    }

    /// An operator without state: `logic` gets an event and what comes next.
    #[track_caller]
    pub(super) fn then<U: 'a>(
        self,
        name: &str,
        logic: impl Fn(&mut Context, T, &mut Push<'a, U>) -> Result<(), Rejection> + Send + Sync + 'static,
    ) -> Stream<'a, U> {
        let logic = Arc::new(logic);
        self.then_each(name, move |_, mut next| {
            let logic = Arc::clone(&logic);
            Box::new(move |context, event| logic(context, event, &mut next))
        })
    }

    /// Shows the operator that made this stream as `name`.
    pub(super) fn called(self, name: &str) -> Self {
        self.draft.borrow_mut().steps[self.step].name = name.into();
        self
    }

    /// Labels the last step in what `plan` prints. It changes nothing else.
    ///
    /// ```
    /// # use summerhouse::*;
    /// let plan = Plan::new(|t| {
    ///     t.spout("lines", text()).map(str::trim).name("tidy").count(t.store("counts", Batcher::hours(1)));
    /// })?;
    /// assert!(plan.to_string().contains("map (tidy)"));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn name(self, label: &str) -> Self {
        let mut draft = self.draft.borrow_mut();
        let detail = &mut draft.steps[self.step].detail;
        *detail = if detail.is_empty() { label.into() } else { format!("{detail}, {label}") };
        drop(draft);
        self
    }

    /// Replaces each event with `f(event)`.
    #[track_caller]
    pub fn map<U: 'a>(self, f: impl Fn(T) -> U + Send + Sync + 'static) -> Stream<'a, U> {
        self.then("map", move |context, event, next| next(context, f(event)))
    }

    /// Like [`map`](Self::map), but an error makes the record a dead letter with that reason.
    ///
    /// ```
    /// # use summerhouse::*;
    /// let plan = Plan::new(|t| {
    ///     let numbers = t.spout("lines", text()).try_map(str::parse::<i64>);
    ///     numbers.map(|number| ("all", number)).sum_by_key(t.store("sum", Batcher::hours(1)));
    /// })?;
    /// let mut reference = Reference::new(&plan);
    /// reference.feed("lines", "seven")?;
    /// assert!(reference.failures()[0].contains("invalid digit"));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn try_map<U: 'a, E: Display>(self, f: impl Fn(T) -> Result<U, E> + Send + Sync + 'static) -> Stream<'a, U> {
        let line = Location::caller();
        self.then("try_map", move |context, event, next| {
            next(context, f(event).map_err(|error| format!("try_map at {line}: {error:#}"))?)
        })
    }

    /// Keeps the events for which `keep` is true.
    #[track_caller]
    pub fn filter(self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.then("filter", move |context, event, next| if keep(&event) { next(context, event) } else { Ok(()) })
    }

    /// Replaces each event with `f(event)`, and drops it if that is `None`.
    ///
    /// ```
    /// # use summerhouse::*;
    /// let plan = Plan::new(|t| {
    ///     let tags = t.spout("words", text()).filter_map(|word| word.strip_prefix('#'));
    ///     tags.inspect(|tag| eprintln!("saw {tag}")).count(t.store("tags", Batcher::hours(1)));
    /// })?;
    /// let mut reference = Reference::new(&plan);
    /// ["#rust", "crab"].iter().try_for_each(|word| reference.feed("words", word))?;
    /// assert_eq!(reference.totals("tags")?.len(), 1);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn filter_map<U: 'a>(self, f: impl Fn(T) -> Option<U> + Send + Sync + 'static) -> Stream<'a, U> {
        self.flat_map(f).called("filter_map")
    }

    /// Shows each event to `look`, for debugging. After a crash, and offline, it sees events again.
    #[track_caller]
    pub fn inspect(self, look: impl Fn(&T) + Send + Sync + 'static) -> Self {
        self.then("inspect", move |context, event, next| {
            if !context.scouting {
                look(&event);
            }
            next(context, event)
        })
    }

    /// Adds one for each event to the counter `name`, which `status` shows. It is committed with
    /// the totals, so it is exact. Offline runs leave it alone.
    ///
    /// ```
    /// # use summerhouse::*;
    /// let mut harness = testing::Harness::new(|t| {
    ///     let lines = t.spout("lines", text()).counter("lines").counter_by("bytes", |line| line.len() as u64);
    ///     lines.count(t.store("counts", Batcher::hours(1)));
    /// })?;
    /// harness.feed("lines", ["one", "three"])?;
    /// assert_eq!((harness.counter("lines")?, harness.counter("bytes")?), (2, 8));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn counter(self, name: &str) -> Self {
        self.counter_by(name, |_| 1)
    }

    /// Like [`counter`](Self::counter), adding `amount(&event)`.
    #[track_caller]
    pub fn counter_by(self, name: &str, amount: impl Fn(&T) -> u64 + Send + Sync + 'static) -> Self {
        let mut draft = self.draft.borrow_mut();
        let counter = draft.counters.iter().position(|known| known == name).unwrap_or_else(|| {
            draft.counters.push(name.into());
            draft.counters.len() - 1
        });
        drop(draft);
        let counted = self.then("counter", move |context, event, next| {
            context.counted.push((counter, amount(&event)));
            next(context, event)
        });
        counted.draft.borrow_mut().fault(counted.step, crate::settings::check_name(name).err());
        counted.name(name)
    }

    /// Replaces each event with the items of `f(event)`, which keep its time.
    #[track_caller]
    pub fn flat_map<I>(self, f: impl Fn(T) -> I + Send + Sync + 'static) -> Stream<'a, I::Item>
    where
        I: IntoIterator<Item: 'a>,
    {
        self.then("flat_map", move |context, event, next| f(event).into_iter().try_for_each(|item| next(context, item)))
    }

    /// The events of both streams, in no particular order. Merging a stream with its clone doubles it.
    ///
    /// ```
    /// # use summerhouse::*;
    /// let plan = Plan::new(|t| {
    ///     t.spout("web", text()).merge(t.spout("app", text())).count(t.store("visits", Batcher::hours(1)));
    /// })?;
    /// let mut reference = Reference::new(&plan);
    /// ["web", "app"].iter().try_for_each(|spout| reference.feed(spout, "ann"))?;
    /// assert_eq!(reference.totals("visits")?[0].value, "2");
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn merge(self, other: Self) -> Self {
        let step = self.draft.borrow_mut().add(Role::Operator, "merge", vec![self.step, other.step]);
        let output = Stream::at(&self.draft, step);
        for input in [self, other] {
            let next = Arc::clone(&output.node);
            input.node.connect(move |wiring| next.instantiate(wiring));
        }
        output
    }

    /// The events of both streams, each marked with the side that it came from.
    ///
    /// ```
    /// # use summerhouse::*;
    /// let plan = Plan::new(|t| {
    ///     let moves = t.spout("in", text()).either(t.spout("out", text())).map(|event| match event {
    ///         Either::Left(room) => (room, 1i64),
    ///         Either::Right(room) => (room, -1),
    ///     });
    ///     moves.sum_by_key(t.store("inside", Batcher::hours(1)));
    /// })?;
    /// let mut reference = Reference::new(&plan);
    /// ["in", "in", "out"].iter().try_for_each(|spout| reference.feed(spout, "hall"))?;
    /// assert_eq!(reference.totals("inside")?[0].value, "1");
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    #[allow(clippy::redundant_closure, reason = "a constructor is no more `'static` than its event")]
    pub fn either<U: 'a>(self, other: Stream<'a, U>) -> Stream<'a, Either<T, U>> {
        let left = self.map(|event| Either::Left(event)).called("left");
        left.merge(other.map(|event| Either::Right(event)).called("right")).called("either")
    }
}

/// An event of one of two streams.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Either<L, R> {
    /// From the first.
    Left(L),
    /// From the second.
    Right(R),
}
