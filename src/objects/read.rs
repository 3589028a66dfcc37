//! Gets, lists and counts.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::catalog::Kind;
use super::definition::ID;
use super::query::Route;
use super::record::{POINTER, Record};
use super::walk::{LONGEST_SLICE, Walk};
use super::{Cursor, Fields, Id, Objects, Query};
use crate::error::{Error, Result};
use crate::time::Time;
use crate::wide::Row;

/// Objects in a query's order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Page<T> {
    /// The objects. Each is read from its fields and its `id`.
    pub objects: Vec<T>,
    /// For [`Query::after`], if the limit left objects out.
    pub next: Option<Cursor>,
}

impl Objects {
    /// The object of the type `kind` that has this id.
    ///
    /// # Errors
    /// If the id is of another type than `kind` has, the object is not a `T`, or the store fails.
    pub async fn get<T: DeserializeOwned>(&self, kind: &str, id: impl Into<Id>) -> Result<Option<T>> {
        let id = id.into();
        let catalog = self.catalog().await?;
        let kind = catalog.kind(kind)?;
        let key = kind.definition.key(&id)?;
        let record = self.records(kind, std::slice::from_ref(&key)).await?.pop().flatten();
        record.and_then(|record| record.into_live(Time::now())).map(|fields| present(kind, &key, fields)).transpose()
    }

    /// The objects that `query` asks for: all of them, unless it has a limit.
    ///
    /// # Errors
    /// If no index serves the query, an object is not a `T`, or the store fails.
    pub async fn list<T: DeserializeOwned>(&self, query: &Query) -> Result<Page<T>> {
        let catalog = self.catalog().await?;
        let kind = catalog.kind(&query.kind)?;
        let (route, limit) = (query.plan(kind)?, query.limit.unwrap_or(usize::MAX));
        let mut found = Vec::new();
        // One more than the limit tells whether there is a next page.
        self.visit(kind, &route, limit.saturating_add(1), |key, fields| found.push((key, fields))).await?;
        let last = limit.checked_sub(1).filter(|_| found.len() > limit).and_then(|last| found.get(last));
        let next = last.map(|(key, _)| route.cursor(key.clone()));
        let objects = found.into_iter().take(limit).map(|(key, fields)| present(kind, &key, fields));
        Ok(Page { objects: objects.collect::<Result<_>>()?, next })
    }

    /// How many objects [`list`](Self::list) would return. It reads as much.
    ///
    /// # Errors
    /// If no index serves the query, or the store fails.
    pub async fn count(&self, query: &Query) -> Result<usize> {
        let catalog = self.catalog().await?;
        let kind = catalog.kind(&query.kind)?;
        self.visit(kind, &query.plan(kind)?, query.limit.unwrap_or(usize::MAX), |_, _| {}).await
    }

    /// Hands `each` up to `limit` objects, and returns how many.
    async fn visit(
        &self,
        kind: &Kind,
        route: &Route,
        limit: usize,
        mut each: impl FnMut(Vec<u8>, Fields),
    ) -> Result<usize> {
        let mut walk =
            Walk::new(&self.storage, &route.series, route.keys.clone(), route.descending).in_part(route.part);
        let (mut count, mut passed_over) = (0, 0);
        // The more rows turn out not to count, the more it pays to read at once.
        while count < limit
            && let Some(rows) = walk.next((limit - count).max(passed_over).min(8 * LONGEST_SLICE)).await?
        {
            passed_over += rows.len();
            for (key, fields) in self.resolve(kind, route, rows).await?.into_iter().take(limit - count) {
                (count, passed_over) = (count + 1, passed_over - 1);
                each(key, fields);
            }
        }
        Ok(count)
    }

    /// The live objects that `rows` stand for and `route` asks for.
    async fn resolve(&self, kind: &Kind, route: &Route, rows: Vec<Row>) -> Result<Vec<(Vec<u8>, Fields)>> {
        let pointed: Vec<_> = rows.iter().filter(|row| row.value == POINTER).map(|row| row.key.clone()).collect();
        let (mut pointed, now) = (self.records(kind, &pointed).await?.into_iter(), Time::now());
        let mut objects = Vec::with_capacity(rows.len());
        for Row { key, value } in rows {
            let is_pointer = value == POINTER;
            let record = if is_pointer { pointed.next().flatten() } else { Some(Record::decode(&value)?) };
            if let Some(fields) = record.and_then(|record| record.into_live(now))
                && (!(is_pointer || route.is_filtered) || route.matches(kind, &fields))
            {
                objects.push((key, fields));
            }
        }
        Ok(objects)
    }

    /// The current version of each object.
    pub(super) async fn records(&self, kind: &Kind, keys: &[Vec<u8>]) -> Result<Vec<Option<Record>>> {
        let values = self.storage.get(&kind.addresses(keys.iter())).await?;
        values.into_iter().map(|value| value.as_deref().map(Record::decode).transpose()).collect()
    }
}

fn present<T: DeserializeOwned>(kind: &Kind, key: &[u8], mut fields: Fields) -> Result<T> {
    let id = kind.definition.id_type().id(key)?;
    fields.shift_insert(0, ID.into(), id.0.clone());
    serde_json::from_value(Value::Object(fields)).map_err(|error| {
        let (name, wanted) = (&kind.definition.name, std::any::type_name::<T>());
        Error::Mismatch(format!("the `{name}` with the id {id} cannot be read as {wanted}: {error}"))
    })
}
