//! Many full sketches that change all the time, into Cassandra at a steady rate.

use std::time::{Duration, Instant};

use futures::TryStreamExt;
use summerhouse::algebra::Distinct;
use summerhouse::{Batcher, Client, Metrics, Plan, Semigroup, Total};

use crate::cassandra::CassandraProcess;
use crate::numbers::Numbers;
use crate::rig::{Rig, cores, deploy, fresh_name, quantile, runtime};
use crate::rounds::spread;

/// Well past the 384 items at which a sketch takes its full size.
const ITEMS_AT_FIRST: u64 = 1000;
const ITEMS_PER_KEY_PER_S: u64 = 40;
const AT_LEAST: Duration = Duration::from_secs(20);
const PATIENCE: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(2);
const READ_EVERY: Duration = Duration::from_millis(10);
const IDLE_READING: Duration = Duration::from_secs(2);
const MIB: f64 = (1 << 20) as f64;

type Sketches = Client<u64, Distinct>;

/// The running totals just after a commit.
struct Commit {
    at: Instant,
    events: f64,
    cells: f64,
    lag: f64,
    cassandra_cpu: f64,
    cassandra_disk: f64,
}

pub(crate) fn into_cassandra(rig: &Rig) {
    // 5,000 at the default size.
    let keys = rig.events.div_ceil(4000);
    let (filled, rate) = (keys * ITEMS_AT_FIRST, keys * ITEMS_PER_KEY_PER_S);
    let (name, store, cassandra) = (fresh_name(), rig.cassandra(), CassandraProcess::find(rig));
    let deployment = |numbers: Numbers, until_end| {
        let plan = Plan::new(|t| {
            let items = numbers.stream(t).map(move |number| (number % keys, Distinct::of(number)));
            items.sum_by_key(t.store("items", Batcher::hours(1)));
        });
        deploy(plan.unwrap(), &name, &store, |settings| settings.until_end = until_end)
    };
    // Apart, so that a read never waits for the engine's turn on a thread.
    let (engine, reader) = (runtime(), runtime());
    engine.block_on(deployment(Numbers::below(filled), true).run(std::future::pending())).unwrap();
    let sketches = reader.block_on(Sketches::connect(&store, &name, "items")).unwrap();

    let numbers = Numbers::growing(filled, rate);
    let steady = deployment(numbers, false);
    let (commits, busy_reads) = std::thread::scope(|scope| {
        let (running, stopped) = tokio::sync::oneshot::channel::<()>();
        scope.spawn(|| engine.block_on(steady.run(async { _ = stopped.await })).unwrap());
        let watcher = scope.spawn(|| watch(rig, steady.metrics(), || numbers.end() - filled, &cassandra));
        let reads = reader.block_on(read_until(&sketches, keys, || watcher.is_finished()));
        drop(running);
        (watcher.join().unwrap(), reads)
    });
    let stopped = Instant::now();
    let idle_reads = reader.block_on(read_until(&sketches, keys, || stopped.elapsed() > IDLE_READING));
    let sketch_bytes = reader.block_on(check(&sketches, keys, filled + steady.metrics().records.get()));

    println!("{keys} sketches of {sketch_bytes:.0} bytes are offered {rate} events/s.\n");
    report_commits(&commits, sketch_bytes);
    println!("\n| `get`, ms | p50 | p99 | Most |\n|---|---|---|---|");
    for (name, millis) in [("Meanwhile", busy_reads), ("Afterwards", idle_reads)] {
        let [p50, p99, most] = [0.5, 0.99, 1.0].map(|share| quantile(millis.iter().copied(), share));
        println!("| {name} | {p50:.2} | {p99:.2} | {most:.2} |");
    }
}

