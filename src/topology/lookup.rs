//! Declaring lookups, and looking a stream's keys up in them.

use std::fmt::Display;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Invariant, Stream, Topology};
use crate::codec::{Format, Scratch, Value, key};
use crate::plan::graph::Role;
use crate::plan::lookup::{self, LookupPlan, ServiceLimits, Staged, Stored, TableOf};
use crate::plan::{Context, Feed, Push, Rejection, lend};

/// Something that gives a key a value of type `W`: a table, a service or a store.
#[must_use = "pass it to `left_join` or `lookup`"]
pub struct Lookup<'a, W> {
    index: usize,
    value: PhantomData<fn() -> W>,
    topology: Invariant<'a>,
}

impl<W> Clone for Lookup<'_, W> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<W> Copy for Lookup<'_, W> {}

impl<'a> Topology<'a> {
    /// A table in memory, which `--table` binds to a compacted topic or a file. It is loaded before
    /// events flow, and then followed. `row` gives each of its records a key and a value.
    ///
    /// ```
    /// # use summerhouse::*;
    /// let plan = Plan::new(|t| {
    ///     let teams = t.table("teams", json(untimed()), |(player, team): (&str, String)| (player, team));
    ///     let goals = t.spout("scorers", text()).lookup(teams).map(|(_, team)| team.map_or("none", String::as_str));
    ///     goals.count(t.store("goals", Batcher::hours(1)));
    /// })?;
    /// let mut reference = Reference::new(&plan);
    /// reference.feed("teams", r#"["ann", "red"]"#)?;
    /// reference.feed("scorers", "ann")?;
    /// assert_eq!(reference.totals("goals")?[0].to_string(), r#"{"key":"red","value":1}"#);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn table<T: 'a, F: Format<'a, T>, K: Serialize + Deserialize<'a>, W: Send + Sync + 'static>(
        &self,
        name: &str,
        format: F,
        row: impl Fn(T) -> (K, W) + Send + Sync + 'static,
    ) -> Lookup<'a, W> {
        let (format, row) = (Arc::new(format), Arc::new(row));
        let loader = move |schemas| {
            let (format, row, staged) = (Arc::clone(&format), Arc::clone(&row), Staged::default());
            let (mut scratch, slot) = (Scratch::new(schemas), Rc::clone(&staged));
            let mut push: Push<'a, T> = Box::new(move |_, event| {
                let (key, value) = row(event);
                slot.replace(Some((key::to_vec(&key).map_err(|error| error.to_string())?.into(), value)));
                Ok(())
            });
            let feed: Feed<'a> = Box::new(move |context, record| {
                lend::decode_and_push(&*format, record, &mut scratch, context, &mut push)
            });
            TableOf::loader(feed, staged)
        };
        self.declare(Role::Table, TableOf::<W>::plan(name, key::shape_of::<K>(), F::framing(), Box::new(loader)))
    }

    /// An async service of your own. `ask` gets a batch of keys, and returns those that it found
    /// with their values. Answers are cached, and an error is retried for as long as it takes.
    ///
    /// ```
    /// # use summerhouse::*;
    /// let plan = Plan::new(|t| {
    ///     let lengths = t.service("lengths", async |words: Vec<String>| {
    ///         Ok::<_, Error>(words.into_iter().map(|word| (word.clone(), word.len())))
    ///     });
    ///     let found = t.spout("words", text()).lookup(lengths).flat_map_values(|length| length.copied());
    ///     found.sum_by_key(t.store("letters", Batcher::hours(1)));
    /// })?;
    /// let mut reference = Reference::new(&plan);
    /// reference.feed("words", "four")?;
    /// assert_eq!(reference.totals("letters")?[0].value, "4");
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn service<K, W, I, E, F>(&self, name: &str, ask: impl Fn(Vec<K>) -> F + Send + Sync + 'static) -> Lookup<'a, W>
    where
        K: Serialize + DeserializeOwned + Send + 'static,
        W: Send + 'static,
        I: IntoIterator<Item = (K, W)> + 'static,
        E: Display + 'static,
        F: Future<Output = Result<I, E>> + Send + 'static,
    {
        self.service_within(name, ServiceLimits::default(), ask)
    }

    /// Like [`service`](Self::service), with other limits than the default.
    #[track_caller]
    pub fn service_within<K, W, I, E, F>(
        &self,
        name: &str,
        limits: ServiceLimits,
        ask: impl Fn(Vec<K>) -> F + Send + Sync + 'static,
    ) -> Lookup<'a, W>
    where
        K: Serialize + DeserializeOwned + Send + 'static,
        W: Send + 'static,
        I: IntoIterator<Item = (K, W)> + 'static,
        E: Display + 'static,
        F: Future<Output = Result<I, E>> + Send + 'static,
    {
        self.declare(Role::Service, lookup::service(name, limits, ask))
    }

    /// The totals of this topology's store `name`, which may be declared later and be fed by what
    /// looks it up. An event sees all earlier epochs, and all earlier records of its own partition.
    ///
    /// ```
    /// # use summerhouse::*;
    /// let plan = Plan::new(|t| {
    ///     let users = t.spout("users", text()).lookup(t.stored::<u64>("visits"));
    ///     users.clone().filter_values(|visits| visits.is_none()).keys().write(t.beam("newcomers"));
    ///     users.keys().count(t.store("visits", Batcher::hours(1)));
    /// })?;
    /// let mut reference = Reference::new(&plan);
    /// ["ann", "ann", "bob"].iter().try_for_each(|user| reference.feed("users", user))?;
    /// assert_eq!(reference.payloads("newcomers")?, [br#""ann""#, br#""bob""#]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn stored<V: Value>(&self, name: &str) -> Lookup<'a, V> {
        Lookup::add(&mut self.draft.borrow_mut().lookups, Stored::<V>::plan(name))
    }

    #[track_caller]
    fn declare<W>(&self, role: Role, plan: LookupPlan<'a>) -> Lookup<'a, W> {
        let draft = &mut *self.draft.borrow_mut();
        let step = draft.add(role, &plan.name, Vec::new());
        draft.steps[step].lookup = Some(draft.lookups.len());
        Lookup::add(&mut draft.lookups, plan)
    }
}

