//! A Cassandra that loses its last acknowledged writes, as one does that crashes with a periodic commit log.
//!
//! The keyspace is copied when one chosen request comes. At a later one all connections break, and the
//! copy is put back. The deployment must then reach the right totals, or refuse to go on.

use std::time::Duration;

use futures::TryStreamExt;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::value::{CqlValue, Row};
use summerhouse::*;
use tokio::time::{sleep, timeout};

use super::checks::check_totals;
use super::link::Moment::{self, After, Before};
use super::link::{Caught, Fate, Link, Ports, Trap, Weather};
use super::records::{PARTITIONS, Script, plan};
use super::servers::Servers;
use super::wire::Step::{self, *};
use crate::support::*;

/// Each table, the columns that are copied, and the one whose timestamp they get. A listed batch has none to read.
const TABLES: [(&str, &str, Option<&str>); 6] = [
    ("registers", "deployment, name, version, value", Some("value")),
    ("shelves", "deployment, shelf, key, value", Some("value")),
    ("cells", "table_id, generation, bucket, key, batch_id, window_start, value", Some("value")),
    ("batches", "table_id, epoch", Some("epoch")),
    ("batches", "table_id, batch_id", None),
    ("begun", "table_id, epoch", Some("epoch")),
];

pub(super) async fn session() -> Session {
    SessionBuilder::new().known_node(host()).fetch_schema_metadata(false).build().await.unwrap()
}

/// The statements that make a keyspace what it is now.
async fn copy(session: &Session, keyspace: &str) -> Vec<(String, Vec<Option<CqlValue>>)> {
    let (mut wipes, mut inserts) = (Vec::new(), Vec::new());
    for (table, columns, stamped) in TABLES {
        wipes.extend(stamped.map(|_| (format!("TRUNCATE {keyspace}.{table}"), Vec::new())));
        let stamp = stamped.map_or("(bigint) 1".into(), |column| format!("WRITETIME({column})"));
        let rows = session.query_iter(format!("SELECT {columns}, {stamp} FROM {keyspace}.{table}"), ()).await.unwrap();
        let marks = vec!["?"; columns.split(',').count()].join(", ");
        let insert = format!("INSERT INTO {keyspace}.{table} ({columns}) VALUES ({marks}) USING TIMESTAMP ?");
        let rows: Vec<Row> = rows.rows_stream::<Row>().unwrap().try_collect().await.unwrap();
        let whole = rows.into_iter().filter(|row| row.columns.iter().all(Option::is_some));
        inserts.extend(whole.map(|row| (insert.clone(), row.columns)));
    }
    [wipes, inserts].concat()
}

/// A request, and the ones that lead up to it: each is the first of its step after so many others.
type Point<'p> = &'p [(Moment, Step, usize)];

struct Scene {
    site: Site,
    servers: Servers,
    link: Link,
    trap: Trap,
    /// The keyspaces of the ledger and the store.
    keyspaces: [String; 2],
    sent: std::cell::Cell<u64>,
    has_beam: bool,
}

impl Scene {
    /// A deployment that has run for a while. No other test may use its keyspaces.
    async fn new(ledger: &str, store: &str) -> Self {
        let (servers, trap) = (Servers::find(), Trap::default());
        let keyspaces = [ledger, store].map(|name| format!("rollback_{name}"));
        for keyspace in &keyspaces {
            servers.create_keyspace(keyspace).await;
        }
        let link = Link::new(&servers.nodes, 0, &trap).await;
        let scene = Self { site: Site::embedded(), servers, link, trap, keyspaces, sent: 0.into(), has_beam: false };
        scene.run_on().await.unwrap();
        scene
    }

    fn settings(&self, ports: Ports) -> Settings {
        let mut settings = self.site.settings();
        let [ledger, store] = self.keyspaces.each_ref().map(|it| self.servers.keyspace_url(it, ports).parse().ok());
        (settings.ledger, settings.stores.default) = (ledger, store);
        settings
    }

