//! Views of a store with many keys. The baselines work a view out once, at the end.

use hashbrown::HashMap;

use super::events::{Events, append};
use super::plain::{self, Row, Tally};
use super::topologies::{RANKS, RESULT, SOURCE, one_of_ten, ten_neighbours};
use super::trial::{Pass, Trial};

pub(super) fn top_of_few(trial: &Trial, size: u64) -> Pass {
    top(trial, size, "top-of-few", one_of_ten)
}

pub(super) fn top_of_many(trial: &Trial, size: u64) -> Pass {
    top(trial, size, "top-of-many", ten_neighbours)
}

fn top(trial: &Trial, size: u64, topology: &str, group: fn(&str) -> &str) -> Pass {
    let file = Events::many_keys(size).json(trial);
    let job = trial.deploy(topology, &file);
    job.run(&[]).checked(job.tally(RESULT), || {
        rank(plain::sums(&file).iter().map(|(key, value)| Row { key, value: *value }), group)
    })
}

fn rank<'r>(rows: impl Iterator<Item = Row<'r>>, group: fn(&str) -> &str) -> Tally {
    let mut groups = HashMap::<&str, Vec<u64>>::new();
    rows.for_each(|row| groups.entry(group(row.key)).or_default().push(row.value));
    Tally::of(groups.into_values().map(|mut sums| {
        sums.sort_unstable();
        sums.iter().rev().take(RANKS).sum()
    }))
}

pub(super) fn join(trial: &Trial, size: u64) -> Pass {
    let file = Events::many_keys(size).json(trial);
    let job = trial.deploy("join", &file);
    job.run(&[]).checked(job.tally(RESULT), || {
        let totals =
            plain::by_key(&file, || (0, 0), |(sum, count), event| (*sum, *count) = (*sum + event.amount, *count + 1));
        Tally::of(totals.into_values().map(|(sum, count)| sum / count))
    })
}

/// A second run, over one more event. That leads its group, which cannot be ranked until the view is loaded.
pub(super) fn restart(trial: &Trial, size: u64) -> Pass {
    const LEAD: u64 = 1_000_000_000;
    let file = Events::many_keys(size).copy(trial);
    let job = trial.deploy("top-of-few", &file);
    job.run(&[]);
    append(&file, "new-0", LEAD);
    let (pass, dump) = (job.run(&[]), job.time(&["dump", SOURCE]).1);
    assert!(dump.contains("new-0"), "the second run missed its event");
    pass.checked(job.tally(RESULT), || rank(dump.lines().map(|line| sonic_rs::from_str(line).unwrap()), one_of_ten))
}
