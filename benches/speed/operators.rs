//! What one stateless operator adds to an event, on the real engine with one worker.

use std::hint::black_box;
use std::num::NonZero;
use std::time::Instant;

use summerhouse::{Batcher, Plan, Stream};

use crate::numbers::Numbers;
use crate::rig::{Rig, deploy, fresh_name, runtime};
use crate::rounds::{interleave, spread};

const CHAIN: u64 = 16;

#[derive(Clone, Copy)]
enum Operator {
    None,
    Map,
    Filter,
    FilterMap,
    FlatMap,
}

const VARIANTS: [(&str, Operator); 5] = [
    ("None", Operator::None),
    ("`map`", Operator::Map),
    ("`filter`", Operator::Filter),
    ("`filter_map`", Operator::FilterMap),
    ("`flat_map`", Operator::FlatMap),
];

impl Operator {
    /// Each link changes the sum by an `operand` that the compiler cannot see.
    fn append(self, numbers: Stream<'_, u64>, operand: u64) -> Stream<'_, u64> {
        match self {
            Self::None => numbers,
            Self::Map => numbers.map(move |number| number + operand),
            Self::Filter => numbers.filter(move |number| *number != operand),
            Self::FilterMap => numbers.filter_map(move |number| number.checked_add(operand)),
            Self::FlatMap => numbers.flat_map(move |number| [number + operand]),
        }
    }

    fn expected_sum(self, events: u64) -> u64 {
        let (plain, operands) = (events * (events - 1) / 2, (1..=CHAIN).sum::<u64>());
        match self {
            Self::None => plain,
            Self::Filter => plain - operands,
            Self::Map | Self::FilterMap | Self::FlatMap => plain + events * operands,
        }
    }
}

pub(crate) fn cost_of_each(rig: &Rig) {
    let rounds: Vec<[f64; VARIANTS.len()]> = interleave(rig, |variant| nanos_per_event(rig, VARIANTS[variant].1));
    println!("| Chain of {CHAIN}: median (least, most) | ns/event | ns that one operator adds |\n|---|---|---|");
    println!("| {} | {} | |", VARIANTS[0].0, spread(&rounds, 1, |round| round[0]));
    for (variant, (name, _)) in VARIANTS.iter().enumerate().skip(1) {
        let added = spread(&rounds, 2, |round| (round[variant] - round[0]) / CHAIN as f64);
        println!("| {name} | {} | {added} |", spread(&rounds, 1, |round| round[variant]));
    }
}

fn nanos_per_event(rig: &Rig, operator: Operator) -> f64 {
    let events = rig.events / 4;
    let plan = Plan::new(|t| {
        let link = |numbers, operand| operator.append(numbers, black_box(operand));
        let chain = (1..=CHAIN).fold(Numbers::below(events).stream(t), link);
        chain.map(|number| ("all", number)).sum_by_key(t.store("sum", Batcher::hours(1)));
    });
    let deployment = deploy(plan.unwrap(), &fresh_name(), rig.embedded(), |settings| {
        (settings.workers, settings.until_end) = (NonZero::<usize>::MIN, true);
    });
    runtime().block_on(async {
        let began = Instant::now();
        deployment.run(std::future::pending()).await.unwrap();
        let took = began.elapsed();
        assert_eq!(deployment.get("sum", "all", ..).await.unwrap()[0].value, operator.expected_sum(events).to_string());
        took.as_secs_f64() * 1e9 / events as f64
    })
}
