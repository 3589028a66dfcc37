//! The cells a second that the store writes to Cassandra, beside one prepared `INSERT` a row, as Flink's sink writes.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use futures::{StreamExt, TryStreamExt};
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::statement::prepared::PreparedStatement;
use summerhouse::connectors::{Access, Database};
use summerhouse::store::{Bookmark, Cell, Cells, Store, Table};
use summerhouse::{BatchId, Frontier, Settings};
use xxhash_rust::xxh3::xxh3_128;

use crate::cassandra::CassandraProcess;
use crate::digest::{Digest, text_key};
use crate::rig::{KEYSPACE, Rig, fresh_name, runtime};
use crate::rounds::{interleave, spread};

/// The most that Java's driver sends on a connection by default.
const IN_FLIGHT: usize = 1024;
const ROWS_IN_ALL: u64 = 480_000;
const WINDOW: i64 = 1_790_000_000_000;

/// A key, a window and a count.
type Row = (String, i64, i64);

/// Each has a key of its own, which is shaped like an ad's id.
fn rows(numbers: Range<u64>) -> Vec<Row> {
    let key = |number: u64| uuid::Uuid::from_u128(xxh3_128(&number.to_le_bytes())).to_string();
    numbers.map(|number| (key(number), WINDOW, 1 + number as i64 % 100)).collect()
}

struct Pass {
    cells_per_s: f64,
    cassandra_us_per_cell: f64,
}

pub(crate) fn beside_inserts(rig: &Rig) {
    // So the job takes as long with any number of rounds.
    let each = rig.scaled(ROWS_IN_ALL).div_ceil(rig.rounds as u64 + 1);
    let (runtime, cassandra) = (runtime(), CassandraProcess::find(rig));
    // The store makes the keyspace.
    let (ours, inserts) = runtime.block_on(async { (Ours::open(rig).await, Inserts::open(rig).await) });
    let mut passes = [0, 0];
    let rounds: Vec<[Pass; 2]> = interleave(rig, |side| {
        let rows = rows(passes[side] * each..(passes[side] + 1) * each);
        passes[side] += 1;
        let (cpu, began) = (cassandra.cpu_seconds(), Instant::now());
        match side {
            0 => runtime.block_on(inserts.write(&rows)),
            _ => runtime.block_on(ours.write(passes[side], &rows)),
        }
        Pass {
            cells_per_s: each as f64 / began.elapsed().as_secs_f64(),
            cassandra_us_per_cell: (cassandra.cpu_seconds() - cpu) * 1e6 / each as f64,
        }
    });

    let mut expected = Digest::default();
    rows(0..passes[0] * each).iter().for_each(|row| add(&mut expected, row));
    runtime.block_on(inserts.read_back()).check("the table of inserts", &expected);
    runtime.block_on(ours.read_back()).check("the store", &expected);

    println!("| {each} new keys a pass: median (least, most) | Thousand cells/s | Cassandra's CPU µs/cell |");
    println!("|---|---|---|");
    for (side, name) in [&format!("One `INSERT` a row, {IN_FLIGHT} in flight"), "Summerhouse"].iter().enumerate() {
        let rate = spread(&rounds, 1, |round| round[side].cells_per_s / 1e3);
        println!("| {name} | {rate} | {} |", spread(&rounds, 1, |round| round[side].cassandra_us_per_cell));
    }
    let rate = spread(&rounds, 2, |[inserts, ours]| ours.cells_per_s / inserts.cells_per_s);
    let cpu = spread(&rounds, 2, |[inserts, ours]| ours.cassandra_us_per_cell / inserts.cassandra_us_per_cell);
    println!("| Summerhouse as a multiple | {rate} | {cpu} |");
}

fn add(digest: &mut Digest, (key, window, count): &(impl AsRef<[u8]>, i64, i64)) {
    digest.add(text_key(key), *window, &[*count as u64]);
}

struct Ours {
    store: Arc<dyn Store>,
    table: Table,
}

impl Ours {
    async fn open(rig: &Rig) -> Self {
        let (place, settings) = (rig.cassandra().parse().unwrap(), Settings::new(&fresh_name()));
        let store = Database::open(&place, &settings, Access::Create).await.unwrap().store;
        Self { table: Table::online(store.buckets()), store }
    }

    async fn write(&self, epoch: u64, rows: &[Row]) {
        let mut cells = Cells::default();
        for (key, window, count) in rows {
            cells.push(Cell { key: key.as_bytes(), window: *window, batch: BatchId(0), value: &count.to_be_bytes() });
        }
        self.store.write(self.table, epoch, Arc::new([cells])).await.unwrap();
    }

    async fn read_back(&self) -> Digest {
        let (mut digest, mut next) = (Digest::default(), Some(Bookmark::default()));
        while let Some(after) = next {
            let page = self.store.scan(self.table, Frontier::START, &after).await.unwrap();
            for Cell { key, window, value, .. } in page.cells.iter().map(Result::unwrap) {
                add(&mut digest, &(key, window, i64::from_be_bytes(value.try_into().unwrap())));
            }
            next = page.through;
        }
        digest
    }
}

/// The table that one would make for such rows. The driver and its consistency level are the store's.
struct Inserts {
    session: Session,
    table: String,
    insert: PreparedStatement,
}

impl Inserts {
    async fn open(rig: &Rig) -> Self {
        let session = SessionBuilder::new().known_node(rig.cassandra_node()).build().await.unwrap();
        let table = format!("{KEYSPACE}.inserts_{}", fastrand::u32(..));
        let columns = "ad text, window_start bigint, views bigint, PRIMARY KEY (ad, window_start)";
        session.query_unpaged(format!("CREATE TABLE {table} ({columns})"), ()).await.unwrap();
        let insert = format!("INSERT INTO {table} (ad, window_start, views) VALUES (?, ?, ?)");
        Self { insert: session.prepare(insert).await.unwrap(), session, table }
    }

    async fn write(&self, rows: &[Row]) {
        let requests = futures::stream::iter(rows).map(|row| self.session.execute_unpaged(&self.insert, row));
        requests.buffer_unordered(IN_FLIGHT).try_for_each(|_| async { Ok(()) }).await.unwrap();
    }

    async fn read_back(&self) -> Digest {
        let select = format!("SELECT ad, window_start, views FROM {}", self.table);
        let mut rows = self.session.query_iter(select, ()).await.unwrap().rows_stream::<Row>().unwrap();
        let mut digest = Digest::default();
        while let Some(row) = rows.try_next().await.unwrap() {
            add(&mut digest, &row);
        }
        digest
    }
}
