//! Random graphs against plain collections that share no code with the engine.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use summerhouse::testing::{Fed, Harness};
use summerhouse::*;

use crate::support::*;

/// A key, an amount and a time.
type Item = (u8, i64, i64);
type Totals = BTreeMap<(u8, Option<i64>), i64>;

const SPOUTS: [&str; 4] = ["a", "b", "c", "d"];

/// What a graph must make of the whole input.
#[derive(Default, Debug)]
struct Due {
    stores: BTreeMap<String, Totals>,
    tops: BTreeMap<String, Vec<Row>>,
    beams: BTreeMap<String, Vec<String>>,
    counters: BTreeMap<String, u64>,
    /// The beams of running totals and of closed windows, each with its store.
    announced: BTreeMap<String, String>,
}

/// What the table and the service know.
fn factor(key: u8) -> Option<i64> {
    (!key.is_multiple_of(3)).then_some(i64::from(key) - 4)
}

type Branch<'a> = (Stream<'a, (u8, i64)>, Vec<Item>);

fn each<I: IntoIterator<Item = (u8, i64)>>(items: &[Item], f: impl Fn(u8, i64) -> I) -> Vec<Item> {
    items.iter().flat_map(|&(key, amount, time)| f(key, amount).into_iter().map(move |(k, v)| (k, v, time))).collect()
}

fn joined(left: &[Item], right: &[Item], within: i64) -> Vec<Item> {
    let pairs = left.iter().flat_map(|l| right.iter().map(move |r| (l, r)));
    pairs
        .filter(|(l, r)| l.0 == r.0 && (l.2 - r.2).abs() <= within)
        .map(|(l, r)| (l.0, l.1 - 2 * r.1, l.2.max(r.2)))
        .collect()
}

fn sum(items: &[Item], starts: impl Fn(u8, i64) -> Vec<Option<i64>>) -> Totals {
    let mut totals = Totals::new();
    for &(key, amount, time) in items {
        starts(key, time).into_iter().for_each(|start| *totals.entry((key, start)).or_default() += amount);
    }
    totals
}

fn session_start(items: &[Item], key: u8, mut time: i64, gap: i64) -> i64 {
    while let Some(earlier) = items.iter().find(|it| it.0 == key && it.2 < time && time - it.2 < gap) {
        time = earlier.2;
    }
    time
}

fn top_two(totals: &Totals) -> Vec<Row> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    totals.iter().for_each(|(&(key, window), &sum)| groups.entry((key % 2, window)).or_default().push((-sum, key)));
    let row = |((group, window), mut items): ((u8, Option<i64>), Vec<_>)| {
        items.sort_unstable();
        let top =
            Value::from_iter(items.iter().take(2).map(|(sum, key): &(i64, u8)| json!({"key": key, "value": -sum})));
        Row { key: group.to_string(), window: window.map(at), value: top.to_string() }
    };
    groups.into_iter().map(row).collect()
}

