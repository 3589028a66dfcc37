//! Registers and shelves in SQLite.

use std::fs::File;

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension};

use super::pool::Outcome;
use super::{Embedded, store};
use crate::error::{Error, Result};
use crate::ledger::{Entry, Ledger, Transactional, Writes};
use crate::register::{Certainty, Registers, Versioned};

/// A listing stops once it holds this many bytes.
const PAGE_BYTES: usize = 4 << 20;

#[async_trait]
impl Registers for Embedded {
    async fn get(&self, name: &str, _: Certainty) -> Result<Option<Versioned>> {
        let name = name.to_owned();
        self.pool.glance(move |db| get(db, &name)).await
    }

    async fn swap(&self, name: &str, expected: u64, value: &[u8]) -> Result<bool> {
        self.swap_with(name, expected, value, Writes::default()).await
    }
}

fn get(db: &Connection, name: &str) -> Outcome<Option<Versioned>> {
    let mut select = db.prepare_cached("SELECT version, value FROM registers WHERE name = ?")?;
    let versioned = |row: &rusqlite::Row| Ok(Versioned { version: row.get::<_, i64>(0)? as u64, value: row.get(1)? });
    Ok(select.query_row([name], versioned).optional()?)
}

#[async_trait]
impl Transactional for Embedded {
    async fn swap_with(&self, name: &str, expected: u64, value: &[u8], writes: Writes) -> Result<bool> {
        let (name, value) = (name.to_owned(), value.to_vec());
        let swap = move |db: &Connection| {
            if get(db, &name)?.map_or(0, |now| now.version) != expected {
                return Ok(false);
            }
            db.prepare_cached("REPLACE INTO registers VALUES (?, ?, ?)")?.execute((
                name,
                expected as i64 + 1,
                value,
            ))?;
            put(db, &writes.entries)?;
            writes.cells.iter().try_for_each(|(table, cells)| store::write(db, *table, writes.epoch, cells))?;
            Ok(true)
        };
        self.pool.write(swap).await
    }
}

fn put(db: &Connection, entries: &[Entry]) -> Outcome<()> {
    let mut replace = db.prepare_cached("REPLACE INTO entries VALUES (?, ?, ?)")?;
    for Entry { shelf, key, value } in entries {
        replace.execute((shelf, key, value))?;
    }
    Ok(())
}

#[async_trait]
impl Ledger for Embedded {
    async fn put(&self, entries: &[Entry]) -> Result<()> {
        let entries = entries.to_vec();
        self.pool.write(move |db| put(db, &entries)).await
    }

    async fn list(&self, shelf: &str, from: &[u8], limit: u16) -> Result<Vec<Entry>> {
        let (shelf, from) = (shelf.to_owned(), from.to_vec());
        let list = move |db: &Connection| {
            let mut select =
                db.prepare_cached("SELECT key, value FROM entries WHERE shelf = ? AND key >= ? ORDER BY key LIMIT ?")?;
            let mut rows = select.query((&shelf, from, limit))?;
            let (mut entries, mut bytes) = (Vec::new(), 0);
            while bytes < PAGE_BYTES
                && let Some(row) = rows.next()?
            {
                let entry = Entry { shelf: shelf.clone(), key: row.get(0)?, value: row.get(1)? };
                bytes += entry.value.len();
                entries.push(entry);
            }
            Ok(entries)
        };
        self.pool.read(list).await
    }

    async fn clear(&self, shelf: &str) -> Result<()> {
        let shelf = shelf.to_owned();
        self.pool.write(|db| Ok(db.execute("DELETE FROM entries WHERE shelf = ?", [shelf]).map(drop)?)).await
    }

    async fn trim(&self, shelf: &str, before: &[u8]) -> Result<()> {
        let values = (shelf.to_owned(), before.to_vec());
        self.pool.write(|db| Ok(db.execute("DELETE FROM entries WHERE shelf = ? AND key < ?", values).map(drop)?)).await
    }

    /// The answer only spares a wait. Safety rests on the head's compare-and-set alone.
    async fn enrol(&self) -> Result<bool> {
        let mut lock = self.lock.lock();
        let mut enrol = || {
            let file = match lock.take() {
                Some(file) => file,
                None => File::options().create(true).append(true).read(true).open(&self.lock_path)?,
            };
            let alone = file.try_lock().is_ok();
            // This fails only while another newcomer is at the line above; the next call makes it good.
            let _ = file.try_lock_shared();
            *lock = Some(file);
            Ok(alone)
        };
        enrol().map_err(|error: std::io::Error| Error::refused(self.lock_path.display(), error))
    }
}
