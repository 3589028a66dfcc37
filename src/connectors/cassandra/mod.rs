//! The store and ledger on Cassandra.

mod config;
mod ledger;
mod schema;
mod session;
mod store;
pub(super) mod wide;

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use self::config::Config;
use self::schema::Statements;
use self::session::Keyspace;
use super::Access;
use crate::error::Result;
use crate::retry;
use crate::settings::{Remote, Settings};
use crate::time::BatchId;

/// How many requests one operation keeps in flight.
const CONCURRENCY: usize = 32;

pub(super) struct Cassandra {
    keyspace: Keyspace,
    statements: Statements,
    deployment: String,
    buckets: u16,
    /// The batches that this process has already listed, by table.
    listed: Mutex<HashSet<(i64, BatchId)>>,
}

impl Cassandra {
    pub(super) async fn open(remote: &Remote, settings: &Settings, access: Access) -> Result<Self> {
        let config = Config::read(remote, &settings.cassandra)?;
        let keyspace = retry::within(settings.connect_timeout, || Keyspace::connect(&config)).await?;
        let statements = retry::within(settings.connect_timeout, || async {
            match (keyspace.create_missing(&config, schema::TABLES, access).await?, access) {
                (false, Access::Existing) => Err(super::never_run(&settings.deployment, &config.place)),
                _ => Statements::prepare(&keyspace).await,
            }
        })
        .await?;
        let deployment = settings.deployment.clone();
        Ok(Self { keyspace, statements, deployment, buckets: config.buckets, listed: Mutex::default() })
    }
}

/// The outcomes of `requests`, in any order.
async fn concurrently<T>(requests: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    futures::stream::iter(requests).buffer_unordered(CONCURRENCY).try_collect().await
}
