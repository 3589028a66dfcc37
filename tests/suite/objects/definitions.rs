//! Keyspace files.

use summerhouse::objects::Sharding;

use super::*;
use crate::support::{assert_fails, at, host};

#[test]
fn shards_have_rhombus_s_numbers_and_one_width() {
    let strategies = [Sharding::None, Sharding::Hourly, Sharding::Daily, Sharding::Weekly, Sharding::Monthly];
    let shards = |time| strategies.map(|strategy| strategy.shard(time));
    assert_eq!(shards("2013-02-22T02:00:00Z".parse().unwrap()), [1, 115_226, 4801, 685, 158]);
    assert_eq!(shards(day("2000-01-01")), [1, 0, 0, 0, 1]);
    assert_eq!(shards(at(day("2000-01-01").millis() - 1)), [1, -1, -1, -1, 0]);
}

#[test]
fn a_wrong_definition_says_what_is_wrong() {
    for (fields, indexes, problem) in [
        ("hits=counter", "", "`hits` is a counter, which cannot be written exactly once"),
        ("a=string", "", "`string` is not a field type; there are ascii, bigint"),
        ("a=int a=text", "", "the field `a` is defined twice"),
        ("_ttl=int", "", "no field can have that name"),
        ("a=int", "a:b=None", "the index `a:b` names `b`, which is not a field"),
        ("a=int", "a:a=None", "names `a` twice"),
        ("a=int b=int", "a:b=None b:a=Daily", "two indexes on `a:b`"),
        ("a=int", "a=Yearly", "ShardingStrategyMonthly"),
    ] {
        assert_fails(try_keyspace(&[definition("t", fields, indexes)]), problem);
    }
    assert_fails(try_keyspace(&[definition("t", "", ""), definition("t", "", "")]), "the type `t` is defined twice");
    for (file, problem) in [
        (r#"{"name": "../up"}"#, "letters, digits and `_`"),
        (r#"{"name": "k", "definitons": []}"#, "unknown field `definitons`"),
        (r#"{"name": "k", "consistencyLevel": "MOST"}"#, "`consistencyLevel` must be one of"),
        (r#"{"name": "k", "replicationClass": "x'}; DROP"}"#, "`replicationClass` must be"),
        (r#"{"name": "k", "replicationClass": "SimpleStrategy"}"#, "`replicationFactors` must be"),
        ("{\n\"name\": ", "line 2"),
    ] {
        assert_fails(file.parse::<Keyspace>(), problem);
    }
}

#[test]
fn a_keyspace_in_the_url_overrides_the_file_s_name() {
    let place = |url| events().place(url).unwrap().to_string();
    assert_eq!(place("cassandra://db"), "cassandra://db:9042/test");
    assert_eq!(place("cassandra://db:1/?tls.ca=/a/b"), "cassandra://db:1/test");
    assert_eq!(place("cassandra://db/other"), "cassandra://db:9042/other");
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn the_file_s_replication_and_consistency_reach_cassandra() {
    let file = r#"{"name": "suiteReplicated", "consistencyLevel": "ALL",
        "replicationClass": "SimpleStrategy", "replicationFactors": {"replication_factor": 2}}"#;
    let (keyspace, mut settings) = (file.parse::<Keyspace>().unwrap(), summerhouse::Settings::new("test"));
    settings.connect_timeout = std::time::Duration::ZERO;
    let place = keyspace.place(&format!("cassandra://{}", host())).unwrap();
    // One node cannot be two replicas.
    let built = Objects::connect(&place, &settings, &keyspace, summerhouse::connectors::Access::Create).await;
    assert_fails(built, "Cannot achieve consistency level ALL");
}
