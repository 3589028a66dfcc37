//! The object store.

mod beam;
mod behaviours;
mod commands;
mod definitions;
mod fixtures;
mod flaws;
mod migrations;
mod model;
mod races;
mod tap;

use serde_json::{Value, json};
use summerhouse::objects::{Id, Keyspace, NewObject, Objects, Query};
use summerhouse::{Error, Time};

use crate::support::Site;

/// A store that no other test uses. On Cassandra a test has the same keyspace in every run, since
/// keyspaces are slow to make.
fn own_store(site: &Site) -> String {
    let test = xxhash_rust::xxh3::xxh3_64(std::thread::current().name().unwrap().as_bytes());
    if site.is_embedded() { site.store.clone() } else { format!("{}_objects_{test:x}?replication=1", site.store) }
}

async fn empty(site: &Site, keyspace: &Keyspace) -> Objects {
    match Objects::open(&own_store(site), keyspace).await {
        Err(Error::NotFound(_)) => Objects::build(&own_store(site), keyspace).await.unwrap(),
        opened => {
            let objects = opened.unwrap();
            objects.rebuild(keyspace).await.unwrap();
            objects
        }
    }
}

/// A definition from `name=type` fields and `key=Strategy` indexes.
fn definition(name: &str, fields: &str, indexes: &str) -> Value {
    let pairs = |text: &str, each: fn(&str, &str) -> Value| -> Value {
        text.split_whitespace().map(|pair| pair.split_once('=').unwrap()).map(|(a, b)| each(a, b)).collect()
    };
    json!({
        "name": name,
        "allowNullPrimaryKeyInserts": true,
        "fields": pairs(fields, |name, of| json!({"name": name, "type": of})),
        "indexes": pairs(indexes, |key, by| json!({"key": key, "shardingStrategy": {"type": format!("ShardingStrategy{by}")}})),
    })
}

fn try_keyspace(definitions: &[Value]) -> summerhouse::Result<Keyspace> {
    json!({"name": "test", "definitions": definitions}).to_string().parse()
}

fn keyspace(definitions: &[Value]) -> Keyspace {
    try_keyspace(definitions).unwrap()
}

const EVENT_FIELDS: &str = "account=int user=text n=int note=text";
const EVENT_INDEXES: &str = "account=Monthly user=None account:user=Daily";

/// The keyspace of most tests.
fn events() -> Keyspace {
    keyspace(&[
        definition("event", EVENT_FIELDS, EVENT_INDEXES),
        definition("named", "id=varchar user=text", "user=Daily"),
    ])
}

fn event(account: i64, user: &str, n: i64) -> Value {
    json!({"account": account, "user": user, "n": n})
}

fn all() -> Query {
    Query::of("event")
}

fn account(account: i64) -> Query {
    all().with("account", account)
}

fn day(date: &str) -> Time {
    format!("{date}T00:00:00Z").parse().unwrap()
}

/// Inserts an event of account 1 at each time, numbered from 0.
async fn insert_at(objects: &Objects, times: impl IntoIterator<Item = Time>) -> Vec<Id> {
    let numbered = (0..).zip(times).map(|(n, time)| NewObject::of("event", &event(1, "ann", n)).at(time));
    objects.insert_all(numbered).await.unwrap()
}

async fn list(objects: &Objects, query: Query) -> Vec<Value> {
    objects.list(&query).await.unwrap().objects
}

/// The field `n` of each object listed.
async fn numbers(objects: &Objects, query: Query) -> Vec<i64> {
    list(objects, query).await.iter().map(|object| object["n"].as_i64().unwrap()).collect()
}

async fn count(objects: &Objects, query: Query) -> usize {
    objects.count(&query).await.unwrap()
}

/// An object without its id.
async fn get(objects: &Objects, kind: &str, id: impl Into<Id>) -> Option<Value> {
    let mut object: Value = objects.get(kind, id).await.unwrap()?;
    object.as_object_mut().unwrap().shift_remove("id").unwrap();
    Some(object)
}

/// Everything that `query` lists, a page at a time, with each cursor kept as text.
async fn paged(objects: &Objects, query: Query, size: usize) -> Vec<Value> {
    let (mut found, mut cursor) = (Vec::new(), None);
    loop {
        let page = objects.list::<Value>(&query.clone().limit(size).after(cursor.clone())).await.unwrap();
        assert!(page.objects.len() == size || page.next.is_none());
        assert!(!page.objects.is_empty() || cursor.is_none(), "a cursor led to nothing");
        found.extend(page.objects);
        match page.next {
            Some(next) => cursor = Some(next.to_string().parse().unwrap()),
            None => return found,
        }
    }
}
