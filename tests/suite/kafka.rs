//! The Kafka spout, on the real broker.

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};
use summerhouse::*;

use crate::support::kafka::{PATIENCE, Topic};
use crate::support::*;

fn deploy(site: &Site, plan: &Plan, url: &str, change: impl FnOnce(&mut Settings)) -> Deployment {
    site.deploy_with(plan, |settings| {
        settings.spouts.bind(url).unwrap();
        change(settings);
    })
}

async fn count(site: &Site, url: &str) -> Result<String> {
    let deployment = deploy(site, &wordcount(), url, |_| {});
    finish(&deployment).await?;
    Ok(counts(&deployment).await)
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn several_topics_and_every_codec_are_read() {
    let (site, first, second) = (Site::embedded(), Topic::new(3).await, Topic::new(1).await);
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        first.send_with(&first.producer(&[("compression.type", codec), ("linger.ms", "100")]), [codec; 300]);
    }
    second.send(["plain"]);
    let both = format!("{},{}", first.url(), second.name);
    assert_eq!(count(&site, &both).await.unwrap(), "gzip=300 lz4=300 plain=1 snappy=300 zstd=300");
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn only_committed_records_count_and_gaps_are_passed() {
    let (site, topic) = (Site::embedded(), Topic::new(1).await);
    let producer = topic.producer(&[("transactional.id", &topic.name)]);
    producer.init_transactions(PATIENCE).unwrap();
    let begin = |word| {
        producer.begin_transaction().unwrap();
        topic.send_with(&producer, [word]);
    };
    begin("kept");
    producer.commit_transaction(PATIENCE).unwrap();
    begin("aborted");
    producer.abort_transaction(PATIENCE).unwrap();
    begin("open");
    assert_eq!(count(&site, &topic.url()).await.unwrap(), "kept=1");
    producer.commit_transaction(PATIENCE).unwrap();
    eventually("the commit was read", async || count(&site, &topic.url()).await.unwrap() == "kept=1 open=1").await;
    assert_eq!(
        site.deploy_with(&wordcount(), |it| it.spouts.default = None).status().await.unwrap().spouts["lines"]
            .partitions[0]
            .offset,
        6
    );
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn offsets_are_mirrored_but_never_taken_from_the_group() {
    let (site, topic) = (Site::embedded(), Topic::new(1).await);
    topic.send(["a"; 3]);
    let url = format!("{}?group.id={}", topic.url(), topic.name);
    let watcher: BaseConsumer = topic.config().set("group.id", &topic.name).create().unwrap();
    let mirrored = || {
        let mut list = TopicPartitionList::new();
        list.add_partition(&topic.name, 0);
        watcher.committed_offsets(list, PATIENCE).ok().map(|list| list.elements()[0].offset())
    };
    let deployment = deploy(&site, &wordcount(), &url, |settings| settings.until_end = false);
    during(&deployment, eventually("the group showed the offset", async || mirrored() == Some(Offset::Offset(3))))
        .await;
    topic.send(["a"]);
    assert_eq!(count(&site.another(), &url).await.unwrap(), "a=4");
    assert_eq!(mirrored(), Some(Offset::Offset(4)));
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn record_timestamps_time_events_and_choose_the_start() {
    let plan = Plan::new(|t| {
        t.spout("lines", text())
            .map(|_| ((), 1u64))
            .window(Tumbling::seconds(1))
            .sum_by_key(t.store("counts", Batcher::hours(1)));
    });
    let (plan, topic, base) = (plan.unwrap(), Topic::new(2).await, Time::now().millis() / 1000 * 1000 - 60_000);
    let producer = topic.producer(&[]);
    for (partition, second) in [(0, 1), (1, 1), (0, 2), (0, 3)] {
        producer.send(topic.record(partition, b"x").timestamp(base + second * 1000)).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    for (start, wanted) in
        [(Start::Earliest, &[1, 2, 3][..]), (Start::At(at(base + 1500)), &[2, 3]), (Start::Latest, &[])]
    {
        let site = Site::embedded();
        let deployment = deploy(&site, &plan, &topic.url(), |settings| settings.start = start);
        finish(&deployment).await.unwrap();
        let seconds: Vec<i64> =
            dump(&deployment, "counts").await.iter().map(|row| (row.window.unwrap().millis() - base) / 1000).collect();
        assert_eq!(seconds, wanted);
    }
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn new_partitions_are_found_and_empty_ones_do_not_pin_the_watermark() {
    let (site, mut topic) = (Site::embedded(), Topic::new(2).await);
    topic.send([view("a", 25_000)]);
    let deployment = deploy(&site, &adstats(), &topic.url(), |settings| settings.until_end = false);
    let reader = site.deploy_with(&adstats(), |settings| settings.spouts.default = None);
    during(&deployment, async {
        eventually("the watermark moved", async || {
            reader.status().await.is_ok_and(|it| it.watermark == Some(at(25_000)))
        })
        .await;
        topic.grow(3).await;
        topic.send([view("a", 1), view("a", 2), view("a", 3)]);
        eventually("all partitions were read", async || {
            dump(&reader, "views").await.first().is_some_and(|row| row.value == "3")
        })
        .await;
    })
    .await;
    assert_eq!(reader.status().await.unwrap().watermark, Some(at(25_000)));
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_tombstone_is_a_dead_letter() {
    let (site, topic) = (Site::embedded(), Topic::new(1).await);
    topic.send(["a"]);
    let producer = topic.producer(&[]);
    producer.send(BaseRecord::<str, str>::to(&topic.name).key("k")).unwrap();
    topic.send_with(&producer, ["b"]);
    assert_eq!(count(&site, &topic.url()).await.unwrap(), "a=1 b=1");
    let letter = dead_letters(&site.deploy(&wordcount())).await.remove(0);
    assert_eq!((&letter.source, letter.partition, letter.offset), (&topic.name, 0, 1));
    assert_says(letter.reason, "tombstone");
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn lost_input_stops_the_run() {
    let (site, topic) = (Site::embedded(), Topic::new(1).await);
    assert_fails(count(&site, &format!("{}-typo", topic.url())).await, "there is no topic");
    topic.send(["a"; 10]);
    count(&site, &topic.url()).await.unwrap();
    topic.send(["b"; 10]);
    topic.expire(Offset::Offset(15)).await;
    assert_fails(count(&site, &topic.url()).await, "no longer has offset 10");
    finish(&deploy(&site, &wordcount(), &topic.url(), |settings| settings.accept_loss = true)).await.unwrap();
    assert_eq!(count(&site, &topic.url()).await.unwrap(), "a=10 b=5");
    topic.recreate().await;
    for more in [3, 30] {
        topic.send(vec!["c"; more]);
        assert_fails(count(&site, &topic.url()).await, "it was recreated");
    }
    assert_eq!(counts(&site.deploy(&wordcount())).await, "a=10 b=5");
}

/// apache/beam#40176
#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_partition_that_is_never_written_keeps_no_window_open() {
    let plan = Plan::new(|t| {
        let events = t.spout("events", json(|time: &i64| *time)).map(|_| ("k", 1u64));
        let sums = events.window(Tumbling::seconds(10)).sum_by_key(t.store("sums", Batcher::minutes(1)));
        sums.closed().map(|window| window.value).write(t.beam("closed"));
    });
    let (site, topic) = (Site::embedded(), Topic::new(2).await);
    // Each send begins with partition 0.
    ["1000", "2000", "25000"].into_iter().for_each(|time| topic.send([time]));
    let deployment = deploy(&site, &plan.unwrap(), &topic.url(), |settings| {
        (settings.beams.default, settings.until_end) = (Some(Place::Path(site.path("out"))), false);
    });
    during(&deployment, eventually("the window closed", async || crate::beams::lines_in(&site.path("out")) == ["2"]))
        .await;
}
