//! Each sketch at its default size, for a hundred keys, beside the DataSketches crate's own of that size.

use datasketches::bloom::BloomFilterBuilder;
use datasketches::common::NonNanFloat;
use datasketches::countmin::CountMinSketch;
use datasketches::frequencies::FrequentItemsSketch;
use datasketches::hll::{HllSketch, HllType};
use datasketches::quantiles::QuantilesSketch;
use datasketches::theta::ThetaSketchBuilder;

use super::events::{Event, Events};
use super::plain::{self, Tally};
use super::topologies::{RESULT, per_million};
use super::trial::{Pass, Trial, timed};

const EXACT: f64 = 0.0;
/// For the sum of all keys' estimates, from sketches that hash differently.
const ESTIMATED: f64 = 0.05;

/// `figure` is what the topology presents.
fn compare<S>(
    trial: &Trial,
    size: u64,
    (topology, tolerance): (&str, f64),
    new: impl Fn() -> S,
    add: impl Fn(&mut S, &Event<'_>),
    figure: impl Fn(&S) -> u64,
) -> Pass {
    let file = Events { keys: 100, ..Events::many_keys(size) }.json(trial);
    let job = trial.deploy(topology, &file);
    let pass = job.run(&[]);
    let (millis, sketches) = timed(|| plain::by_key(&file, new, add));
    job.tally(RESULT).check(Tally::of(sketches.values().map(figure)), tolerance);
    pass.beside(millis)
}

pub(super) fn distinct(trial: &Trial, size: u64) -> Pass {
    let new = || HllSketch::new(12, HllType::Hll8).unwrap();
    compare(
        trial,
        size,
        ("distinct", ESTIMATED),
        new,
        |it, event| it.update(event.user),
        |it| it.estimate().round() as u64,
    )
}

pub(super) fn theta(trial: &Trial, size: u64) -> Pass {
    let new = || ThetaSketchBuilder::default().lg_k(10).build().unwrap();
    compare(
        trial,
        size,
        ("theta", ESTIMATED),
        new,
        |it, event| it.update(event.user),
        |it| it.estimate().round() as u64,
    )
}

pub(super) fn quantiles(trial: &Trial, size: u64) -> Pass {
    let new = || QuantilesSketch::new(128).unwrap();
    let number = |event: &Event| NonNanFloat::<f64>::new(event.amount as f64).unwrap();
    compare(trial, size, ("quantiles", EXACT), new, |it, event| it.update(number(event)), |it| it.total_weight())
}

pub(super) fn frequent(trial: &Trial, size: u64) -> Pass {
    let new = || FrequentItemsSketch::<String>::new(256).unwrap();
    compare(trial, size, ("frequent", EXACT), new, |it, event| it.update_ref(event.user), |it| it.total_weight())
}

pub(super) fn count_min(trial: &Trial, size: u64) -> Pass {
    let new = || CountMinSketch::<u64>::new(4, 512).unwrap();
    compare(trial, size, ("count-min", EXACT), new, |it, event| it.update(event.user), |it| it.total_weight())
}

pub(super) fn bloom(trial: &Trial, size: u64) -> Pass {
    let new = || BloomFilterBuilder::with_size(32_768, 7).build().unwrap();
    compare(
        trial,
        size,
        ("bloom", ESTIMATED),
        new,
        |it, event| it.insert(event.user),
        |it| per_million(it.estimated_fpp()),
    )
}
