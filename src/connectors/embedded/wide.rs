//! Wide rows in a SQLite file of their own, with stamps that behave as Cassandra's do.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, params};

use super::open_file;
use super::pool::{Outcome, Pool};
use crate::codec::checksum;
use crate::connectors::Access;
use crate::connectors::wide::never_built;
use crate::error::Result;
use crate::time::Time;
use crate::wide::{NEVER, Put, Row, Slice, Swap, WideRows};

const SCHEMA: &str = "
    CREATE TABLE objects (
        part BLOB NOT NULL, key BLOB NOT NULL, stamp INTEGER NOT NULL, value BLOB, expires INTEGER,
        PRIMARY KEY (part, key)) WITHOUT ROWID;
    CREATE INDEX objects_by_expiry ON objects (expires) WHERE expires IS NOT NULL;";

const GET: &str = "SELECT value FROM objects
    WHERE part = ? AND key = ? AND value IS NOT NULL AND (expires IS NULL OR expires > ?)";
const ASCENDING: &str = "SELECT key, value FROM objects
    WHERE part = ? AND key >= ? AND key < ? AND value IS NOT NULL AND (expires IS NULL OR expires > ?)
    ORDER BY key LIMIT ?";
const DESCENDING: &str = "SELECT key, value FROM objects
    WHERE part = ? AND key >= ? AND key < ? AND value IS NOT NULL AND (expires IS NULL OR expires > ?)
    ORDER BY key DESC LIMIT ?";
const PUT: &str = "INSERT INTO objects (part, key, stamp, value, expires) VALUES (?, ?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET stamp = excluded.stamp, value = excluded.value, expires = excluded.expires
    WHERE excluded.stamp >= stamp";

const PAGE_SIZE: usize = 4096;

/// For how many milliseconds a removed or expired row keeps stragglers out: Cassandra's ten days.
const GRACE: i64 = 10 * 24 * 3600 * 1000;

pub(in crate::connectors) struct EmbeddedRows(Arc<Pool>);

impl EmbeddedRows {
    pub(in crate::connectors) async fn open(folder: &Path, keyspace: &str, access: Access) -> Result<Self> {
        let path = folder.join(format!("{keyspace}.objects.sqlite"));
        open_file(folder, &path, SCHEMA, PAGE_SIZE, access, || never_built(path.display())).await.map(Self)
    }
}

fn expiry(expires: Time) -> Option<i64> {
    (expires != NEVER).then(|| expires.millis())
}

fn value_of(db: &Connection, partition: &[u8], key: &[u8]) -> Outcome<Option<Vec<u8>>> {
    let values = params![partition, key, Time::now().millis()];
    let stored: Option<Vec<u8>> = db.prepare_cached(GET)?.query_row(values, |row| row.get(0)).optional()?;
    Ok(stored.as_deref().map(checksum::verify).transpose()?.map(Into::into))
}

#[async_trait]
impl WideRows for EmbeddedRows {
    async fn put(&self, puts: &[Put]) -> Result<()> {
        let mut puts = puts.to_vec();
        // In the table's own order, each page is visited once.
        puts.sort_unstable_by(|a, b| (&a.partition, &a.key).cmp(&(&b.partition, &b.key)));
        let write = move |db: &Connection| {
            let (mut statement, now) = (db.prepare_cached(PUT)?, Time::now().millis());
            for put in puts {
                let expires = if put.value.is_some() { expiry(put.expires) } else { Some(now) };
                statement.execute(params![
                    put.partition,
                    put.key,
                    put.stamp,
                    put.value.as_deref().map(checksum::append),
                    expires
                ])?;
            }
            db.prepare_cached("DELETE FROM objects WHERE expires < ?")?.execute([now - GRACE])?;
            Ok(())
        };
        self.0.write(write).await
    }

    async fn swap(&self, partition: &[u8], swaps: &[Swap]) -> Result<bool> {
        let (partition, swaps) = (partition.to_vec(), swaps.to_vec());
        let write = move |db: &Connection| {
            for swap in &swaps {
                if value_of(db, &partition, &swap.key)?.as_deref() != swap.expected.as_deref() {
                    return Ok(false);
                }
            }
            let mut statement = db.prepare_cached(PUT)?;
            for swap in swaps {
                statement.execute(params![
                    partition,
                    swap.key,
                    i64::MAX,
                    checksum::append(&swap.value),
                    expiry(swap.expires)
                ])?;
            }
            Ok(true)
        };
        self.0.write(write).await
    }

    async fn get(&self, partition: &[u8], keys: &[&[u8]]) -> Result<Vec<Row>> {
        let (partition, keys): (_, Vec<_>) = (partition.to_vec(), keys.iter().map(|key| key.to_vec()).collect());
        let read = move |db: &Connection| {
            let mut rows = Vec::new();
            for key in keys {
                rows.extend(value_of(db, &partition, &key)?.map(|value| Row { key, value }));
            }
            Ok(rows)
        };
        self.0.glance(read).await
    }

    async fn slice(&self, slice: &Slice) -> Result<Vec<Row>> {
        let Slice { partition, keys, descending, limit } = slice.clone();
        let read = move |db: &Connection| {
            let mut select = db.prepare_cached(if descending { DESCENDING } else { ASCENDING })?;
            let values = params![partition, keys.start, keys.end, Time::now().millis(), limit];
            let row = |row: &rusqlite::Row| {
                Ok(Row { key: row.get(0)?, value: checksum::verify(row.get_ref(1)?.as_blob()?)?.into() })
            };
            select.query_and_then(values, row)?.collect()
        };
        self.0.glance(read).await
    }

    async fn partitions(&self, after: Option<&[u8]>) -> Result<Vec<Vec<u8>>> {
        let after = after.unwrap_or_default().to_vec();
        let read = move |db: &Connection| {
            let mut select =
                db.prepare_cached("SELECT DISTINCT part FROM objects WHERE part > ? ORDER BY part LIMIT 256")?;
            Ok(select.query_map([after], |row| row.get(0))?.collect::<Result<_, _>>()?)
        };
        self.0.read(read).await
    }

    async fn remove(&self, partition: &[u8]) -> Result<()> {
        let partition = partition.to_vec();
        self.0.write(move |db| Ok(db.execute("DELETE FROM objects WHERE part = ?", [partition]).map(drop)?)).await
    }
}
