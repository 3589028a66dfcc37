//! A scratch deployment, and ways to drive it.

pub(crate) mod browser;
pub(crate) mod damage;
pub(crate) mod druid;
pub(crate) mod kafka;
pub(crate) mod process;
pub(crate) mod registry;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use summerhouse::*;

/// Declares each `async fn(Site)` as one test on the embedded store and one on Cassandra.
macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {
        mod embedded {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $test() {
                super::$test(crate::support::Site::embedded()).await;
            }
        )*}
        mod cassandra {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs the servers: run scripts/test"]
            async fn $test() {
                super::$test(crate::support::Site::cassandra().await).await;
            }
        )*}
    };
}

pub(crate) fn env(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run scripts/test"))
}

pub(crate) fn host() -> String {
    env("SUMMERHOUSE_TEST_HOST")
}

/// The seed of the tests that kill things at random.
pub(crate) fn seed() -> u64 {
    std::env::var("SUMMERHOUSE_TEST_SEED").map_or(5, |seed| seed.parse().unwrap())
}

/// How many cases a test of damage tries: `usual`, times what the environment says.
pub(crate) fn rounds(usual: usize) -> usize {
    usual * std::env::var("SUMMERHOUSE_TEST_EFFORT").map_or(1, |times| times.parse().unwrap())
}

pub(crate) fn fresh_name() -> String {
    format!("test-{}", fastrand::u64(..))
}

/// A deployment name, a store, and a folder `input` that spouts read by default.
pub(crate) struct Site {
    pub folder: tempfile::TempDir,
    pub name: String,
    pub store: String,
}

impl Site {
    pub(crate) fn embedded() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("input")).unwrap();
        Self { name: fresh_name(), store: folder.path().join("data").to_str().unwrap().into(), folder }
    }

    pub(crate) async fn cassandra() -> Self {
        static CREATING: tokio::sync::Mutex<bool> = tokio::sync::Mutex::const_new(false);
        let site = Self { store: format!("cassandra://{}/suite", host()), ..Self::embedded() };
        let mut created = CREATING.lock().await;
        if !std::mem::replace(&mut *created, true) {
            site.database().await;
        }
        site
    }

    /// An empty site on the same kind of store.
    pub(crate) fn another(&self) -> Self {
        if self.is_embedded() { Self::embedded() } else { Self { store: self.store.clone(), ..Self::embedded() } }
    }

    pub(crate) fn is_embedded(&self) -> bool {
        !self.store.contains("://")
    }

    pub(crate) async fn database(&self) -> connectors::Database {
        let place = self.store.parse().unwrap();
        connectors::Database::open(&place, &self.settings(), connectors::Access::Create).await.unwrap()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn input(&self, name: &str) -> PathBuf {
        self.path("input").join(name)
    }

    pub(crate) fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let mut file = std::fs::File::options().create(true).append(true).open(self.input(name)).unwrap();
        file.write_all(bytes.as_ref()).unwrap();
    }

    /// Settings for a run to the end of `input`.
    pub(crate) fn settings(&self) -> Settings {
        let mut settings = Settings::new(&self.name);
        settings.spouts.default = Some(Place::Path(self.path("input")));
        settings.stores.bind(&self.store).unwrap();
        settings.until_end = true;
        settings.workers = 2.try_into().unwrap();
        settings
    }

    pub(crate) fn deploy(&self, plan: &Plan) -> Deployment {
        self.deploy_with(plan, |_| {})
    }

    pub(crate) fn deploy_with(&self, plan: &Plan, change: impl FnOnce(&mut Settings)) -> Deployment {
        let mut settings = self.settings();
        change(&mut settings);
        Deployment::new(plan.clone(), settings).unwrap()
    }

    /// Runs `plan` to the end of `input`.
    pub(crate) async fn run(&self, plan: &Plan) -> Result<Deployment> {
        let deployment = self.deploy(plan);
        finish(&deployment).await.map(|()| deployment)
    }
}

pub(crate) async fn finish(deployment: &Deployment) -> Result<()> {
    tokio::time::timeout(Duration::from_secs(120), deployment.run(std::future::pending())).await.expect("the run hangs")
}

/// Keeps `deployment` running while `script` plays, then stops it cleanly.
pub(crate) fn during(deployment: &Deployment, script: impl Future<Output = ()>) -> impl Future<Output = ()> {
    // Unboxed, nested scripts outgrow a test's stack.
    let script = Box::pin(script);
    async move {
        let mut played = false;
        let script = async {
            script.await;
            played = true;
        };
        deployment.run(script).await.unwrap();
        assert!(played, "the run ended by itself");
    }
}

pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < Duration::from_secs(60), "it never came about that {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub(crate) async fn try_dump(deployment: &Deployment, store: &str) -> Result<Vec<Row>> {
    Ok(sorted(deployment.dump(store).await?.try_collect().await?))
}

pub(crate) async fn dump(deployment: &Deployment, store: &str) -> Vec<Row> {
    try_dump(deployment, store).await.unwrap()
}

