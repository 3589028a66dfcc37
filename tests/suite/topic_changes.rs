//! What an operator or a producer can do to a topic that is in use.

use rdkafka::producer::Producer;
use rdkafka::{Message, Offset};
use summerhouse::*;

use crate::support::kafka::{PATIENCE, Topic};
use crate::support::*;

fn reading(site: &Site, plan: &Plan, topic: &Topic, until_end: bool) -> Deployment {
    site.deploy_with(plan, |settings| {
        settings.spouts.bind(&topic.url()).unwrap();
        settings.until_end = until_end;
    })
}

pub(crate) fn copying(site: &Site, url: &str, until_end: bool) -> Deployment {
    let plan = Plan::new(|t| t.spout("lines", text()).write(t.beam("out").payload(|line: &&str| line.to_string())));
    site.deploy_with(&plan.unwrap(), |settings| {
        settings.beams.bind(url).unwrap();
        settings.until_end = until_end;
    })
}

async fn await_payloads(topic: &Topic, wanted: &[&str]) {
    let wanted: Vec<&[u8]> = wanted.iter().map(|it| it.as_bytes()).collect();
    let read = |topic: Topic| tokio::task::spawn_blocking(move || topic.payloads());
    eventually("the topic had each line once", async || read(topic.clone()).await.unwrap() == wanted).await;
}

