//! What an operator can do to a keyspace that is in use, and Cassandra's own limits.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::statement::batch::{Batch, BatchType};
use summerhouse::store::{Bookmark, Cell, Cells, Table};
use summerhouse::*;

use crate::support::*;

const TABLES: [&str; 4] = ["registers", "shelves", "cells", "batches"];

/// A keyspace that is not there yet.
struct Keyspace {
    name: String,
    session: Session,
}

impl Keyspace {
    async fn new() -> Self {
        let session = Box::pin(SessionBuilder::new().known_node(host()).build()).await.unwrap();
        Self { name: fresh_name().replace('-', "_"), session }
    }

    fn site(&self) -> Site {
        Site { store: format!("cassandra://{}/{}?buckets=2", host(), self.name), ..Site::embedded() }
    }

    /// `$` stands for the keyspace.
    async fn execute(&self, cql: &str) {
        Box::pin(self.session.query_unpaged(cql.replace('$', &self.name), ())).await.unwrap();
    }

    /// How a live run of a new deployment ends once `statements` have been executed.
    async fn run_through(&self, statements: &[String]) -> (Site, Result<()>) {
        let site = self.site();
        site.database().await;
        site.append("in", "a\n");
        let deployment = live(&site);
        let script = async {
            await_counts(&deployment, "a=1").await;
            for statement in statements {
                self.execute(statement).await;
            }
            tokio::time::sleep(Duration::from_secs(30)).await;
        };
        let outcome = Box::pin(deployment.run(Box::pin(script))).await;
        (site, outcome)
    }
}

async fn run(site: &Site) -> Result<Deployment> {
    Box::pin(site.run(&wordcount())).await
}

