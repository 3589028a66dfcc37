//! A store that stops taking writes, as users of other engines have met it.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use summerhouse::register::{Certainty, Registers, Versioned};
use summerhouse::store::{Bookmark, Cells, Page, Store, Table, Written, async_trait};
use summerhouse::*;
use tokio_util::sync::CancellationToken;

use crate::beams::lines_in;
use crate::support::kafka::Topic;
use crate::support::*;

/// Holds all writes until it is released.
#[derive(Clone)]
struct Stalled {
    store: Arc<dyn Store>,
    released: CancellationToken,
    writes: Arc<AtomicUsize>,
}

impl Stalled {
    async fn new(site: &Site) -> Self {
        Self { store: site.database().await.store, released: CancellationToken::new(), writes: Arc::default() }
    }

    /// A deployment with a small cache, whose epochs are short.
    fn deploy(&self, site: &Site, plan: &Plan, change: impl FnOnce(&mut Settings)) -> Deployment {
        site.deploy_with(plan, |settings| {
            settings.ledger = Some(site.store.parse().unwrap());
            settings.stores.default = Some(Place::store(self.clone()));
            settings.cache_size = 64 << 10;
            change(settings);
        })
    }

    async fn last_a_while(&self) {
        eventually("a write was held", async || self.writes.load(SeqCst) > 0).await;
        tokio::time::sleep(Duration::from_millis(1500)).await;
    }
}

#[async_trait]
impl Registers for Stalled {
    async fn get(&self, name: &str, certainty: Certainty) -> Result<Option<Versioned>> {
        self.store.get(name, certainty).await
    }

    async fn swap(&self, name: &str, expected: u64, value: &[u8]) -> Result<bool> {
        self.store.swap(name, expected, value).await
    }
}

#[async_trait]
impl Store for Stalled {
    fn buckets(&self) -> u16 {
        self.store.buckets()
    }

    async fn write(&self, table: Table, epoch: u64, cells: Arc<[Cells]>) -> Result<()> {
        self.writes.fetch_add(1, SeqCst);
        self.released.cancelled().await;
        self.store.write(table, epoch, cells).await
    }

    async fn written(&self, table: Table) -> Result<Written> {
        self.store.written(table).await
    }

    async fn load(&self, table: Table, wanted: Arc<Cells>) -> Result<Cells> {
        self.store.load(table, wanted).await
    }

    async fn read(&self, table: Table, from: Frontier, key: &[u8], windows: RangeInclusive<i64>) -> Result<Cells> {
        self.store.read(table, from, key, windows).await
    }

    async fn scan(&self, table: Table, from: Frontier, after: &Bookmark) -> Result<Page> {
        self.store.scan(table, from, after).await
    }

    async fn drop_below(&self, table: Table, frontier: Frontier) -> Result<()> {
        self.store.drop_below(table, frontier).await
    }

    async fn absorb(&self, base: Table, epoch: u64, overlay: Table) -> Result<()> {
        self.store.absorb(base, epoch, overlay).await
    }

    async fn delete(&self, table: Table) -> Result<()> {
        self.store.delete(table).await
    }
}

/// apache/flink#6782 and #4605
async fn reading_waits_for_writes_and_a_crash_loses_none_that_were_pending(site: Site) {
    let (stalled, words) = (Stalled::new(&site).await, (0..20_000).map(|word| format!("{word:100}")));
    site.append("in", lines(words.clone()));
    let deployment = stalled.deploy(&site, &wordcount(), |_| {});
    tokio::select! {
        ended = finish(&deployment) => panic!("{ended:?}"),
        () = stalled.last_a_while() => {}
    }
    let committed = deployment.status().await.unwrap().spouts["lines"].records;
    assert!((1..20_000).contains(&committed), "{committed} records were committed");
    assert_eq!(stalled.writes.load(SeqCst), 1);
    let recovered = site.run(&wordcount()).await.unwrap();
    assert!(dump(&recovered, "counts").await == expected(&wordcount(), "lines", words, "counts"));
}

on_both_stores!(reading_waits_for_writes_and_a_crash_loses_none_that_were_pending);

