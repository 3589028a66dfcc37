//! Opens the wide rows that a place holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;

use super::Access;
use super::cassandra::wide::CassandraRows;
use super::embedded::wide::EmbeddedRows;
use crate::error::{Error, Result};
use crate::retry;
use crate::settings::{Place, Settings};
use crate::wide::WideRows;

/// What a keyspace file asks of its place.
pub(crate) struct Wishes {
    /// Names the file in a folder. A URL has a name of its own.
    pub name: String,
    pub replicas: Replicas,
    /// One of Cassandra's levels, in capitals.
    pub consistency: String,
}

pub(crate) enum Replicas {
    Unstated,
    Simple(usize),
    ByDatacenter(BTreeMap<String, usize>),
}

pub(crate) fn open<'a>(
    place: &'a Place,
    settings: &'a Settings,
    wishes: &'a Wishes,
    access: Access,
) -> BoxFuture<'a, Result<Arc<dyn WideRows>>> {
    Box::pin(async move {
        match place {
            Place::Path(folder) => {
                let open = || EmbeddedRows::open(folder, &wishes.name, access);
                Ok(Arc::new(retry::within(settings.connect_timeout, open).await?) as Arc<dyn WideRows>)
            }
            Place::Cassandra(remote) => Ok(Arc::new(CassandraRows::open(remote, settings, wishes, access).await?) as _),
            other => Err(Error::Usage(format!("{other} cannot hold objects; use a folder or cassandra://"))),
        }
    })
}

pub(crate) fn never_built(place: impl std::fmt::Display) -> Error {
    Error::NotFound(format!("{place} holds no object keyspace; `build` it first, or check the store and its name"))
}
