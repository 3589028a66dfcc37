//! Keyspace and definition files, as Rhombus writes them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::field::FieldType;
use super::layout::Sharding;
use crate::connectors::wide::{Replicas, Wishes};
use crate::error::{Error, Result, listed};
use crate::settings::{Place, read_text};

pub(super) const ID: &str = "id";
/// The pseudo-field that gives an object's seconds to live.
pub(super) const TTL: &str = "_ttl";

const CONSISTENCY_LEVELS: &str = "ANY ONE TWO THREE QUORUM ALL LOCAL_ONE LOCAL_QUORUM EACH_QUORUM SERIAL LOCAL_SERIAL";

/// A checked keyspace file: a name, its replication, and the types of object in it. A file that
/// defines only one type is a keyspace of that type's name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Keyspace(pub(super) KeyspaceFile);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a keyspace")]
pub(super) struct KeyspaceFile {
    name: String,
    replication_class: Option<String>,
    replication_factors: Option<BTreeMap<String, usize>>,
    consistency_level: Option<String>,
    definitions: Option<Vec<Definition>>,
}

/// A type of object.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a definition")]
pub(super) struct Definition {
    pub name: String,
    pub fields: Vec<Field>,
    indexes: Option<Vec<IndexDefinition>>,
    #[serde(default)]
    pub allow_null_primary_key_inserts: bool,
    /// How the objects themselves are split by time. This and `buckets` are not Rhombus's.
    sharding_strategy: Option<Strategy>,
    buckets: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a field with a `name` and a `type`")]
pub(super) struct Field {
    pub name: String,
    pub r#type: FieldType,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "an index with a `key`")]
pub(super) struct IndexDefinition {
    key: String,
    sharding_strategy: Option<Strategy>,
}

/// Rhombus ignores a strategy's other members, such as `offset`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(expecting = "a sharding strategy with a `type`")]
struct Strategy {
    r#type: Sharding,
}

impl Keyspace {
    /// Reads a keyspace or definition file.
    ///
    /// # Errors
    /// If it cannot be read or is not a valid definition.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        read_text(path)
            .map_err(|error| error.to_string())
            .and_then(|text| Self::parse(&text))
            .map_err(|problem| Error::Usage(format!("{}: {problem}", path.display())))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}');
        let parse = || {
            if serde_json::from_str::<serde_json::Value>(text)?.get("fields").is_none() {
                return serde_json::from_str(text);
            }
            let only: Definition = serde_json::from_str(text)?;
            Ok(KeyspaceFile { name: only.name.clone(), definitions: Some(vec![only]), ..KeyspaceFile::default() })
        };
        let keyspace = Self(parse().map_err(|error| error.to_string())?);
        keyspace.check().map(|()| keyspace)
    }

    fn check(&self) -> Result<(), String> {
        let name = self.name();
        if !(1..=48).contains(&name.len()) || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err(format!("the keyspace's name `{name}` must be 1 to 48 letters, digits and `_`"));
        }
        if !CONSISTENCY_LEVELS.split(' ').any(|level| level == self.consistency()) {
            return Err(format!("`consistencyLevel` must be one of {CONSISTENCY_LEVELS}"));
        }
        self.replicas()?;
        if let Some(name) = repeated(self.definitions().iter().map(|it| &it.name)) {
            return Err(format!("the type `{name}` is defined twice"));
        }
        self.definitions().iter().try_for_each(|it| it.check().map_err(|why| format!("type `{}`: {why}", it.name)))
    }

    /// The keyspace's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The names of its types.
    pub fn types(&self) -> impl Iterator<Item = &str> {
        self.definitions().iter().map(|definition| definition.name.as_str())
    }

    /// The place that `store` names. A Cassandra URL without a keyspace gets this one.
    ///
    /// # Errors
    /// If `store` is not a path or URL.
    pub fn place(&self, store: &str) -> Result<Place> {
        let (address, options) = store.split_once('?').unwrap_or((store, ""));
        match address.strip_prefix("cassandra://").map(|rest| rest.trim_end_matches('/')) {
            Some(hosts) if !hosts.contains('/') => format!("cassandra://{hosts}/{}?{options}", self.name()).parse(),
            _ => store.parse(),
        }
    }

    pub(super) fn definitions(&self) -> &[Definition] {
        self.0.definitions.as_deref().unwrap_or_default()
    }

    pub(super) fn definition(&self, name: &str) -> Result<&Definition> {
        let found = self.definitions().iter().find(|definition| definition.name == name);
        found.ok_or_else(|| Error::Usage(format!("there is no type `{name}`; the types are {}", listed(self.types()))))
    }

    pub(super) fn wishes(&self) -> Wishes {
        let replicas = self.replicas().unwrap_or(Replicas::Unstated);
        Wishes { name: self.name().to_ascii_lowercase(), replicas, consistency: self.consistency() }
    }

    fn consistency(&self) -> String {
        self.0.consistency_level.as_deref().unwrap_or("LOCAL_QUORUM").to_ascii_uppercase()
    }

    fn replicas(&self) -> Result<Replicas, String> {
        let factors = self.0.replication_factors.clone().unwrap_or_default();
        let class =
            self.0.replication_class.as_deref().map(|it| it.trim_start_matches("org.apache.cassandra.locator."));
        match (class, factors.get("replication_factor")) {
            (None, _) if factors.is_empty() => Ok(Replicas::Unstated),
            (Some("SimpleStrategy"), Some(&factor)) if factor > 0 && factors.len() == 1 => Ok(Replicas::Simple(factor)),
            (Some("SimpleStrategy"), _) => Err(r#"`replicationFactors` must be like {"replication_factor": 3}"#.into()),
            (Some("NetworkTopologyStrategy"), _) if factors.values().any(|factor| *factor > 0) => {
                Ok(Replicas::ByDatacenter(factors))
            }
            (Some("NetworkTopologyStrategy"), _) => Err(r#"`replicationFactors` must be like {"east": 3}"#.into()),
            _ => Err("`replicationClass` must be SimpleStrategy or NetworkTopologyStrategy".into()),
        }
    }
}

impl FromStr for Keyspace {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).map_err(Error::Usage)
    }
}

