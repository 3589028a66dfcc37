//! One large file on several workers.

use std::collections::HashSet;
use std::sync::Arc;
use std::thread::ThreadId;

use parking_lot::Mutex;
use summerhouse::*;

use crate::offline::state;
use crate::support::*;

#[derive(serde::Deserialize)]
struct Visit<'a> {
    page: &'a str,
    at: Time,
}

fn visits(threads: &Arc<Mutex<HashSet<ThreadId>>>) -> Plan {
    let threads = Arc::clone(threads);
    Plan::new(|t| {
        let pages = t.spout("visits", csv(|visit: &Visit| visit.at)).map(move |visit| {
            threads.lock().insert(std::thread::current().id());
            visit.page
        });
        pages.count(t.store("counts", Batcher::minutes(1)));
    })
    .unwrap()
}

/// Now and then time leaps ahead, and thousands of late visits follow, which belong to the leap's batch.
fn rows(random: &mut fastrand::Rng) -> Vec<String> {
    let padding = "x".repeat(100);
    let row = |index: i64| match random.u32(..4000) {
        ..10 => format!("garbage {index}"),
        luck => {
            let leap = if luck == 10 { random.i64(0..300_000) } else { 0 };
            format!("page-{},{},{padding}", random.u32(..50), 1_700_000_000_000 + index * 30 + leap)
        }
    };
    (0..60_000).map(row).collect()
}

#[tokio::test]
async fn one_file_on_several_workers_has_the_batches_and_totals_that_it_has_on_one() {
    let rows = rows(&mut fastrand::Rng::with_seed(seed()));
    let mut outcomes = Vec::new();
    for workers in [1, 3] {
        let (site, threads) = (Site::embedded(), Arc::default());
        site.append("visits.csv", "page,at,padding\n".to_owned() + &lines(&rows));
        let deployment = site.deploy_with(&visits(&threads), |settings| settings.workers = workers.try_into().unwrap());
        finish(&deployment).await.unwrap();
        assert_eq!(std::mem::take(&mut *threads.lock()).len(), workers);
        let (totals, mut steps) =
            (counts(&deployment).await, vec![format!("{:?}", state(&deployment, "counts").await)]);
        // A pair in another batch than its record's would now be lost or doubled.
        for minutes in (3..40).step_by(3) {
            let request = Offline { until: Some(at(1_700_000_000_000 + minutes * 60_000)), ..Offline::default() };
            steps.extend(deployment.offline(&request).await.unwrap().iter().map(|it| format!("{:?}", it.records)));
            assert_eq!(counts(&deployment).await, totals);
        }
        assert!(threads.lock().len() > steps.len() - 1 || workers == 1, "each offline run kept to one worker");
        let letters = Vec::from_iter(dead_letters(&deployment).await.into_iter().map(|it| (it.offset, it.payload)));
        assert_eq!(letters.len(), rows.iter().filter(|row| row.starts_with("garbage")).count());
        outcomes.push((totals, steps, letters));
    }
    assert_eq!(outcomes[0], outcomes[1]);
}
