//! Connections to the SQLite file, used on blocking threads.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use crate::error::{Error, Result};
use crate::retry;

const MOST_IDLE: usize = 8;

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
}

impl Pool {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, idle: Mutex::default(), writing: tokio::sync::Mutex::default() }
    }

    pub(super) async fn with<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        let pool = Arc::clone(self);
        retry::blocking(move || {
            // A file that is open keeps its inode number, so another number means that it was replaced.
            let inode = pool.path.metadata().map_or(0, |file| file.ino());
            let idle = pool.idle.lock().pop().filter(|(_, opened)| *opened == inode).map(|(db, _)| db);
            let mut db = idle.map_or_else(|| pool.connect(), Ok).map_err(|fault| pool.explain(fault))?;
            let outcome = work(&mut db).map_err(|fault| pool.explain(fault));
            let mut idle = pool.idle.lock();
            if idle.len() < MOST_IDLE {
                idle.push((db, inode));
            }
            outcome
        })
        .await
    }

    /// Runs `work` on one state of the file.
    pub(super) async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        self.with(|db| work(&*db.transaction()?)).await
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