fn live(site: &Site) -> Deployment {
    site.deploy_with(&wordcount(), |settings| settings.until_end = false)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the servers: run scripts/test"]
async fn an_emptied_table_stops_runs_and_reads() {
    let keyspace = Keyspace::new().await;
    let truncations = TABLES.map(|table| format!("TRUNCATE $.{table}"));
    for (table, truncation) in TABLES.into_iter().zip(&truncations) {
        let (site, live) = keyspace.run_through(std::slice::from_ref(truncation)).await;
        let lost = format!("table `{table}` has lost the rows");
        assert_fails(live, &lost);
        assert_fails(run(&site).await, &lost);
        assert_fails(site.deploy(&wordcount()).get("counts", "a", ..).await, &lost);
    }

    let (site, live) = keyspace.run_through(&["DROP TABLE $.cells".into()]).await;
    assert_fails(live, "cells");
    assert_fails(run(&site).await, "table `cells` has lost the rows");
    for truncation in &truncations {
        keyspace.execute(truncation).await;
    }
    assert_eq!(counts(&run(&site).await.unwrap()).await, "a=1", "with all emptied, it begins afresh");

    let (_, live) = keyspace.run_through(&["DROP KEYSPACE $".into()]).await;
    assert_fails(live, "exist");
}

/// Altering a table also makes Cassandra forget its prepared statements: scylladb/scylla-rust-driver#342.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the servers: run scripts/test"]
async fn altered_tables_lose_nothing() {
    let keyspace = Keyspace::new().await;
    let site = keyspace.site();
    // Instances that start together all find the keyspace missing.
    futures::future::join_all([(); 3].map(|()| Box::pin(site.database()))).await;
    for table in TABLES {
        keyspace.execute(&format!("ALTER TABLE $.{table} WITH default_time_to_live = 1")).await;
    }
    let site = keyspace.site();
    site.append("in", "a\n");
    let deployment = live(&site);
    let script = Box::pin(async {
        await_counts(&deployment, "a=1").await;
        for table in TABLES {
            keyspace.execute(&format!("ALTER TABLE $.{table} ADD note text")).await;
        }
        site.append("in", "a b\n");
        await_counts(&deployment, "a=2 b=1").await;
    });
    Box::pin(during(&deployment, script)).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(counts(&run(&site).await.unwrap()).await, "a=2 b=1");
    keyspace.execute("DROP KEYSPACE $").await;
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_scan_of_large_values_comes_in_small_replies() {
    let (store, table, value) = (Site::cassandra().await.database().await.store, Table::online(1), vec![7; 32 << 10]);
    let keys: Vec<_> = (0..600u32).map(u32::to_be_bytes).collect();
    let cells: Cells = keys.iter().map(|key| Cell { key, window: 0, batch: BatchId(0), value: &value }).collect();
    store.write(table, 1, Arc::new([cells])).await.unwrap();
    let (mut sizes, mut next) = (Vec::new(), Some(Bookmark::default()));
    while let Some(after) = next {
        let page = store.scan(table, Frontier::START, &after).await.unwrap();
        sizes.push(page.cells.iter().count());
        next = page.through;
    }
    assert!(
        sizes.iter().sum::<usize>() == 600 && sizes.iter().all(|cells| cells * value.len() <= 4 << 20),
        "{sizes:?}"
    );
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn too_many_tombstones_are_not_waited_out() {
    let (site, session) = (Site::cassandra().await, Keyspace::new().await.session);
    let cql = format!("DELETE value FROM suite.shelves WHERE deployment = '{}' AND shelf = 's' AND key = ?", site.name);
    let batch = Batch::new_with_statements(BatchType::Unlogged, vec![session.prepare(cql).await.unwrap().into(); 5001]);
    let keys = |first: u32| (first * 5001..).take(5001).map(|key| (key.to_be_bytes(),)).collect::<Vec<_>>();
    try_join_all((0..20).map(|first| session.batch(&batch, keys(first)))).await.unwrap();
    let ledger = site.database().await.ledger;
    let error = ledger.list("s", &[], 1).await.unwrap_err();
    std::assert_matches!(&error, Error::Refused { cause, .. } if cause.contains("gc_grace_seconds"));
    ledger.clear("s").await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the servers: run scripts/test"]
async fn no_read_is_short_just_after_a_truncation() {
    let keyspace = Keyspace::new().await;
    for table in ["cells", "batches"] {
        let site = keyspace.site();
        site.append("in", "a\n");
        let deployment = run(&site).await.unwrap();
        let read = Box::pin(async {
            loop {
                match deployment.get("counts", "a", ..).await {
                    Ok(rows) => assert_eq!(rows.len(), 1, "a short read after truncating `{table}`"),
                    Err(error) => break error,
                }
            }
        });
        let truncation = format!("TRUNCATE $.{table}");
        let (error, ()) = tokio::join!(read, keyspace.execute(&truncation));
        assert_says(error, "has lost the rows");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the servers: run scripts/test"]
async fn emptying_the_table_of_begun_epochs_loses_nothing() {
    let keyspace = Keyspace::new().await;
    let site = keyspace.site();
    site.append("in", "a\n");
    run(&site).await.unwrap();
    keyspace.execute("TRUNCATE $.begun").await;
    site.append("in", "a b\n");
    assert_eq!(counts(&run(&site).await.unwrap()).await, "a=2 b=1");
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_cell_lies_where_format_1_put_it() {
    let (store, table) = (Site::cassandra().await.database().await.store, Table::online(4096));
    let cells: Cells = [Cell { key: b"k", window: 9, batch: BatchId(-31), value: b"v" }].into_iter().collect();
    store.write(table, 5, Arc::new([cells])).await.unwrap();
    let cql = format!(
        "SELECT key, batch_id, window_start, value, WRITETIME(value) FROM suite.cells
         WHERE table_id = {} AND generation = -1 AND bucket = {}",
        table.id,
        xxhash_rust::xxh3::xxh3_64(b"k") % 4096
    );
    let rows = Keyspace::new().await.session.query_unpaged(cql, ()).await.unwrap().into_rows_result().unwrap();
    let row: (Vec<u8>, i64, i64, Vec<u8>, i64) = rows.single_row().unwrap();
    assert_eq!(row, (b"k".to_vec(), -31, 9, b"v".to_vec(), (1 << 40) | 5));
}
