//! Random operations, some cut off half way, against a map.

use std::collections::BTreeMap;

use summerhouse::objects::{Event, Order};

use super::tap::{Fault, Tap};
use super::*;
use crate::support::at;

on_both_stores!(random_operations_agree_with_a_model);

const USERS: [&str; 2] = ["ann", "bob"];
/// Objects lie nine days apart, on both sides of 1970.
const SLOTS: std::ops::Range<i64> = -6..6;

fn time_of(slot: i64) -> Time {
    at(slot * 9 * 86_400_000)
}

fn random_fields(random: &mut fastrand::Rng) -> Value {
    let mut fields = event(random.i64(0..2), USERS[random.usize(..2)], random.i64(0..3));
    fields.as_object_mut().unwrap().retain(|_, _| random.u8(..5) > 0);
    fields
}

/// Each slot that has been used: the event that first filled it, its id, and what it holds now.
#[derive(Default)]
struct Model(BTreeMap<i64, (Event, Id, Option<Value>)>);

impl Model {
    async fn check_a_query(&self, objects: &Objects, random: &mut fastrand::Rng, context: &str) {
        let wanted = random_fields(random);
        let wanted: Vec<_> = wanted.as_object().unwrap().iter().filter(|_| random.u8(..3) > 0).collect();
        let slots = if random.bool() { SLOTS } else { random.i64(SLOTS)..random.i64(SLOTS) };
        let order = if random.bool() { Order::Ascending } else { Order::Descending };
        let query = wanted.iter().fold(all(), |query, (field, value)| query.with(field, (*value).clone()));
        let query = query.allow_filtering().during(time_of(slots.start)..time_of(slots.end)).order(order);

        let mut expected = Vec::new();
        for (_, (_, id, fields)) in self.0.iter().filter(|(slot, _)| slots.contains(slot)) {
            if let Some(mut object) = fields.clone().filter(|it| wanted.iter().all(|(name, value)| it[name] == **value))
            {
                object["id"] = json!(id);
                expected.push(object);
            }
        }
        if order == Order::Descending {
            expected.reverse();
        }
        assert_eq!(paged(objects, query.clone(), random.usize(2..9)).await, expected, "{context}: {query:?}");
        assert_eq!(count(objects, query).await, expected.len(), "{context}");
    }
}

fn patched(old: Option<&Value>, patch: &Value) -> Value {
    let mut fields = old.map(|old| old.as_object().unwrap().clone()).unwrap_or_default();
    fields.extend(patch.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    fields.into()
}

async fn play(objects: &Objects, seed: u64) {
    let ((tap, writer), mut model, mut random) = (Tap::on(objects), Model::default(), fastrand::Rng::with_seed(seed));
    let mut cuts = 0;
    for step in 0..200 {
        let (slot, mut fields, context) =
            (random.i64(SLOTS), random_fields(&mut random), format!("seed {seed}, step {step}"));
        match random.u8(..10) {
            0..4 => tap.arm(random.usize(..4), Fault::Cut(random.u64(..))),
            4 => tap.arm(random.usize(..4), Fault::Timeout),
            _ => {}
        }
        if let Some((first, id, old)) = model.0.get_mut(&slot) {
            let (outcome, new) = match random.u8(..8) {
                0 => (writer.delete("event", &*id).await.map(drop), None),
                1 => (writer.store_once("event", std::slice::from_ref(first)).await.map(drop), old.clone()),
                2 => (writer.insert_all([NewObject::of("event", &fields).with_id(&*id)]).await.map(drop), Some(fields)),
                luck => {
                    if luck == 3 {
                        fields["user"] = Value::Null;
                    }
                    (writer.update("event", &*id, &fields).await, Some(patched(old.as_ref(), &fields)))
                }
            };
            let now = get(objects, "event", &*id).await;
            assert!(now == new || (outcome.is_err() && now == *old), "{context}: {old:?} became {now:?}, not {new:?}");
            (*old, cuts) = (now, cuts + usize::from(outcome.is_err()));
        } else {
            let first = [Event { time: time_of(slot), position: random.u128(..), object: fields.clone() }];
            let mut stored = writer.store_once("event", &first).await;
            if stored.is_err() {
                stored = writer.store_once("event", &first).await;
            }
            model.0.insert(slot, (first[0].clone(), stored.unwrap().remove(0), Some(fields)));
        }
        tap.disarm();
        match random.u8(..30) {
            // What was cut off arrives after all.
            0..3 => {
                let stragglers = std::mem::take(&mut *tap.unsent.lock());
                objects.rows().put(&stragglers).await.unwrap();
            }
            3 => drop(objects.verify().await.unwrap()),
            _ => {}
        }
        for _ in 0..2 {
            model.check_a_query(objects, &mut random, &context).await;
        }
    }
    assert!(cuts > 20, "only {cuts} writes were cut off");
    objects.verify().await.unwrap();
    let findings = objects.inspect().await.unwrap();
    assert!(findings.is_clean(), "seed {seed}: {findings:?}");
    assert_eq!(findings.objects as usize, model.0.values().filter(|(.., fields)| fields.is_some()).count());
}

async fn random_operations_agree_with_a_model(site: Site) {
    let objects = empty(&site, &events()).await;
    for seed in 0..if site.is_embedded() { 4 } else { 2 } {
        if seed > 0 {
            objects.truncate("event").await.unwrap();
        }
        play(&objects, seed).await;
    }
}