/// apache/flink#25167
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the servers: run scripts/test"]
async fn a_partition_that_waits_for_the_store_is_not_taken_for_idle() {
    let plan = Plan::new(|t| {
        let events = t.spout("events", json(|time: &i64| *time)).map(|time| (time % 100, 1u64));
        let sums = events.window(Tumbling::seconds(1)).sum_by_key(t.store("sums", Batcher::minutes(1)));
        sums.closed().map(|window| (window.value, window.correction)).write(t.beam("closed"));
    });
    let (site, topic) = (Site::embedded(), Topic::new(2).await);
    let stalled = Stalled::new(&site).await;
    // Each partition has every time, so that a window which closes early is short.
    topic.send((0..=10_000).flat_map(|time| [time.to_string(), time.to_string()]));
    let deployment = stalled.deploy(&site, &plan.unwrap(), |settings| {
        settings.spouts.bind(&topic.url()).unwrap();
        settings.beams.default = Some(Place::Path(site.path("out")));
        (settings.until_end, settings.workers) = (false, 1.try_into().unwrap());
    });
    during(&deployment, async {
        stalled.last_a_while().await;
        stalled.released.cancel();
        eventually("all windows closed", async || lines_in(&site.path("out")).len() >= 1000).await;
    })
    .await;
    assert_eq!(lines_in(&site.path("out")), ["[20,false]"; 1000]);
}

fn peak_mib(pid: u32) -> u64 {
    process::memory_kib(pid, "VmHWM") >> 10
}

/// So many lines of 1,000 bytes, all different.
fn append_keys(site: &Site, keys: u64) {
    for first in (0..keys).step_by(500) {
        site.append("in", lines((first..first + 500).map(|key| format!("{key:01000}"))));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn memory_stays_level_while_the_store_is_stalled() {
    static READ: AtomicUsize = AtomicUsize::new(0);
    if !damage::is_capped("stalls::memory_stays_level_while_the_store_is_stalled", 400) {
        return;
    }
    let plan = Plan::new(|t| {
        let pairs = t.spout("lines", text()).map(|line| {
            READ.fetch_add(1, SeqCst);
            (line, 1u64)
        });
        pairs.sum_by_key(t.store("counts", Batcher::hours(1)));
    });
    let site = Site::embedded();
    append_keys(&site, 50_000);
    let stalled = Stalled::new(&site).await;
    let (deployment, before) = (stalled.deploy(&site, &plan.unwrap(), |_| {}), peak_mib(std::process::id()));
    let watch = async {
        stalled.last_a_while().await;
        let read = READ.load(SeqCst);
        tokio::time::sleep(Duration::from_secs(2)).await;
        assert!(READ.load(SeqCst) == read && read < 5000, "it read {read} lines, and then {READ:?}");
        let grown = peak_mib(std::process::id()) - before;
        eprintln!("grown by {grown} MiB after {read} lines");
        assert!(grown < 40, "it has grown by {grown} MiB");
    };
    tokio::select! {
        ended = finish(&deployment) => panic!("{ended:?}"),
        () = watch => {}
    }
}

#[tokio::test]
async fn ten_times_the_keys_take_no_more_memory() {
    let peak_with = async |keys: u64| {
        let site = Site::embedded();
        append_keys(&site, keys);
        let run = site.spawn("wordcount", &["run", "--spout", "input", "--workers", "1", "--cache-size", "2MiB"]);
        let reader = site.deploy(&wordcount());
        for due in (0..=keys).step_by(5000) {
            let counted = async || reader.status().await.ok()?.spouts.get("lines").map(|spout| spout.records);
            eventually("more keys were counted", async || counted().await >= Some(due)).await;
        }
        peak_mib(run.child.id())
    };
    // The further keys alone are 43 MiB.
    let (few, many) = (peak_with(5000).await, peak_with(50_000).await);
    eprintln!("{few} MiB, and then {many} MiB");
    assert!(many < few + 20, "{few} MiB, and then {many} MiB");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_epoch_that_format_1_committed_but_did_not_apply_is_applied() {
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/pending-1.sqlite");
    let empty = || Site { name: "fixture".into(), ..Site::embedded() };
    if std::env::var_os("SUMMERHOUSE_TEST_WRITE_FIXTURE").is_some() && !std::fs::exists(fixture).unwrap() {
        let site = empty();
        site.append("in", "a b a\n");
        let stalled = Stalled::new(&site).await;
        let deployment = stalled.deploy(&site, &wordcount(), |_| {});
        tokio::select! {
            ended = finish(&deployment) => panic!("{ended:?}"),
            () = stalled.last_a_while() => {}
        }
        let file = site.path("data/fixture.sqlite");
        rusqlite::Connection::open(&file).unwrap().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
        std::fs::copy(file, fixture).unwrap();
    }
    // There is no input, so the words can come only from the ledger.
    let site = empty();
    std::fs::create_dir(site.path("data")).unwrap();
    std::fs::copy(fixture, site.path("data/fixture.sqlite")).unwrap();
    assert_eq!(counts(&site.run(&wordcount()).await.unwrap()).await, "a=2 b=1");
}
