//! The laws and results of each summed type.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Debug;

use datasketches::hash::value::raw_bytes;
use datasketches::hll::{HllSketch, HllType};
use datasketches::theta::{CompactThetaSketch, ThetaSketchBuilder};
use serde::{Deserialize, Serialize};
use summerhouse::algebra::laws::{self, Law, Rng};
use summerhouse::algebra::*;
use summerhouse::{Batcher, Plan, Value, text};

use crate::support::*;

pub(crate) fn sum<V: Semigroup>(values: impl IntoIterator<Item = V>) -> V {
    let add = |mut sum: V, value| {
        sum.plus(value).unwrap();
        sum
    };
    values.into_iter().reduce(add).unwrap()
}

fn stored(value: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(value).unwrap()
}

fn restored<V: Value>(value: V) -> V {
    rmp_serde::from_slice(&stored(&value)).unwrap()
}

/// Sums as the engine does: in partial sums of any size, with both sides stored in between.
fn sum_in_epochs<V: Value>(values: impl IntoIterator<Item = V>) -> V {
    let (mut random, mut values) = (Rng::with_seed(7), values.into_iter().peekable());
    let mut total = None;
    while values.peek().is_some() {
        let events = 1 << random.u32(..12);
        total.plus(Some(restored(sum(values.by_ref().take(events))))).unwrap();
        total = total.map(restored);
    }
    total.unwrap()
}

/// A sum of anything from one value to 256, so that small sketches meet in every form.
fn several<V: Semigroup>(mut one: impl FnMut(&mut Rng) -> V) -> impl FnMut(&mut Rng) -> V {
    move |random| {
        let most = 1 << random.u32(..9);
        sum((0..random.u32(1..=most)).map(|_| one(random)))
    }
}

fn word(random: &mut Rng) -> String {
    (0..random.usize(..3)).map(|_| random.char('a'..='c')).collect()
}

#[track_caller]
pub(crate) fn assert_near(found: f64, wanted: f64, share: f64) {
    assert!((found - wanted).abs() <= wanted.abs() * share, "{found} is not within {share} of {wanted}");
}

summerhouse::semigroup! {
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    struct Visits { count: u64, pages: Option<String>, users: Distinct }
}

#[test]
fn exact_types_keep_the_laws() -> Result<(), laws::Violation> {
    laws::check(|random| (random.i64(-99..99), random.bool().then(|| random.u32(..99)), [random.u16(..9), 1]))?;
    laws::check(|random| (Min(word(random)), Max((f64::from(random.u8(..3)), word(random)))))?;
    laws::check(|random| {
        (First::at(at(random.i64(0..3)), word(random)), Last::at(at(random.i64(0..3)), random.u8(..)))
    })?;
    laws::check(|random| (BTreeSet::from([word(random)]), HashSet::from([random.u8(..9)])))?;
    laws::check(|random| {
        (BTreeMap::from([(word(random), random.i32(-2..3))]), HashMap::from([(random.u8(..4), Max(random.u8(..)))]))
    })?;
    laws::check(|random| (vec![random.u8(..)], word(random), BTreeMap::from([(random.u8(..9), word(random))])))?;
    laws::check(|random| Visits { count: 1, pages: Some(word(random)), users: Distinct::of(random.u8(..)) })
}

#[test]
fn types_with_floats_keep_the_laws_but_for_rounding() -> Result<(), laws::Violation> {
    let number = |random: &mut Rng| if random.u8(..9) == 0 { f64::NAN } else { random.f64() * 200.0 - 100.0 };
    laws::check_within(1e-9, |random| (random.f64(), Mean::of(number(random)), Moments::of(number(random))))?;
    laws::check_within(1e-9, |random| Decayed::<10>::at(at(random.i64(0..60_000)), number(random)))
}

#[test]
fn nan_breaks_no_law_of_an_extreme() -> Result<(), laws::Violation> {
    let number = |random: &mut Rng| [f64::NAN, f64::NAN, f64::INFINITY, 1.0, 2.0][random.usize(..5)];
    let pair = |random: &mut Rng| (number(random), number(random), word(random));
    laws::check_by(
        |random| (Min(number(random)), Max(pair(random)), Min(pair(random)), Last::at(at(0), pair(random))),
        |one, other| stored(one) == stored(other),
    )?;
    assert_eq!(sum([f64::NAN, 2.0, f64::NAN, 1.0].map(|it| (Min(it), Max(it)))), (Min(1.0), Max(2.0)));
    Ok(())
}

