//! Variants that take turns, and their medians.

use crate::rig::{Measure, Rig, quantile};

/// Runs each variant once a round, after a round to warm up. Every other round goes backwards, so
/// that no variant gains by its place.
pub(crate) fn interleave<T, const N: usize>(rig: &Rig, run: impl FnMut(usize) -> T) -> Vec<[T; N]> {
    interleave_many(rig, N, run).into_iter().map(|round| round.try_into().ok().unwrap()).collect()
}

pub(crate) fn interleave_many<T>(rig: &Rig, variants: usize, mut run: impl FnMut(usize) -> T) -> Vec<Vec<T>> {
    let round = |number: usize| {
        let backwards = number % 2 == 1;
        let mut results: Vec<_> =
            (0..variants).map(|turn| run(if backwards { variants - 1 - turn } else { turn })).collect();
        if backwards {
            results.reverse();
        }
        results
    };
    let mut rounds: Vec<_> = (0..=rig.rounds).map(round).collect();
    rounds.split_off(1)
}

/// `median (least, most)` of a figure, to so many decimal places.
pub(crate) fn spread<T>(samples: &[T], places: usize, figure: impl Fn(&T) -> f64) -> String {
    let [median, least, most] = [0.5, 0.0, 1.0].map(|share| quantile(samples.iter().map(&figure), share));
    format!("{median:.places$} ({least:.places$}, {most:.places$})")
}

/// Prints a table of two variants, and of the second against the first within each round.
pub(crate) fn compare(rig: &Rig, variants: [(&str, &dyn Fn() -> Measure); 2]) {
    let rounds: Vec<[Measure; 2]> = interleave(rig, |side| variants[side].1());
    println!("| Median (least, most) | Million events/s | CPU ns/event |\n|---|---|---|");
    for (side, (name, _)) in variants.iter().enumerate() {
        let rate = spread(&rounds, 2, |round| round[side].events_per_s / 1e6);
        println!("| {name} | {rate} | {} |", spread(&rounds, 0, |round| round[side].cpu_ns_per_event));
    }
    let rate = spread(&rounds, 1, |[first, second]| 100.0 * second.events_per_s / first.events_per_s);
    let cpu = spread(&rounds, 1, |[first, second]| 100.0 * second.cpu_ns_per_event / first.cpu_ns_per_event);
    println!("| The second as % of the first | {rate} | {cpu} |");
}
