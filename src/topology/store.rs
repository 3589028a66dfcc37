//! Summing a stream into a store.

use std::marker::PhantomData;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{Stream, Summed};
use crate::codec::Value;
use crate::plan::{Declared, StorePlan, graph};
use crate::time::{Batcher, Tumbling};

/// A declared store, waiting for the stream that is summed into it.
#[must_use = "pass the store to `sum_by_key`"]
pub struct StoreSpec<'a> {
    step: usize,
    declared: Declared,
    topology: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl StoreSpec<'_> {
    pub(super) fn new(step: usize, batcher: Batcher) -> Self {
        Self { step, declared: Declared { batcher, starts_now: false, from_history: false }, topology: PhantomData }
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
}

/// Pairs that are summed apart for each window. [`Stream::window`] makes it.
#[must_use = "a stream does nothing until it ends in a store"]
pub struct Windowed<'a, K, V> {
    pairs: Stream<'a, (K, V)>,
    window: Option<Tumbling>,
}

impl<'a, K: Serialize + Deserialize<'a> + 'a, V: Value> Stream<'a, (K, V)> {
    /// Keeps a total for each window that an event's own time falls in.
    pub fn window(self, window: Tumbling) -> Windowed<'a, K, V> {
        Windowed { pairs: self, window: Some(window) }
    }

    /// Adds each value to its key's total in `store`, exactly once.
    ///
    /// A key is any serde type, borrowed or owned. A value is any owned [`Semigroup`](crate::Semigroup).
    pub fn sum_by_key(self, store: StoreSpec<'a>) -> Summed<'a> {
        Windowed { pairs: self, window: None }.sum_by_key(store)
    }
}

impl<'a, K: Serialize + Deserialize<'a> + 'a, V: Value> Windowed<'a, K, V> {
    /// Adds each value to the total of its key and window in `store`, exactly once.
    pub fn sum_by_key(self, store: StoreSpec<'a>) -> Summed<'a> {
        let draft = &mut *self.pairs.draft.borrow_mut();
        let spouts = graph::spouts_of(&draft.steps, self.pairs.step);
        let step = &mut draft.steps[store.step];
        let plan = StorePlan::of::<K, V>(step.name.clone(), store.declared, self.window, spouts);
        let schema = &plan.schema;
        let windows = schema.window.map(|window| format!(", {window}")).unwrap_or_default();
        step.inputs.push(self.pairs.step);
        step.detail = format!("{} → {}{windows}, {}", schema.key, schema.value, schema.batcher);
        step.problem = schema.batcher.problem().or(schema.window.and_then(Tumbling::problem)).map(Into::into);

        let index = draft.stores.len();
        draft.stores.push(plan);
        self.pairs.node.connect(move |wiring| {
            let sums = wiring.partial::<V>(index);
            Box::new(move |context, (key, value)| sums.borrow_mut().stage(context, &key, value))
        });
        Summed { draft: Rc::clone(&self.pairs.draft), step: store.step, store: index, topology: PhantomData }
    }
}