impl<'a, W> Lookup<'a, W> {
    fn add(lookups: &mut Vec<LookupPlan<'a>>, plan: LookupPlan<'a>) -> Self {
        lookups.push(plan);
        Self { index: lookups.len() - 1, value: PhantomData, topology: PhantomData }
    }
}

/// Encodes `key` into `buffer`.
#[inline]
pub(super) fn sought<'b>(key: &impl Serialize, buffer: &'b mut Vec<u8>) -> Result<&'b [u8], Rejection> {
    buffer.clear();
    key::encode(key, buffer).map_err(|error| format!("lookup: {error}"))?;
    Ok(buffer)
}

impl<'a, T: 'a> Stream<'a, T> {
    #[track_caller]
    fn look_up<K: Serialize + Deserialize<'a>, W: 'static, U: 'a>(
        self,
        name: &str,
        Lookup { index, .. }: Lookup<'a, W>,
        key_of: impl Fn(&T) -> &K + Copy + Send + Sync + 'static,
        pair: impl Fn(T, Option<&'a W>) -> U + Copy + Send + Sync + 'static,
    ) -> Stream<'a, U> {
        let output = self.then_each(name, move |wiring, mut next| {
            let (finder, mut buffer) = (wiring.finder::<W>(index), Vec::new());
            Box::new(move |context: &mut Context, event| {
                finder.with(context, sought(key_of(&event), &mut buffer)?, |context, found| match found {
                    Some(found) => lend::during(found, |found| next(context, pair(event, Some(found)))),
                    None => next(context, pair(event, None)),
                })
            })
        });
        let mut draft = output.draft.borrow_mut();
        (draft.steps[output.step].lookup, draft.steps[output.step].detail) =
            (Some(index), draft.lookups[index].name.clone());
        draft.sought.push((output.step, key::shape_of::<K>()));
        drop(draft);
        output
    }

    /// Pairs each event with what it finds, as a key, in `lookup`.
    #[track_caller]
    pub fn lookup<W: 'static>(self, lookup: Lookup<'a, W>) -> Stream<'a, (T, Option<&'a W>)>
    where
        T: Serialize + Deserialize<'a>,
    {
        self.look_up("lookup", lookup, |key| key, |key, found| (key, found))
    }
}

impl<'a, K: Serialize + Deserialize<'a> + 'a, V: 'a> Stream<'a, (K, V)> {
    /// Pairs each value with what its key finds in `lookup`.
    ///
    /// ```
    /// # use summerhouse::*;
    /// let plan = Plan::new(|t| {
    ///     let prices = t.table("prices", json(untimed()), |row: (&str, u64)| row);
    ///     let orders = t.spout("orders", json(untimed::<(&str, u64)>())).left_join(prices);
    ///     let sales = orders.flat_map_values(|(count, price)| price.map(|price| count * price));
    ///     sales.sum_by_key(t.store("sales", Batcher::hours(1)));
    /// })?;
    /// let mut reference = Reference::new(&plan);
    /// reference.feed("prices", r#"["tea", 3]"#)?;
    /// reference.feed("orders", r#"["tea", 2]"#)?;
    /// assert_eq!(reference.totals("sales")?[0].value, "6");
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn left_join<W: 'static>(self, lookup: Lookup<'a, W>) -> Stream<'a, (K, (V, Option<&'a W>))> {
        self.look_up("left_join", lookup, |(key, _)| key, |(key, value), found| (key, (value, found)))
    }
}
