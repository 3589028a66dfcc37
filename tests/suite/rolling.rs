//! Rolling restarts.

use std::time::Duration;

use nix::sys::signal::Signal;
use tokio_util::sync::CancellationToken;

use crate::support::druid::http;
use crate::support::kafka::Topic;
use crate::support::*;

/// As Kubernetes does it: the old process gets SIGTERM once the new one is ready.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the servers: run scripts/test"]
async fn ten_rolling_restarts_under_load_lose_nothing() {
    let (site, topic, seed) = (Site::cassandra().await, Topic::new(3).await, seed());
    let (spout, reader) = (topic.url(), site.deploy_with(&adstats(), |settings| settings.spouts.default = None));
    let rolled = CancellationToken::new();
    let load = std::thread::spawn({
        let (rolled, producer) = (rolled.clone(), topic.producer(&[]));
        move || {
            let (views, mut sent) = (messy_views(&mut fastrand::Rng::with_seed(seed), 300_000), Vec::new());
            for more in views.chunks(30).take_while(|_| !rolled.is_cancelled()) {
                topic.send_with(&producer, more);
                sent.extend_from_slice(more);
                std::thread::sleep(Duration::from_millis(10));
            }
            sent
        }
    });
    let loading = rolled.drop_guard();
    let start = async |workers: usize| {
        let args = ["run", "--spout", &spout, "--listen", "0", "--workers", &workers.to_string()];
        let instance = site.spawn("adstats", &args);
        let probe = format!("{}/readyz", instance.url().await);
        eventually("it was ready", async || http().get(&probe).send().await.unwrap().status().is_success()).await;
        instance
    };
    let records = async || reader.status().await.unwrap().spouts.get("events").map_or(0, |spout| spout.records);

    let mut owner = start(2).await;
    eventually("the first run had read", async || reader.status().await.is_ok() && records().await > 0).await;
    for round in 0..10 {
        let next = start(1 + round % 3).await;
        owner.signal(Signal::SIGTERM);
        assert!(owner.end().await.success(), "round {round}");
        let before = records().await;
        eventually("the new process read on", async || records().await > before).await;
        assert_eq!(reader.status().await.unwrap().owner.unwrap().pid, next.child.id());
        owner = next;
    }
    drop(loading);
    let views = load.join().unwrap();
    eventually("all was read", async || records().await >= views.len() as u64).await;
    owner.signal(Signal::SIGTERM);
    assert!(owner.end().await.success());

    assert_eq!(records().await, views.len() as u64);
    assert!(
        dump(&reader, "views").await == expected(&adstats(), "events", &views, "views"),
        "seed {seed}: the totals differ"
    );
    assert_eq!(dead_letters(&reader).await.len(), views.iter().filter(|view| view.starts_with("garbage")).count());
}
