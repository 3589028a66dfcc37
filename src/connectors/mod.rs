//! The spouts, stores, beams and ledgers that places name. Each folder implements the traits of
//! `spout`, `store`, `beam`, `ledger` and `plan`, and uses nothing above them.

pub(crate) mod archive;
mod cassandra;
pub(crate) mod druid;
mod embedded;
mod file;
mod http;
pub(crate) mod kafka;
mod outlets;
pub(crate) mod registry;
pub(crate) mod wide;

pub use outlets::open_beam;
pub(crate) use outlets::{Custom, Plain};

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;

use crate::codec::{Framing, Schemas};
use crate::error::{Error, Result};
use crate::ledger::{Ledger, Transactional};
use crate::retry;
use crate::settings::{Place, Settings};
use crate::spout::Spout;
use crate::store::Store;

/// Whether opening a place may create it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// A place that no run has written to is an error.
    Existing,
    /// Folders, keyspaces and tables are created as needed.
    Create,
}

/// One deployment's part of a folder or keyspace.
#[derive(Clone)]
pub struct Database {
    /// The place as a ledger.
    pub ledger: Arc<dyn Ledger>,
    /// The place as a store.
    pub store: Arc<dyn Store>,
    /// The place as both at once, if it has transactions.
    pub(crate) transactional: Option<Arc<dyn Transactional>>,
}

impl Database {
    pub(crate) fn new(ledger: Arc<dyn Ledger>, store: Arc<dyn Store>) -> Self {
        Self { ledger, store, transactional: None }
    }

    /// Opens a folder or a Cassandra keyspace.
    ///
    /// # Errors
    /// If the place is of another kind, refuses, or does not answer within the connect timeout.
    pub fn open<'a>(place: &'a Place, settings: &'a Settings, access: Access) -> BoxFuture<'a, Result<Self>> {
        Box::pin(async move {
            match place {
                Place::Path(folder) => {
                    let open = || embedded::Embedded::open(folder, &settings.deployment, access);
                    let it = Arc::new(retry::within(settings.connect_timeout, open).await?);
                    Ok(Self { ledger: it.clone(), store: it.clone(), transactional: Some(it) })
                }
                Place::Cassandra(remote) => {
                    let it = Arc::new(cassandra::Cassandra::open(remote, settings, access).await?);
                    Ok(Self::new(it.clone(), it))
                }
                Place::Own(own) => own.get("a ledger"),
                other => {
                    Err(Error::Usage(format!("{other} cannot hold a store or ledger; use a folder or cassandra://")))
                }
            }
        })
    }
}

/// The databases that a command has opened, so that stores in one place share a connection.
#[derive(Default)]
pub(crate) struct Databases(tokio::sync::Mutex<BTreeMap<Place, Database>>);

impl Databases {
    pub(crate) async fn open(&self, place: &Place, settings: &Settings, access: Access) -> Result<Database> {
        let mut open = self.0.lock().await;
        if let Some(database) = open.get(place) {
            return Ok(database.clone());
        }
        let database = Database::open(place, settings, access).await?;
        open.insert(place.clone(), database.clone());
        Ok(database)
    }

    pub(crate) async fn open_store(
        &self,
        place: &Place,
        settings: &Settings,
        access: Access,
    ) -> Result<Arc<dyn Store>> {
        match place {
            Place::Own(own) if let Ok(store) = own.get("a store") => Ok(store),
            _ => Ok(self.open(place, settings, access).await?.store),
        }
    }
}

/// `once` says that the input is read to its present end, and not followed.
pub(crate) fn open_spout(place: &Place, settings: &Settings, framing: Framing, once: bool) -> Result<Arc<dyn Spout>> {
    match place {
        Place::Path(path) => file::open(path, framing, once, settings.accept_loss),
        Place::Own(own) => own.get("a spout"),
        Place::Kafka(remote) => Ok(Arc::new(kafka::KafkaSpout::open(remote, settings)?)),
        other => Err(Error::Usage(format!("{other} cannot be a spout; use a path, `-` or kafka://"))),
    }
}

/// It contacts nothing until a schema is asked for.
pub(crate) fn open_registry(settings: &Settings, waiter: &retry::Waiter) -> Result<Option<Arc<dyn Schemas>>> {
    let open = |place: &Place| match place {
        Place::Http(remote) => registry::open(remote, settings, waiter),
        Place::Own(own) => own.get("a Schema Registry"),
        other => Err(Error::Usage(format!("{other} cannot be a Schema Registry; use http:// or https://"))),
    };
    settings.schema_registry.as_ref().map(open).transpose()
}

impl Place {
    /// A place at which a spout or a lookup table reads a [`Spout`] of your own.
    pub fn spout(spout: impl Spout + 'static) -> Self {
        crate::settings::Own::place(Arc::new(spout) as Arc<dyn Spout>)
    }

    /// A place that keeps totals in a [`Store`] of your own. The ledger must be kept elsewhere.
    pub fn store(store: impl Store + 'static) -> Self {
        crate::settings::Own::place(Arc::new(store) as Arc<dyn Store>)
    }
}

pub(crate) fn never_run(deployment: &str, place: impl std::fmt::Display) -> Error {
    Error::NotFound(format!(
        "{place} holds no deployment `{deployment}`; `run` it first, or check --store and --deployment"
    ))
}
