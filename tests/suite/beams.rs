//! The Kafka and file beams.

use std::path::Path;
use std::time::Duration;

use rdkafka::Message;
use rdkafka::message::Headers;
use summerhouse::beam::conformance;
use summerhouse::*;

use crate::support::kafka::Topic;
use crate::support::*;

pub(crate) fn lines_in(folder: &Path) -> Vec<String> {
    let files = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        files.filter(|path| !path.file_name().unwrap().to_str().unwrap().starts_with('.')).collect();
    files.sort();
    files
        .iter()
        .flat_map(|file| {
            std::fs::read_to_string(file).unwrap_or_default().lines().map(String::from).collect::<Vec<_>>()
        })
        .collect()
}

fn words_to_beam(optional: bool) -> Plan {
    Plan::new(|t| {
        let words = t.spout("lines", text()).flat_map(str::split_whitespace);
        let beam = t.beam("out").key(|word: &&str| *word).header("size", |word| word.len().to_string());
        words.clone().write(if optional { beam.optional() } else { beam });
        let words = words.try_map(|word| if word == "fail" { Err("it says fail") } else { Ok((word, 1u64)) });
        words.sum_by_key(t.store("counts", Batcher::hours(1)));
    })
    .unwrap()
}

pub(crate) fn beaming(site: &Site, plan: &Plan, url: &str) -> Deployment {
    site.deploy_with(plan, |settings| _ = settings.beams.bind(url).unwrap())
}

