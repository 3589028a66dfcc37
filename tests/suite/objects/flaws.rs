//! Flaws that Rhombus has, and we must not.

use std::collections::BTreeSet;

use summerhouse::objects::Event;
use summerhouse::objects::Order::Ascending;

use super::tap::{Fault, Tap, stored_rows};
use super::*;
use crate::support::{assert_fails, at, eventually};

on_both_stores!(
    a_failed_write_is_an_error,
    simultaneous_objects_are_all_kept_and_replayed_ones_once,
    a_replay_undoes_no_update_or_delete,
    the_present_and_the_future_are_listed,
    a_list_has_no_hidden_limit,
    a_sparse_index_reads_only_the_shards_that_exist,
    dates_before_2000_and_1970_work,
    inserting_an_id_again_strands_no_rows,
    a_cut_off_insert_is_completed_by_a_repeat_or_by_verify,
    updates_keep_a_ttl_and_shard_lists_expire,
    any_id_can_be_updated_or_deleted_and_like_indexes_stay_apart,
);

fn simultaneous(count: i64) -> Vec<Event> {
    let position = |n: i64| xxhash_rust::xxh3::xxh3_128(&n.to_be_bytes());
    (0..count).map(|n| Event { time: at(1000), position: position(n), object: event(1, "ann", n) }).collect()
}

async fn a_failed_write_is_an_error(site: Site) {
    let objects = empty(&site, &events()).await;
    let id = objects.insert("event", &event(1, "ann", 0)).await.unwrap();
    for good_writes in 0..3 {
        let (tap, writer) = Tap::on(&objects);
        tap.arm(good_writes, Fault::Cut(0));
        assert_fails(writer.insert("event", &event(1, "ann", 1)).await, "cut off");
        tap.arm(good_writes, Fault::Cut(0));
        assert_fails(writer.update("event", &id, &json!({"account": 2})).await, "cut off");
    }
}

async fn simultaneous_objects_are_all_kept_and_replayed_ones_once(site: Site) {
    let objects = empty(&site, &events()).await;
    let ids = insert_at(&objects, [at(7); 100]).await;
    assert!(ids.iter().all(|id| id.time() == Some(at(7))));
    assert_eq!(count(&objects, account(1).during(at(7)..=at(7))).await, 100);

    let replay = || {
        let objects = objects.clone();
        tokio::spawn(async move { objects.store_once("event", &simultaneous(100)).await.unwrap() })
    };
    let (first, second) = tokio::try_join!(replay(), replay()).unwrap();
    assert_eq!((&first, &first), (&second, &replay().await.unwrap()));
    for query in [all(), account(1)] {
        let stored = numbers(&objects, query.during(at(1000)..)).await;
        assert_eq!((stored.len(), stored.into_iter().collect::<BTreeSet<_>>().len()), (100, 100));
    }
}

async fn a_replay_undoes_no_update_or_delete(site: Site) {
    let (tap, objects) = Tap::on(&empty(&site, &events()).await);
    let ids = objects.store_once("event", &simultaneous(2)).await.unwrap();
    let first_writes = tap.written.lock().clone();
    objects.update("event", &ids[0], &json!({"account": 2})).await.unwrap();
    objects.delete("event", &ids[1]).await.unwrap();
    let changes_stand = async || {
        assert_eq!((numbers(&objects, account(1)).await, numbers(&objects, account(2)).await), (vec![], vec![0]));
        assert_eq!((numbers(&objects, all()).await, get(&objects, "event", &ids[1]).await), (vec![0], None));
    };
    objects.rows().put(&first_writes).await.unwrap();
    changes_stand().await;

    // A new index has no tombstones, like an old one after the database has purged them.
    let with_n = definition("event", EVENT_FIELDS, &format!("{EVENT_INDEXES} account:n=None"));
    objects.migrate(&keyspace(&[with_n, definition("named", "id=varchar user=text", "user=Daily")])).await.unwrap();
    objects.store_once("event", &simultaneous(2)).await.unwrap();
    changes_stand().await;
    assert!(objects.inspect().await.unwrap().is_clean());
}

async fn the_present_and_the_future_are_listed(site: Site) {
    let objects = empty(&site, &events()).await;
    insert_at(&objects, [day("2999-01-01")]).await;
    for n in 1..20 {
        objects.insert("event", &event(1, "ann", n)).await.unwrap();
        assert_eq!(numbers(&objects, account(1).limit(2)).await, [0, n]);
    }
}

async fn a_list_has_no_hidden_limit(site: Site) {
    let objects = empty(&site, &events()).await;
    let dense = (0..1100).map(at);
    insert_at(&objects, dense.chain((1..=150).map(|day| at(day * 86_400_000)))).await;
    for query in [all(), account(1).with("user", "ann")] {
        assert!(numbers(&objects, query.clone().order(Ascending)).await.into_iter().eq(0..1250));
        assert_eq!(paged(&objects, query.clone(), 625).await.len(), 1250);
        assert_eq!(count(&objects, query.limit(0)).await, 0);
    }
}

