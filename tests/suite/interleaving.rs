//! A live writer, offline runs, folds and rebuilds, all being killed, under readers that never stop.
//!
//! Each record adds its id to one of a few keys, so a total says exactly which records it holds:
//! a missing one leaves a hole, and a doubled one makes the count differ from the ids.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use summerhouse::*;
use tokio::time::{sleep, timeout};

use crate::support::*;

const KEYS: u64 = 3;
const RECORDS: u64 = 600;

/// The records that a total holds, and how many were added.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Held {
    ids: BTreeSet<u64>,
    count: u64,
}

impl Semigroup for Held {
    fn plus(&mut self, other: Self) -> Result<(), Overflow> {
        self.ids.extend(other.ids);
        self.count.plus(other.count)
    }
}

fn plan() -> Plan {
    Plan::new(|t| {
        let ids = t.spout("lines", json(|id: &u64| id * 300));
        ids.map(|id| (id % KEYS, Held { ids: [id].into(), count: 1 })).sum_by_key(t.store("held", Batcher::seconds(1)));
    })
    .unwrap()
}

/// Checks a total of `key` against how many of its records some earlier read has seen.
fn check(key: u64, held: &Held, at_least: u64) {
    let due: BTreeSet<u64> = (0..held.count).map(|index| index * KEYS + key).collect();
    assert!(held.ids == due, "key {key} misses a record or holds one twice: {held:?}");
    assert!(held.count >= at_least, "key {key} went back from {at_least} records to {}", held.count);
}

async fn read_on(client: Client<u64, Held>, seen: Arc<[AtomicU64; KEYS as usize]>, done: Arc<AtomicBool>) {
    for turn in (0..).take_while(|_| !done.load(SeqCst)) {
        let (key, before) = (turn % KEYS, seen.each_ref().map(|count| count.load(SeqCst)));
        let held = match turn % 7 {
            0 => client
                .scan()
                .try_collect::<Vec<_>>()
                .await
                .unwrap()
                .into_iter()
                .find(|total| total.key == key)
                .map(|it| it.value),
            _ => client.get(&key).await.unwrap(),
        };
        let held = held.unwrap_or_default();
        check(key, &held, before[key as usize]);
        seen[key as usize].fetch_max(held.count, SeqCst);
        sleep(Duration::from_millis(1)).await;
    }
}

/// Offline runs of every kind. Half are killed, and some are paused while others get ahead.
async fn go_offline(site: &Site, mut random: Rng, done: &AtomicBool) -> usize {
    let (deployment, mut published) =
        (site.deploy_with(&plan(), |settings| settings.workers = 1.try_into().unwrap()), 0);
    while !done.load(SeqCst) {
        let method =
            [Method::Recompute, Method::Recompute, Method::Fold, Method::Fold, Method::Rebuild][random.usize(..5)];
        let request = Offline { until: (random.u8(..8) > 0).then(|| at(random.i64(0..400) * 1000)), ..by(method) };
        let mut run = Box::pin(deployment.offline(&request));
        let covered = match timeout(Duration::from_millis(random.u64(1..80)), &mut run).await {
            Ok(covered) => covered,
            Err(_) if method != Method::Rebuild && random.bool() || random.u8(..10) == 0 => continue,
            Err(_) => {
                sleep(Duration::from_millis(random.u64(..300))).await;
                run.await
            }
        };
        published += covered.unwrap().len();
        sleep(Duration::from_millis(random.u64(..20))).await;
    }
    published
}

async fn no_read_misses_a_record_or_holds_one_twice(site: Site) {
    let mut random = Rng::with_seed(seed());
    site.append("part0", "0\n");
    site.run(&plan()).await.unwrap();
    let (done, seen) = (Arc::new(AtomicBool::new(false)), Arc::new([const { AtomicU64::new(0) }; KEYS as usize]));
    let client = Client::open(&site.settings(), "held").await.unwrap();
    let readers: Vec<_> =
        (0..3).map(|_| tokio::spawn(read_on(client.clone(), Arc::clone(&seen), Arc::clone(&done)))).collect();

    let (offline_seeds, writer) = ([(); 3].map(|()| random.fork()), &site);
    let write = async {
        for first in (1..RECORDS).step_by(200) {
            let deployment = writer.deploy_with(&plan(), |settings| {
                (settings.until_end, settings.epoch, settings.keep_batches) = (false, Duration::from_millis(5), 2);
            });
            let feed = async {
                for id in first..RECORDS.min(first + 200) {
                    // A new file is begun only once the last has been read, so that records count in order.
                    let slack = if id % 70 == 0 { 1 } else { 10 };
                    let counted = || seen.iter().map(|count| count.load(SeqCst)).sum::<u64>();
                    eventually("the writer kept up", async || {
                        counted() + slack > id || readers.iter().any(|it| it.is_finished())
                    })
                    .await;
                    writer.append(&format!("part{}", id / 70), format!("{id}\n"));
                    sleep(Duration::from_millis(random.u64(..25))).await;
                }
            };
            // The run is dropped in mid-stride, which is a crash.
            tokio::select! {
                ended = deployment.run(std::future::pending()) => panic!("the writer ended: {ended:?}"),
                () = feed => {}
            }
        }
        done.store(true, SeqCst);
    };
    let ((), published) =
        tokio::join!(write, futures::future::join_all(offline_seeds.map(|random| go_offline(&site, random, &done))));
    futures::future::try_join_all(readers).await.unwrap();
    assert!(published.iter().sum::<usize>() >= 10, "too few runs were published to show anything: {published:?}");

    site.run(&plan()).await.unwrap();
    for key in 0..KEYS {
        check(key, &client.get(&key).await.unwrap().unwrap(), RECORDS / KEYS);
    }
}

on_both_stores!(no_read_misses_a_record_or_holds_one_twice);