impl Definition {
    fn check(&self) -> Result<(), String> {
        if self.name.is_empty() || self.fields.iter().any(|field| field.name.is_empty()) {
            return Err("a name is empty".into());
        }
        if let Some(name) = repeated(self.fields.iter().map(|field| &field.name)) {
            return Err(format!("the field `{name}` is defined twice"));
        }
        if self.type_of(TTL).is_some() {
            return Err(format!("`{TTL}` gives an object's time to live, so no field can have that name"));
        }
        if let Some(Field { name, .. }) = self.fields.iter().find(|field| field.r#type == FieldType::Counter) {
            return Err(format!(
                "`{name}` is a counter, which cannot be written exactly once; make it a bigint, or count in a topology"
            ));
        }
        if !(1..=4096).contains(&self.buckets()) {
            return Err("`buckets` must be from 1 to 4096".into());
        }
        for index in self.indexes() {
            let wrong = |field: &str, problem| Err(format!("the index `{}` names `{field}`{problem}", index.key));
            if let Some(field) = repeated(index.key.split(':')) {
                return wrong(field, " twice");
            }
            if let Some(field) = index.key.split(':').find(|field| *field == ID || self.type_of(field).is_none()) {
                return wrong(field, if field == ID { ", which needs no index" } else { ", which is not a field" });
            }
        }
        match repeated(self.indexes().iter().map(IndexDefinition::fields)) {
            Some(fields) => Err(format!("there are two indexes on `{}`", fields.join(":"))),
            None => Ok(()),
        }
    }

    pub(super) fn indexes(&self) -> &[IndexDefinition] {
        self.indexes.as_deref().unwrap_or_default()
    }

    pub(super) fn is_indexed(&self, field: &str) -> bool {
        self.indexes().iter().any(|index| index.key.split(':').any(|it| it == field))
    }

    pub(super) fn type_of(&self, field: &str) -> Option<FieldType> {
        self.fields.iter().find(|it| it.name == field).map(|it| it.r#type)
    }

    pub(super) fn id_type(&self) -> FieldType {
        self.type_of(ID).unwrap_or(FieldType::Timeuuid)
    }

    pub(super) fn sharding(&self) -> Sharding {
        self.sharding_strategy.map_or(Sharding::Daily, |strategy| strategy.r#type)
    }

    pub(super) fn buckets(&self) -> u16 {
        self.buckets.unwrap_or(16)
    }
}

impl IndexDefinition {
    /// Sorted, since `a:b` and `b:a` are one index.
    pub(super) fn fields(&self) -> Vec<String> {
        let fields: BTreeSet<&str> = self.key.split(':').collect();
        fields.into_iter().map(str::to_owned).collect()
    }

    pub(super) fn sharding(&self) -> Sharding {
        self.sharding_strategy.map_or(Sharding::None, |strategy| strategy.r#type)
    }
}

fn repeated<T: Ord + Clone>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut seen = BTreeSet::new();
    items.into_iter().find(|item| !seen.insert(item.clone()))
}
