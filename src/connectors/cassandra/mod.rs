//! The store and ledger on Cassandra.

mod config;
mod ledger;
mod schema;
mod session;
mod store;
pub(super) mod wide;
mod witness;

use std::collections::HashMap;

use parking_lot::Mutex;

use self::config::Config;
use self::schema::Statements;
use self::session::Keyspace;
use self::witness::Witnesses;
use super::Access;
use crate::error::Result;
use crate::retry::{self, concurrently};
use crate::settings::{Remote, Settings};

pub(super) struct Cassandra {
    keyspace: Keyspace,
    statements: Statements,
    deployment: String,
    buckets: u16,
    /// The generations that each table had when a key was last read.
    expected: Mutex<HashMap<i64, Vec<i64>>>,
    /// How large each table's cells were in its last scans.
    cell_bytes: Mutex<HashMap<i64, usize>>,
    witnesses: Witnesses,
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
        let it = Self {
            keyspace,
            statements,
            deployment,
            buckets: config.buckets,
            expected: Mutex::default(),
            cell_bytes: Mutex::default(),
            witnesses: Witnesses::default(),
        };
        if access == Access::Create {
            // A keyspace with too few live replicas would otherwise be waited for without end.
            retry::within(settings.connect_timeout, || it.place_witnesses()).await?;
        }
        Ok(it)
    }
}
