//! The cases' topologies. They share their types where they can, since each new one takes time to compile.

use std::process::ExitCode;
use std::time::Duration;

use summerhouse::algebra::{Bloom, CountMin, Distinct, Frequent, Quantiles, Theta};
use summerhouse::{Batcher, Lookup, StoreSpec, Stream, Summed, Topology, Tumbling, Value, csv, json, untimed};

use super::events::Event;

/// The store or view that a case checks.
pub(super) const RESULT: &str = "result";
/// The store that a view or beam follows.
pub(super) const SOURCE: &str = "source";
pub(super) const RANKS: usize = 3;
pub(super) const GAP: Duration = Duration::from_secs(1800);

pub(crate) fn main(name: &str) -> ExitCode {
    summerhouse::main(name, |t| match name {
        "sums" => _ = amounts(t).sum_by_key(store(t, RESULT)),
        "csv" => _ = t.spout("events", csv(|event: &Event| event.time)).map(amount).sum_by_key(store(t, RESULT)),
        "sessions" => _ = amounts(t).sessions(GAP).sum_by_key(store(t, RESULT)),
        "events" => events(t).write(t.beam("out")),
        "closed" => amounts(t).window(Tumbling::hours(1)).sum_by_key(store(t, SOURCE)).closed().write(t.beam("out")),
        "totals" => source(t).totals().write(t.beam("out")),
        "top-of-few" => top(t, one_of_ten),
        "top-of-many" => top(t, ten_neighbours),
        "join" => join(t),
        "table" => table(t),
        "service" => service(t),
        "stored" => newcomers(t),
        "distinct" => sketch(t, |event| Distinct::of(event.user), Distinct::estimate),
        "theta" => sketch(t, |event| Theta::of(event.user), Theta::estimate),
        "quantiles" => sketch(t, |event| Quantiles::of(event.amount as f64), Quantiles::count),
        "frequent" => sketch(t, |event| Frequent::of(event.user), Frequent::total),
        "count-min" => sketch(t, |event| CountMin::of(event.user), CountMin::total),
        "bloom" => sketch(t, |event| Bloom::of(event.user), |bloom| per_million(bloom.false_positive_rate())),
        _ => stores(t, name.strip_prefix("stores-").expect("no topology has that name").parse().unwrap()),
    })
}

fn events<'a>(t: &Topology<'a>) -> Stream<'a, Event<'a>> {
    t.spout("events", json(|event: &Event| event.time))
}

fn amount(event: Event<'_>) -> (&str, u64) {
    (event.key, event.amount)
}

fn amounts<'a>(t: &Topology<'a>) -> Stream<'a, (&'a str, u64)> {
    events(t).map(amount)
}

fn store<'a>(t: &Topology<'a>, name: &str) -> StoreSpec<'a> {
    t.store(name, Batcher::hours(1))
}

fn source<'a>(t: &Topology<'a>) -> Summed<'a, &'a str, u64> {
    amounts(t).sum_by_key(store(t, SOURCE))
}

/// A key's group, by its last digit.
pub(super) fn one_of_ten(key: &str) -> &str {
    &key[key.len() - 1..]
}

/// A key's group, by all else.
pub(super) fn ten_neighbours(key: &str) -> &str {
    &key[..key.len() - 1]
}

fn top(t: &Topology<'_>, group: fn(&str) -> &str) {
    source(t).top(RANKS, move |key, sum| (group(key), key, sum), t.view(RESULT));
}

/// Each key's mean amount.
fn join(t: &Topology<'_>) {
    let amounts = amounts(t);
    let counts = amounts.clone().keys().count(store(t, "counts"));
    amounts.sum_by_key(store(t, SOURCE)).join(&counts, |sum, count| sum / count.unwrap_or(1), t.view(RESULT));
}

/// What all events cost, at their keys' prices.
fn table(t: &Topology<'_>) {
    charge(t, t.table("prices", json(untimed()), amount));
}

/// The same with prices from a service, which answers at once.
fn service(t: &Topology<'_>) {
    let prices = t.service("prices", async |keys: Vec<String>| {
        Ok::<_, !>(keys.into_iter().map(|key| (price_of(&key), key)).map(|(price, key)| (key, price)))
    });
    charge(t, prices);
}

pub(super) fn price_of(key: &str) -> u64 {
    key.bytes().map(u64::from).sum()
}

fn charge<'a>(t: &Topology<'a>, prices: Lookup<'a, u64>) {
    let costs = amounts(t).left_join(prices).map(|(_, (amount, price))| ("all", amount * price.unwrap_or(&0)));
    costs.sum_by_key(store(t, RESULT));
}

/// How many events had a key that was new.
fn newcomers(t: &Topology<'_>) {
    let keys = amounts(t).keys().lookup(t.stored::<u64>(SOURCE));
    keys.clone().filter_map(|(_, seen)| seen.is_none().then_some("all")).count(store(t, RESULT));
    keys.keys().count(store(t, SOURCE));
}

fn sketch<V: Value>(t: &Topology<'_>, of: impl Fn(&Event) -> V + Send + Sync + 'static, figure: fn(&V) -> u64) {
    events(t).map(move |event| (event.key, of(&event))).sum_by_key(store(t, RESULT)).present(figure);
}

pub(super) fn per_million(share: f64) -> u64 {
    (share * 1e6) as u64
}

/// Each is named by its number, from 1, and all have the same sums.
fn stores(t: &Topology<'_>, count: u64) {
    let amounts = amounts(t);
    for number in 1..count {
        amounts.clone().sum_by_key(store(t, &format!("sums{number}")));
    }
    amounts.sum_by_key(store(t, &format!("sums{count}")));
}