#[test]
fn sketches_keep_the_laws() -> Result<(), laws::Violation> {
    laws::check(several(|random| Distinct::<10>::sized(random.u16(..2000))))?;
    laws::check(several(|random| Distinct::<4>::sized(random.u16(..2000))))?;
    laws::check(several(|random| Theta::<6>::sized(random.u16(..2000))))?;
    laws::check(several(|random| Bloom::<2048, 2>::sized(random.u16(..2000))))?;
    laws::check(several(|random| CountMin::<64, 2>::sized(random.u16(..2000), random.u64(..300))))
}

#[test]
fn sketches_that_depend_on_order_keep_the_laws_within_their_error() -> Result<(), laws::Violation> {
    laws::check(|random| (Frequent::of(word(random)), Quantiles::of(random.f64())))?;
    laws::check_by(several(|random| Quantiles::<64>::sized(random.f64())), |one, other| {
        let gap = |number| (one.rank(number).unwrap() - other.rank(number).unwrap()).abs();
        one.count() == other.count() && [0.1, 0.5, 0.9].into_iter().all(|number| gap(number) < 0.056)
    })?;
    laws::check_by(
        several(|random| Frequent::<16>::sized(random.u8(..40).saturating_sub(20).to_string(), 1)),
        |one, other| {
            let (ours, theirs) = (one.top(16), other.top(16));
            let overlap =
                |a: &Frequency, b: &Frequency| a.item != b.item || (a.at_least <= b.at_most && b.at_least <= a.at_most);
            one.total() == other.total() && ours.iter().all(|a| theirs.iter().all(|b| overlap(a, b)))
        },
    )
}

