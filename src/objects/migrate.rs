//! Changes to a keyspace's definition.

use std::sync::Arc;

use serde::Serialize;

use super::catalog::{Catalog, Index, Kind, outlast_leases};
use super::commit::Change;
use super::definition::{Definition, ID, IndexDefinition};
use super::id::all_keys;
use super::walk::{LONGEST_SLICE, Walk};
use super::{Keyspace, Objects};
use crate::error::{Error, Result};

/// One thing that a migration does.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "step", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each field names a type, or a field or index of it")]
pub enum Step {
    /// Adds a type with its indexes.
    AddType { r#type: String },
    /// Adds a field, which the objects so far lack.
    AddField { r#type: String, field: String },
    /// Adds an index, and fills it from the objects so far.
    AddIndex { r#type: String, index: String },
    /// Stops keeping an index. Its objects stay.
    DropIndex { r#type: String, index: String },
    /// Changes whether indexed fields may be missing.
    AllowMissing { r#type: String, allow: bool },
}

/// How a definition differs from the stored one.
#[derive(Default)]
struct Difference {
    steps: Vec<Step>,
    /// What is stored, and not in the definition.
    removals: Vec<String>,
    /// What both have, but not alike.
    conflicts: Vec<String>,
}

impl Difference {
    fn between(catalog: &Catalog, keyspace: &Keyspace) -> Self {
        let mut difference = Self::default();
        for name in catalog.kinds.iter().map(|kind| &kind.definition.name) {
            if keyspace.definition(name).is_err() {
                difference.removals.push(format!("the type `{name}` would be removed"));
            }
        }
        for new in keyspace.definitions() {
            match catalog.find(&new.name) {
                None => difference.steps.push(Step::AddType { r#type: new.name.clone() }),
                Some(kind) => {
                    difference.compare_fields(&kind.definition, new);
                    difference.compare_indexes(kind, new);
                }
            }
        }
        difference
    }

    fn compare_fields(&mut self, old: &Definition, new: &Definition) {
        let name = &new.name;
        let mut retyped = |field: &str, from, to| {
            if from != to {
                self.conflicts.push(format!("field `{field}` of `{name}` would change from {from} to {to}"));
            }
        };
        retyped(ID, old.id_type(), new.id_type());
        for field in old.fields.iter().filter(|field| field.name != ID) {
            match new.type_of(&field.name) {
                Some(to) => retyped(&field.name, field.r#type, to),
                None => self.removals.push(format!("field `{}` of `{name}` would be removed", field.name)),
            }
        }
        for field in new.fields.iter().filter(|field| field.name != ID && old.type_of(&field.name).is_none()) {
            self.steps.push(Step::AddField { r#type: name.clone(), field: field.name.clone() });
        }
        let allow = new.allow_null_primary_key_inserts;
        if old.allow_null_primary_key_inserts != allow {
            self.steps.push(Step::AllowMissing { r#type: name.clone(), allow });
        }
    }

    fn compare_indexes(&mut self, kind: &Kind, new: &Definition) {
        let name = &new.name;
        if (kind.definition.sharding(), kind.definition.buckets()) != (new.sharding(), new.buckets()) {
            self.conflicts.push(format!("the objects of `{name}` would be resharded"));
        }
        for index in new.indexes() {
            let key = index.fields().join(":");
            match kind.indexes.iter().find(|old| old.is(index)) {
                Some(old) if old.sharding != index.sharding() => self.conflicts.push(format!(
                    "the index `{key}` of `{name}` would be resharded (drop it in one migration, add it in the next)"
                )),
                Some(old) if old.ready => {}
                _ => self.steps.push(Step::AddIndex { r#type: name.clone(), index: key }),
            }
        }
        for old in kind.indexes.iter().filter(|old| !old.is_in(new)) {
            self.steps.push(Step::DropIndex { r#type: name.clone(), index: old.key() });
        }
    }

    fn into_steps(self) -> Result<Vec<Step>> {
        match [self.removals, self.conflicts].concat().join("; ") {
            refusals if refusals.is_empty() => Ok(self.steps),
            refusals => Err(Error::Mismatch(format!("the migration is refused, as it would lose data: {refusals}"))),
        }
    }
}

impl Index {
    fn is(&self, defined: &IndexDefinition) -> bool {
        self.fields == defined.fields()
    }

    fn is_in(&self, definition: &Definition) -> bool {
        definition.indexes().iter().any(|defined| self.is(defined))
    }
}

impl Catalog {
    /// Takes on `keyspace`. Indexes that are new to a stored type, or on their way out, are not ready.
    fn adopt(&mut self, keyspace: &Keyspace) {
        let stored = std::mem::take(&mut self.kinds);
        for definition in keyspace.definitions() {
            let old = stored.iter().find(|kind| kind.definition.name == definition.name);
            let mut indexes = old.map(|old| old.indexes.clone()).unwrap_or_default();
            indexes.iter_mut().for_each(|index| index.ready = index.ready && index.is_in(definition));
            for new in definition.indexes() {
                if !indexes.iter().any(|index| index.is(new)) {
                    let (number, fields, sharding) = (self.next_number(), new.fields(), new.sharding());
                    indexes.push(Index { number, fields, sharding, ready: old.is_none() });
                }
            }
            let number = old.map_or_else(|| self.next_number(), |old| old.number);
            self.kinds.push(Kind { number, definition: definition.clone(), indexes });
        }
        if self.history.last() != Some(&keyspace.0) {
            self.history.push(keyspace.0.clone());
        }
    }
}

impl Objects {
    /// Stores `keyspace` as the first definition, or checks that the stored one has all of it.
    pub(super) async fn define(&self, keyspace: &Keyspace) -> Result<()> {
        if self.read_catalog().await?.is_none() {
            let mut first = Catalog::default();
            first.adopt(keyspace);
            self.replace_catalog(first).await?;
        }
        let Difference { steps, conflicts, .. } = Difference::between(&*self.catalog().await?, keyspace);
        if let Some(conflict) = conflicts.first() {
            return Err(Error::Mismatch(format!("the keyspace is built from another definition: {conflict}")));
        }
        if steps.iter().any(|step| !matches!(step, Step::DropIndex { .. })) {
            return Err(Error::Mismatch(
                "the keyspace is built, but not with all of this definition; `migrate` it".into(),
            ));
        }
        Ok(())
    }

    /// Refuses a definition whose objects the stored one could not take. Its indexes may differ.
    pub(super) async fn check_takes(&self, keyspace: &Keyspace) -> Result<()> {
        let Difference { steps, conflicts, .. } = Difference::between(&*self.catalog().await?, keyspace);
        let lacking = steps.iter().any(|step| matches!(step, Step::AddType { .. } | Step::AddField { .. }));
        if lacking || !conflicts.is_empty() { self.define(keyspace).await } else { Ok(()) }
    }

    /// What [`migrate`](Self::migrate) would do.
    ///
    /// # Errors
    /// [`Error::Mismatch`] lists the changes that would lose data.
    pub async fn plan_migration(&self, keyspace: &Keyspace) -> Result<Vec<Step>> {
        Difference::between(&*self.current_catalog().await?, keyspace).into_steps()
    }

    /// Makes `keyspace` the stored definition, while other processes go on reading and writing.
    /// When it returns, new indexes are complete and every process can use them.
    ///
    /// # Errors
    /// [`Error::Mismatch`] lists the changes that would lose data; then nothing is changed. After
    /// any other error, run it again.
    pub async fn migrate(&self, keyspace: &Keyspace) -> Result<Vec<Step>> {
        let mut catalog = Catalog::clone(&*self.current_catalog().await?);
        let steps = Difference::between(&catalog, keyspace).into_steps()?;
        if steps.is_empty() {
            return Ok(steps);
        }
        catalog.adopt(keyspace);
        let mut catalog = Catalog::clone(&*self.publish(catalog).await?);
        if catalog.kinds.iter().flat_map(|kind| &kind.indexes).all(|index| index.ready) {
            return Ok(steps);
        }
        for kind in &mut catalog.kinds {
            kind.indexes.retain(|index| index.is_in(&kind.definition));
            if kind.indexes.iter().any(|index| !index.ready) {
                self.backfill(kind).await?;
            }
            kind.indexes.iter_mut().for_each(|index| index.ready = true);
        }
        self.publish(catalog).await.map(|_| steps)
    }

    async fn backfill(&self, kind: &Kind) -> Result<()> {
        let series = kind.series();
        let mut walk = Walk::new(&self.storage, &series, all_keys(), false);
        while let Some(rows) = walk.next(4 * LONGEST_SLICE).await? {
            let changes = rows.into_iter().map(|row| (row.key, Change::Backfill)).collect();
            self.change(&kind.definition.name, changes).await?;
        }
        Ok(())
    }

    /// Every definition that the keyspace has had, oldest first.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn definitions(&self) -> Result<Vec<Keyspace>> {
        Ok(self.current_catalog().await?.history.iter().cloned().map(Keyspace).collect())
    }

    /// Deletes every object of the type `kind`, and the memory of their deletion too.
    ///
    /// # Errors
    /// If there is no such type, or the store fails.
    pub async fn truncate(&self, kind: &str) -> Result<()> {
        let current = self.current_catalog().await?;
        let (mut catalog, mut emptied) = (Catalog::clone(&current), current.kind(kind)?.clone());
        catalog.kinds.retain(|other| other.number != emptied.number);
        emptied.number = catalog.next_number();
        emptied.indexes.iter_mut().for_each(|index| index.number = catalog.next_number());
        catalog.kinds.push(emptied);
        self.sweep(&*self.publish(catalog).await?).await
    }

    /// Deletes every object, and starts again from `keyspace`, whatever was defined before.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn rebuild(&self, keyspace: &Keyspace) -> Result<()> {
        let mut catalog = Catalog::clone(&*self.current_catalog().await?);
        catalog.kinds.clear();
        catalog.history.clear();
        catalog.adopt(keyspace);
        self.sweep(&*self.publish(catalog).await?).await
    }

    /// Stores `catalog`, and waits until every process follows it.
    async fn publish(&self, catalog: Catalog) -> Result<Arc<Catalog>> {
        let raced = || Error::Mismatch("another migration changed the keyspace meanwhile; run this one again".into());
        let published = self.replace_catalog(catalog).await?.ok_or_else(raced)?;
        outlast_leases().await;
        Ok(published)
    }
}