fn grow<'a>(t: &Topology<'a>, random: &mut Rng, input: &[Vec<Item>], due: &mut Due) -> Vec<Branch<'a>> {
    let table = t.table("factors", json(untimed()), |row: (u8, i64)| row);
    let service = t.service("service", async |keys: Vec<u8>| {
        Ok::<_, Error>(keys.into_iter().filter_map(|key| Some((key, factor(key)?))))
    });
    let spout = |(name, items): (&&str, &Vec<Item>)| {
        (t.spout(name, json(|item: &Item| item.2)).map(|it| (it.0, it.1)), items.clone())
    };
    let mut open: Vec<Branch<'a>> = SPOUTS.iter().zip(input).map(spout).collect();
    for step in 0..10 {
        let ((stream, items), n) = (open.swap_remove(random.usize(..open.len())), random.u8(2..5));
        let name = format!("step{step}");
        let next = match if step < 2 { step } else { random.u8(..13) } {
            0 => {
                let scaled = stream.left_join(table).map_values(|(amount, factor)| amount * factor.unwrap_or(&1));
                (scaled, each(&items, |key, amount| [(key, amount * factor(key).unwrap_or(1))]))
            }
            1 => {
                let hits = stream.keys().lookup(service).flat_map_values(|factor| factor.copied());
                (hits, each(&items, |key, _| factor(key).map(|factor| (key, factor))))
            }
            2 => (
                stream.flat_map_keys(move |key| key..key + key % n),
                each(&items, |key, amount| (key..key + key % n).map(move |key| (key, amount))),
            ),
            3 => (
                stream.flat_map_values(|amount| 0..amount % 3),
                each(&items, |key, amount| (0..amount % 3).map(move |part| (key, part))),
            ),
            4 => (
                stream.filter_keys(move |key| key % n != 0),
                each(&items, |key, amount| (key % n != 0).then_some((key, amount))),
            ),
            5 => (
                stream.filter_map(|(key, amount)| (amount > -20).then_some((key / 2, amount))),
                each(&items, |key, amount| (amount > -20).then_some((key / 2, amount))),
            ),
            6 => (stream.clone().merge(stream), items.repeat(2)),
            7 if !open.is_empty() => {
                let (other, others) = open.swap_remove(0);
                let signed = stream.either(other).map(|event| match event {
                    Either::Left(pair) => pair,
                    Either::Right((key, amount)) => (key, -amount),
                });
                (signed, [items, each(&others, |key, amount| [(key, -amount)])].concat())
            }
            // Two events of one record are not paired, so the other side has a spout of its own.
            8 if !due.beams.contains_key("joined") => {
                let other = t.spout("e", json(|item: &Item| item.2)).map(|it| (it.0, it.1));
                let waiting = t.store("waiting", Batcher::seconds(3));
                let pairs = stream.join(other, Duration::from_secs(2), waiting).map_values(|(l, r)| l - 2 * r);
                let items = joined(&items, &input[4], 2000);
                pairs.clone().write(t.beam("joined"));
                due.beams.insert("joined".into(), items.iter().map(|it| format!("[{},{}]", it.0, it.1)).collect());
                (pairs, items)
            }
            9 => {
                stream.clone().values().write(t.beam(&name));
                due.beams.insert(name, items.iter().map(|item| item.1.to_string()).collect());
                (stream, items)
            }
            10 => {
                due.counters.insert(name.clone(), items.len() as u64);
                (stream.counter(&name), items)
            }
            _ => {
                open.push((stream.clone(), items.clone()));
                (stream, items)
            }
        };
        open.push(next);
    }
    open
}

fn end<'a>(t: &Topology<'a>, random: &mut Rng, name: String, (stream, items): Branch<'a>, due: &mut Due) {
    let (store, beam) = (t.store(&name, Batcher::seconds(random.u32(1..20))), format!("{name}-news"));
    let (width, hop) = [(0, 0), (5000, 5000), (6000, 4000), (8000, 1000), (1500, 0)][random.usize(..5)];
    let starts = |key, time: i64| match (width, hop) {
        (0, _) => vec![None],
        (gap, 0) => vec![Some(session_start(&items, key, time, gap))],
        _ => (time - width + 1..=time).filter(|start| start % hop == 0).map(Some).collect(),
    };
    due.stores.insert(name.clone(), sum(&items, starts));
    due.announced.insert(beam.clone(), name.clone());
    let millis = |count: i64| Duration::from_millis(count as u64);
    let summed = match (width, hop) {
        (0, _) => stream.sum_by_key(store),
        (gap, 0) => {
            let sessions = stream.sessions(millis(gap)).sum_by_key(store).present(|session| session.value);
            let plain = |it: Closed<u8, Session<i64>>| Closed {
                key: it.key,
                window: it.window,
                end: it.end,
                value: it.value.value,
                correction: it.correction,
            };
            return sessions.closed().map(plain).write(t.beam(&beam));
        }
        _ => stream.window(Window::hopping(millis(width), millis(hop))).sum_by_key(store),
    };
    match width > 0 && random.bool() {
        true => summed.closed().write(t.beam(&beam)),
        false => summed.totals().write(t.beam(&beam)),
    }
    summed.top(2, |key, sum| (key % 2, key, sum), t.view(&format!("{name}-top")));
    due.tops.insert(format!("{name}-top"), top_two(&due.stores[&name]));
    let further =
        summed.deltas().filter_keys(|key| *key != 1).flat_map_keys(|key| [key % 2, 9]).map_values(|delta| 3 * delta);
    further.sum_by_key(t.store(&format!("{name}-further"), Batcher::seconds(7)));
    let items =
        each(&items, |key, amount| [(key % 2, 3 * amount), (9, 3 * amount)].into_iter().filter(move |_| key != 1));
    due.stores.insert(format!("{name}-further"), sum(&items, starts));
}