#[tokio::test]
async fn the_file_beam_conforms() {
    let site = Site::embedded();
    let open = || connectors::open_beam("out", &Place::Path(site.path("out")), &site.settings());
    conformance::check(open, async || lines_in(&site.path("out")).into_iter().map(Into::into).collect()).await;
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn the_kafka_beam_conforms() {
    let (site, topic) = (Site::embedded(), Topic::new(2).await);
    conformance::check(
        || connectors::open_beam("out", &topic.url().parse()?, &site.settings()),
        async || topic.payloads(),
    )
    .await;
}

#[tokio::test]
async fn a_torn_write_is_mended_and_a_failed_record_writes_nothing() {
    let site = Site::embedded();
    let out = site.path("out");
    site.append("in", format!("a b\nc fail\n{}\n", "x".repeat(20_000).repeat(50)));
    let deployment = site.deploy_with(&words_to_beam(false), |it| {
        (it.beams.default, it.until_end) = (Some(Place::Path(out.clone())), false)
    });
    tokio::select! {
        ended = deployment.run(std::future::pending()) => panic!("{ended:?}"),
        () = eventually("the words were written", async || lines_in(&out).len() == 2) => {}
    }
    let part = glob::glob(&format!("{}/*.part", out.display())).unwrap().next().unwrap().unwrap();
    std::fs::write(
        &part,
        std::fs::read_to_string(&part).unwrap() + "\"a line that was torn and is longer than what follows",
    )
    .unwrap();
    site.append("in", "d\n");
    finish(&beaming(&site, &words_to_beam(false), out.to_str().unwrap())).await.unwrap();
    assert_eq!(lines_in(&out), [r#""a""#, r#""b""#, r#""d""#]);
    assert!(part.with_extension("jsonl").exists());
    assert_says(&dead_letters(&deployment).await[1].reason, "beam `out`: a message of 2000");
}

#[tokio::test]
async fn a_beam_must_stay_bound_to_its_place() {
    let (site, other) = (Site::embedded(), Site::embedded());
    let [first, second] = ["first", "second"].map(|name| site.path(name).to_str().unwrap().to_owned());
    site.append("in", "early\n");
    assert_fails(site.run(&words_to_beam(false)).await, "beam `out` is not bound");
    site.run(&words_to_beam(true)).await.unwrap();
    site.append("in", "late\n");
    finish(&beaming(&site, &words_to_beam(true), &first)).await.unwrap();
    assert_eq!(lines_in(first.as_ref()), [r#""late""#]);
    assert_fails(site.run(&words_to_beam(true)).await, "has been written to");
    assert_fails(finish(&beaming(&site, &words_to_beam(true), &second)).await, "bound to another place");
    let impostor = Site { name: site.name.clone(), ..other };
    assert_fails(finish(&beaming(&impostor, &words_to_beam(true), &first)).await, "another ledger");

    let rebuilt = beaming(&site, &words_to_beam(true), &first);
    rebuilt.offline(&by(Method::Rebuild)).await.unwrap();
    assert_eq!((counts(&rebuilt).await, lines_in(first.as_ref()).len()), ("early=1 late=1".into(), 1));
}

#[tokio::test]
async fn deltas_add_up_to_the_totals() {
    let plan = Plan::new(|t| {
        let words = t.spout("lines", text()).flat_map(str::split_whitespace).map(|word| (word, 1u64));
        words.sum_by_key(t.store("counts", Batcher::hours(1))).deltas().write(t.beam("changes"));
    });
    let site = Site::embedded();
    let deployment = beaming(&site, &plan.unwrap(), site.path("out").to_str().unwrap());
    for text in ["a a a", "a b"] {
        site.append("in", lines([text]));
        finish(&deployment).await.unwrap();
    }
    let mut deltas = lines_in(&site.path("out"));
    deltas.sort();
    assert_eq!(deltas, [r#"{"key":"a","value":1}"#, r#"{"key":"a","value":3}"#, r#"{"key":"b","value":1}"#]);
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn keys_choose_the_partitions_that_java_would() {
    let (site, topic) = (Site::embedded(), Topic::new(7).await);
    site.append("in", "21 foobar a-little-bit-long-string abc\n");
    finish(&beaming(&site, &words_to_beam(false), &topic.url())).await.unwrap();
    // The hashes that Java's `Utils.murmur2` gives.
    let hashes = [
        ("21", -973_932_308),
        ("foobar", -790_332_482),
        ("a-little-bit-long-string", -985_981_536),
        ("abc", 479_470_107),
    ];
    let records = topic.read_all();
    for (key, hash) in hashes {
        let record = records.iter().find(|record| record.key() == Some(key.as_bytes())).unwrap();
        assert_eq!(record.partition(), (hash & i32::MAX) % 7, "{key}");
        let header = record.headers().unwrap().get(0);
        assert_eq!((header.key, header.value), ("size", Some(key.len().to_string().as_bytes())));
    }
}

/// `wikipedia` writes its rows to any beam. Each edit here has its own channel, so none roll up.
async fn kill_while_beaming(site: &Site, beam: &str, mut written: impl FnMut() -> usize) -> usize {
    let mut random = fastrand::Rng::with_seed(seed());
    let edit = |id| format!(r#"{{"timestamp":0,"channel":"c{id}","page":"p","added":1,"deleted":0}}"#);
    let (rounds, mut sleeper) = (6, None::<process::Running>);
    for round in 0..rounds {
        site.append("in", lines((round * 6000..(round + 1) * 6000).map(edit)));
        let (before, workers) = (written(), random.u8(1..4).to_string());
        let instance = site
            .spawn("wikipedia", &["run", "--spout", "input", "--beam", beam, "--epoch", "1ms", "--workers", &workers]);
        eventually("it wrote", async || written() > before || instance.log().contains("write lock")).await;
        sleeper.iter().for_each(|old| old.signal(nix::sys::signal::Signal::SIGCONT));
        tokio::time::sleep(Duration::from_millis(random.u64(..60))).await;
        instance.signal(nix::sys::signal::Signal::SIGSTOP);
        sleeper = (round == 2).then_some(instance);
    }
    site.call("wikipedia", &["run", "--until-end", "--spout", "input", "--beam", beam]).ok();
    rounds * 6000
}

#[tokio::test]
async fn kills_leave_each_line_in_the_files_once() {
    let site = Site::embedded();
    let count = kill_while_beaming(&site, "out", || lines_in(&site.path("out")).len()).await;
    let rows: Vec<serde_json::Value> =
        lines_in(&site.path("out")).iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    let channels: std::collections::HashSet<_> = rows.iter().map(|row| row["channel"].as_str().unwrap()).collect();
    assert_eq!((rows.len(), channels.len()), (count, count));
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn one_topology_feeds_another_exactly_once_through_kills() {
    let (site, downstream, topic) = (Site::embedded(), Site::embedded(), Topic::new(3).await);
    let client: rdkafka::consumer::BaseConsumer =
        topic.config().set("isolation.level", "read_uncommitted").create().unwrap();
    let end = |partition| {
        rdkafka::consumer::Consumer::fetch_watermarks(&client, &topic.name, partition, kafka::PATIENCE).unwrap().1
            as usize
    };
    let count = kill_while_beaming(&site, &topic.url(), || (0..3).map(end).sum()).await;
    let reader = downstream.deploy_with(&wordcount(), |settings| _ = settings.spouts.bind(&topic.url()));
    eventually("all was read", async || finish(&reader).await.is_ok() && dump(&reader, "counts").await.len() == count)
        .await;
    assert!(dump(&reader, "counts").await.iter().all(|row| row.value == "1"));
}
