//! Wide rows on Cassandra: one table of blobs, so that no name or value of a user's is ever CQL.

use std::collections::BTreeMap;

use async_trait::async_trait;
use scylla::statement::Consistency;
use scylla::statement::prepared::PreparedStatement;

use super::concurrently;
use super::config::{Config, Replication};
use super::session::{Keyspace, Rows, requests};
use crate::connectors::Access;
use crate::connectors::wide::{Replicas, Wishes, never_built};
use crate::error::Result;
use crate::retry;
use crate::settings::{Remote, Settings};
use crate::time::Time;
use crate::wide::{Put, Row, Slice, Swap, WideRows};

/// Most lists want the newest rows first, and Cassandra reads forwards faster.
const TABLE: (&str, &str) =
    ("objects", "(part blob, key blob, value blob, PRIMARY KEY (part, key)) WITH CLUSTERING ORDER BY (key DESC)");

const ROWS_PER_WRITE: usize = 400;
/// Beyond either of these, Cassandra warns of a request that spans partitions.
const SHARED_PARTITIONS: usize = 10;
const SHARED_BYTES: usize = 5 << 10;

/// A request that small partitions are filling.
#[derive(Default)]
struct Shared<'p> {
    puts: Vec<&'p Put>,
    partitions: usize,
    bytes: usize,
}

pub(in crate::connectors) struct CassandraRows {
    keyspace: Keyspace,
    put: PreparedStatement,
    swap: PreparedStatement,
    get: PreparedStatement,
    ascending: PreparedStatement,
    descending: PreparedStatement,
    first_partitions: PreparedStatement,
    next_partitions: PreparedStatement,
    remove: PreparedStatement,
}

impl CassandraRows {
    pub(in crate::connectors) async fn open(
        remote: &Remote,
        settings: &Settings,
        wishes: &Wishes,
        access: Access,
    ) -> Result<Self> {
        let config = configure(remote, settings, wishes)?;
        retry::within(settings.connect_timeout, || async {
            let keyspace = Keyspace::connect(&config).await?;
            match (keyspace.create_missing(&config, &[TABLE], access).await?, access) {
                (false, Access::Existing) => Err(never_built(&config.place)),
                _ => Self::prepare(keyspace).await,
            }
        })
        .await
    }

    async fn prepare(keyspace: Keyspace) -> Result<Self> {
        let (put, swap, get, ascending, descending, first_partitions, next_partitions, remove) = futures::try_join!(
            keyspace.prepare("UPDATE $.objects USING TIMESTAMP ? AND TTL ? SET value = ? WHERE part = ? AND key = ?"),
            keyspace.prepare("UPDATE $.objects USING TTL ? SET value = ? WHERE part = ? AND key = ? IF value = ?"),
            keyspace.prepare("SELECT key, value FROM $.objects WHERE part = ? AND key IN ?"),
            keyspace.prepare(
                "SELECT key, value FROM $.objects WHERE part = ? AND key >= ? AND key < ? ORDER BY key ASC LIMIT ?"
            ),
            keyspace.prepare("SELECT key, value FROM $.objects WHERE part = ? AND key >= ? AND key < ? LIMIT ?"),
            keyspace.prepare("SELECT DISTINCT part FROM $.objects LIMIT 256"),
            keyspace.prepare("SELECT DISTINCT part FROM $.objects WHERE token(part) > token(?) LIMIT 256"),
            keyspace.prepare("DELETE FROM $.objects WHERE part = ?"),
        )?;
        Ok(Self { keyspace, put, swap, get, ascending, descending, first_partitions, next_partitions, remove })
    }

    /// A large partition gets requests of its own, and small ones that have the same replicas share one.
    fn pack<'p>(&self, puts: &'p [Put], now: Time) -> Result<Vec<Vec<&'p Put>>> {
        let mut puts: Vec<&Put> = puts.iter().collect();
        puts.sort_unstable_by_key(|put| &put.partition);
        let (mut packed, mut shared) = (Vec::new(), BTreeMap::<_, Shared<'p>>::new());
        for partition in puts.chunk_by(|a, b| a.partition == b.partition) {
            let bytes: usize = partition.iter().map(size).sum();
            if bytes > SHARED_BYTES / 2 {
                packed.extend(requests(partition, ROWS_PER_WRITE, size).into_iter().map(<[_]>::to_vec));
                continue;
            }
            let open =
                shared.entry(self.keyspace.replicas(TABLE.0, &self.put, &values(partition[0], now))?).or_default();
            if open.partitions == SHARED_PARTITIONS || open.bytes + bytes > SHARED_BYTES {
                packed.push(std::mem::take(open).puts);
            }
            open.puts.extend(partition);
            (open.partitions, open.bytes) = (open.partitions + 1, open.bytes + bytes);
        }
        packed.extend(shared.into_values().map(|open| open.puts));
        Ok(packed)
    }

    async fn put_together(&self, puts: Vec<&Put>, now: Time) -> Result<()> {
        let rows: Vec<_> = puts.iter().map(|put| values(put, now)).collect();
        match &rows[..] {
            [row] => self.keyspace.execute(&self.put, row).await.map(drop),
            // Each row's own stamp overrides the request's.
            _ => self.keyspace.execute_together(&self.put, rows.len(), rows, 0).await,
        }
    }
}

