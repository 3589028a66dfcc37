//! Changing a definition.

use std::sync::atomic::{AtomicBool, Ordering};

use summerhouse::objects::Step;

use super::tap::{Fault, Tap, stored_rows};
use super::*;
use crate::support::{assert_fails, at};

on_both_stores!(
    a_migration_adds_and_drops_and_keeps_the_data,
    what_would_lose_data_is_refused,
    a_backfill_is_complete_though_writes_go_on,
    writers_that_sleep_through_a_migration_reach_the_new_index,
    a_cut_off_migration_can_be_run_again,
);

fn indexed(indexes: &str) -> Keyspace {
    keyspace(&[definition("event", EVENT_FIELDS, indexes)])
}

fn user(name: &str) -> Query {
    all().with("user", name)
}

async fn a_migration_adds_and_drops_and_keeps_the_data(site: Site) {
    let old = indexed("account=Monthly");
    let new = keyspace(&[
        definition("event", &format!("{EVENT_FIELDS} more=int"), "user=Daily"),
        definition("extra", "", ""),
    ]);
    let objects = empty(&site, &old).await;
    insert_at(&objects, [at(0)]).await;
    let (rows, kind) = (stored_rows(&objects).await, || "event".to_owned());
    let steps = [
        Step::AddField { r#type: kind(), field: "more".into() },
        Step::AddIndex { r#type: kind(), index: "user".into() },
        Step::DropIndex { r#type: kind(), index: "account".into() },
        Step::AddType { r#type: "extra".into() },
    ];
    assert_eq!(objects.plan_migration(&new).await.unwrap(), steps);
    assert_fails(objects.count(&user("ann")).await, "no index");
    assert_fails(Objects::build(&own_store(&site), &new).await, "`migrate` it");

    assert_eq!(objects.migrate(&new).await.unwrap(), steps);
    assert_eq!(objects.migrate(&new).await.unwrap(), []);
    assert_eq!(objects.definitions().await.unwrap(), [old.clone(), new]);
    assert!(objects.verify().await.unwrap().is_clean());
    assert_eq!(stored_rows(&objects).await, rows, "one index has taken the other's place");

    // The stored definition overrides the caller's.
    let behind = Objects::open(&own_store(&site), &old).await.unwrap();
    behind.insert("event", &json!({"user": "ann", "n": 1, "more": 5})).await.unwrap();
    behind.insert("extra", &json!({})).await.unwrap();
    assert_eq!(numbers(&behind, user("ann")).await, [1, 0]);
    assert_fails(behind.count(&account(1)).await, "its indexes are `user`");
}

async fn what_would_lose_data_is_refused(site: Site) {
    let old = keyspace(&[definition("event", "a=int b=text", "a=Monthly")]);
    let objects = empty(&site, &old).await;
    for (name, fields, indexes, refusal) in [
        ("event", "a=int", "a=Monthly", "field `b` of `event` would be removed"),
        ("event", "a=int b=int", "a=Monthly", "field `b` of `event` would change from text to int"),
        ("event", "a=int b=text id=text", "a=Monthly", "field `id` of `event` would change from timeuuid to text"),
        ("event", "a=int b=text", "a=Daily", "the index `a` of `event` would be resharded"),
        ("renamed", "a=int b=text", "a=Monthly", "the type `event` would be removed"),
    ] {
        let new = keyspace(&[definition(name, fields, indexes)]);
        assert_fails(objects.plan_migration(&new).await, refusal);
        assert_fails(objects.migrate(&new).await, refusal);
    }
    assert_eq!(objects.definitions().await.unwrap(), [old]);
}

async fn a_backfill_is_complete_though_writes_go_on(site: Site) {
    let objects = empty(&site, &indexed("account=Monthly")).await;
    let ids = insert_at(&objects, (0..300).map(|n| at(n * 1_000_000))).await;
    let done = AtomicBool::new(false);
    let write = async |seed| {
        let ((_, writer), mut random, mut writes) = (Tap::on(&objects), fastrand::Rng::with_seed(seed), 0);
        while !done.load(Ordering::Relaxed) {
            let (id, name) = (&ids[random.usize(..ids.len())], ["ann", "bob"][random.usize(..2)]);
            match random.u8(..5) {
                0 => drop(writer.delete("event", id).await.unwrap()),
                1 => drop(writer.insert("event", &event(1, name, writes)).await.unwrap()),
                _ => writer.update("event", id, &json!({"user": name, "n": writes})).await.unwrap(),
            }
            writes += 1;
        }
        writes
    };
    let migrate = async {
        objects.migrate(&indexed("account=Monthly user=Daily")).await.unwrap();
        done.store(true, Ordering::Relaxed);
    };
    let (first, second, ()) = tokio::join!(write(1), write(2), migrate);
    assert!(first > 3 && second > 3);
    let everything = list(&objects, all()).await;
    for name in ["ann", "bob"] {
        let expected: Vec<_> = everything.iter().filter(|it| it["user"] == name).cloned().collect();
        assert_eq!(list(&objects, user(name)).await, expected);
    }
}

async fn writers_that_sleep_through_a_migration_reach_the_new_index(site: Site) {
    let objects = empty(&site, &indexed("account=Monthly")).await;
    let id = objects.insert("event", &event(1, "ann", 0)).await.unwrap();
    let ((insert_tap, inserter), (update_tap, updater)) = (Tap::on(&objects), Tap::on(&objects));
    insert_tap.arm(1, Fault::Hold);
    update_tap.arm(2, Fault::Hold);
    let migrate = async {
        tokio::join!(insert_tap.held.notified(), update_tap.held.notified());
        objects.migrate(&indexed("account=Monthly user=Daily")).await.unwrap();
        assert_eq!(numbers(&objects, user("ann")).await, [0]);
        insert_tap.resume.notify_one();
        update_tap.resume.notify_one();
    };
    let (object, changes) = (event(1, "bob", 1), json!({"user": "bob"}));
    let (inserted, updated, ()) =
        tokio::join!(inserter.insert("event", &object), updater.update("event", &id, &changes), migrate);
    inserted.and(updated).unwrap();
    assert_eq!((numbers(&objects, user("ann")).await, numbers(&objects, user("bob")).await), (vec![], vec![1, 0]));
}

async fn a_cut_off_migration_can_be_run_again(site: Site) {
    let (tap, objects) = Tap::on(&empty(&site, &indexed("")).await);
    insert_at(&objects, (0..50).map(at)).await;
    tap.arm(5, Fault::Cut(1));
    assert_fails(objects.migrate(&indexed("user=Daily")).await, "cut off");
    assert_fails(objects.count(&user("ann")).await, "not ready until `migrate` has finished");
    assert_eq!(objects.migrate(&indexed("user=Daily")).await.unwrap().len(), 1);
    assert_eq!(count(&objects, user("ann")).await, 50);
}
