//! What Rhombus's integration tests ask of it, and what we do with bad input.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use summerhouse::objects::Order::Ascending;

use super::tap::{Tap, stored_rows};
use super::*;
use crate::support::{assert_fails, at, eventually};

on_both_stores!(
    every_type_round_trips_and_can_be_indexed,
    ids_of_every_type_round_trip_in_order,
    updates_move_objects_and_deletes_clear_them,
    ranges_cross_shards_and_page_both_ways,
    filters_find_matches_beyond_the_first_page,
    a_mixed_batch_returns_ids_in_order_and_ttls_expire_selectively,
    verify_removes_a_planted_stale_row,
    a_scan_in_parts_sees_20_000_objects_and_resumes,
    truncating_and_rebuilding_empty_a_keyspace_that_stays_usable,
    a_misfit_names_its_field_and_writes_nothing,
    names_and_values_stay_data,
);

async fn every_type_round_trips_and_can_be_indexed(site: Site) {
    let uuid = "82937881-bcc8-11e2-9e96-0800200c9a66";
    // A type; a value; how it comes back; another spelling of it; a value that is not of the type.
    let cases = [
        ("ascii", json!("plain"), json!("plain"), json!("plain"), json!("é")),
        ("text", json!("é\0\n"), json!("é\0\n"), json!("é\0\n"), json!(1)),
        ("varchar", json!(""), json!(""), json!(""), json!(["a"])),
        ("bigint", json!(i64::MIN.to_string()), json!(i64::MIN), json!(i64::MIN), json!(u64::MAX)),
        ("int", json!(22.0), json!(22), json!("22"), json!(1i64 << 31)),
        ("blob", json!([1, 2, 255]), json!([1, 2, 255]), json!("AQL/"), json!("not base64")),
        ("boolean", json!("true"), json!(true), json!(true), json!(1)),
        ("decimal", json!("0.10"), json!("0.10"), json!(0.1), json!("1,5")),
        ("double", json!("1.25e3"), json!(1250.0), json!(1250), json!("NaN")),
        ("float", json!(0.1f32), json!(0.1), json!("0.1"), json!(1e39)),
        ("timestamp", json!("1969-12-31T23:59:59Z"), json!(-1000), json!("-1000"), json!("yesterday")),
        ("uuid", json!(uuid.to_uppercase()), json!(uuid), json!(uuid), json!("82937881")),
        ("timeuuid", json!(uuid), json!(uuid), json!(uuid), json!(uuid::Uuid::nil().to_string())),
        ("varint", json!(format!("1{:030}", 0)), json!(format!("1{:030}", 0)), json!("1e30"), json!(1.5)),
    ];
    let each = |shape: fn(&str) -> String| cases.iter().map(|case| shape(case.0)).collect::<String>();
    let typed = definition("typed", &each(|of| format!("{of}={of} ")), &each(|of| format!("{of}=Weekly ")));
    let objects = empty(&site, &keyspace(&[typed])).await;
    for (field, given, stored, respelled, wrong) in cases {
        let id = objects.insert("typed", &json!({field: given})).await.unwrap();
        assert_eq!(list(&objects, Query::of("typed").with(field, respelled)).await, [json!({"id": id, field: stored})]);
        assert_fails(objects.insert("typed", &json!({field: wrong})).await, &format!("field `{field}` must be"));
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Typed {
        id: Option<Id>,
        blob: Vec<u8>,
        float: f32,
        timestamp: Time,
        text: Option<String>,
    }
    let written = Typed { id: None, blob: vec![0, 200], float: 23.432123, timestamp: at(-5), text: None };
    let id = objects.insert("typed", &written).await.unwrap();
    assert_eq!(objects.get("typed", &id).await.unwrap(), Some(Typed { id: Some(id.clone()), ..written }));
    assert_fails(objects.get::<String>("typed", id).await, "cannot be read as");
}

async fn ids_of_every_type_round_trip_in_order(site: Site) {
    let uuids = json!([
        "00000003-0000-0030-0040-000000030000",
        "ffffffff-bcc7-11e2-9e96-0800200c9a66",
        "00000000-bcc8-11e2-9e96-0800200c9a66"
    ]);
    let cases = [
        ("varchar", json!(["", "a", "a\0", "é"])),
        ("bigint", json!([i64::MIN, -1, 0, 1_400_000_000_000i64, i64::MAX])),
        ("int", json!([-7, 9, 10])),
        ("timestamp", json!([-1000, 5])),
        ("uuid", uuids),
        ("boolean", json!([false, true])),
        ("blob", json!(["AQL/"])),
        ("double", json!([0.5])),
        ("varint", json!(["120"])),
    ];
    let types: Vec<_> = cases.iter().map(|(of, _)| definition(of, &format!("id={of} n=int"), "n=Monthly")).collect();
    let objects = empty(&site, &keyspace(&types)).await;
    for (kind, ids) in cases {
        let written: Vec<_> = ids.as_array().unwrap().iter().map(|id| json!({"id": id, "n": 1})).collect();
        objects.insert_all(written.iter().map(|object| NewObject::of(kind, object))).await.unwrap();
        for query in [Query::of(kind), Query::of(kind).with("n", 1)] {
            assert_eq!(paged(&objects, query.order(Ascending), 2).await, written);
        }
        assert_eq!(get(&objects, kind, ids[0].clone()).await, Some(json!({"n": 1})));
    }
    assert_eq!(count(&objects, Query::of("bigint").during(day("2014-01-01")..day("2015-01-01"))).await, 1);
    assert_fails(objects.count(&Query::of("varchar").during(at(0)..)).await, "has no times");
    assert_fails(objects.insert("varchar", &json!({"n": 1})).await, "field `id` is missing");
}

async fn updates_move_objects_and_deletes_clear_them(site: Site) {
    let objects = empty(&site, &events()).await;
    let id = objects.insert("event", &event(1, "ann", 0)).await.unwrap();
    let queries = [account(1), account(2), all().with("user", "ann"), account(2).with("user", "ann"), all()];
    let counts = async || futures::future::join_all(queries.iter().map(|it| count(&objects, it.clone()))).await;
    assert_eq!(counts().await, [1, 0, 1, 0, 1]);

    objects.update("event", &id, &json!({"account": 2, "note": "moved"})).await.unwrap();
    assert_eq!(counts().await, [0, 1, 1, 1, 1]);
    assert_eq!(list(&objects, all().with("user", "ann")).await[0]["note"], "moved");

    objects.update("event", &id, &json!({"user": null})).await.unwrap();
    assert_eq!(counts().await, [0, 1, 0, 0, 1]);
    assert_eq!(get(&objects, "event", &id).await, Some(json!({"account": 2, "n": 0, "note": "moved"})));

    assert!(objects.delete("event", &id).await.unwrap());
    assert_eq!((counts().await, get(&objects, "event", &id).await), (vec![0; 5], None));

    objects.update("event", &id, &json!({"account": 1})).await.unwrap();
    assert_eq!(list(&objects, account(1)).await, [json!({"id": id, "account": 1})]);
    assert!(objects.inspect().await.unwrap().is_clean());
}

async fn ranges_cross_shards_and_page_both_ways(site: Site) {
    let objects = empty(&site, &events()).await;
    let ids = insert_at(&objects, (0..200).map(|n| at(1_360_000_000_000 + n * 40_000_000))).await;
    for query in [all(), account(1), all().with("user", "ann"), account(1).with("user", "ann")] {
        let query = || query.clone();
        assert_eq!(count(&objects, query().ids(..=ids[40].clone())).await, 41);
        assert_eq!(count(&objects, query().ids(..ids[40].clone())).await, 40);
        assert_eq!(count(&objects, query().limit(70)).await, 70);
        assert_eq!(numbers(&objects, query().ids(..ids[40].clone()).limit(2)).await, [39, 38]);
        let later = query().ids((Excluded(ids[40].clone()), Unbounded)).order(Ascending);
        assert_eq!(numbers(&objects, later.limit(2)).await, [41, 42]);
        let (from, to) = (ids[100].time().unwrap(), ids[102].time().unwrap());
        assert_eq!(numbers(&objects, query().during(from..=to)).await, [102, 101, 100]);
        assert_eq!(numbers(&objects, query().during(from..to)).await, [101, 100]);
        assert_eq!(count(&objects, query().during(to..from)).await, 0);

        let mut oldest_first = paged(&objects, query().order(Ascending), 50).await;
        assert!(oldest_first.iter().map(|it| it["n"].as_i64().unwrap()).eq(0..200));
        oldest_first.reverse();
        assert_eq!(paged(&objects, query(), 33).await, oldest_first);
    }
    assert_eq!(count(&objects, account(2)).await, 0);
    let cursor = objects.list::<Value>(&account(1).limit(1)).await.unwrap().next;
    assert_fails(objects.count(&account(2).after(cursor)).await, "another query's");
}

async fn filters_find_matches_beyond_the_first_page(site: Site) {
    let objects = empty(&site, &events()).await;
    insert_at(&objects, (0..2500).map(at)).await;
    assert_eq!(numbers(&objects, account(1).with("n", 3).allow_filtering().limit(1)).await, [3]);
    assert_eq!(count(&objects, all().with("n", "7").allow_filtering()).await, 1);
    assert_eq!(count(&objects, account(2).with("n", 3).allow_filtering()).await, 0);
    let refusal = "no index of `event` is on `account:n`; its indexes are `account`, `user`, `account:user`";
    assert_fails(objects.count(&account(1).with("n", 3)).await, refusal);
}

async fn a_mixed_batch_returns_ids_in_order_and_ttls_expire_selectively(site: Site) {
    let objects = empty(&site, &events()).await;
    let batch = [
        NewObject::of("event", &event(1, "ann", 0)).expiring_after(Duration::from_secs(3)),
        NewObject::of("named", &json!({"user": "early"})).with_id("x"),
        NewObject::of("event", &event(1, "bob", 1)),
        NewObject::of("named", &json!({"id": "x", "user": "late"})),
        NewObject::of("event", &json!({"account": 1, "n": 2, "_ttl": 3})),
    ];
    let ids = objects.insert_all(batch).await.unwrap();
    assert_eq!(numbers(&objects, account(1)).await, [2, 1, 0]);
    assert_eq!(get(&objects, "event", &ids[2]).await, Some(event(1, "bob", 1)));
    assert_eq!(list(&objects, Query::of("named")).await, [json!({"id": ids[1], "user": "late"})]);

    eventually("two had expired", async || numbers(&objects, account(1)).await == [1]).await;
    assert_eq!((get(&objects, "event", &ids[0]).await, count(&objects, all()).await), (None, 1));
    objects.insert("event", &json!({"id": ids[0], "account": 1, "n": 9})).await.unwrap();
    assert_eq!(numbers(&objects, account(1)).await, [1, 9]);
}

async fn verify_removes_a_planted_stale_row(site: Site) {
    let (tap, objects) = Tap::on(&empty(&site, &events()).await);
    let id = objects.insert("event", &json!({"account": 1, "n": 0})).await.unwrap();
    let mut planted = tap.written.lock().pop().unwrap();
    objects.update("event", id, &json!({"account": 2})).await.unwrap();
    planted.stamp = tap.written.lock().last().unwrap().stamp + 1;
    objects.rows().put(&[planted]).await.unwrap();
    assert_eq!(count(&objects, account(1)).await, 1);

    assert_eq!(objects.inspect().await.unwrap().stale, 1);
    let findings = objects.verify().await.unwrap();
    assert_eq!((findings.objects, findings.stale, findings.missing), (1, 1, 0));
    assert_eq!((count(&objects, account(1)).await, count(&objects, account(2)).await), (0, 1));
    assert!(objects.verify().await.unwrap().is_clean());
}

async fn a_scan_in_parts_sees_20_000_objects_and_resumes(site: Site) {
    let objects = empty(&site, &keyspace(&[definition("event", EVENT_FIELDS, "")])).await;
    insert_at(&objects, (0..20_000).map(|n| at(n * 20_000))).await;
    let scan = |part| {
        let objects = objects.clone();
        tokio::spawn(async move { paged(&objects, all().part(part, 3), 1500).await })
    };
    let parts = futures::future::try_join_all([0, 1, 2].map(scan)).await.unwrap();
    assert!(parts.iter().all(|part| part.len() > 1500));
    let seen: BTreeSet<_> = parts.iter().flatten().map(|object| object["n"].as_i64()).collect();
    assert_eq!((parts.iter().flatten().count(), seen.len()), (20_000, 20_000));
    assert_fails(objects.count(&all().part(3, 3)).await, "no part 3 of 3");
}

async fn truncating_and_rebuilding_empty_a_keyspace_that_stays_usable(site: Site) {
    let objects = empty(&site, &events()).await;
    let (_, other) = Tap::on(&objects);
    other.insert("event", &event(1, "ann", 0)).await.unwrap();
    other.insert("named", &json!({"id": "kept"})).await.unwrap();
    objects.truncate("event").await.unwrap();
    assert_eq!((count(&other, account(1)).await, count(&other, Query::of("named")).await), (0, 1));
    other.insert("event", &event(1, "ann", 1)).await.unwrap();
    assert_eq!(numbers(&objects, account(1)).await, [1]);

    objects.rebuild(&events()).await.unwrap();
    assert_eq!((count(&other, all()).await, stored_rows(&objects).await), (0, 0));
}

async fn a_misfit_names_its_field_and_writes_nothing(site: Site) {
    let mut strict = definition("event", EVENT_FIELDS, EVENT_INDEXES);
    strict["allowNullPrimaryKeyInserts"] = false.into();
    let keyspace = keyspace(&[strict]);
    let objects = empty(&site, &keyspace).await;
    for (misfit, problem) in [
        (json!({"account": 1}), "field `user` is missing"),
        (json!({"account": 1, "user": null}), "field `user` is missing"),
        (json!({"account": "one", "user": "a"}), "field `account` must be a whole number of 32 bits, not \"one\""),
        (json!({"account": 1, "user": "a", "nota": ""}), "no field `nota`; its fields are `account`, `user`"),
        (json!({"account": 1, "user": "a", "id": 4}), "field `id`"),
        (json!({"account": 1, "user": "a", "_ttl": -1}), "field `_ttl` must be"),
        (json!({"account": 1, "user": "a", "note": "x".repeat(1 << 20)}), "field `note` takes the object over"),
        (json!([1]), "expected an object"),
    ] {
        let batch = [NewObject::of("event", &event(1, "a", 0)), NewObject::of("event", &misfit)];
        assert_fails(objects.insert_all(batch).await, problem);
        assert_fails(objects.update("event", "82937881-bcc8-11e2-9e96-0800200c9a66", &misfit).await, problem);
        assert_fails(keyspace.check_event("event", at(0), &misfit), problem);
    }
    assert_fails(keyspace.check_event("event", day("1500-01-01"), &event(1, "a", 0)), "cannot hold the time");
    assert_fails(objects.insert("evnt", &json!({})).await, "no type `evnt`; the types are `event`");
    assert_eq!(stored_rows(&objects).await, 0);

    let id = objects.insert("event", &event(1, "a", 0)).await.unwrap();
    assert_fails(objects.update("event", id, &json!({"user": null})).await, "field `user` is missing");
}

async fn names_and_values_stay_data(site: Site) {
    let (kind, odd) = ("select\";--", "';DROP/**/TABLE/**/objects;--$.");
    let fields = format!("from=text From=text batch=text {odd}=text");
    let objects = empty(&site, &keyspace(&[definition(kind, &fields, &format!("from:From=None {odd}=Hourly"))])).await;
    let long = format!("{odd}{}", "?".repeat(70_000));
    let object = json!({"from": "a:b", "From": "c", "batch": odd, odd: long});
    let id = objects.insert(kind, &object).await.unwrap();
    assert_eq!(get(&objects, kind, id).await, Some(object));
    assert_eq!(count(&objects, Query::of(kind).with(odd, long)).await, 1);
    assert_eq!(count(&objects, Query::of(kind).with("From", "c").with("from", "a:b")).await, 1);
    assert_eq!(count(&objects, Query::of(kind).with("From", "c:a").with("from", "b")).await, 0);
}