/// The place's options win over the keyspace file.
fn configure(remote: &Remote, settings: &Settings, wishes: &Wishes) -> Result<Config> {
    let mut config = Config::read(remote, &settings.cassandra)?;
    if !remote.options.resolve(&settings.cassandra)?.contains_key("consistency") {
        config.consistency = match wishes.consistency.as_str() {
            "ALL" => Consistency::All,
            "QUORUM" | "EACH_QUORUM" | "SERIAL" | "TWO" | "THREE" => Consistency::Quorum,
            _ => Consistency::LocalQuorum,
        };
    }
    if matches!(config.replication, Replication::Default) {
        config.replication = match &wishes.replicas {
            Replicas::Unstated => Replication::Default,
            Replicas::Simple(factor) => Replication::Simple(*factor),
            Replicas::ByDatacenter(factors) => Replication::ByDatacenter(factors.clone()),
        };
    }
    Ok(config)
}

/// Seconds to live, rounded up; 0 is for good. Cassandra refuses an expiry after January 2038.
fn ttl(expires: Time, now: Time) -> i32 {
    const LAST_SECOND: i64 = i32::MAX as i64 - 24 * 3600;
    if expires.millis() / 1000 > LAST_SECOND { 0 } else { ((expires.millis() - now.millis()).max(0) / 1000 + 2) as i32 }
}

fn values(put: &Put, now: Time) -> (i64, i32, Option<&[u8]>, &[u8], &[u8]) {
    (put.stamp, ttl(put.expires, now), put.value.as_deref(), &put.partition, &put.key)
}

/// With room for the stamps and expiries that the server counts too.
fn size(put: &&Put) -> usize {
    64 + put.key.len() + put.value.as_ref().map_or(0, |value| value.len())
}

fn rows_of(rows: &Rows) -> Result<Vec<Row>> {
    Ok(rows.parse()?.into_iter().map(|(key, value)| Row { key, value }).collect())
}

#[async_trait]
impl WideRows for CassandraRows {
    async fn put(&self, puts: &[Put]) -> Result<()> {
        let now = Time::now();
        concurrently(self.pack(puts, now)?.into_iter().map(|puts| self.put_together(puts, now)).collect())
            .await
            .map(drop)
    }

    async fn swap(&self, partition: &[u8], swaps: &[Swap]) -> Result<bool> {
        let now = Time::now();
        let rows: Vec<_> = swaps
            .iter()
            .map(|it| (ttl(it.expires, now), &*it.value, partition, &it.key, it.expected.as_deref()))
            .collect();
        self.keyspace.swap_together(&self.swap, rows.len(), rows).await?.applied()
    }

    async fn get(&self, partition: &[u8], keys: &[&[u8]]) -> Result<Vec<Row>> {
        rows_of(&self.keyspace.select(&self.get, (partition, keys)).await?)
    }

    async fn slice(&self, slice: &Slice) -> Result<Vec<Row>> {
        let select = if slice.descending { &self.descending } else { &self.ascending };
        let values = (&slice.partition, &slice.keys.start, &slice.keys.end, i32::from(slice.limit));
        rows_of(&self.keyspace.select(select, values).await?)
    }

    async fn partitions(&self, after: Option<&[u8]>) -> Result<Vec<Vec<u8>>> {
        let rows = match after {
            None => self.keyspace.select(&self.first_partitions, ()).await?,
            Some(after) => self.keyspace.select(&self.next_partitions, (after,)).await?,
        };
        Ok(rows.parse()?.into_iter().map(|(partition,)| partition).collect())
    }

    async fn remove(&self, partition: &[u8]) -> Result<()> {
        self.keyspace.execute(&self.remove, (partition,)).await.map(drop)
    }
}