async fn a_sparse_index_reads_only_the_shards_that_exist(site: Site) {
    let (tap, objects) = Tap::on(&empty(&site, &events()).await);
    insert_at(&objects, ["1931-04-01", "1975-04-01", "2020-04-01"].map(day)).await;
    for query in [all(), account(1).with("user", "ann")] {
        tap.slices.lock().clear();
        assert_eq!(numbers(&objects, query.during(day("1900-01-01")..day("2030-01-01"))).await, [2, 1, 0]);
        assert_eq!(tap.slices.lock().len(), 1 + 3, "the list of shards, and each of them");
    }
}

async fn dates_before_2000_and_1970_work(site: Site) {
    let indexes = "account=Hourly user=Daily account:user=Weekly note=Monthly";
    let objects = empty(&site, &keyspace(&[definition("event", EVENT_FIELDS, indexes)])).await;
    let around = |date| [-8 * 86_400_000, -86_400_001, -3_600_001, -1, 0, 1].map(|by| at(day(date).millis() + by));
    let times = ["1600-01-01", "1970-01-01", "2000-01-01"].map(around).concat();
    let object = |(n, time)| NewObject::of("event", &json!({"account": 1, "user": "", "note": "", "n": n})).at(time);
    objects.insert_all((0..).zip(times.clone()).map(object)).await.unwrap();
    for query in [all(), account(1), all().with("user", ""), account(1).with("user", ""), all().with("note", "")] {
        assert!(numbers(&objects, query.clone().order(Ascending)).await.into_iter().eq(0..18));
        assert_eq!(numbers(&objects, query.clone().during(times[8]..times[11])).await, [10, 9, 8]);
        assert_eq!(numbers(&objects, query.during(times[14]..=times[16])).await, [16, 15, 14]);
    }
}

async fn inserting_an_id_again_strands_no_rows(site: Site) {
    let objects = empty(&site, &events()).await;
    let id = objects.insert("event", &json!({"account": 1, "user": "ann", "note": "old"})).await.unwrap();
    objects.insert_all([NewObject::of("event", &event(2, "bob", 1)).with_id(&id)]).await.unwrap();
    assert_eq!((count(&objects, account(1)).await, count(&objects, all().with("user", "ann")).await), (0, 0));
    assert_eq!(get(&objects, "event", id).await, Some(event(2, "bob", 1)));
    assert!(objects.inspect().await.unwrap().is_clean());
}

async fn a_cut_off_insert_is_completed_by_a_repeat_or_by_verify(site: Site) {
    let (tap, objects) = Tap::on(&empty(&site, &events()).await);
    let batch = simultaneous(40);
    tap.arm(1, Fault::Cut(1));
    assert_fails(objects.store_once("event", &batch[..20]).await, "cut off");
    assert_eq!(count(&objects, account(1)).await, 0, "no index row comes before its object");
    objects.store_once("event", &batch[..20]).await.unwrap();
    assert_eq!(count(&objects, account(1)).await, 20);

    let (tap, objects) = Tap::on(&objects);
    tap.arm(2, Fault::Cut(1));
    assert_fails(objects.store_once("event", &batch[20..]).await, "cut off");
    let unsent = tap.unsent.lock().len() as u64;
    assert_eq!((unsent > 0, objects.verify().await.unwrap().missing), (true, unsent));
    assert_eq!((count(&objects, account(1)).await, count(&objects, all().with("user", "ann")).await), (40, 40));
}

async fn updates_keep_a_ttl_and_shard_lists_expire(site: Site) {
    let objects = empty(&site, &events()).await;
    let id = objects.insert("event", &json!({"account": 1, "user": "ann", "_ttl": 3})).await.unwrap();
    objects.update("event", &id, &json!({"account": 2})).await.unwrap();
    assert_eq!(count(&objects, account(2).with("user", "ann")).await, 1);
    eventually("every row had expired", async || stored_rows(&objects).await == 0).await;
}

async fn any_id_can_be_updated_or_deleted_and_like_indexes_stay_apart(site: Site) {
    let alike = definition("alike", "id=varchar a=text b=text a_b=text", "a:b=None a_b=None");
    let objects = empty(&site, &keyspace(&[alike])).await;
    assert!(!objects.delete("alike", "absent").await.unwrap());
    objects.update("alike", "both", &json!({"a": "x", "b": ""})).await.unwrap();
    objects.update("alike", "one", &json!({"a_b": "x"})).await.unwrap();
    assert_eq!(list(&objects, Query::of("alike").with("a_b", "x")).await, [json!({"id": "one", "a_b": "x"})]);
    let pair = Query::of("alike").with("a", "x").with("b", "");
    assert_eq!(count(&objects, pair.clone()).await, 1);
    assert!(objects.delete("alike", "both").await.unwrap());
    assert_eq!(count(&objects, pair).await, 0);
}
