//! The object store on Cassandra, beside the same rows through bare prepared statements.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::StreamExt;
use parking_lot::Mutex;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::statement::prepared::PreparedStatement;
use summerhouse::Result;
use summerhouse::objects::{Objects, Query};
use summerhouse::wide::{Put, Row, Slice, Swap, WideRows};

use crate::home_runs::{HomeRun, KIND, MILLIS_APART, OBJECTS_PER_CALL, history, home_run, keyspace, load, time_of};
use crate::rig::{Rig, quantile};

const OBJECTS: i64 = 1_000_000;
const IN_90_DAYS: i64 = 90 * 86_400_000 / MILLIS_APART;
const SAMPLES: usize = 2000;
/// Requests in flight when each carries one row.
const BARE_CONCURRENCY: usize = 256;

/// Notes the store's requests for the bare statements to make. It keeps writes back, so that those
/// write rows that are new.
struct Recorder {
    rows: Arc<dyn WideRows>,
    puts: Mutex<Vec<Put>>,
    slices: Mutex<Vec<Slice>>,
}

impl Recorder {
    fn of(objects: &Objects) -> (Arc<Self>, Objects) {
        let recorder = Arc::new(Self { rows: objects.rows(), puts: Mutex::default(), slices: Mutex::default() });
        (recorder.clone(), Objects::on(recorder, Duration::from_secs(10)))
    }

    /// A partition that starts with 2 is a directory, which the bare statements do without.
    fn take_puts(&self) -> Vec<Put> {
        self.puts.lock().drain(..).filter(|put| put.partition[0] != 2).collect()
    }

    fn take_slices(&self) -> Vec<Slice> {
        self.slices.lock().drain(..).filter(|slice| slice.partition[0] != 2).collect()
    }
}

#[async_trait]
impl WideRows for Recorder {
    async fn put(&self, puts: &[Put]) -> Result<()> {
        self.puts.lock().extend_from_slice(puts);
        Ok(())
    }

    async fn swap(&self, partition: &[u8], swaps: &[Swap]) -> Result<bool> {
        self.rows.swap(partition, swaps).await
    }

    async fn get(&self, partition: &[u8], keys: &[&[u8]]) -> Result<Vec<Row>> {
        self.rows.get(partition, keys).await
    }

    async fn slice(&self, slice: &Slice) -> Result<Vec<Row>> {
        self.slices.lock().push(slice.clone());
        self.rows.slice(slice).await
    }

    async fn partitions(&self, after: Option<&[u8]>) -> Result<Vec<Vec<u8>>> {
        self.rows.partitions(after).await
    }

    async fn remove(&self, partition: &[u8]) -> Result<()> {
        self.rows.remove(partition).await
    }
}

struct Bare {
    session: Session,
    put: PreparedStatement,
    slice: PreparedStatement,
}

impl Bare {
    /// Writes `puts` one a request, all at once up to the limit.
    async fn write(&self, puts: &[Put]) {
        let write = async |put: &Put| {
            let row = (put.stamp, put.value.as_deref(), &put.partition, &put.key);
            self.session.execute_unpaged(&self.put, row).await.unwrap();
        };
        futures::stream::iter(puts).for_each_concurrent(BARE_CONCURRENCY, write).await;
    }

    /// Reads up to 50 rows from the partitions that hold them, and leaves them as bytes.
    async fn read(&self, slices: &[Slice]) -> usize {
        let mut count = 0;
        for slice in slices {
            let values = (&slice.partition, &slice.keys.start, &slice.keys.end, 50 - count as i32);
            let reply = self.session.execute_unpaged(&self.slice, values).await.unwrap().into_rows_result().unwrap();
            count += reply.rows::<(&[u8], &[u8])>().unwrap().filter(Result::is_ok).count();
            if count == 50 {
                break;
            }
        }
        count
    }
}

async fn open(rig: &Rig, name: &str) -> (Objects, Bare) {
    let url = format!("{}_{name}", rig.cassandra());
    let objects = Objects::build(&url, &keyspace()).await.unwrap();
    let (node, name) = url.trim_start_matches("cassandra://").split_once('/').unwrap();
    let session = SessionBuilder::new().known_node(node).use_keyspace(name, false).build().await.unwrap();
    let put =
        session.prepare("UPDATE objects USING TIMESTAMP ? SET value = ? WHERE part = ? AND key = ?").await.unwrap();
    let slice = session.prepare("SELECT key, value FROM objects WHERE part = ? AND key >= ? AND key < ? LIMIT ?").await;
    (objects, Bare { session, put, slice: slice.unwrap() })
}

