//! Rhombus's own definitions and rows, with the results that its tests expect.

use std::path::PathBuf;

use super::*;
use crate::support::{at, env};

fn fixture(name: &str) -> PathBuf {
    PathBuf::from(env("SUMMERHOUSE_TEST_DATA")).join("rhombus").join(name).with_extension("js")
}

fn rows(name: &str) -> Vec<Value> {
    let file: Value = serde_json::from_slice(&std::fs::read(fixture(name)).unwrap()).unwrap();
    file.get("values").unwrap_or(&file).as_array().unwrap().clone()
}

/// Builds a fixture's keyspace, and inserts rows at their `created_at`.
async fn filled(site: &Site, keyspace: &str, kind: &str, data: &str) -> (Objects, Vec<Id>) {
    let objects = empty(site, &Keyspace::read(fixture(keyspace)).unwrap()).await;
    let timed = |row: &Value| match row["created_at"].as_i64() {
        Some(millis) => NewObject::of(kind, row).at(at(millis)),
        None => NewObject::of(kind, row),
    };
    let ids = objects.insert_all(rows(data).iter().map(timed)).await.unwrap();
    (objects, ids)
}

async fn rows_give_rhombus_s_results(site: Site) {
    let uuid = "00000003-0000-0030-0040-000000030000";
    let (objects, _) = filled(&site, "AuditKeyspace", "object_audit", "DateRangeQueryTestData").await;
    let audits =
        Query::of("object_audit").with("account_id", uuid).with("object_id", uuid).with("object_type", "Account");
    assert_eq!(list(&objects, audits.clone()).await.len(), 8);
    assert_eq!(list(&objects, audits.clone().during(day("2013-05-01")..)).await.len(), 7);
    assert_eq!(list(&objects, audits.clone().during(day("2013-05-14")..)).await.len(), 5);
    objects.insert("object_audit", &rows("NullIndexValuesTestData")[0]).await.unwrap();
    assert_eq!(count(&objects, audits).await, 9);

    let by_user = |kind| Query::of(kind).with("account_id", uuid).with("user_id", uuid);
    let (objects, _) = filled(&site, "ShardedKeyspace", "object2", "ShardedTestData").await;
    assert_eq!((count(&objects, by_user("object2")).await, count(&objects, by_user("object1")).await), (3, 0));

    let (objects, _) = filled(&site, "MultiInsertKeyspace", "object2", "MultiInsertTestData2").await;
    assert_eq!(list(&objects, by_user("object2")).await[0]["field2"], "Value7");

    let (objects, _) = filled(&site, "CKeyspaceTestData", "testtype", "TestObjects").await;
    assert_eq!(count(&objects, Query::of("testtype").with("foreignid", 777)).await, 3);

    for (keyspace, kind, data) in [
        ("ObjectMapperTypeTestKeyspace", "testobjecttype", "ObjectMapperTypeTestData"),
        ("TableWriterNonUuidPkKeyspace", "non_uuid_pk", "SSTableWriterNonUuidPkTestData"),
    ] {
        let (objects, ids) = filled(&site, keyspace, kind, data).await;
        for (id, mut row) in ids.iter().zip(rows(data)) {
            row["id"] = json!(id);
            assert_eq!(objects.get(kind, id).await.unwrap(), Some(row));
        }
    }

    let objects = empty(&site, &Keyspace::read(fixture("cli-functional-keyspacedef")).unwrap()).await;
    objects.insert("clitest", &json!({"index_1": "a", "index_2": "b"})).await.unwrap();
    objects.migrate(&Keyspace::read(fixture("cli-functional-keyspacedef-migration")).unwrap()).await.unwrap();
    assert_eq!(count(&objects, Query::of("clitest").with("index_1", "a").with("index_2", "b")).await, 1);
}

#[tokio::test]
#[ignore = "needs SUMMERHOUSE_TEST_DATA"]
async fn public_data_every_definition_loads_and_builds() {
    let mut built = 0;
    for file in glob::glob(fixture("*").to_str().unwrap()).unwrap().map(Result::unwrap) {
        if serde_json::from_slice::<Value>(&std::fs::read(&file).unwrap()).unwrap().get("name").is_some() {
            let (site, keyspace) = (Site::embedded(), Keyspace::read(file).unwrap());
            assert_eq!(empty(&site, &keyspace).await.definitions().await.unwrap(), [keyspace]);
            built += 1;
        }
    }
    assert_eq!(built, 16);
}

#[tokio::test]
#[ignore = "needs SUMMERHOUSE_TEST_DATA"]
async fn public_data_rows_in_the_embedded_store() {
    rows_give_rhombus_s_results(Site::embedded()).await;
}

#[tokio::test]
#[ignore = "needs the servers and SUMMERHOUSE_TEST_DATA"]
async fn public_data_rows_in_cassandra() {
    rows_give_rhombus_s_results(Site::cassandra().await).await;
}
