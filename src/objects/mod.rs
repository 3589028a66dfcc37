//! The time-series object store: objects defined in JSON, listed by index and time range. It reads
//! the definitions of Pardot's Rhombus, and keeps objects in [wide rows](crate::wide).
//!
//! ```
//! use serde_json::{Value, json};
//! use summerhouse::objects::{Keyspace, Objects, Query};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let store = folder.path().to_str().unwrap();
//! let keyspace: Keyspace = r#"{"name": "audit", "definitions": [{
//!     "name": "event",
//!     "fields": [{"name": "account", "type": "bigint"}, {"name": "action", "type": "text"}],
//!     "indexes": [{"key": "account", "shardingStrategy": {"type": "ShardingStrategyMonthly"}}]
//! }]}"#.parse()?;
//! let objects = Objects::build(store, &keyspace).await?;
//! objects.insert("event", &json!({"account": 7, "action": "login"})).await?;
//!
//! let latest = objects.list::<Value>(&Query::of("event").with("account", 7).limit(50)).await?;
//! assert_eq!(latest.objects[0]["action"], "login");
//! # Ok(()) }
//! ```

// From the top layer down.
mod beam;
mod migrate;
mod verify;

mod read;
mod write;

mod commit;
mod query;
mod walk;

mod accept;
mod catalog;
mod storage;

mod definition;
mod field;
mod id;
mod layout;
mod record;

pub use accept::{Event, NewObject};
pub(crate) use beam::ObjectsOutlet;
pub use definition::Keyspace;
pub use id::Id;
pub use layout::Sharding;
pub use migrate::Step;
pub use query::{Cursor, Order, Query};
pub use read::Page;
pub use verify::Findings;

use std::sync::Arc;
use std::time::Duration;

use self::catalog::Catalogs;
use self::storage::Storage;
use crate::connectors::{self, Access};
use crate::error::Result;
use crate::settings::{Place, Settings};
use crate::wide::WideRows;

/// An object's fields by name.
type Fields = serde_json::Map<String, serde_json::Value>;

/// An open keyspace of objects. Clones share its connections.
///
/// It follows the stored definition, which a migration may change at any time.
#[derive(Clone)]
pub struct Objects {
    storage: Arc<Storage>,
    catalogs: Arc<Catalogs>,
}

impl Objects {
    /// Opens a keyspace that has been built. `store` is a folder or a `cassandra://` URL; a
    /// keyspace in the URL overrides the name that `keyspace` has.
    ///
    /// # Errors
    /// If it has not been built, or the store refuses or does not answer.
    pub async fn open(store: &str, keyspace: &Keyspace) -> Result<Self> {
        Self::connect(&keyspace.place(store)?, &Settings::new(keyspace.name()), keyspace, Access::Existing).await
    }

    /// Opens a keyspace, and creates it first if need be.
    ///
    /// # Errors
    /// As [`open`](Self::open), and if what is stored lacks something that `keyspace` defines.
    pub async fn build(store: &str, keyspace: &Keyspace) -> Result<Self> {
        Self::connect(&keyspace.place(store)?, &Settings::new(keyspace.name()), keyspace, Access::Create).await
    }

    /// [`open`](Self::open) or [`build`](Self::build), with the Cassandra options and the connect
    /// timeout of `settings`.
    ///
    /// # Errors
    /// As those.
    pub async fn connect(place: &Place, settings: &Settings, keyspace: &Keyspace, access: Access) -> Result<Self> {
        let rows = connectors::wide::open(place, settings, &keyspace.wishes(), access).await?;
        let objects = Self::on(rows, settings.connect_timeout);
        match access {
            Access::Create => objects.define(keyspace).await?,
            Access::Existing => drop(objects.catalog().await?),
        }
        Ok(objects)
    }

    /// The keyspace in `rows`. A request that is not answered is repeated for up to `patience`.
    pub fn on(rows: Arc<dyn WideRows>, patience: Duration) -> Self {
        Self { storage: Arc::new(Storage::new(rows, patience)), catalogs: Arc::default() }
    }

    /// The rows underneath, to wrap or inspect.
    pub fn rows(&self) -> Arc<dyn WideRows> {
        Arc::clone(&self.storage.rows)
    }
}
