//! Connections to the SQLite file, and the threads on which they are used.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use crate::error::{Error, Result};
use crate::retry;

const MOST_IDLE: usize = 8;
/// A read that takes longer is no small one, or has waited for the disk.
const BRIEF: Duration = Duration::from_micros(500);
/// After such a read, none is made on an async thread for this many times as long.
const RESPITE: u32 = 50;

/// What work on a connection can fail with.
pub(super) enum Fault {
    Sqlite(rusqlite::Error),
    Other(Error),
}

pub(super) type Outcome<T> = Result<T, Fault>;

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl From<rusqlite::types::FromSqlError> for Fault {
    fn from(error: rusqlite::types::FromSqlError) -> Self {
        Self::Other(Error::damaged(error))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

pub(super) struct Pool {
    path: PathBuf,
    /// Each with the inode of the file that it has open.
    idle: Mutex<Vec<(Connection, u64)>>,
    /// Writers of this process queue here, which is fairer and quicker than SQLite's polling.
    writing: tokio::sync::Mutex<()>,
    respite_ends: Mutex<Instant>,
}

impl Pool {
    pub(super) fn new(path: PathBuf) -> Self {
        Self {
            path,
            idle: Mutex::default(),
            writing: tokio::sync::Mutex::default(),
            respite_ends: Instant::now().into(),
        }
    }

    pub(super) async fn with<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        let pool = Arc::clone(self);
        retry::blocking(move || pool.lend(work)).await
    }

    fn lend<T>(&self, work: impl FnOnce(&mut Connection) -> Outcome<T>) -> Result<T> {
        // A file that is open keeps its inode number, so another number means that it was replaced.
        let inode = self.path.metadata().map_or(0, |file| file.ino());
        let idle = self.idle.lock().pop().filter(|(_, opened)| *opened == inode).map(|(db, _)| db);
        let mut db = idle.map_or_else(|| self.connect(), Ok).map_err(|fault| self.explain(fault))?;
        let outcome = work(&mut db).map_err(|fault| self.explain(fault));
        let mut idle = self.idle.lock();
        if idle.len() < MOST_IDLE && db.is_autocommit() {
            idle.push((db, inode));
        }
        outcome
    }

    /// Runs `work` on one state of the file.
    pub(super) async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        self.with(|db| on_one_state(db, work)).await
    }

    /// Like `read`, for what is usually a few pages. While that is brief it stays on the calling thread, since
    /// the way to another and back takes several times as long.
    pub(super) async fn glance<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        let pool = Arc::clone(self);
        let timed = move || {
            let (began, outcome) = (Instant::now(), pool.lend(|db| on_one_state(db, work)));
            if began.elapsed() > BRIEF {
                let mut ends = pool.respite_ends.lock();
                *ends = (began + began.elapsed() * RESPITE).max(*ends);
            }
            outcome
        };
        tokio::task::coop::consume_budget().await;
        let has_respite = Instant::now() < *self.respite_ends.lock();
        if has_respite { retry::blocking(timed).await } else { timed() }
    }

    /// Runs `work` as one durable transaction.
    pub(super) async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.writing.lock().await;
        self.with(|db| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let outcome = work(&transaction)?;
            transaction.commit()?;
            Ok(outcome)
        })
        .await
    }

    fn connect(&self) -> Outcome<Connection> {
        // An absolute path cannot be mistaken for a `file:` URI.
        let db = Connection::open(std::path::absolute(&self.path).unwrap_or_else(|_| self.path.clone()))?;
        db.busy_timeout(Duration::from_secs(2))?;
        db.set_prepared_statement_cache_capacity(32);
        // Or a statement with a range or a limit is compiled again for each set of values.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        db.execute_batch("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864;")?;
        Ok(db)
    }

    fn explain(&self, fault: Fault) -> Error {
        let path = self.path.display();
        match fault {
            Fault::Other(error) => error.found_in(path),
            Fault::Sqlite(error @ rusqlite::Error::InvalidColumnType(..)) => Error::damaged(error).found_in(path),
            Fault::Sqlite(error) => match error.sqlite_error_code() {
                Some(ErrorCode::DatabaseBusy) => Error::unavailable(path, "another process holds its write lock"),
                Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                    Error::damaged(format!("{error}; restore it from a backup")).found_in(path)
                }
                _ => Error::refused(path, error),
            },
        }
    }
}

/// `Connection::transaction` would compile its two statements each time.
fn on_one_state<T>(db: &Connection, work: impl FnOnce(&Connection) -> Outcome<T>) -> Outcome<T> {
    db.prepare_cached("BEGIN")?.execute([])?;
    let outcome = work(db)?;
    db.prepare_cached("COMMIT")?.execute([])?;
    Ok(outcome)
}