pub(crate) async fn dead_letters(deployment: &Deployment) -> Vec<DeadLetter> {
    deployment.dead_letters().await.unwrap().try_collect().await.unwrap()
}

pub(crate) fn sorted(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort();
    rows
}

/// What the reference executor makes of `records`.
pub(crate) fn expected(
    plan: &Plan,
    spout: &str,
    records: impl IntoIterator<Item: AsRef<[u8]>>,
    store: &str,
) -> Vec<Row> {
    let mut reference = Reference::new(plan);
    records.into_iter().for_each(|record| reference.feed(spout, record).unwrap());
    sorted(reference.totals(store).unwrap())
}

/// The word counts as `a=1 b=2`, or nothing while there is no store.
pub(crate) async fn counts(deployment: &Deployment) -> String {
    let rows = match try_dump(deployment, "counts").await {
        Err(Error::NotFound(_)) => Vec::new(),
        rows => rows.unwrap(),
    };
    let words: BTreeMap<String, String> =
        rows.into_iter().map(|row| (serde_json::from_str(&row.key).unwrap(), row.value)).collect();
    words.iter().map(|(word, count)| format!("{word}={count}")).collect::<Vec<_>>().join(" ")
}

pub(crate) async fn await_counts(deployment: &Deployment, wanted: &str) {
    eventually(&format!("the counts were {wanted}"), async || counts(deployment).await == wanted).await;
}

pub(crate) fn at(millis: i64) -> Time {
    Time::from_millis(millis).unwrap()
}

/// The same topology as the `wordcount` program.
pub(crate) fn wordcount() -> Plan {
    Plan::new(|t| {
        let words = t.spout("lines", text()).flat_map(str::split_whitespace);
        words.map(|word| (word, 1u64)).sum_by_key(t.store("counts", Batcher::hours(1)));
    })
    .unwrap()
}

/// The same topology as the `adstats` program.
pub(crate) fn adstats() -> Plan {
    #[derive(serde::Deserialize)]
    struct AdEvent<'a> {
        ad_id: &'a str,
        event_type: &'a str,
        event_time: Time,
    }
    Plan::new(|t| {
        t.spout("events", json(|event: &AdEvent| event.event_time))
            .filter(|event| event.event_type == "view")
            .map(|event| (event.ad_id, 1u64))
            .window(Tumbling::seconds(10))
            .sum_by_key(t.store("views", Batcher::minutes(1)));
    })
    .unwrap()
}

pub(crate) fn view(ad: &str, millis: i64) -> String {
    format!(r#"{{"ad_id":"{ad}","event_type":"view","event_time":{millis}}}"#)
}

/// Views over many batches: mostly in order, some late, and a few malformed.
pub(crate) fn messy_views(random: &mut fastrand::Rng, count: i64) -> Vec<String> {
    let event = |index| match random.u8(..100) {
        0 => format!("garbage {index}"),
        luck => {
            view(&format!("ad-{}", random.u32(..300)), index * 40 - if luck < 10 { random.i64(0..200_000) } else { 0 })
        }
    };
    (0..count).map(event).collect()
}

pub(crate) fn lines(records: impl IntoIterator<Item: AsRef<str>>) -> String {
    records.into_iter().map(|record| format!("{}\n", record.as_ref())).collect()
}

#[track_caller]
pub(crate) fn assert_says(message: impl ToString, part: &str) {
    let message = message.to_string();
    assert!(message.contains(part), "expected `{part}` in: {message}");
}

#[track_caller]
pub(crate) fn assert_fails<T>(outcome: Result<T>, part: &str) {
    assert_says(outcome.err().unwrap_or_else(|| panic!("expected a failure that says `{part}`")), part);
}

pub(crate) fn by(method: Method) -> Offline {
    Offline { method, ..Offline::default() }
}

impl Site {
    /// The batches, other than a snapshot's 0, that have cells in the whole file or keyspace, by plain SQL or CQL.
    pub(crate) async fn online_batches_seen_directly(&self) -> std::collections::BTreeSet<i64> {
        if self.is_embedded() {
            let file = rusqlite::Connection::open(self.path("data").join(format!("{}.sqlite", self.name))).unwrap();
            let mut select =
                file.prepare("SELECT batch FROM runs WHERE batch != 0 AND id IN (SELECT run FROM blocks)").unwrap();
            return select.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
        }
        let session = scylla::client::session_builder::SessionBuilder::new().known_node(host()).build().await.unwrap();
        let keyspace = self.store.rsplit_once('/').unwrap().1;
        let rows = session.query_iter(format!("SELECT batch_id FROM {keyspace}.cells"), ()).await.unwrap();
        let batches: Vec<(i64,)> = rows.rows_stream::<(i64,)>().unwrap().try_collect().await.unwrap();
        batches.into_iter().map(|(batch,)| batch).filter(|batch| *batch != 0).collect()
    }
}
