//! Joining two streams by key, within a length of time.
//!
//! Each event looks up the other side's events in a store, and is then summed into that store. One
//! worker reads both sides, so whichever of two events comes second finds the first.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::lookup::sought;
use super::{Either, StoreSpec, Stream};
use crate::algebra::{Overflow, Semigroup};
use crate::codec::{trace, value};
use crate::error::Error;
use crate::plan::lookup::{Finder, Stored};
use crate::plan::{Context, Kind, Rejection, lend};
use crate::time::{Time, Window, millis_of};

#[derive(Serialize, Deserialize)]
struct Event {
    time: i64,
    /// Its partition's clock.
    clock: i64,
    #[serde(with = "serde_bytes")]
    value: Vec<u8>,
}

/// One side's events of a key, in no particular order.
#[derive(Serialize, Deserialize)]
struct Waiting(Vec<Event>);

impl Semigroup for Waiting {
    fn heap_bytes(&self) -> usize {
        self.0.len() * (size_of::<Event>() + self.0.first().map_or(0, |event| event.value.len()))
    }

    fn plus(&mut self, other: Self) -> Result<(), Overflow> {
        self.0.extend(other.0);
        Ok(())
    }
}

/// Calls `each` with every waiting value that is at most `within` from the current event.
///
/// Meanwhile the context has the later of the two times, and the later of the two clocks. So a
/// pair's window and batch do not depend on which event was read first.
fn for_matches<'a, T: Deserialize<'a>>(
    finder: &Finder<Waiting>,
    context: &mut Context,
    (key, within): (&[u8], i64),
    mut each: impl FnMut(&mut Context, T) -> Result<(), Rejection>,
) -> Result<(), Rejection> {
    if let Finder::Idle = finder {
        return Ok(());
    }
    let (time, clock) = (context.known_time()?, context.clock);
    // Panes are twice `within` wide, so these two lie in neighbours.
    let outcome = [-within, within].into_iter().try_for_each(|shift| {
        context.time = Time::saturating(time.millis() + shift);
        finder.with(context, key, |context, waiting| {
            let events = waiting.iter().flat_map(|waiting| &waiting.0);
            events.filter(|other| (other.time - time.millis()).abs() <= within).try_for_each(|other| {
                context.time = time.max(Time::saturating(other.time));
                context.clock = clock.max(Time::saturating(other.clock));
                lend::during(&other.value[..], |bytes| match rmp_serde::from_slice(bytes) {
                    Ok(other) => each(context, other),
                    Err(cause) => Err(context.stop(Error::Mismatch(format!(
                        "a join holds events that this code cannot read ({cause}); give the join a new name"
                    )))),
                })
            })
        })
    });
    (context.time, context.clock) = (time, clock);
    outcome
}

/// Why values of type `T` cannot wait in a store, if a sample shows that.
fn unreadable<'a, T: Serialize + Deserialize<'a>>() -> Option<String> {
    let mut bytes = Vec::new();
    value::encode(&trace::shape_of::<T>().1?, &mut bytes).ok()?;
    let cause = lend::during(&bytes[..], |bytes| rmp_serde::from_slice::<T>(bytes).err())?;
    Some(format!("a joined value cannot be read back ({cause}); use an owned type, as `Vec<u8>` for `&[u8]`"))
}

impl<'a, K, L> Stream<'a, (K, L)>
where
    K: Serialize + Deserialize<'a> + Clone + 'a,
    L: Serialize + Deserialize<'a> + Clone + 'a,
{
    /// Each pair of a value of this stream and one of `other` that have the same key, and times at
    /// most `within` apart. It has the later time, and comes once, however late either event is.
    ///
    /// The events wait in `store`, for ever unless it is told what to [`retain`](StoreSpec::retain). One worker reads all partitions of both sides.
    ///
    /// ```
    /// # use summerhouse::*;
    /// # use std::time::Duration;
    /// let plan = Plan::new(|t| {
    ///     let events = |name| t.spout(name, json(|(_, time): &(&str, i64)| *time));
    ///     let waiting = t.store("waiting", Batcher::hours(1)).retain(Duration::from_secs(86_400));
    ///     let pairs = events("impressions").join(events("clicks"), Duration::from_secs(60), waiting);
    ///     pairs.map_values(|(shown, clicked)| clicked - shown).sum_by_key(t.store("delay", Batcher::hours(1)));
    /// })?;
    /// let mut reference = Reference::new(&plan);
    /// reference.feed("clicks", r#"["ad", 3000]"#)?;
    /// reference.feed("impressions", r#"["ad", 1000]"#)?;
    /// reference.feed("clicks", r#"["ad", 70000]"#)?;
    /// assert_eq!(reference.totals("delay")?[0].value, "2000");
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn join<R>(
        self,
        other: Stream<'a, (K, R)>,
        within: Duration,
        mut store: StoreSpec<'a>,
    ) -> Stream<'a, (K, (L, R))>
    where
        R: Serialize + Deserialize<'a> + Clone + 'a,
    {
        let (sides, within) = (self.either(other), millis_of(within));
        let mut draft = sides.draft.borrow_mut();
        let (name, lookup) = (draft.steps[store.step].name.clone(), draft.lookups.len());
        (store.declared.kind, store.declared.starts_now) = (Kind::Buffer, false);
        draft.lookups.push(Stored::<Waiting>::plan(&name));
        draft.fault(store.step, unreadable::<L>().or(unreadable::<R>()));
        let is_short = store.declared.retain.is_some_and(|retain| retain < within);
        draft.fault(store.step, is_short.then_some("a join must `retain` its events for at least its `within`"));
        drop(draft);

        let pairs = sides.clone().then_each("join", move |wiring, mut next| {
            let (finder, mut buffer) = (wiring.finder::<Waiting>(lookup), Vec::new());
            Box::new(move |context, event| match event {
                Either::Left((key, left)) => {
                    let sought = (sought(&(&key, RIGHT), &mut buffer)?, within);
                    for_matches(&finder, context, sought, |context, right| {
                        next(context, (key.clone(), (left.clone(), right)))
                    })
                }
                Either::Right((key, right)) => {
                    let sought = (sought(&(&key, LEFT), &mut buffer)?, within);
                    for_matches(&finder, context, sought, |context, left| {
                        next(context, (key.clone(), (left, right.clone())))
                    })
                }
            })
        });
        pairs.draft.borrow_mut().steps[pairs.step].lookup = Some(lookup);

        let waiting = sides.then("wait", |context, event, next| {
            let mut value = Vec::new();
            let (key, encoded) = match event {
                Either::Left((key, left)) => ((key, LEFT), value::encode(&left, &mut value)),
                Either::Right((key, right)) => ((key, RIGHT), value::encode(&right, &mut value)),
            };
            encoded.map_err(|error| error.to_string())?;
            let event = Event { time: context.time.millis(), clock: context.clock.millis(), value };
            next(context, (key, Waiting(vec![event])))
        });
        waiting.window(Window::fixed(2 * within, 2 * within)).sum_by_key(store);
        pairs
    }
}

const LEFT: u8 = 0;
const RIGHT: u8 = 1;
