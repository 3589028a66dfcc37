//! Lookups, sessions, long keys and many stores.

use hashbrown::HashMap;

use super::events::Events;
use super::plain::{self, Tally};
use super::topologies::{GAP, RESULT, price_of};
use super::trial::{Pass, Trial};

const EVENTS_FOR_STORES: u64 = 200_000;

/// The table has a line for each ten events.
pub(super) fn table(trial: &Trial, size: u64) -> Pass {
    let events = Events::many_keys(size);
    let (file, table) = (events.json(trial), Events { count: events.keys, ..events }.json(trial));
    let job = trial.deploy("table", &file);
    job.run(&["--table", &table]).checked(job.tally(RESULT), || {
        let (prices, mut cost) = (plain::by_key(&table, || 0, |price, row| *price = row.amount), 0);
        plain::each_event(&file, |event| cost += event.amount * prices.get(event.key).unwrap_or(&0));
        Tally::of([cost])
    })
}

/// The loop asks once for each key.
pub(super) fn service(trial: &Trial, size: u64) -> Pass {
    let file = Events::many_keys(size).json(trial);
    let job = trial.deploy("service", &file);
    job.run(&[]).checked(job.tally(RESULT), || {
        let (mut prices, mut cost) = (HashMap::<String, u64>::new(), 0);
        plain::each_event(&file, |event| {
            cost += event.amount * *prices.entry_ref(event.key).or_insert_with(|| price_of(event.key));
        });
        Tally::of([cost])
    })
}

pub(super) fn stored(trial: &Trial, size: u64) -> Pass {
    let file = Events::many_keys(size).json(trial);
    let job = trial.deploy("stored", &file);
    job.run(&[]).checked(job.tally(RESULT), || Tally::of([plain::sums(&file).len() as u64]))
}

pub(super) fn sessions(trial: &Trial, size: u64) -> Pass {
    let file = Events::many_windows(size).json(trial);
    let job = trial.deploy("sessions", &file);
    job.run(&[]).checked(job.tally(RESULT), || {
        let sessions = plain::by_key(&file, Vec::<(i64, u64)>::new, |sessions, event| match sessions.last_mut() {
            Some((last, sum)) if event.time - *last < GAP.as_millis() as i64 => {
                (*last, *sum) = (event.time, *sum + event.amount);
            }
            _ => sessions.push((event.time, event.amount)),
        });
        Tally::of(sessions.into_values().flatten().map(|(_, sum)| sum))
    })
}

pub(super) fn long_keys(trial: &Trial, size: u64, padding: [usize; 2]) -> Pass {
    let file = Events { padding, ..Events::many_keys(size) }.json(trial);
    let job = trial.deploy("sums", &file);
    job.run(&[]).checked(job.tally(RESULT), || plain::tally_of_sums(&file))
}

pub(super) fn stores(trial: &Trial, count: u64) -> Pass {
    let file = Events::few_keys(trial.rig.scaled(EVENTS_FOR_STORES)).json(trial);
    let topology = format!("stores-{count}");
    let job = trial.deploy(&topology, &file);
    let pass = job.run(&[]);
    let [first, last] = [1, count].map(|number| job.tally(&format!("sums{number}")));
    last.check(first, 0.0);
    pass.checked(first, || {
        let mut stores = vec![HashMap::<String, u64>::new(); count as usize];
        plain::each_event(&file, |event| {
            stores.iter_mut().for_each(|sums| *sums.entry_ref(event.key).or_default() += event.amount);
        });
        Tally::of(stores[0].values().copied())
    })
}