#[test]
fn a_lawless_type_is_found_out() {
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    enum Lawless {
        Halfway(f64),
        Newest(u64),
        Forgetful(#[serde(skip)] u64, u8),
    }
    impl Semigroup for Lawless {
        fn plus(&mut self, other: Self) -> Result<(), Overflow> {
            match (self, other) {
                (Self::Halfway(sum), Self::Halfway(other)) => *sum = sum.midpoint(other),
                (Self::Forgetful(sum, _), Self::Forgetful(other, _)) => *sum += other,
                (sum, other) => *sum = other,
            }
            Ok(())
        }
    }
    let broken = |generate: fn(&mut Rng) -> Lawless| laws::check(generate).unwrap_err();
    assert_eq!(broken(|random| Lawless::Halfway(random.f64())).law, Law::Associativity);
    assert_eq!(broken(|random| Lawless::Forgetful(random.u64(1..9), 0)).law, Law::Storage);
    assert_says(broken(|random| Lawless::Newest(random.u64(..))), "declare `COMMUTATIVE = false`");
    assert_eq!(laws::check_within(1e-3, |random| Lawless::Halfway(random.f64())).unwrap_err().law, Law::Associativity);
    assert_eq!(laws::check(|_| u8::MAX).unwrap_err().law, Law::Summability);
}

#[test]
fn compounds_pass_on_order_and_size() {
    let ordered = [Visits::COMMUTATIVE, <(u8, Vec<u8>)>::COMMUTATIVE, <HashMap<u8, [String; 2]>>::COMMUTATIVE];
    let unordered = [<(u8, Option<Distinct>)>::COMMUTATIVE, <BTreeMap<String, BTreeSet<u8>>>::COMMUTATIVE];
    assert_eq!((ordered, unordered), ([false; 3], [true; 2]));
    let visits = Visits { count: 1, pages: Some("x".repeat(1000)), users: sum((0..2000).map(Distinct::of)) };
    assert!((5096..5200).contains(&visits.heap_bytes()));
    let nested = (1u8, BTreeMap::from([(1, visits.clone()), (2, visits)]));
    assert!((10_192..11_000).contains(&nested.heap_bytes()));
}

#[test]
fn times_choose_and_lists_keep_their_order() {
    let seen = [(2, "b"), (1, "z"), (1, "y"), (2, "c")];
    let (first, last) = sum(seen.map(|(time, value)| (First::at(at(time), value), Last::at(at(time), value))));
    assert_eq!((first.value, last.value), ("y", "c"));
    let joined = sum([BTreeMap::from([(1, vec![1])]), BTreeMap::from([(1, vec![2]), (2, vec![3])])]);
    assert_eq!(joined, [(1, vec![1, 2]), (2, vec![3])].into());
}

#[test]
fn moments_and_decay_match_their_definitions() {
    let mut random = Rng::with_seed(1);
    let offsets: Vec<f64> = (0..5000).map(|_| random.u8(..).into()).collect();
    let mean = offsets.iter().sum::<f64>() / 5000.0;
    let squares: f64 = offsets.iter().map(|offset| (offset - mean).powi(2)).sum();
    // So far from zero, a sum of squares would keep no digit of the variance.
    let moments = sum_in_epochs(offsets.iter().map(|offset| 1e12 + offset).chain([f64::NAN]).map(Moments::of));
    assert_eq!(moments.count(), 5000);
    assert_near(moments.mean().unwrap() - 1e12, mean, 1e-4);
    assert_near(moments.variance().unwrap(), squares / 5000.0, 1e-5);
    assert_near(moments.sample_variance().unwrap(), squares / 4999.0, 1e-5);
    assert_eq!(sum([f64::MAX, f64::MIN].map(Mean::of)).mean(), Some(0.0));
    assert_eq!(Moments::of(f64::MAX).plus(Moments::of(0.0)), Err(Overflow));

    let heat = sum_in_epochs(offsets.iter().map(|second| Decayed::<60>::at(at(*second as i64 * 1000), 2.0)));
    assert_near(
        heat.value_at(at(300_000)),
        offsets.iter().map(|second| 2.0 * 0.5f64.powf((300.0 - second) / 60.0)).sum(),
        1e-9,
    );
}

/// Names of every length up to three blocks of the hash.
fn name(number: usize) -> String {
    format!("{number:0width$}", width = number % 50)
}

#[test]
fn distinct_counts_as_datasketches_does() {
    for count in [1, 7, 8, 24, 25, 384, 385, 3000, 40_000] {
        let ours = sum_in_epochs((0..count).chain(0..count / 2).map(name).map(Distinct::of));
        assert_near(ours.estimate() as f64, count as f64, if count <= 384 { 0.0 } else { 0.05 });
        for layout in [HllType::Hll4, HllType::Hll6, HllType::Hll8] {
            let mut theirs = HllSketch::new(12, layout).unwrap();
            (0..count).for_each(|number| theirs.update(raw_bytes::from_string(name(number))));
            assert_eq!(ours, Distinct::from_bytes(&theirs.serialize()).unwrap(), "{count} in {layout:?}");
            assert_eq!(ours.estimate(), theirs.composite_estimate().round() as u64);
        }
    }
    let mut theirs = HllSketch::new(12, HllType::Hll4).unwrap();
    theirs.update(-7i64);
    assert_eq!(Distinct::of(-7i8).to_bytes(), theirs.serialize());
    assert_eq!(sum([Distinct::of(""), Distinct::of(None::<u8>), Distinct::of("a"), Distinct::of(b"a")]).estimate(), 1);
}

#[test]
fn a_register_far_above_the_rest_survives() {
    // The coupon is the last four bytes, with its rank in the top six bits.
    let rare = (0..).map(Distinct::of).find(|one| one.to_bytes()[11] >> 2 > 16).unwrap();
    let sketch = sum((-500..0).map(Distinct::of).chain([rare]));
    assert_eq!(sketch.to_bytes().len(), 40 + 2048 + 4);
    assert_eq!(restored(sketch.clone()), sketch);
    assert_eq!(Distinct::from_bytes(&sketch.to_bytes()), Ok(sketch));
}

#[test]
fn theta_counts_as_datasketches_does_and_does_set_algebra() {
    let of = |numbers: std::ops::Range<usize>| sum_in_epochs(numbers.map(name).map(Theta::<12>::sized));
    for count in [1, 2, 4096, 4097, 20_000] {
        let mut theirs = ThetaSketchBuilder::default().build().unwrap();
        (0..count).for_each(|number| theirs.update(raw_bytes::from_string(name(number))));
        theirs.trim();
        let ours = of(0..count);
        assert_eq!(ours.to_bytes(), theirs.compact(true).serialize(), "{count}");
        assert_eq!(ours.estimate(), theirs.estimate().round() as u64);
    }
    let (small, other) = (of(0..300), of(200..600));
    assert_eq!((small.intersection(&other).estimate(), small.difference(&other).estimate()), (100, 200));
    let (big, other) = (of(0..30_000), of(20_000..40_000));
    assert_near(big.intersection(&other).estimate() as f64, 10_000.0, 0.1);
    assert_near(big.difference(&other).estimate() as f64, 20_000.0, 0.1);
    assert_eq!(sum([big.intersection(&Theta::default()), small.clone()]), small);
    assert!(CompactThetaSketch::deserialize(&Theta::of("").to_bytes()).unwrap().is_empty());
}

#[test]
fn quantiles_are_within_their_error() {
    let mut numbers: Vec<f64> = (1..=30_000).map(f64::from).collect();
    Rng::with_seed(2).shuffle(&mut numbers);
    let sketch = sum_in_epochs(numbers.into_iter().chain([f64::NAN]).map(Quantiles::of));
    assert_eq!((sketch.count(), sketch.quantile(0.0), sketch.quantile(1.0)), (30_000, Some(1.0), Some(30_000.0)));
    for rank in [0.01, 0.25, 0.5, 0.99] {
        assert!((sketch.quantile(rank).unwrap() / 30_000.0 - rank).abs() < 0.014, "{rank}");
    }
    assert_eq!((sketch.quantile(2.0), Quantiles::of(f64::NAN).quantile(0.5)), (None, None));
}

#[test]
fn counts_and_memberships_are_within_their_bounds() {
    let mut random = Rng::with_seed(3);
    let items: Vec<_> = (0..20_000).map(|_| name(3000f64.powf(random.f64()) as usize)).collect();
    let mut exact = HashMap::<&str, u64>::new();
    items.iter().for_each(|item| *exact.entry(item).or_default() += 1);
    let (frequent, counts, seen) =
        sum_in_epochs(items.iter().map(|it| (Frequent::of(it), CountMin::of(it), Bloom::of(it))));
    assert_eq!((frequent.total(), counts.total()), (20_000, 20_000));

    let top = frequent.top(usize::MAX);
    assert_eq!(top[0].item, name(1));
    for Frequency { item, at_least, at_most } in &top {
        assert!((at_least..=at_most).contains(&&exact[&**item]) && at_most - at_least <= 20_000 * 7 / 512, "{item}");
    }
    assert!(exact.iter().all(|(item, count)| *count <= 20_000 * 7 / 512 || top.iter().any(|it| it.item == *item)));

    let excesses = exact.iter().map(|(item, count)| counts.estimate(item).checked_sub(*count).unwrap());
    assert!(excesses.filter(|excess| *excess > 106).count() <= exact.len() / 50);

    assert!(items.iter().all(|item| seen.may_contain(item)));
    let strangers = (0..20_000).filter(|number| seen.may_contain(number)).count();
    assert!(strangers < 20_000 / 120);
    assert_near(strangers as f64 / 20_000.0, seen.false_positive_rate(), 0.6);
    assert_eq!(CountMin::weighted(1, u64::MAX).plus(CountMin::of(2)), Err(Overflow));
    assert_eq!(Frequent::weighted("a", u64::MAX).plus(Frequent::of("a")), Err(Overflow));
}

/// Checks what all sketches have in common. `most_bytes` bounds the stored size of 5,000 items.
fn check_sketch<S: Sketch + Value + Clone + PartialEq + Debug>(of: fn(u32) -> S, most_bytes: usize) {
    assert!(of(1).heap_bytes() == 0 && size_of::<S>() <= 48 && stored(&of(1)).len() <= 16);
    let mut random = Rng::with_seed(4);
    for count in [1, 5, 40, 5000] {
        let sketch = sum((0..count).map(of));
        assert!(stored(&sketch).len() <= most_bytes.min(8 + 9 * count as usize), "{}", stored(&sketch).len());
        let json = serde_json::to_string(&sketch).unwrap();
        assert_eq!(serde_json::from_str::<S>(&json).unwrap(), sketch);

        type Read<S> = fn(&[u8]) -> Option<S>;
        let forms: [(_, Read<S>); 2] = [
            (stored(&sketch), |bytes| rmp_serde::from_slice(bytes).ok()),
            (sketch.to_bytes(), |bytes| S::from_bytes(bytes).ok()),
        ];
        for (bytes, read) in forms {
            assert_eq!(read(&bytes[..bytes.len() - 1]), None);
            for _ in 0..150 {
                let mut damaged = bytes.clone();
                let reach = if random.bool() { bytes.len() } else { bytes.len().min(48) };
                damaged[random.usize(..reach)] = [0, 255, random.u8(..)][random.usize(..3)];
                // Damage to a hash cannot be seen, but whatever is read must be safe to use.
                if let Some(mut found) = read(&damaged) {
                    _ = (format!("{found:?}"), found.plus(sketch.clone()), found.plus(of(1)), stored(&found));
                }
            }
        }
    }
}

#[test]
fn sketches_are_small_and_withstand_damage() {
    check_sketch(Distinct::of, 2080);
    check_sketch(Theta::<8>::sized, 2080);
    check_sketch(|number| Quantiles::of(number.into()), 4500);
    check_sketch(|number| Frequent::of(number.to_string()), 3200);
    check_sketch(CountMin::of, 2100);
    check_sketch(Bloom::of, 4140);

    let mut least_rank_too_high = sum((0..500).map(Distinct::of)).to_bytes();
    least_rank_too_high[6] = 255;
    assert_says(Distinct::<12>::from_bytes(&least_rank_too_high).unwrap_err(), "damaged");
}

#[test]
fn a_sketch_is_not_read_as_another_kind_or_size() {
    fn refused<S: Value + Debug>(other: impl Serialize) {
        assert_says(rmp_serde::from_slice::<S>(&stored(&other)).unwrap_err(), "another kind or size");
        serde_json::from_value::<S>(serde_json::to_value(other).unwrap()).unwrap_err();
    }
    refused::<Distinct>(Theta::of(1));
    refused::<Theta>(Bloom::of(1));
    refused::<Distinct<14>>(Distinct::of(1));
    refused::<Quantiles<64>>(Quantiles::of(1.0));
    refused::<Frequent<64>>(Frequent::of("a"));
    refused::<CountMin<512, 5>>(CountMin::of(1));
    refused::<Bloom<32_768, 3>>(Bloom::of(1));
}

fn summing<V: Value>(of: fn(&str) -> V) -> Plan {
    Plan::new(|t| {
        _ = t.spout("lines", text()).map(move |line| ("all", of(line))).sum_by_key(t.store("sums", Batcher::hours(1)))
    })
    .unwrap()
}

#[tokio::test]
async fn every_type_goes_on_summing_after_a_restart() {
    type Sketches = (Distinct, Theta, Quantiles, Frequent, CountMin, Bloom);
    type Others = (Min<String>, Last<f64>, Moments, Decayed<1>, BTreeMap<String, [u8; 1]>, BTreeSet<usize>);
    fn of(line: &str) -> (Sketches, Others) {
        let (time, size) = (at(line.len() as i64 * 1000), line.len() as f64);
        (
            (
                Distinct::of(line),
                Theta::of(line),
                Quantiles::of(size),
                Frequent::of(line),
                CountMin::of(line),
                Bloom::of(line),
            ),
            (
                Min(line.into()),
                Last::at(time, size),
                Moments::of(size),
                Decayed::at(time, 1.0),
                [(line.into(), [1])].into(),
                [line.len()].into(),
            ),
        )
    }
    let (site, plan) = (Site::embedded(), summing(of));
    site.append("in", "a\nbbb\n");
    site.run(&plan).await.unwrap();
    site.append("in", "a\nccc\n");
    let rows = dump(&site.run(&plan).await.unwrap(), "sums").await;
    let wanted = serde_json::to_string(&sum(["a", "bbb", "a", "ccc"].map(of))).unwrap();
    assert_eq!(rows[0].value, wanted);
}

#[tokio::test]
async fn a_store_refuses_a_sketch_of_another_kind_or_size() {
    let site = Site::embedded();
    site.append("in", "a\n");
    site.run(&summing(|line| (Distinct::of(line), 1u64))).await.unwrap();
    assert_fails(site.run(&summing(|line| (Theta::of(line), 1u64))).await, "(Theta<10>, u64)");
    assert_fails(site.run(&summing(|line| (Distinct::<14>::sized(line), 1u64))).await, "(Distinct<12>, u64)");
    assert_fails(site.run(&summing(|line| (Distinct::of(line), 1u8))).await, "(Distinct<12>, u8)");
}
