//! A long run at half of full speed, without faults, in which nothing may grow.

use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::TryStreamExt;
use scylla::client::session::Session;
use summerhouse::Deployment;

use super::lane::{KEYSPACE, Lane, Layout};
use super::records::{PARTITIONS, Script, plan};
use super::servers::Servers;
use crate::support::finish;
use crate::support::process::memory_kib;

const SAMPLES: u32 = 60;
/// Each figure's name, and by how much it may grow besides a quarter.
const FIGURES: [(&str, f64); 5] =
    [("memory, MiB", 8.0), ("open files", 4.0), ("ledger, KiB", 64.0), ("read, ms", 2.0), ("lag, ms", 500.0)];

fn layout(per_second: u64) -> Layout {
    Layout { script: Script { keys: 1000, per_second, flawed: false }, rough: false, on_disk: false, druid: false }
}

/// How many records a second a run takes from each partition of a backlog.
async fn speed_alone(servers: &Servers) -> u64 {
    let mut backlog = 20_000;
    loop {
        let lane = Lane::new("trial".into(), servers, layout(backlog / 10), Rng::new()).await;
        lane.preload(0..backlog);
        let mut settings = lane.role(None).settings();
        settings.until_end = true;
        let began = Instant::now();
        finish(&Deployment::new(plan(), settings).unwrap()).await.unwrap();
        if began.elapsed() > Duration::from_secs(8) {
            return (backlog as f64 / began.elapsed().as_secs_f64()) as u64;
        }
        backlog *= 3;
    }
}

/// The same, unless the input, the readers and the offline runs leave it less than half of that on this machine.
async fn full_speed(servers: &Servers) -> u64 {
    const TRIAL: Duration = Duration::from_secs(25);
    let alone = speed_alone(servers).await;
    let mut lane = Lane::new("trial".into(), servers, layout(alone / 2), Rng::new()).await;
    lane.start().await;
    let committed = || lane.seen.lock().committed.iter().sum::<u64>() / PARTITIONS as u64;
    lane.rest(TRIAL / 2).await;
    let before = committed();
    lane.rest(TRIAL).await;
    let in_company = (committed() - before) / TRIAL.as_secs();
    eprintln!("{} records a second alone, {} in company", alone * PARTITIONS as u64, in_company * PARTITIONS as u64);
    // A run that keeps up has a lag of a few epochs.
    let keeps_up = committed() + alone > alone / 2 * (TRIAL + TRIAL / 2).as_secs();
    if keeps_up { alone } else { in_company }
}

pub(super) async fn soak(servers: &Servers, length: Duration) {
    let per_second = full_speed(servers).await / 2;
    eprintln!("soaking at {} records a second", per_second * PARTITIONS as u64);
    let session = super::rollback::session().await;
    let mut lane = Lane::new("soak".into(), servers, layout(per_second), Rng::with_seed(crate::support::seed())).await;
    let began = Instant::now();
    lane.start().await;
    let (owner, mut samples) = (lane.seen.lock().owner.unwrap(), Vec::new());
    for _ in 0..SAMPLES {
        let reads = lane.seen.lock().reads.len();
        lane.rest(length / SAMPLES).await;
        let ledger = ledger_bytes(&session, &lane.site.name).await;
        let seen = lane.seen.lock();
        assert_eq!(seen.owner, Some(owner), "the owner has changed");
        let sample = [
            memory_kib(owner, "VmRSS") as f64 / 1024.0,
            std::fs::read_dir(format!("/proc/{owner}/fd")).unwrap().count() as f64,
            ledger as f64 / 1024.0,
            median(seen.reads[reads..].iter().map(|took| took.as_secs_f64() * 1000.0)),
            (began.elapsed().as_secs_f64() - seen.committed[0] as f64 / per_second as f64) * 1000.0,
        ];
        eprintln!("{:5} s: {sample:.1?}", began.elapsed().as_secs());
        samples.push(sample);
    }
    eprintln!("{}", lane.finish().await);
    // The first quarter is for warming up.
    let (quarters, mut grown) = (Vec::from_iter(samples.chunks(samples.len() / 4)), Vec::new());
    for (figure, (name, slack)) in FIGURES.into_iter().enumerate() {
        let [early, late] = [1, 3].map(|quarter| median(quarters[quarter].iter().map(|sample| sample[figure])));
        eprintln!("{name}: {early:.1} in the second quarter, {late:.1} in the last");
        grown.extend((late > early * 1.25 + slack).then_some(name));
    }
    assert!(grown.is_empty(), "these have grown: {grown:?}");
}

/// Infinite if there are no values, as when no read has ended.
fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::INFINITY)
}

async fn ledger_bytes(session: &Session, deployment: &str) -> usize {
    let mut bytes = 0;
    for table in ["registers", "shelves"] {
        let select = format!("SELECT value FROM {KEYSPACE}.{table} WHERE deployment = '{deployment}' ALLOW FILTERING");
        let mut rows = session.query_iter(select, ()).await.unwrap().rows_stream::<(Vec<u8>,)>().unwrap();
        while let Some((value,)) = rows.try_next().await.unwrap() {
            bytes += value.len();
        }
    }
    bytes
}