/// Writes come in bursts, so rates are taken from one commit to another.
fn watch(rig: &Rig, metrics: &Metrics, offered: impl Fn() -> u64, cassandra: &CassandraProcess) -> Vec<Commit> {
    let next_commit = || {
        let (cells, began) = (metrics.cells.get(), Instant::now());
        while metrics.cells.get() == cells {
            assert!(began.elapsed() < PATIENCE, "commits have stopped");
            std::thread::sleep(LOOK_EVERY);
        }
        let events = metrics.records.get();
        Commit {
            at: Instant::now(),
            events: events as f64,
            cells: metrics.cells.get() as f64,
            lag: (offered() - events) as f64,
            cassandra_cpu: cassandra.cpu_seconds(),
            cassandra_disk: cassandra.bytes_to_disk(),
        }
    };
    // The first two come before the run knows how large its cells are, and with a cold cache.
    next_commit();
    next_commit();
    let mut commits = vec![next_commit()];
    while commits.len() <= rig.rounds || commits[commits.len() - 1].at - commits[0].at < AT_LEAST {
        commits.push(next_commit());
    }
    commits
}

/// Each read is timed from when it was due if it had to wait for another, so a stall counts in full.
async fn read_until(sketches: &Sketches, keys: u64, is_done: impl Fn() -> bool) -> Vec<f64> {
    let (mut millis, mut due) = (Vec::new(), Instant::now());
    while !is_done() {
        let began = if due > Instant::now() {
            tokio::time::sleep_until(due.into()).await;
            Instant::now()
        } else {
            due
        };
        assert!(sketches.get(&fastrand::u64(..keys)).await.unwrap().is_some());
        millis.push(began.elapsed().as_secs_f64() * 1000.0);
        due += READ_EVERY;
    }
    millis
}

/// Compares every stored sketch with one that is made here, and returns their mean size in bytes.
async fn check(sketches: &Sketches, keys: u64, events: u64) -> f64 {
    let totals: Vec<_> = sketches.scan().try_collect().await.unwrap();
    assert_eq!(totals.len() as u64, keys);
    let mut bytes = 0;
    for Total { key, value, .. } in totals {
        let mut expected = Distinct::of(key);
        (key..events).step_by(keys as usize).for_each(|number| expected.plus(Distinct::of(number)).unwrap());
        assert_eq!(value.estimate(), expected.estimate(), "the sketch of {key} is wrong");
        bytes += postcard::to_vec(&value).unwrap().len();
    }
    bytes as f64 / keys as f64
}

fn report_commits(commits: &[Commit], sketch_bytes: f64) {
    let (first, last) = (&commits[0], &commits[commits.len() - 1]);
    let seconds = |from: &Commit, to: &Commit| (to.at - from.at).as_secs_f64();
    let (intervals, whole): (Vec<_>, _) = (commits.iter().zip(&commits[1..]).collect(), seconds(first, last));
    println!("| | Over {whole:.0} s | From commit to commit: median (least, most) |\n|---|---|---|");
    let each = spread(&intervals, 2, |(from, to)| seconds(from, to));
    println!("| Commit interval, s | {:.2} | {each} |", whole / intervals.len() as f64);
    let row = |name: &str, places: usize, total: &dyn Fn(&Commit) -> f64| {
        let rate = |from, to| (total(to) - total(from)) / seconds(from, to);
        let each = spread(&intervals, places, |(from, to)| rate(from, to));
        println!("| {name} | {:.places$} | {each} |", rate(first, last));
    };
    row("Events committed/s", 0, &|commit| commit.events);
    row("Growth of the lag, events/s", 0, &|commit| commit.lag);
    row("Cells written/s", 0, &|commit| commit.cells);
    row("Their values, MiB/s, which also pass through the ledger", 2, &|commit| commit.cells * sketch_bytes / MIB);
    row("Cassandra's writes to disk, MiB/s", 2, &|commit| commit.cassandra_disk / MIB);
    row(&format!("Cassandra's CPU, % of {} cores", cores()), 1, &|commit| {
        100.0 * commit.cassandra_cpu / cores() as f64
    });
    let lag = spread(commits, 0, |commit| commit.lag);
    println!(
        "\nJust after a commit the lag was {lag} events: {} at the first, and {} at the last.",
        first.lag, last.lag
    );
}
