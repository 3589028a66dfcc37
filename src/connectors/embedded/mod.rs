//! The embedded store and ledger: one SQLite file a deployment, open in any number of processes.

mod block;
mod ledger;
mod pool;
mod run;
mod runs;
mod store;
pub(super) mod wide;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior};

use self::pool::{Outcome, Pool};
use super::Access;
use crate::codec::stored;
use crate::error::{Error, Result};

const SCHEMA: &str = "
    CREATE TABLE registers (name TEXT PRIMARY KEY, version INTEGER NOT NULL, value BLOB NOT NULL);
    CREATE TABLE entries (shelf TEXT NOT NULL, key BLOB NOT NULL, value BLOB NOT NULL, UNIQUE (shelf, key));
    CREATE TABLE tables (id INTEGER PRIMARY KEY, epoch BLOB NOT NULL);
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, table_id INTEGER NOT NULL, batch INTEGER NOT NULL, summary BLOB NOT NULL);
    CREATE INDEX runs_by_batch ON runs (table_id, batch);
    CREATE TABLE blocks (
        table_id INTEGER NOT NULL, run INTEGER NOT NULL, last_key BLOB NOT NULL, last_window INTEGER NOT NULL,
        cells BLOB NOT NULL);
    CREATE INDEX blocks_by_run ON blocks (run, last_key, last_window);
    CREATE INDEX blocks_by_key ON blocks (table_id, last_key);";

pub(super) struct Embedded {
    pool: Arc<Pool>,
    lock_path: PathBuf,
    /// Held shared by every process that may write, for as long as it lives.
    lock: Mutex<Option<File>>,
}

impl Embedded {
    pub(super) async fn open(folder: &Path, deployment: &str, access: Access) -> Result<Self> {
        let path = folder.join(format!("{deployment}.sqlite"));
        let missing = || super::never_run(deployment, folder.display());
        let pool = open_file(folder, &path, SCHEMA, block::PAGE, access, missing).await?;
        pool.read(check_listings).await?;
        Ok(Self { pool, lock_path: path.with_extension("lock"), lock: Mutex::new(None) })
    }
}

/// Opens the file at `path` in `folder`, which is created with `schema` if `access` allows.
async fn open_file(
    folder: &Path,
    path: &Path,
    schema: &'static str,
    page_size: usize,
    access: Access,
    missing: impl Fn() -> Error,
) -> Result<Arc<Pool>> {
    match access {
        Access::Create => std::fs::create_dir_all(folder)
            .map_err(|error| Error::refused(folder.display(), format!("cannot make the store's folder: {error}")))?,
        Access::Existing if !path.exists() => return Err(missing()),
        Access::Existing => {}
    }
    let pool = Arc::new(Pool::new(path.into()));
    let format = pool.with(move |db| match format_of(db)? {
        0 if access == Access::Create => create(db, schema, page_size),
        format => Ok(format),
    });
    match format.await? {
        0 => return Err(missing()),
        format => stored::check_format(format).map_err(|error| error.found_in(path.display()))?,
    }
    Ok(pool)
}

/// These tables are small, and a run or register that their indexes had lost would be missed in silence.
fn check_listings(db: &Connection) -> Outcome<()> {
    for table in ["registers", "runs"] {
        let finding: String = db.query_row(&format!("PRAGMA integrity_check({table})"), [], |row| row.get(0))?;
        if finding != "ok" {
            return Err(Error::damaged(format!("{}; restore it from a backup", finding.replace('\n', " "))).into());
        }
    }
    Ok(())
}

fn format_of(db: &Connection) -> Outcome<i64> {
    Ok(db.pragma_query_value(None, "user_version", |row| row.get(0))?)
}

fn create(db: &mut Connection, schema: &str, page_size: usize) -> Outcome<i64> {
    db.pragma_update(None, "page_size", page_size as i64)?;
    db.pragma_update(None, "journal_mode", "WAL")?;
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another process may have won the race to this point.
    if format_of(&transaction)? == 0 {
        transaction.execute_batch(schema)?;
        transaction.pragma_update(None, "user_version", stored::FORMAT)?;
    }
    transaction.commit()?;
    format_of(db)
}
