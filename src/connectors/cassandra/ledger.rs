//! Registers and shelves on Cassandra.

use async_trait::async_trait;

use super::session::requests;
use super::{Cassandra, concurrently};
use crate::error::Result;
use crate::ledger::{Entry, Ledger};
use crate::register::{Certainty, Registers, Versioned};
use crate::time::Time;

/// Entries may be large, and a reply cannot be limited by its bytes.
const LONGEST_LISTING: u16 = 256;
/// A cleared shelf stays empty even if a straggler writes to it within this many microseconds.
const CLEARED_FOR: i64 = 24 * 3600 * 1_000_000;

impl Cassandra {
    pub(super) async fn register(&self, name: &str, certainty: Certainty) -> Result<Option<Versioned>> {
        let mut select = self.statements.get_register.clone();
        if certainty == Certainty::Settled {
            select.set_consistency(self.keyspace.serial);
        }
        let rows = self.keyspace.select(&select, (&self.deployment, name)).await?;
        Ok(rows.parse::<(i64, Vec<u8>)>()?.pop().map(|(version, value)| Versioned { version: version as u64, value }))
    }
}

#[async_trait]
impl Registers for Cassandra {
    async fn get(&self, name: &str, certainty: Certainty) -> Result<Option<Versioned>> {
        // Every read of totals ends by reading a register.
        let (found, ()) = futures::try_join!(self.register(name, certainty), Box::pin(self.check_cells_are_kept()))?;
        // A swap that lost to no one would otherwise pass for a takeover.
        if found.is_none() && certainty == Certainty::Settled {
            Box::pin(self.check_witnesses()).await?;
        }
        Ok(found)
    }

    async fn swap(&self, name: &str, expected: u64, value: &[u8]) -> Result<bool> {
        let (Self { keyspace, statements, deployment, .. }, expected) = (self, expected as i64);
        let reply = match expected {
            0 => keyspace.select(&statements.create_register, (deployment, name, value)).await?,
            _ => keyspace.select(&statements.swap_register, (expected + 1, value, deployment, name, expected)).await?,
        };
        reply.applied()
    }
}

#[async_trait]
impl Ledger for Cassandra {
    async fn put(&self, entries: &[Entry]) -> Result<()> {
        let mut entries: Vec<&Entry> = entries.iter().collect();
        entries.sort_by_key(|entry| &entry.shelf);
        let stamp = Time::now().millis() * 1000;
        let mut writes = Vec::new();
        for shelf in entries.chunk_by(|a, b| a.shelf == b.shelf) {
            for request in requests(shelf, 100, |entry| entry.value.len()) {
                let rows: Vec<_> = request.iter().map(|it| (&it.value, &self.deployment, &it.shelf, &it.key)).collect();
                writes.push(self.keyspace.execute_together(&self.statements.put_entry, rows.len(), rows, stamp));
            }
        }
        concurrently(writes).await.map(drop)
    }

    async fn list(&self, shelf: &str, from: &[u8], limit: u16) -> Result<Vec<Entry>> {
        let values = (&self.deployment, shelf, from, i32::from(limit.min(LONGEST_LISTING)));
        let rows = self.keyspace.select(&self.statements.list_entries, values).await?;
        Ok(rows.parse()?.into_iter().map(|(key, value)| Entry { shelf: shelf.into(), key, value }).collect())
    }

    async fn trim(&self, shelf: &str, before: &[u8]) -> Result<()> {
        let values = (Time::now().millis() * 1000, &self.deployment, shelf, before);
        self.keyspace.execute(&self.statements.trim_shelf, values).await.map(drop)
    }

    async fn clear(&self, shelf: &str) -> Result<()> {
        let stamp = Time::now().millis() * 1000 + CLEARED_FOR;
        self.keyspace.execute(&self.statements.clear_shelf, (stamp, &self.deployment, shelf)).await.map(drop)
    }
}
