//! Inserts, updates and deletes.

use std::collections::BTreeMap;

use serde::Serialize;

use super::accept::{Accepted, Reader, expiry, fields_of};
use super::commit::Change;
use super::definition::{ID, TTL};
use super::{Event, Id, NewObject, Objects};
use crate::error::{Error, Result};
use crate::time::Time;

impl Objects {
    /// Inserts an object of the type `kind`, and returns its id. One that has an `id` replaces any
    /// other of that id. For a given time, see [`insert_all`](Self::insert_all).
    ///
    /// # Errors
    /// [`Error::Misfit`] if it does not fit its type; then nothing is written. After any other
    /// error it may be stored, and missing from some indexes until [`verify`](Self::verify) runs.
    pub async fn insert(&self, kind: &str, object: &impl Serialize) -> Result<Id> {
        let object = NewObject::of(kind, object);
        let accepted = self.catalog().await?.kind(kind)?.definition.accept(object)?;
        let id = accepted.id.clone();
        self.store(vec![accepted]).await.map(|_| id)
    }

    /// Inserts objects of any types, in far fewer requests than one by one, and returns their ids
    /// in order.
    ///
    /// # Errors
    /// As [`insert`](Self::insert). If one does not fit, none is written.
    pub async fn insert_all(&self, objects: impl IntoIterator<Item = NewObject>) -> Result<Vec<Id>> {
        let objects: Vec<NewObject> = objects.into_iter().collect();
        let catalog = self.catalog().await?;
        let accept = |(at, object): (usize, NewObject)| {
            catalog.kind(object.kind())?.definition.accept(object).map_err(|error| in_batch(at, error))
        };
        let accepted = objects.into_iter().enumerate().map(accept).collect::<Result<_>>()?;
        self.store(accepted).await
    }

    /// Stores each event under an id made from its time and position, and returns the ids in order.
    ///
    /// The call may be repeated at any time, also while it runs: each event is stored once, and
    /// later updates and deletes stand. A repeat completes a call that failed.
    ///
    /// # Errors
    /// [`Error::Misfit`], before anything is written, for an event that
    /// [`Keyspace::check_event`](super::Keyspace::check_event) would refuse; or the store's error.
    pub async fn store_once(&self, kind: &str, events: &[Event]) -> Result<Vec<Id>> {
        let catalog = self.catalog().await?;
        let definition = &catalog.kind(kind)?.definition;
        let accept = |(at, event): (usize, &Event)| definition.accept_event(event).map_err(|error| in_batch(at, error));
        let accepted: Vec<Accepted> = events.iter().enumerate().map(accept).collect::<Result<_>>()?;
        let ids = accepted.iter().map(|object| object.id.clone()).collect();
        self.create(kind, accepted, true).await.map(|()| ids)
    }

    /// Sets the fields that `changes` has, and removes those that are null in it. An object that
    /// is absent is created. Its expiry stays, unless `changes` has a `_ttl`.
    ///
    /// # Errors
    /// [`Error::Misfit`] if the result would not fit its type; then nothing is written. After any
    /// other error the update is either made or not, and every index agrees.
    pub async fn update(&self, kind: &str, id: impl Into<Id>, changes: &impl Serialize) -> Result<()> {
        let (id, mut fields) = (id.into(), fields_of(changes)?);
        let catalog = self.catalog().await?;
        let definition = &catalog.kind(kind)?.definition;
        let key = definition.key(&id)?;
        if let Some(own) = fields.shift_remove(ID).filter(|own| !own.is_null())
            && definition.key(&Id(own))? != key
        {
            return Err(Error::Misfit(format!("field `{ID}` cannot be changed; insert the object anew")));
        }
        let expires = fields.shift_remove(TTL).map(|ttl| expiry(&ttl, Time::now())).transpose()?;
        definition.coerce_all(&mut fields)?;
        self.change(kind, vec![(key, Change::Patch { fields, expires })]).await.map(drop)
    }

    /// Deletes an object, and says whether it found one.
    ///
    /// # Errors
    /// After the store's error the object is either deleted or not, and every index agrees.
    pub async fn delete(&self, kind: &str, id: impl Into<Id>) -> Result<bool> {
        let id = id.into();
        let key = self.catalog().await?.kind(kind)?.definition.key(&id)?;
        Ok(self.change(kind, vec![(key, Change::Delete)]).await? > 0)
    }

    pub(crate) async fn reader(&self, kind: &str) -> Result<Reader> {
        Ok(Reader(self.catalog().await?.kind(kind)?.definition.clone()))
    }

    pub(crate) async fn store(&self, objects: Vec<Accepted>) -> Result<Vec<Id>> {
        let ids = objects.iter().map(|object| object.id.clone()).collect();
        let mut kinds: BTreeMap<String, (Vec<_>, BTreeMap<_, _>)> = BTreeMap::new();
        for mut object in objects {
            let (fresh, given) = kinds.entry(std::mem::take(&mut object.kind)).or_default();
            if object.is_id_given {
                // Of two with one id, the later wins.
                given.insert(object.key, Change::Replace { fields: object.fields, expires: object.expires });
            } else {
                fresh.push(object);
            }
        }
        for (kind, (fresh, given)) in kinds {
            self.create(&kind, fresh, false).await?;
            self.change(&kind, given.into_iter().collect()).await?;
        }
        Ok(ids)
    }
}

fn in_batch(at: usize, error: Error) -> Error {
    match error {
        Error::Misfit(problem) => Error::Misfit(format!("object {} of the batch: {problem}", at + 1)),
        other => other,
    }
}
