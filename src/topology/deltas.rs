//! A store's deltas, on their way to further stores and to beams.
//!
//! Any split of a total is as good as another, so a further summer takes the finest: the first
//! summer's own input. That keeps each record whole, and lets each store batch as it likes.

use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::beam::Takes;
use super::{BeamSpec, StoreSpec, Stream, Summed, Windowed};
use crate::beam::Message;
use crate::client::Total;
use crate::codec::Value;
use crate::time::Window;

/// What is added to a store's totals. How they are split is arbitrary: only their sum means
/// anything, and it equals the total. So they can be rekeyed or filtered by key, but not by value.
///
/// ```
/// # use summerhouse::*;
/// let plan = Plan::new(|t| {
///     let pages = t.spout("paths", text()).count(t.store("pages", Batcher::minutes(1)));
///     pages.deltas().write(t.beam("changes"));
///     let folders = pages.deltas().flat_map_keys(|path| path.split('/').next()).filter_keys(|it| !it.is_empty());
///     folders.sum_by_key(t.store("folders", Batcher::hours(1)));
/// })?;
/// let mut reference = Reference::new(&plan);
/// reference.feed("paths", "docs/a")?;
/// reference.feed("paths", "docs/b")?;
/// assert_eq!(reference.totals("folders")?[0].to_string(), r#"{"key":"docs","value":2}"#);
/// assert_eq!(reference.payloads("changes")?[1], br#"{"key":"docs/b","value":1}"#);
/// # Ok::<(), Error>(())
/// ```
#[must_use = "deltas do nothing until they are summed or written"]
pub struct Deltas<'a, K, V> {
    pairs: Stream<'a, (K, V)>,
    window: Option<Window>,
    /// The store, while they are still its own.
    of: Option<usize>,
}

impl<'a, K, V> Summed<'a, K, V> {
    /// The changes to the store. They keep its windows.
    pub fn deltas(&self) -> Deltas<'a, K, V> {
        let Stream { draft, step, node } = &self.pairs;
        let pairs = Stream { draft: Rc::clone(draft), step: *step, node: Arc::clone(node) };
        Deltas { pairs, window: self.window.clone(), of: Some(self.store) }
    }
}

impl<'a, K: Clone + 'a, V: Clone + 'a> Deltas<'a, K, V> {
    /// The first summer takes the pairs too.
    fn windowed(self) -> Windowed<'a, (K, V)> {
        self.pairs.node.allow_fan_out(Clone::clone);
        Windowed { events: self.pairs, window: self.window }
    }

    /// Replaces each key with `f(key)`.
    #[track_caller]
    pub fn map_keys<J: 'a>(self, f: impl Fn(K) -> J + Send + Sync + 'static) -> Deltas<'a, J, V> {
        let Windowed { events, window } = self.windowed();
        Deltas { pairs: events.map_keys(f), window, of: None }
    }

    /// Gives the delta to each key of `f(key)`.
    #[track_caller]
    pub fn flat_map_keys<I>(self, f: impl Fn(K) -> I + Send + Sync + 'static) -> Deltas<'a, I::Item, V>
    where
        I: IntoIterator<Item: 'a>,
    {
        let Windowed { events, window } = self.windowed();
        Deltas { pairs: events.flat_map_keys(f), window, of: None }
    }

    /// Keeps the deltas for whose key `keep` is true.
    #[track_caller]
    pub fn filter_keys(self, keep: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        let Windowed { events, window } = self.windowed();
        Deltas { pairs: events.filter_keys(keep), window, of: None }
    }

    /// Replaces each delta with `f(delta)`, which must be additive: `f(a + b)` is `f(a) + f(b)`.
    /// Taking a field or scaling is; rounding is not.
    #[track_caller]
    pub fn map_values<W: 'a>(self, f: impl Fn(V) -> W + Send + Sync + 'static) -> Deltas<'a, K, W> {
        let Windowed { events, window } = self.windowed();
        let unsessioned = |window: Window| match window.gap() {
            Some(_) => Window::invalid("mapped deltas have no sessions; give them a `window`, or use `all_time`"),
            None => window,
        };
        Deltas { pairs: events.map_values(f), window: window.map(unsessioned), of: None }
    }

    /// Gives them other windows than their store's.
    pub fn window(self, window: impl Into<Window>) -> Self {
        Self { pairs: self.windowed().events, window: Some(window.into()), of: None }
    }

    /// Takes their windows away.
    pub fn all_time(self) -> Self {
        Self { pairs: self.windowed().events, window: None, of: None }
    }

    /// Adds each delta to its key's total in `store`, exactly once.
    pub fn sum_by_key(self, store: StoreSpec<'a>) -> Summed<'a, K, V>
    where
        K: Serialize + Deserialize<'a>,
        V: Value,
    {
        self.windowed().sum_by_key(store)
    }
}

impl<'a, K: Serialize + 'a, V: Serialize + 'a> Deltas<'a, K, V> {
    /// Writes each delta to `beam` exactly once, as JSON in the form that `get` prints, under its
    /// key. A store's own deltas are combined first. Hopping windows and sessions give their panes.
    pub fn write(self, beam: BeamSpec<'a, ()>) {
        let Self { pairs, window, of } = self;
        let index = beam.declare(&pairs, Takes::Deltas(of));
        if of.is_some() {
            return;
        }
        pairs.node.connect(move |wiring| {
            let (outbox, window) = (wiring.outbox(index), window.clone());
            Box::new(move |context, (key, value)| {
                let outbox = &mut *outbox.borrow_mut();
                if !outbox.active {
                    return Ok(());
                }
                let delta = Total { key, window: window.as_ref().map(|it| it.pane_of(context.time).start), value };
                let key = serde_json::to_vec(&delta.key).map_err(|error| outbox.reject(error))?;
                let payload = serde_json::to_vec(&delta).map_err(|error| outbox.reject(error))?;
                let millis = delta.window.unwrap_or(context.time).millis();
                outbox
                    .stage_delta(context, Message { millis, key: Some(&key), payload: &payload, ..Message::default() })
            })
        });
    }
}