/// apache/storm#6287
#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn compaction_stalls_no_run_and_shortens_no_rebuild() {
    let (behind, ahead, topic) = (Site::embedded(), Site::embedded(), Topic::new(1).await);
    let [behind, ahead] = [&behind, &ahead].map(|site| reading(site, &wordcount(), &topic, true));
    let producer = topic.producer(&[]);
    let send = |words: &str| {
        words.split(' ').for_each(|word| producer.send(topic.record(0, word.as_bytes()).key(word.as_bytes())).unwrap());
        producer.flush(PATIENCE).unwrap();
    };
    send("a b");
    finish(&behind).await.unwrap();
    send("c c c c d d d d");
    finish(&ahead).await.unwrap();
    topic.configure(&[("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0"), ("segment.ms", "1")]).await;
    // Only a later record closes the segment, and so lets it be compacted.
    eventually("the topic was compacted", async || {
        send("z");
        topic.read_all().iter().map(Message::offset).take(4).eq([0, 1, 5, 9])
    })
    .await;
    finish(&behind).await.unwrap();
    assert_says(counts(&behind).await, "a=1 b=1 c=1 d=1 z=");
    assert_eq!(behind.status().await.unwrap().lag, 0);
    assert_fails(ahead.offline(&by(Method::Rebuild)).await, "it was compacted");
    assert_eq!(counts(&ahead).await, "a=1 b=1 c=4 d=4");
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_live_run_outlasts_the_deletion_of_what_it_has_read_but_not_of_its_topic() {
    for recreated in [false, true] {
        let (site, topic) = (Site::embedded(), Topic::new(1).await);
        let deployment = reading(&site, &wordcount(), &topic, false);
        topic.send(["a", ""]);
        let script = async {
            await_counts(&deployment, "a=1").await;
            topic.expire(Offset::End).await;
            topic.send(["b"]);
            await_counts(&deployment, "a=1 b=1").await;
            if recreated {
                topic.recreate().await
            } else {
                topic.delete().await
            }
            tokio::time::sleep(PATIENCE).await;
        };
        let error = deployment.run(script).await.unwrap_err().to_string();
        assert!(["no topic", "recreated", "no longer has offset 3"].iter().any(|it| error.contains(it)), "{error}");
        assert_eq!(counts(&deployment).await, "a=1 b=1");
        assert_eq!(dead_letters(&deployment).await.len(), 0, "an empty value is no tombstone");
    }
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn records_behind_an_open_transaction_hold_the_watermark() {
    let (site, topic) = (Site::embedded(), Topic::new(2).await);
    let (plain, open) = (topic.producer(&[]), topic.producer(&[("transactional.id", &topic.name)]));
    open.init_transactions(PATIENCE).and_then(|()| open.begin_transaction()).unwrap();
    topic.send_with(&open, [view("a", 1)]);
    topic.send_with(&plain, [view("a", 2), view("a", 25_000)]);
    let deployment = reading(&site, &adstats(), &topic, false);
    let watermark = async || deployment.status().await.unwrap().watermark;
    during(&deployment, async {
        eventually("the other partition was read", async || {
            try_dump(&deployment, "views").await.is_ok_and(|rows| rows.len() == 1)
        })
        .await;
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        assert_eq!(watermark().await, None);
        open.abort_transaction(PATIENCE).unwrap();
        eventually("the watermark moved", async || watermark().await == Some(at(25_000))).await;
    })
    .await;
    assert_eq!(
        dump(&deployment, "views").await,
        expected(&adstats(), "events", [view("a", 2), view("a", 25_000)], "views")
    );
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_beam_writes_each_line_once_though_its_topics_are_deleted() {
    let (site, topic) = (Site::embedded(), Topic::new(1).await);
    let deployment = copying(&site, &topic.url(), false);
    site.append("in", "a\n");
    during(&deployment, async {
        await_payloads(&topic, &["a"]).await;
        for (deleted, line, wanted) in [(&topic.markers(), "b\n", &["a", "b"][..]), (&topic, "c\n", &["c"])] {
            deleted.delete().await;
            tokio::time::sleep(std::time::Duration::from_secs(3)).await;
            site.append("in", line);
            deleted.await_leaders().await;
            await_payloads(&topic, wanted).await;
        }
    })
    .await;
    finish(&copying(&site, &topic.url(), true)).await.unwrap();
    assert_eq!(topic.payloads(), [b"c"]);
    topic.markers().delete().await;
    assert_fails(finish(&copying(&site, &topic.url(), true)).await, "has lost writes");
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_sender_whose_markers_have_expired_does_not_begin_again() {
    let topic = Topic::new(1).await;
    let open = async || Sender::builder("s").open(&topic.url()).await;
    let sender = open().await.unwrap();
    assert_eq!(sender.send_numbered(0, &0).await.await, Fate::Sent);
    sender.close().await.unwrap();
    let markers = topic.markers();
    markers.configure(&[("cleanup.policy", "delete")]).await;
    assert_eq!(markers.read_all().len(), 1);
    markers.expire(Offset::End).await;
    assert_fails(open().await, "`cleanup.policy` must be `compact`");
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_topics_own_limits_are_kept_or_named() {
    let (site, topic, mut random) = (Site::embedded(), Topic::new(1).await, fastrand::Rng::with_seed(1));
    let mut noise = |length| (0..length).map(|_| random.alphanumeric()).collect::<String>();
    topic.configure(&[("max.message.bytes", "20000")]).await;
    let sent: Vec<String> = (0..2000).map(|_| noise(500)).collect();
    site.append("in", lines(&sent));
    finish(&copying(&site, &topic.url(), true)).await.unwrap();
    assert!(topic.payloads().iter().eq(sent.iter().map(String::as_bytes)), "some lines are missing or repeated");
    site.append("in", lines([noise(30_000)]));
    assert_fails(finish(&copying(&site, &topic.url(), true)).await, "raise its `max.message.bytes`");

    // So many that the refusal comes while they are still being sent.
    let (site, compacted) = (Site::embedded(), Topic::new(1).await);
    compacted.configure(&[("cleanup.policy", "compact")]).await;
    site.append("in", "no key\n".repeat(200_000));
    assert_fails(finish(&copying(&site, &compacted.url(), true)).await, "InvalidRecord");
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_users_property_wins_under_any_name_and_clashes_with_no_default() {
    // Uncompressed, this line is over the topic's limit.
    let topic = Topic::new(1).await;
    topic.configure(&[("max.message.bytes", "2000")]).await;
    let copy = async |options: &str| {
        let site = Site::embedded();
        site.append("in", lines(["x".repeat(4000)]));
        finish(&copying(&site, &format!("{}?{options}", topic.url()), true)).await
    };
    copy("message.max.bytes=10000000&reconnect.backoff.ms=2500").await.unwrap();
    assert_fails(copy("compression.codec=none").await, "raise its `max.message.bytes`");
}

/// ArroyoSystems/arroyo#224
#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_run_that_ends_between_its_commit_and_the_beams_loses_no_message() {
    let (site, topic, mut random) = (Site::embedded(), Topic::new(1).await, fastrand::Rng::with_seed(1));
    let mut sent: Vec<String> = (0..100).map(|number| number.to_string()).collect();
    sent[50] = (0..30_000).map(|_| random.alphanumeric()).collect();
    site.append("in", lines(&sent));
    topic.configure(&[("max.message.bytes", "20000")]).await;
    assert_fails(finish(&copying(&site, &topic.url(), true)).await, "raise its `max.message.bytes`");
    // Only the ledger has the lines now.
    std::fs::remove_file(site.input("in")).unwrap();
    topic.configure(&[("max.message.bytes", "1000000")]).await;
    for _ in 0..2 {
        finish(&copying(&site, &topic.url(), true)).await.unwrap();
        assert!(topic.payloads().iter().eq(sent.iter().map(String::as_bytes)), "some lines are missing or repeated");
    }
}
