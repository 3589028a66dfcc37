//! All else that a user calls, at a usual size and at ten times that, ranked by its distance from a plain baseline.

mod beams;
mod cases;
mod events;
mod files;
mod kafka;
mod objects;
mod offline;
mod plain;
mod reads;
mod sketches;
mod state;
pub(crate) mod topologies;
mod trial;
mod views;

use self::cases::{CASES, Case};
use self::trial::{Pass, Trial};
use crate::rig::{Rig, listed};

const GROWTH: u64 = 10;

/// A case's passes at the usual size and at the large one, up to its first failure.
struct Outcome {
    case: &'static Case,
    usual: u64,
    passes: [Option<Pass>; 2],
    failure: Option<String>,
}

pub(crate) fn ranked(rig: &Rig) {
    let inputs = tempfile::tempdir_in(rig.folder.path()).unwrap();
    let mut outcomes = Vec::new();
    for case in chosen() {
        eprintln!("timing {}", case.name);
        let mut outcome = Outcome { case, usual: case.usual.of(rig), passes: [None; 2], failure: None };
        for (pass, size) in outcome.passes.iter_mut().zip([outcome.usual, outcome.usual * GROWTH]) {
            let attempt = |_| Trial::attempt(rig, inputs.path(), |trial| (case.run)(trial, size));
            match (0..rig.rounds).map(attempt).collect::<Result<Vec<_>, _>>() {
                Ok(rounds) => *pass = Some(Pass::median(&rounds)),
                Err(failure) => {
                    outcome.failure = Some(format!("**At {size}: {failure}**"));
                    break;
                }
            }
        }
        outcomes.push(outcome);
    }
    outcomes.sort_by(|a, b| b.rank().total_cmp(&a.rank()));
    println!(
        "| Case | Usual size | ms | At {GROWTH}× | Growth | Peak MiB | At {GROWTH}× | Growth | Baseline | Its ms at {GROWTH}× | Ratio |"
    );
    println!("{}|", "|---".repeat(11));
    outcomes.iter().for_each(Outcome::print);
}

/// `BENCH_CASES` lists names, or their first words.
fn chosen() -> Vec<&'static Case> {
    let Some(wanted) = listed("BENCH_CASES") else { return CASES.iter().collect() };
    let fits = |case: &Case, word: &str| format!("{}-", case.name).starts_with(&format!("{word}-"));
    let names: Vec<_> = CASES.iter().map(|case| case.name).collect();
    assert!(wanted.iter().all(|word| CASES.iter().any(|case| fits(case, word))), "the cases are {names:?}");
    CASES.iter().filter(|case| wanted.iter().any(|word| fits(case, word))).collect()
}

impl Outcome {
    fn ratio(&self) -> Option<f64> {
        self.passes[1].and_then(|large| Some(large.millis / large.baseline_millis?))
    }

    /// Failures come first, and cases without a baseline last.
    fn rank(&self) -> f64 {
        if self.failure.is_some() { f64::INFINITY } else { self.ratio().unwrap_or(0.0) }
    }

    fn print(&self) {
        let show = |figure: Option<f64>, places: usize| figure.map_or(String::new(), |it| format!("{it:.places$}"));
        let at_both_sizes = |figure: fn(Pass) -> Option<f64>| {
            let [usual, large] = self.passes.map(|pass| pass.and_then(figure));
            let growth = usual.zip(large).map(|(usual, large)| large / usual);
            [show(usual, 0), show(large, 0), show(growth, 1)].join(" | ")
        };
        let Case { name, usual, baseline, .. } = self.case;
        let rate = self.passes[1].and_then(|large| Some(large.requests? as f64 * 1000.0 / large.millis));
        let rate = rate.map_or(String::new(), |rate| format!(", {rate:.0} requests/s at {GROWTH}×"));
        let cells = [
            format!("`{name}`{rate} | {} {}", self.usual, usual.unit()),
            at_both_sizes(|pass| Some(pass.millis)),
            at_both_sizes(|pass| pass.peak_mib),
            format!("{baseline} | {}", show(self.passes[1].and_then(|large| large.baseline_millis), 0)),
            self.failure.clone().unwrap_or_else(|| show(self.ratio(), 2)),
        ];
        println!("| {} |", cells.join(" | "));
    }
}
