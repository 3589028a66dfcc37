//! What it costs `adstats` to be deployed as a cluster, or with its metrics scraped.

use std::process::Command;
use std::time::Duration;

use crate::adstats::Ads;
use crate::rig::{Measure, Rig, free_addresses, measure, measure_together, runtime};
use crate::rounds::compare;

const SCRAPE_EVERY: Duration = Duration::from_secs(1);
const KNOCK_EVERY: Duration = Duration::from_millis(20);

pub(crate) fn as_cluster(rig: &Rig) {
    let (ads, store) = (Ads::for_pairs(rig), rig.cassandra());
    let alone = || ads.run_as(&store, |run| measure(run().args(["--workers", "2"]), ads.events).0);
    let cluster = || {
        ads.run_as(&store, |run| {
            let (addresses, secret) = (free_addresses::<2>().join(","), uuid::Uuid::new_v4().to_string());
            let mut processes = ["0", "1"].map(|process| {
                let mut command = run();
                command.args(["--cluster", &addresses, "--process", process, "--workers", "1"]);
                command.env("SUMMERHOUSE_CLUSTER_SECRET", &secret);
                command
            });
            measure_together(&mut processes, ads.events).0
        })
    };
    compare(rig, [("One process of two workers", &alone), ("Two processes of one worker", &cluster)]);
}

pub(crate) fn with_metrics(rig: &Rig) {
    let (ads, store) = (Ads::for_pairs(rig), rig.cassandra());
    let scraped = || ads.run_as(&store, |run| measure_scraped(run(), ads.events));
    compare(rig, [("Without `--listen`", &|| ads.run(&store)), ("Scraped every second", &scraped)]);
}

fn measure_scraped(mut run: Command, events: u64) -> Measure {
    let ([address], http) = (free_addresses(), reqwest::Client::builder().no_proxy().build().unwrap());
    run.args(["--listen", &address]);
    let scrape = async || http.get(format!("http://{address}/metrics")).send().await?.error_for_status()?.text().await;
    let mut scrapes = 0;
    let scraper = async {
        loop {
            // It fails until the run listens.
            let answered = scrape().await.is_ok_and(|page| !page.is_empty());
            scrapes += u64::from(answered);
            tokio::time::sleep(if answered { SCRAPE_EVERY } else { KNOCK_EVERY }).await;
        }
    };
    let run = runtime().block_on(async {
        let timed = tokio::task::spawn_blocking(move || measure(&mut run, events).0);
        tokio::select! { run = timed => run.unwrap(), never = scraper => never }
    });
    // The run may not be listening in its first and last moments.
    let seconds = events as f64 / run.events_per_s;
    assert!(scrapes >= ((seconds - 1.0) as u64).max(1), "only {scrapes} scrapes were answered in {seconds:.1} s");
    run
}
