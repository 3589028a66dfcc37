//! Streams, and the operators that work on one event at a time.

use std::cell::RefCell;
use std::fmt::Display;
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;

use super::Draft;
use super::node::Node;
use crate::plan::graph::Role;
use crate::plan::{Context, Push, Rejection};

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
    pub(super) draft: Rc<RefCell<Draft>>,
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
    pub(super) fn at(draft: &Rc<RefCell<Draft>>, step: usize) -> Self {
        Self { draft: Rc::clone(draft), step, node: Arc::new(Node::new()) }
    }

    /// The primitive under each operator: `logic` gets an event and what comes next.
    #[track_caller]
    fn then<U: 'a>(
        self,
        name: &str,
        logic: impl Fn(&mut Context, T, &mut Push<'a, U>) -> Result<(), Rejection> + Send + Sync + 'static,
    ) -> Stream<'a, U> {
        let step = self.draft.borrow_mut().add(Role::Operator, name, vec![self.step]);
        let output = Stream::at(&self.draft, step);
        let (next, logic) = (Arc::clone(&output.node), Arc::new(logic));
        self.node.connect(move |wiring| {
            let (mut next, logic) = (next.instantiate(wiring), Arc::clone(&logic));
            Box::new(move |context, event| logic(context, event, &mut next))
        });
        output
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

    /// Replaces each event with the items of `f(event)`, which keep its time.
    #[track_caller]
    pub fn flat_map<I>(self, f: impl Fn(T) -> I + Send + Sync + 'static) -> Stream<'a, I::Item>
    where
        I: IntoIterator<Item: 'a>,
    {
        self.then("flat_map", move |context, event, next| f(event).into_iter().try_for_each(|item| next(context, item)))
    }

    /// The events of both streams, in no particular order. Merging a stream with its clone doubles it.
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
}