/// What a consumer makes of running totals, or of closed windows and their corrections.
fn replay(messages: &[String]) -> Totals {
    let mut known = BTreeMap::<(u8, Option<i64>), (i64, i64)>::new();
    for message in messages.iter().map(|message| serde_json::from_str::<Value>(message).unwrap()) {
        let time = |field: &str| message[field].as_str().map(|time| time.parse::<Time>().unwrap().millis());
        let (key, start, end) = (message["key"].as_u64().unwrap() as u8, time("window"), time("end"));
        // Hopping windows overlap too, but they begin on a whole second and are as wide as each other.
        let is_session = |start: i64, end: i64| ![5000, 6000, 8000].contains(&(end - start)) || start % 1000 != 0;
        let before = known.len();
        known.retain(|&(other, from), (to, _)| match (start.zip(end), from) {
            (Some((start, end)), Some(from)) if is_session(start, end) => other != key || *to <= start || end <= from,
            _ => (other, from) != (key, start),
        });
        assert!(known.len() == before || message["correction"] != false, "{message} was announced twice");
        known.insert((key, start), (end.unwrap_or(0), message["value"].as_i64().unwrap()));
    }
    known.into_iter().map(|(address, (_, value))| (address, value)).collect()
}

fn check(seed: u64) -> Result<()> {
    let (mut random, mut due) = (Rng::with_seed(seed), Due::default());
    let mut item =
        |index: i64| (random.u8(..8), random.i64(-50..50), (index * 1000 - random.i64(0..3) * random.i64(0..6000)) | 1);
    let input: Vec<Vec<Item>> = (0..5).map(|_| (0..48).map(&mut item).collect()).collect();
    let mut harness = Harness::new(|t| {
        for (index, branch) in grow(t, &mut random, &input, &mut due).into_iter().enumerate() {
            end(t, &mut random, format!("store{index}"), branch, &mut due);
        }
        t.spout("clock", json(|time: &i64| *time)).write(t.beam("clock"));
    })?;
    harness.feed("factors", (0..=u8::MAX).filter_map(|key| Some(format!("[{key},{}]", factor(key)?))))?;
    for round in 0..4 {
        for (spout, items) in SPOUTS.iter().chain(due.beams.contains_key("joined").then_some(&"e")).zip(&input) {
            let fed = |item: &Item| Fed::from(json!(item).to_string()).partition(random.u32(..2));
            harness.feed(spout, items[round * 12..][..12].iter().map(fed).collect::<Vec<_>>())?;
        }
        harness.settings().workers = random.usize(1..4).try_into().unwrap();
        harness.settings().cache_size = 1 << random.u32(10..22);
        if random.bool() {
            harness.crash()?;
        }
        harness.offline([Method::Recompute, Method::Fold, Method::Rebuild][random.usize(..3)])?;
    }
    harness.feed("clock", ["1000000"])?;

    for (store, totals) in &due.stores {
        let row = |(&(key, window), sum): (&(u8, Option<i64>), &i64)| Row {
            key: key.to_string(),
            window: window.map(at),
            value: sum.to_string(),
        };
        assert_eq!(harness.dump(store)?, Vec::from_iter(totals.iter().map(row)), "seed {seed}, {store}");
    }
    for (view, rows) in &due.tops {
        assert_eq!(harness.dump(view)?, *rows, "seed {seed}, {view}");
    }
    for (beam, mut payloads) in due.beams {
        let mut written = harness.beam(&beam)?;
        [&mut written, &mut payloads].into_iter().for_each(|payloads| payloads.sort());
        assert_eq!(written, payloads, "seed {seed}, {beam}");
    }
    for (beam, store) in &due.announced {
        assert_eq!(replay(&harness.beam(beam)?), due.stores[store], "seed {seed}, {beam}");
    }
    for (counter, count) in &due.counters {
        assert_eq!(harness.counter(counter)?, *count, "seed {seed}, {counter}");
    }
    assert_eq!(harness.dead_letters()?, []);
    Ok(())
}

#[test]
fn random_graphs_equal_plain_collections_through_crashes_and_offline_runs() {
    (0..30)
        .map(|round| seed() * 1000 + round)
        .for_each(|seed| check(seed).unwrap_or_else(|error| panic!("seed {seed}: {error}")));
}
