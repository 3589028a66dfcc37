//! Reads of a store that has nearly as many keys as events, beside a SQLite table of the same totals.

use std::io::Write;
use std::sync::Arc;

use axum::extract::Query;
use axum::{Json, Router};
use parking_lot::Mutex;
use rusqlite::Connection;
use serde_json::{Value, json};
use summerhouse::Client;

use super::events::{Events, make_once};
use super::plain::{self, Row, Tally};
use super::topologies::RESULT;
use super::trial::{Deployed, Pass, Trial, timed};
use crate::rig::{Background, free_addresses, runtime};

const COMMANDS: usize = 10;
const READS: usize = 5000;
const CONNECTIONS: usize = 4;

/// Keys in no order, with their totals.
type Sample = Vec<(String, u64)>;

/// The store and the table are filled by the first case that needs them.
fn with_store(trial: &Trial, size: u64, read: impl FnOnce(&Deployed, Connection) -> Pass) -> Pass {
    let file = Events { keys: size, ..Events::many_keys(size) }.json(trial);
    let (mut job, table) = (trial.deploy_at(trial.inputs, "sums", &file), format!("{file}.table"));
    job.program.name = format!("reads-{size}");
    make_once(&table, |unfinished| {
        job.run(&[]);
        let (mut table, mut sums) = (Connection::open(unfinished).unwrap(), Vec::from_iter(plain::sums(&file)));
        sums.sort_unstable();
        let load = table.transaction().unwrap();
        load.execute("CREATE TABLE sums (key TEXT PRIMARY KEY, value INTEGER) WITHOUT ROWID", ()).unwrap();
        for (key, sum) in sums {
            load.prepare_cached("INSERT INTO sums VALUES (?, ?)").unwrap().execute((key, sum as i64)).unwrap();
        }
        load.commit().unwrap();
    });
    read(&job, Connection::open(table).unwrap())
}

fn sample(table: &Connection, count: usize) -> Sample {
    let mut select = table.prepare("SELECT key, value FROM sums ORDER BY random() LIMIT ?").unwrap();
    let rows = select.query_map([count as i64], |row| Ok((row.get(0)?, row.get::<_, i64>(1)? as u64)));
    rows.unwrap().map(Result::unwrap).collect()
}

fn select(table: &Connection, key: &str) -> u64 {
    let mut select = table.prepare_cached("SELECT value FROM sums WHERE key = ?").unwrap();
    select.query_row([key], |row| row.get::<_, i64>(0)).unwrap() as u64
}

/// The median of a few processes.
pub(super) fn get_command(trial: &Trial, size: u64) -> Pass {
    with_store(trial, size, |job, table| {
        let get = |(key, sum): (String, u64)| {
            let (pass, printed) = job.time(&["get", RESULT, &key]);
            Tally::of_rows(&printed).check(Tally::of([sum]), 0.0);
            pass.beside(job.time(&["--help"]).0.millis)
        };
        Pass::median(&Vec::from_iter(sample(&table, COMMANDS).into_iter().map(get)))
    })
}

/// [`READS`] reads, one at a time.
pub(super) fn get_client(trial: &Trial, size: u64) -> Pass {
    with_store(trial, size, |job, table| {
        let sample = sample(&table, READS);
        let (millis, ()) = timed(|| {
            trial.block_on(async {
                let sums = Client::<String, u64>::connect(trial.inputs, &job.program.name, RESULT).await.unwrap();
                for (key, sum) in &sample {
                    assert_eq!(sums.get(key).await.unwrap(), Some(*sum));
                }
            });
        });
        let baseline = timed(|| sample.iter().for_each(|(key, sum)| assert_eq!(select(&table, key), *sum)));
        Pass { requests: Some(sample.len()), ..Pass::new(millis, None).beside(baseline.0) }
    })
}

pub(super) fn dump(trial: &Trial, size: u64) -> Pass {
    with_store(trial, size, |job, table| {
        let (pass, printed) = job.time(&["dump", RESULT]);
        pass.checked(Tally::of_rows(&printed), || {
            let (mut select, mut lines) = (table.prepare("SELECT key, value FROM sums").unwrap(), Vec::new());
            let print = |row: &rusqlite::Row| {
                let row = Row { key: row.get_ref(0)?.as_str().unwrap(), value: row.get::<_, i64>(1)? as u64 };
                serde_json::to_writer(&mut lines, &row).unwrap();
                writeln!(lines).unwrap();
                Ok(row.value)
            };
            let tally = Tally::of(select.query_map((), print).unwrap().map(Result::unwrap));
            std::hint::black_box(lines);
            tally
        })
    })
}

/// [`READS`] requests in all, on [`CONNECTIONS`] connections.
pub(super) fn serve(trial: &Trial, size: u64) -> Pass {
    with_store(trial, size, |job, table| {
        let (sample, [address, bare_address]) = (sample(&table, READS), free_addresses());
        let server = Background::start(&mut job.command(&["serve", "--listen", &address]));
        let pass = Pass::new(request_all(trial, &address, &sample), server.peak_mib());
        drop(server);
        let bare_server = runtime();
        bare_server.spawn(serve_table(bare_address.clone(), table));
        Pass { requests: Some(sample.len()), ..pass.beside(request_all(trial, &bare_address, &sample)) }
    })
}

/// The milliseconds that it takes, once the server listens.
fn request_all(trial: &Trial, address: &str, sample: &Sample) -> f64 {
    trial.wait_for(async || tokio::net::TcpStream::connect(address).await.ok().map(drop));
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let connection = async |keys: &[(String, u64)]| {
        for (key, sum) in keys {
            let answer = http.get(format!("http://{address}/stores/{RESULT}?key={key}")).send().await.unwrap();
            let answer: Value = answer.json().await.unwrap();
            assert_eq!(answer["values"][0]["value"], *sum, "{answer}");
        }
    };
    let shares = sample.chunks(sample.len().div_ceil(CONNECTIONS));
    timed(|| trial.block_on(futures::future::join_all(shares.map(&connection)))).0
}

async fn serve_table(address: String, table: Connection) {
    #[derive(serde::Deserialize)]
    struct Wanted {
        key: String,
    }
    let table = Arc::new(Mutex::new(table));
    let answer = move |Query(Wanted { key }): Query<Wanted>| {
        std::future::ready(Json(json!({"values": [Row { key: &key, value: select(&table.lock(), &key) }]})))
    };
    let routes = Router::new().route(&format!("/stores/{RESULT}"), axum::routing::get(answer));
    axum::serve(tokio::net::TcpListener::bind(address).await.unwrap(), routes).await.unwrap();
}
