//! The Kafka beam beside a bare transactional producer, and how soon a row can be queried in Druid.

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, FutureProducer, FutureRecord, Producer};
use serde_json::{Value, json};
use summerhouse::beam::{Message, Messages, Receipt};
use summerhouse::{Deployment, Plan, Settings, Time, connectors, text};

use crate::rig::{Background, Rig, fresh_name, generator, output, quantile, runtime};

const BATCH: usize = 50_000;
const BATCHES: usize = 60;
const PATIENCE: Duration = Duration::from_secs(30);

fn new_topic(rig: &Rig) -> String {
    let topic = fresh_name();
    output(generator().args(["--to", &rig.kafka(&topic), "--events", "0"]));
    topic
}

/// Million messages a second, once the topic is seen to hold them all.
fn rate(rig: &Rig, topic: &str, took: Duration) -> f64 {
    std::thread::sleep(Duration::from_millis(200));
    let offsets = rig.offsets(topic).unwrap() as usize;
    // Transaction markers take offsets too.
    assert!((BATCH * BATCHES..BATCH * BATCHES + 5000).contains(&offsets), "{topic} has {offsets} offsets");
    (BATCH * BATCHES) as f64 / took.as_secs_f64() / 1e6
}

fn bare_producer(rig: &Rig, events: &[&str]) -> f64 {
    let (topic, mut config) = (new_topic(rig), ClientConfig::new());
    config.set("bootstrap.servers", rig.broker()).set("transactional.id", &topic).set("compression.type", "lz4");
    let producer: BaseProducer = config.set("linger.ms", "2").set("retry.backoff.ms", "20").create().unwrap();
    producer.client().fetch_metadata(Some(&topic), PATIENCE).unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    let began = Instant::now();
    for _ in 0..BATCHES {
        producer.begin_transaction().unwrap();
        events.iter().for_each(|event| producer.send(BaseRecord::<(), str>::to(&topic).payload(event)).unwrap());
        // The crate's own flush would idle for 100 ms.
        while producer.in_flight_count() > 0 {
            producer.poll(Duration::from_millis(1));
        }
        producer.commit_transaction(PATIENCE).unwrap();
    }
    rate(rig, &topic, began.elapsed())
}

async fn beam_alone(rig: &Rig, events: &[&str]) -> f64 {
    let topic = new_topic(rig);
    let mut beam = connectors::open_beam("out", &rig.kafka(&topic).parse().unwrap(), &Settings::new("bench")).unwrap();
    beam.open().await.unwrap();
    let began = Instant::now();
    for epoch in 1..=BATCHES as u64 {
        let mut batch = Messages::default();
        events.iter().for_each(|event| batch.push(&Message { payload: event.as_bytes(), ..Message::default() }));
        beam.write(Arc::new([batch]), Receipt { writer: 1, epoch }).await.unwrap();
    }
    rate(rig, &topic, began.elapsed())
}

/// A whole run, from start to end: it also reads the events, and commits them to the ledger first.
async fn topology(rig: &Rig, source: &str) -> f64 {
    let plan = Plan::new(|t| t.spout("lines", text()).write(t.beam("out").payload(|line: &&str| *line)));
    let (topic, mut settings) = (new_topic(rig), Settings::new(&fresh_name()));
    settings.spouts.bind(source).unwrap();
    settings.stores.bind(rig.embedded()).unwrap();
    settings.beams.bind(&rig.kafka(&topic)).unwrap();
    settings.until_end = true;
    let began = Instant::now();
    Deployment::new(plan.unwrap(), settings).unwrap().run(std::future::pending()).await.unwrap();
    rate(rig, &topic, began.elapsed())
}

