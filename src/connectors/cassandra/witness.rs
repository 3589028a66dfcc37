//! Noticing a table that was truncated, or dropped and created again.
//!
//! Cassandra answers for such a table as for one that was never written to, which would give short
//! totals. So a deployment keeps a row, a witness, in each table that totals rest on. That of
//! `registers` is set once before the others are written, and once after.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Cassandra;
use super::session::Rows;
use crate::error::{Error, Result};
use crate::ledger::{Entry, Ledger};
use crate::register::{Certainty, Registers};
use crate::time::Time;

const NAME: &str = "witness";
/// The versions of the register.
const PLACING: u64 = 1;
const PLACED: u64 = 2;
const CHECK_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Witnesses {
    /// When the last check that passed began.
    checked: Mutex<Option<Instant>>,
    /// Whether this process writes, so that it must stop even if all tables are emptied.
    are_due: AtomicBool,
}

impl Cassandra {
    /// Stands for a table in `cells` and `batches`.
    fn witness_id(&self) -> i64 {
        xxhash_rust::xxh3::xxh3_64(self.deployment.as_bytes()) as i64
    }

    pub(super) async fn place_witnesses(&self) -> Result<()> {
        let (Self { keyspace, statements, .. }, id) = (self, self.witness_id());
        while let version @ ..PLACED = self.check_witnesses().await? {
            if version == PLACING {
                let (stamp, name) = (Time::now().millis() * 1000, NAME.as_bytes());
                let (cell, entry) = (
                    (name, id, 0i64, 0i16, name, 0i64, 0i64),
                    Entry { shelf: NAME.into(), key: name.into(), value: name.into() },
                );
                keyspace.execute_together(&statements.put_cell, 1, (cell,), stamp).await?;
                keyspace.execute(&statements.put_batch, (id, 0i64, stamp)).await?;
                self.put(&[entry]).await?;
            }
            self.swap(NAME, version, NAME.as_bytes()).await?;
        }
        self.witnesses.are_due.store(true, Relaxed);
        Ok(())
    }

    fn is_check_due(&self) -> bool {
        self.witnesses.checked.lock().is_none_or(|at| at.elapsed() >= CHECK_EVERY)
    }

    pub(super) async fn check_witnesses_if_due(&self) -> Result<()> {
        if self.is_check_due() {
            Box::pin(self.check_witnesses()).await?;
        }
        Ok(())
    }

    /// What `cells` and `batches` have of their witnesses.
    async fn witnesses_of_cells(&self) -> Result<(Rows, Rows)> {
        let (Self { keyspace, statements, .. }, id) = (self, self.witness_id());
        futures::try_join!(
            keyspace.select(&statements.read_key, (id, 0i64, 0i16, NAME.as_bytes(), 0i64, 0i64, 0i64, 0i64)),
            keyspace.select(&statements.list_batches, (id, 0i64)),
        )
    }

    /// After this, cells that were read before it cannot have been short. It checks the other tables too, if that is due.
    pub(super) async fn check_cells_are_kept(&self) -> Result<()> {
        let any_is_gone = |(cells, batches): (Rows, Rows)| cells.is_empty() || batches.is_empty();
        if self.is_check_due() || any_is_gone(self.witnesses_of_cells().await?) {
            self.check_witnesses().await?;
        }
        Ok(())
    }

    /// Returns the register's version.
    pub(super) async fn check_witnesses(&self) -> Result<u64> {
        let (Self { keyspace, statements, deployment, .. }, began) = (self, Instant::now());
        let read_version =
            || async { Ok::<_, Error>(self.register(NAME, Certainty::Acknowledged).await?.map_or(0, |it| it.version)) };
        let version = read_version().await?;
        let ((cells, batches), shelves) = futures::try_join!(
            self.witnesses_of_cells(),
            keyspace.select(&statements.list_entries, (deployment, NAME, &b""[..], 1i32)),
        )?;
        let others = [("cells", cells), ("batches", batches), ("shelves", shelves)];
        let was_begun = self.witnesses.are_due.load(Relaxed) || others.iter().any(|(_, rows)| !rows.is_empty());
        let emptied = match version {
            // Another instance may have begun since the first look.
            0 if was_begun && read_version().await? == 0 => Some("registers"),
            ..PLACED => None,
            _ => others.iter().find(|(_, rows)| rows.is_empty()).map(|(table, _)| *table),
        };
        *self.witnesses.checked.lock() = emptied.is_none().then_some(began);
        let Some(table) = emptied else { return Ok(version) };
        Err(Error::Mismatch(format!(
            "{}: table `{table}` has lost the rows of deployment `{deployment}`: it was truncated, or dropped and \
             created again. Restore the keyspace from one backup, or start afresh with another --deployment",
            keyspace.place
        )))
    }
}