/// The keyspace of a million home runs, which is loaded unless it is there.
async fn million(rig: &Rig) -> (Objects, Bare) {
    let (objects, bare) = open(rig, "homeruns").await;
    let count = async |numbers: std::ops::Range<i64>| {
        objects.count(&Query::of(KIND).during(time_of(numbers.start)..time_of(numbers.end))).await.unwrap()
    };
    if count(OBJECTS - 1000..OBJECTS).await < 1000 {
        assert_eq!(count(0..1000).await, 0, "an earlier load was cut off; drop the keyspace bench_homeruns");
        let began = Instant::now();
        for start in (0..OBJECTS).step_by(OBJECTS_PER_CALL) {
            load(&objects, history(start..start + OBJECTS_PER_CALL as i64)).await;
        }
        println!("loaded {OBJECTS} objects in {:.0} s\n", began.elapsed().as_secs_f64());
    }
    (objects, bare)
}

async fn millis<T>(work: impl Future<Output = T>) -> (f64, T) {
    let began = Instant::now();
    let outcome = work.await;
    (began.elapsed().as_secs_f64() * 1000.0, outcome)
}

/// Takes `sample` as often for warming up as for the figures.
async fn report(name: &str, mut sample: impl AsyncFnMut() -> [f64; 2]) {
    let mut samples = Vec::new();
    for _ in 0..2 * SAMPLES {
        samples.push(sample().await);
    }
    let figures = |side: usize| {
        let at = |share| format!("{:.2}", quantile(samples[SAMPLES..].iter().map(|it| it[side]), share));
        [0.5, 0.75, 0.99].map(at).join(" / ")
    };
    println!("| {name} | {} | {} |", figures(0), figures(1));
}

fn block_on(job: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(job);
}

pub(crate) fn latency(rig: &Rig) {
    block_on(async {
        let (objects, bare) = million(rig).await;
        let ((recorder, recording), mut random) = (Recorder::of(&objects), fastrand::Rng::with_seed(1));
        println!("| ms at p50 / p75 / p99 | Summerhouse | bare statements |\n|---|---|---|");
        type Values = fn(Query, HomeRun) -> Query;
        let lists: [(&str, Values); 3] = [
            ("50 by team in 90 days (monthly)", |query, of| query.with("player_team", of.player_team)),
            ("50 by team and players on base in 90 days (unsharded)", |query, of| {
                query.with("player_team", of.player_team).with("players_on_base", of.players_on_base)
            }),
            ("50 of all in 90 days (no index)", |query, _| query),
        ];
        for (name, values) in lists {
            report(name, async || {
                let from = random.i64(0..OBJECTS - IN_90_DAYS);
                let query =
                    values(Query::of(KIND), home_run(&mut random)).during(time_of(from)..time_of(from + IN_90_DAYS));
                let query = query.limit(50);
                let (ours, page) = millis(objects.list::<HomeRun>(&query)).await;
                recording.count(&query).await.unwrap();
                let (theirs, rows) = millis(bare.read(&recorder.take_slices())).await;
                assert_eq!((page.unwrap().objects.len(), rows), (50, 50));
                [ours, theirs]
            })
            .await;
        }
        report("an insert (five rows)", async || {
            let object = home_run(&mut random);
            let (ours, id) = millis(objects.insert(KIND, &object)).await;
            id.and(recording.insert(KIND, &home_run(&mut random)).await).unwrap();
            let puts = recorder.take_puts();
            assert_eq!(puts.len(), 5);
            [ours, millis(bare.write(&puts)).await.0]
        })
        .await;
    });
}

pub(crate) fn bulk(rig: &Rig) {
    block_on(async {
        let (objects, bare) = million(rig).await;
        let (recorder, recording) = Recorder::of(&objects);
        // Each round has new objects, in the years before the million.
        let (size, mut next) = (2 * OBJECTS_PER_CALL as i64, -fastrand::i64(0..20 * OBJECTS));
        let mut fresh = || {
            next -= size;
            history(next..next + size)
        };
        let mut rounds = Vec::new();
        for _ in 0..=rig.rounds {
            let (ours, ()) = millis(load(&objects, fresh())).await;
            load(&recording, fresh()).await;
            let puts = recorder.take_puts();
            assert_eq!(puts.len() as i64, 5 * size);
            rounds.push([ours, millis(bare.write(&puts)).await.0].map(|millis| size as f64 * 1000.0 / millis));
        }
        // The first round warms up.
        let spread =
            |figure: fn(&[f64; 2]) -> f64| [0.5, 0.0, 1.0].map(|at| quantile(rounds[1..].iter().map(figure), at));
        println!("| | median | least | most |\n|---|---|---|---|");
        for (name, figures, places) in [
            ("`insert_all`, objects/s", spread(|round| round[0]), 0),
            ("one request a row, objects/s", spread(|round| round[1]), 0),
            ("ratio", spread(|round| round[0] / round[1]), 1),
        ] {
            println!("| {name} | {} |", figures.map(|figure| format!("{figure:.places$}")).join(" | "));
        }
    });
}
