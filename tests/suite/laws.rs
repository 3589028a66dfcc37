//! Random graphs give the reference executor's totals, however they are run.

use std::time::Duration;

use fastrand::Rng;
use summerhouse::*;

use crate::support::*;

#[derive(Clone, serde::Deserialize)]
struct Event<'a> {
    key: &'a str,
    amount: i64,
    time: i64,
}

pub(crate) const SPOUTS: [&str; 2] = ["left", "right"];

fn random_graph<'a>(t: &Topology<'a>, mut random: Rng, stores: &mut Vec<String>) {
    let mut open: Vec<Stream<'a, (&'a str, i64)>> = SPOUTS
        .map(|name| t.spout(name, json(|event: &Event| event.time)).map(|event| (event.key, event.amount)))
        .into();
    for _ in 0..random.u8(1..9) {
        let (stream, n) = (open.swap_remove(random.usize(..open.len())), random.i64(2..6));
        let next = match random.u8(..8) {
            0 => stream.map(move |(key, amount)| (key, amount * n - 1)),
            1 => stream.map(|(key, amount)| (&key[..key.len().min(2)], amount)),
            2 => stream.filter(move |(_, amount)| amount % n != 0),
            3 => stream.flat_map(move |(key, amount)| (0..amount.rem_euclid(n)).map(move |part| (key, part))),
            4 => stream.try_map(move |pair| if pair.1 % (n * 17) == 1 { Err("unlucky") } else { Ok(pair) }),
            5 if !open.is_empty() => stream.merge(open.swap_remove(0)),
            _ => {
                open.push(stream.clone());
                stream
            }
        };
        open.push(next);
    }
    for stream in open {
        let batcher = match random.u8(..4) {
            0 => Batcher::unit(),
            1 => Batcher::seconds(7).until(at(40_000), Batcher::seconds(3)),
            _ => Batcher::seconds(random.u32(1..30)),
        };
        let store = t.store(stores.push_mut(format!("store{}", stores.len())), batcher);
        let seconds = Duration::from_secs;
        let summed = match random.u8(..5) {
            0 => stream.window(Tumbling::seconds(20)).sum_by_key(store),
            1 => stream.window(Window::hopping(seconds(20), seconds(8))).sum_by_key(store),
            2 => {
                stream.sessions(seconds(9)).sum_by_key(store);
                continue;
            }
            _ => stream.sum_by_key(store),
        };
        let name = stores.push_mut(format!("store{}", stores.len()));
        match random.bool() {
            true => summed.top(3, |key, sum| (key.len(), key, sum), t.view(name)),
            false => _ = summed.deltas().map_keys(str::len).sum_by_key(t.store(name, Batcher::seconds(11))),
        }
    }
}

/// A plan that reads [`SPOUTS`], and the names of its stores.
pub(crate) fn random_plan(random: &mut Rng) -> (Plan, Vec<String>) {
    let mut stores = Vec::new();
    (Plan::new(|t| random_graph(t, random.fork(), &mut stores)).unwrap(), stores)
}

/// Adds events from around `time` to the files of both spouts, and feeds them to `reference`.
pub(crate) fn add_events(site: &Site, random: &mut Rng, reference: &mut Reference, time: i64) {
    for (spout, file) in SPOUTS.into_iter().flat_map(|spout| (0..3).map(move |file| (spout, file))) {
        let event = |index: i64| {
            let (key, amount, late) = (random.u16(..150), random.i64(-99..99), random.i64(0..4) * random.i64(0..9000));
            format!(r#"{{"key":"k{key}","amount":{amount},"time":{}}}"#, time + index * 100 - late)
        };
        let events: Vec<String> = (0..[0, 30, 300][file]).map(event).collect();
        events.iter().for_each(|event| reference.feed(spout, event).unwrap());
        site.append(&format!("{spout}{file}"), lines(events));
    }
}

/// Any number of workers, a cache that may hold next to nothing, and short epochs.
pub(crate) fn random_settings(site: &Site, random: &mut Rng, settings: &mut Settings) {
    for spout in SPOUTS {
        settings.spouts.named.insert(spout.into(), Place::Path(site.input(&format!("{spout}*"))));
    }
    settings.workers = random.usize(1..=4).try_into().unwrap();
    settings.cache_size = 1 << random.u32(10..22);
    settings.epoch = Duration::from_millis(1);
    settings.keep_batches = [0, 5, 48][random.usize(..3)];
}

async fn random_graphs_equal_the_reference(site: Site) {
    for seed in 0..if site.is_embedded() { 30 } else { 4 } {
        let site = site.another();
        let mut random = Rng::with_seed(seed);
        let (plan, stores) = random_plan(&mut random);
        let mut reference = Reference::new(&plan);
        for round in 0..4 {
            add_events(&site, &mut random, &mut reference, round * 30_000);
            let deployment = site.deploy_with(&plan, |settings| random_settings(&site, &mut random, settings));
            finish(&deployment).await.unwrap();
            let method = [Method::Recompute, Method::Fold, Method::Rebuild][random.usize(..3)];
            let until = random.bool().then(|| at(random.i64(0..100_000)));
            if random.u8(..4) > 0 {
                deployment.offline(&Offline { until, ..by(method) }).await.unwrap();
            }
            for store in &stores {
                assert_eq!(
                    dump(&deployment, store).await,
                    sorted(reference.totals(store).unwrap()),
                    "seed {seed}, {store}\n{plan}"
                );
            }
            assert_eq!(dead_letters(&deployment).await.len(), reference.failures().len(), "seed {seed}");
        }
    }
}

async fn evicted_cells_are_read_back(site: Site) {
    let views = messy_views(&mut Rng::with_seed(3), 30_000);
    views.chunks(10_000).enumerate().for_each(|(file, views)| site.append(&file.to_string(), lines(views)));
    site.append("again", lines(&views));
    let deployment = site.deploy_with(&adstats(), |settings| settings.cache_size = 1 << 16);
    finish(&deployment).await.unwrap();
    assert_eq!(dump(&deployment, "views").await, expected(&adstats(), "events", views.iter().chain(&views), "views"));
}

async fn the_ledger_may_be_kept_apart(site: Site) {
    for wanted in ["a=2 b=1", "a=4 b=2"] {
        site.append("book", "a b a\n");
        let deployment =
            site.deploy_with(&wordcount(), |settings| settings.ledger = Some(Place::Path(site.path("ledger"))));
        finish(&deployment).await.unwrap();
        assert_eq!(counts(&site.deploy(&wordcount())).await, wanted);
    }
}

on_both_stores!(random_graphs_equal_the_reference, evicted_cells_are_read_back, the_ledger_may_be_kept_apart);
