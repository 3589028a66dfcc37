//! How long after it is produced an event can be read from Cassandra, at 100,000 events/s.

use std::process::Command;
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::producer::{FutureProducer, FutureRecord};
use summerhouse::{Batcher, Deployment, Plan, Settings, Time, Tumbling, text};

use crate::rig::{Background, Rig, fresh_name, generator, output, quantile};

const WARM_UP: Duration = Duration::from_secs(10);
const PROBES: u32 = 600;
/// Probes go out on a fixed schedule, so a stall delays all those that fall into it.
const PROBE_EVERY: Duration = Duration::from_millis(37);
const LOOK_EVERY: Duration = Duration::from_millis(10);

pub(crate) fn to_cassandra(rig: &Rig) {
    for partitions in ["4", "1"] {
        measure(rig, partitions);
    }
}

fn measure(rig: &Rig, partitions: &str) {
    let name = fresh_name();
    let (topic, store) = (rig.kafka(&name), rig.cassandra());
    output(generator().args(["--to", &topic, "--events", "0", "--partitions", partitions]));
    let _load = Background::start(generator().args(["--to", &topic, "--rate", "100000"]));
    let places = ["--deployment", &name, "--spout", &topic, "--store", &store];
    let _job = Background::start(Command::new(env!("CARGO_BIN_EXE_adstats")).arg("run").args(places));
    std::thread::sleep(WARM_UP);

    let reader = Plan::new(|t| {
        let views = t.spout("events", text()).map(|ad| (ad, 1u64));
        views.window(Tumbling::seconds(10)).sum_by_key(t.store("views", Batcher::minutes(1)));
    });
    let mut settings = Settings::new(&name);
    settings.stores.bind(&store).unwrap();
    let reader = Deployment::new(reader.unwrap(), settings).unwrap();
    let producer: FutureProducer = ClientConfig::new().set("bootstrap.servers", rig.broker()).create().unwrap();

    let probe = async |number: u32| {
        tokio::time::sleep(PROBE_EVERY * number).await;
        let (ad, sent) = (format!("probe-{number}"), Instant::now());
        let event = format!(r#"{{"ad_id":"{ad}","event_type":"view","event_time":{}}}"#, Time::now().millis());
        producer.send(FutureRecord::<(), _>::to(&name).payload(&event), None).await.unwrap();
        while reader.get("views", &ad, ..).await.unwrap().is_empty() {
            assert!(sent.elapsed() < Duration::from_secs(30), "{ad} never arrived");
            tokio::time::sleep(LOOK_EVERY).await;
        }
        sent.elapsed().as_secs_f64() * 1000.0
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (millis, rate) = runtime.block_on(async {
        let records = async || reader.status().await.unwrap().spouts["events"].records;
        let (before, began) = (records().await, Instant::now());
        let millis = futures::future::join_all((0..PROBES).map(probe)).await;
        (millis, (records().await - before) as f64 / began.elapsed().as_secs_f64())
    });
    let [p50, p99, most] = [0.5, 0.99, 1.0].map(|share| quantile(millis.iter().copied(), share));
    println!(
        "At {rate:.0} events/s in {partitions} partitions, {PROBES} probes were readable after {p50:.0} ms at p50, {p99:.0} ms at p99, and {most:.0} ms at most."
    );
}
