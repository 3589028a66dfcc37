//! The fault harness: deployments on real servers, with everything live, under faults drawn from a seed.
//!
//! By itself it is a short run that leaves the servers alone. `scripts/faults` makes it a long one
//! or a soak, through the variables `SUMMERHOUSE_FAULTS_*`.

mod checks;
mod instance;
mod lane;
mod link;
mod machine;
mod nemesis;
mod records;
mod rollback;
mod servers;
mod set_pieces;
mod soak;
mod wire;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::future::join_all;
use parking_lot::Mutex;

use self::instance::Role;
use self::lane::{KEYSPACE, Lane, Layout};
use self::records::Script;
use self::servers::Servers;
use crate::support::seed;

const TEST: &str = "faults::nothing_is_lost_or_doubled_and_no_read_is_wrong";

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(format!("SUMMERHOUSE_FAULTS_{name}")).map_or(default, |value| value.parse().unwrap())
}

/// The faults so far, by kind.
struct Tally {
    began: Instant,
    kinds: Mutex<BTreeMap<String, u64>>,
    most: u64,
    longest: Duration,
}

impl Tally {
    fn note(&self, place: &str, kind: &str, detail: &str) {
        eprintln!("{} {place}: {kind}: {detail}", summerhouse::Time::now());
        *self.kinds.lock().entry(kind.into()).or_default() += 1;
    }

    fn total(&self) -> u64 {
        self.kinds.lock().values().sum()
    }

    /// Whether there is time to begin with a kill at every step.
    fn is_long(&self) -> bool {
        self.most >= 1000
    }

    fn is_done(&self) -> bool {
        self.total() >= self.most || self.began.elapsed() >= self.longest
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the servers: run scripts/test"]
async fn nothing_is_lost_or_doubled_and_no_read_is_wrong() {
    Role::play().await;
    let servers = &Servers::find();
    servers.create_keyspace(KEYSPACE).await;
    if let seconds @ 1.. = setting("SOAK", 0) {
        return soak::soak(servers, Duration::from_secs(seconds)).await;
    }
    eprintln!("seed {}", seed());
    let (mut random, count) = (Rng::with_seed(seed()), setting("LANES", 2));
    // A lane mostly waits for a lease to run out, so several go side by side.
    let start = |number: u64| {
        let (on_disk, druid) = (number == 1 && setting("DISK", 0) == 1, number == 0 && servers.druid);
        let (layout, random) = (Layout { script: Script::SLOW, rough: true, on_disk, druid }, random.fork());
        async move {
            let mut lane = Lane::new(format!("lane {number}"), servers, layout, random).await;
            lane.start().await;
            lane
        }
    };
    let lanes = join_all((0..count).map(start)).await;

    let (most, longest) = (setting("COUNT", 40), Duration::from_secs(setting("SECONDS", 25)));
    let tally = &Tally { began: Instant::now(), kinds: Mutex::default(), most, longest };
    let outages = servers.torment(random.fork(), tally);
    tokio::join!(outages, join_all(lanes.iter().map(|lane| nemesis::torment(lane, random.fork(), tally))));
    let took = tally.began.elapsed().as_secs();

    for summary in join_all(lanes.into_iter().map(Lane::finish)).await {
        eprintln!("checked {summary}");
    }
    tally.kinds.lock().iter().for_each(|(kind, count)| eprintln!("{count:6} {kind}"));
    eprintln!("{:6} faults in {took} s", tally.total());
    assert!(tally.total() > 0, "no fault has struck");
}