    fn deploy(&self, until_end: bool) -> Deployment {
        let mut settings = self.settings(self.link.ports);
        settings.until_end = until_end;
        settings.beams.named.extend(self.has_beam.then(|| ("kafka".into(), Place::Path(self.site.path("beam")))));
        Deployment::new(plan(), settings).unwrap()
    }

    /// Adds a batch's worth of records.
    fn send(&self) {
        let first = self.sent.replace(self.sent.get() + 30);
        for partition in 0..PARTITIONS {
            let records = (first..self.sent.get()).map(|offset| Script::SLOW.record(partition, offset));
            self.site.append(&partition.to_string(), lines(records));
        }
    }

    /// Runs to the end of a little more input.
    async fn run_on(&self) -> Result<()> {
        (0..3).for_each(|_| self.send());
        finish(&self.deploy(true)).await
    }

    /// Lets the `held` request go, and catches the one at `point`.
    async fn catch(&self, mut held: Option<Caught>, point: Point<'_>) -> Option<Caught> {
        for &(moment, step, skip) in point {
            let next = self.trap.arm(moment, step, skip);
            drop(held);
            held = timeout(Duration::from_secs(30), next).await.expect("the step never came").ok();
        }
        held
    }

    /// Has a keyspace lose all writes from one request up to a later one. The server stays down.
    async fn lose(&self, keyspace: &str, from: Point<'_>, until: Point<'_>) {
        let first = self.catch(None, from).await;
        // By the time that this connects, earlier requests have landed.
        let session = session().await;
        let statements = copy(&session, &format!("rollback_{keyspace}")).await;
        let last = self.catch(first, until).await.unwrap();
        self.link.set(Weather::Cut);
        last.meet(Fate::Lose);
        // No server is back sooner.
        sleep(Duration::from_millis(1200)).await;
        for (statement, values) in statements {
            session.query_unpaged(statement, values).await.unwrap();
        }
    }

    /// Plays `loss` under a writer, which `dies` with the server or goes on. Returns its error, if it has one.
    async fn under_writer(&self, loss: impl Future<Output = ()>, dies: bool) -> Option<Error> {
        self.send();
        let (deployment, over) = (self.deploy(false), tokio_util::sync::CancellationToken::new());
        let script = async {
            loss.await;
            if !dies {
                self.link.set(Weather::Clear);
                self.send();
                let records = self.sent.get() * PARTITIONS as u64;
                eventually("the writer caught up", async || {
                    deployment.status().await.is_ok_and(|status| status.spouts["events"].records == records)
                })
                .await;
                over.cancel();
                std::future::pending::<()>().await;
            }
        };
        let outcome = tokio::select! {
            outcome = deployment.run(over.cancelled()) => outcome.err(),
            () = script => None,
        };
        self.link.set(Weather::Clear);
        outcome
    }

    /// Like `lose`, while input keeps coming.
    async fn lose_epochs(&self, keyspace: &str, from: Point<'_>, until: Point<'_>) {
        let feed = async {
            loop {
                sleep(Duration::from_millis(300)).await;
                self.send();
            }
        };
        tokio::select! {
            () = self.lose(keyspace, from, until) => {}
            () = feed => {}
        }
    }

    /// Like `lose`, under an offline run that then goes on.
    async fn lose_under_offline_run(&self, from: Point<'_>, until: Point<'_>) -> Result<Vec<Covered>> {
        let (deployment, request) = (self.deploy(true), by(Method::Recompute));
        let script = async {
            self.lose("offline", from, until).await;
            self.link.set(Weather::Clear);
        };
        tokio::join!(script, deployment.offline(&request)).1
    }

