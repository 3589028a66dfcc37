//! Writers that overlap.

use super::tap::{Fault, Tap};
use super::*;

on_both_stores!(a_writer_held_at_any_step_leaves_nothing_stale, racing_updates_lose_no_field_and_show_no_stale_row);

/// Checks that the indexes on `account` show the one object as it is.
async fn assert_indexes_agree(objects: &Objects, id: &Id) {
    let object: Option<Value> = objects.get("event", id).await.unwrap();
    for number in 0..5 {
        let expected: Vec<_> = object.iter().filter(|it| it["account"] == number).cloned().collect();
        assert_eq!(list(objects, account(number).ids(id.clone()..=id.clone())).await, expected, "account {number}");
    }
}

async fn a_writer_held_at_any_step_leaves_nothing_stale(site: Site) {
    let objects = empty(&site, &events()).await;
    for (good_writes, rival) in (0..4).flat_map(|step| ["update", "delete", "verify"].map(|rival| (step, rival))) {
        let id = objects.insert("event", &event(1, "ann", 0)).await.unwrap();
        let ((tap, held), changes) = (Tap::on(&objects), json!({"account": 2, "note": "held"}));
        tap.arm(good_writes, Fault::Hold);
        let overtake = async {
            tap.held.notified().await;
            assert_indexes_agree(&objects, &id).await;
            match rival {
                "update" => objects.update("event", &id, &json!({"account": 3, "n": 7})).await.unwrap(),
                "delete" => assert!(objects.delete("event", &id).await.unwrap()),
                _ => drop(objects.verify().await.unwrap()),
            }
            assert_indexes_agree(&objects, &id).await;
            tap.resume.notify_one();
        };
        tokio::join!(held.update("event", &id, &changes), overtake).0.unwrap();
        assert_indexes_agree(&objects, &id).await;

        // The fourth write comes after the swap, so only then is the rival the later of the two.
        let expected = match (rival, good_writes == 3) {
            ("update", later) => {
                Some(json!({"account": if later { 3 } else { 2 }, "user": "ann", "n": 7, "note": "held"}))
            }
            ("delete", true) => None,
            ("delete", false) => Some(changes),
            _ => Some(json!({"account": 2, "user": "ann", "n": 0, "note": "held"})),
        };
        assert_eq!(get(&objects, "event", &id).await, expected, "{rival} after {good_writes} writes");
    }
}

async fn racing_updates_lose_no_field_and_show_no_stale_row(site: Site) {
    let objects =
        empty(&site, &keyspace(&[definition("event", "account=int a=int b=int c=int", "account=Daily")])).await;
    let id = objects.insert("event", &json!({"account": 0})).await.unwrap();
    let writer = |(number, field): (i64, &'static str)| {
        let (objects, id) = (Tap::on(&objects).1, id.clone());
        tokio::spawn(async move {
            for round in 1..=15 {
                objects.update("event", &id, &json!({"account": number, field: round})).await.unwrap();
                // What this writer has been told is written, no index shows as it was before.
                for number in 0..4 {
                    assert!(list(&objects, account(number)).await.iter().all(|it| it[field] == round));
                }
            }
        })
    };
    futures::future::try_join_all([(1, "a"), (2, "b"), (3, "c")].map(writer)).await.unwrap();
    assert_indexes_agree(&objects, &id).await;
    let object = get(&objects, "event", &id).await.unwrap();
    assert_eq!([&object["a"], &object["b"], &object["c"]], [15; 3]);
}