pub(crate) fn kafka(rig: &Rig) {
    let (events, runtime) = (output(generator().args(["--events", &BATCH.to_string()])), runtime());
    let (events, source): (Vec<&str>, _) =
        (events.lines().collect(), rig.kafka(&rig.ads(1000, (BATCH * BATCHES) as u64)));
    let round = |_| {
        [
            bare_producer(rig, &events),
            runtime.block_on(beam_alone(rig, &events)),
            runtime.block_on(topology(rig, &source)),
        ]
    };
    let rounds: Vec<_> = (0..=rig.rounds).map(round).collect();
    let median = |side: usize| quantile(rounds[1..].iter().map(|round| round[side]), 0.5);
    println!("| | Million messages/s | Of the bare producer |\n|---|---|---|");
    for (side, name) in
        ["Bare transactional producer", "The Kafka beam", "A topology from Kafka to the beam"].iter().enumerate()
    {
        println!("| {name} | {:.2} | {:.0}% |", median(side), 100.0 * median(side) / median(0));
    }
}

/// `wikipedia` under a steady load of edits, each probe being an edit with a channel of its own.
pub(crate) fn druid(rig: &Rig) {
    const EDITS_PER_S: u32 = 10_000;
    const PROBES: u32 = 200;
    rig.servers("start", &["druid"]);
    let (name, host) = (new_topic(rig), &rig.host);
    let beam = format!("druid://{host}:8081/{name}?kafka={}", rig.broker());
    let places = ["--deployment", &name, "--spout", &rig.kafka(&name), "--store", rig.embedded(), "--beam", &beam];
    let job = Background::start(Command::new(env!("CARGO_BIN_EXE_wikipedia")).arg("run").args(places));
    let producer: FutureProducer = ClientConfig::new().set("bootstrap.servers", rig.broker()).create().unwrap();
    let edit = |channel: &str| {
        let edit =
            json!({"timestamp": Time::now().millis(), "channel": channel, "page": "p", "added": 1, "deleted": 0})
                .to_string();
        producer
            .send_result(FutureRecord::<(), _>::to(&name).payload(&edit))
            .map(drop)
            .map_err(|(error, _)| error)
            .unwrap();
    };
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let is_there = async |channel: &str| {
        let filter = json!({"type": "selector", "dimension": "channel", "value": channel});
        let query = json!({"queryType": "scan", "dataSource": name, "intervals": ["2000/3000"], "filter": filter, "columns": ["channel"], "limit": 1});
        let answer: Value =
            http.post(format!("http://{host}:8082/druid/v2")).json(&query).send().await.unwrap().json().await.unwrap();
        answer[0]["events"][0].is_object()
    };
    let probe = async |number: u32| {
        tokio::time::sleep(Duration::from_millis(173) * number).await;
        let (channel, sent) = (format!("probe-{}", fastrand::u64(..)), Instant::now());
        edit(&channel);
        while !is_there(&channel).await {
            assert!(sent.elapsed() < 4 * PATIENCE, "a probe never arrived");
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        sent.elapsed().as_secs_f64() * 1000.0
    };
    let load = async {
        let mut ticks = tokio::time::interval(Duration::from_millis(10));
        loop {
            ticks.tick().await;
            (0..EDITS_PER_S / 100).for_each(|_| edit(&format!("channel-{}", fastrand::u8(..50))));
        }
    };
    let probes = async {
        // The first waits for Druid to start a task, and the next few warm it up.
        probe(0).await;
        futures::future::join_all((0..40).map(probe)).await;
        futures::future::join_all((0..PROBES).map(probe)).await
    };
    let millis = runtime().block_on(async {
        let millis = tokio::select! { millis = probes => millis, never = load => never };
        http.post(format!("http://{host}:8081/druid/indexer/v1/supervisor/{name}/terminate")).send().await.unwrap();
        millis
    });
    let [p50, p99, most] = [0.5, 0.99, 1.0].map(|share| quantile(millis.iter().copied(), share));
    println!(
        "At {EDITS_PER_S} edits/s, {PROBES} probes could be queried after {p50:.0} ms at p50, {p99:.0} ms at p99, and {most:.0} ms at most."
    );
    // Its summary says how many rows the rollup saved.
    job.interrupt();
    rig.servers("wipe", &["druid"]);
}