    /// Checks the totals after another run, and again once they have been recomputed.
    async fn assert_exact(&self) {
        self.run_on().await.unwrap();
        check_totals(Script::SLOW, self.sent.get(), self.settings(Ports::DIRECT)).await;
        assert_eq!(self.deploy(true).offline(&by(Method::Recompute)).await.unwrap().len(), 1);
        check_totals(Script::SLOW, self.sent.get(), self.settings(Ports::DIRECT)).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the servers: run scripts/test"]
async fn a_ledger_and_store_that_lose_their_last_writes_together_are_repaired_unless_a_beam_is_ahead() {
    let mut scene = Scene::new("both", "both").await;
    // Only the application of an epoch is lost, which the owner repeats.
    let committed = [(Before, PutOutputs, 0), (After, SwapHead, 0)];
    let ended =
        scene.under_writer(scene.lose("both", &committed, &[(After, EndEpoch, 0), (Before, SwapHead, 0)]), false).await;
    // Now and then the next commit is quicker, and is lost too.
    assert!(ended.is_none_or(|error| error.to_string().contains("lost commits")));
    scene.assert_exact().await;
    // Commits are lost, in the middle of applying a later one.
    let (from, until) = (&[(Before, PutOutputs, 0)], &[(After, EndEpoch, 1), (Before, PutCells, 1)]);
    let ended = scene.under_writer(scene.lose_epochs("both", from, until), false).await;
    assert_says(ended.expect("the writer went on"), "the ledger has lost commits");
    scene.assert_exact().await;

    scene.has_beam = true;
    let ended = scene.under_writer(scene.lose_epochs("both", from, until), false).await;
    assert_says(ended.expect("the writer went on"), "the ledger has lost commits");
    assert_fails(scene.run_on().await, "ahead of the ledger");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the servers: run scripts/test"]
async fn a_store_that_loses_its_last_writes_alone_is_refused_though_later_epochs_wait() {
    let scene = Scene::new("kept_ledger", "lost_store").await;
    let ended = scene
        .under_writer(scene.lose_epochs("lost_store", &[(Before, PutOutputs, 0)], &[(Before, EndEpoch, 4)]), false)
        .await;
    assert_says(ended.expect("the writer went on"), "it has lost writes");
    assert_fails(scene.deploy(true).offline(&by(Method::Fold)).await, "it has lost writes");
    assert_fails(scene.run_on().await, "it has lost writes");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the servers: run scripts/test"]
async fn a_ledger_that_loses_a_commit_whose_cells_were_half_written_is_refused() {
    let scene = Scene::new("lost_ledger", "kept_store").await;
    scene.under_writer(scene.lose("lost_ledger", &[(Before, PutOutputs, 0)], &[(Before, EndEpoch, 0)]), true).await;
    assert_fails(scene.run_on().await, "the ledger has lost commits");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the servers: run scripts/test"]
async fn an_offline_run_neither_publishes_nor_drops_on_the_strength_of_lost_writes() {
    let scene = Scene::new("offline", "offline").await;
    scene.assert_exact().await;
    // The totals are lost before they are published.
    scene.run_on().await.unwrap();
    assert_fails(
        scene
            .lose_under_offline_run(&[(Before, PutCells, 0)], &[(After, EndEpoch, 0), (Before, SwapManifest, 0)])
            .await,
        "nothing was published",
    );
    scene.assert_exact().await;
    // The publication is lost before the cells are dropped, and then the copy into the base before the overlay is.
    let publishing = [(After, EndEpoch, 0), (Before, SwapManifest, 0)];
    let copying = [(After, EndEpoch, 0), (Before, UnlistBatches, 0)];
    for (from, until) in [(publishing, DropCells), (copying, SwapManifest)] {
        scene.run_on().await.unwrap();
        // On a slow machine the loss may begin at a sign of life, and so take some totals too.
        if let Err(error) = scene.lose_under_offline_run(&from, &[(Before, until, 0)]).await {
            assert_says(error, "nothing was published");
        }
        check_totals(Script::SLOW, scene.sent.get(), scene.settings(Ports::DIRECT)).await;
    }
    scene.assert_exact().await;
}
