//! Replies and delays that a healthy broker nearby does not give, from librdkafka's mock cluster.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::bindings::{rd_kafka_handle_mock_cluster, rd_kafka_mock_set_controller_id};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, DefaultProducerContext, Producer};
use rdkafka::types::{RDKafkaApiKey as Request, RDKafkaRespErr as Reply};
use summerhouse::*;

use crate::support::kafka::Topic;
use crate::support::*;
use crate::topic_changes::copying;

/// A cluster of one broker, which lasts as long as the client that it belongs to.
struct Mock(BaseProducer);

impl Mock {
    /// It has a topic, and that of the markers of a beam `out`.
    #[allow(unsafe_code)]
    fn new(site: &Site) -> (Self, Topic) {
        let mock = Self(ClientConfig::new().set("test.mock.num.brokers", "1").create().unwrap());
        // SAFETY: the client is alive, and has a mock cluster. Without a controller, that describes no topic.
        unsafe { rd_kafka_mock_set_controller_id(rd_kafka_handle_mock_cluster(mock.0.client().native_ptr()), 1) };
        for topic in ["t".into(), format!("t.summerhouse.{}.out", site.name)] {
            mock.cluster().create_topic(&topic, 1, 1).unwrap();
        }
        let topic = Topic { name: "t".into(), partitions: 1, broker: mock.cluster().bootstrap_servers() };
        (mock, topic)
    }

    fn cluster(&self) -> MockCluster<'_, DefaultProducerContext> {
        self.0.client().mock_cluster().unwrap()
    }
}

async fn count(site: &Site, topic: &Topic) -> Result<String> {
    let deployment = site.deploy_with(&wordcount(), |settings| _ = settings.spouts.bind(&topic.url()));
    finish(&deployment).await?;
    Ok(counts(&deployment).await)
}

#[tokio::test]
async fn a_failed_fetch_is_repeated_unless_it_was_refused() {
    let site = Site::embedded();
    let (mock, topic) = Mock::new(&site);
    let cluster = mock.cluster();
    topic.send(["a"]);
    let passing = [
        Reply::RD_KAFKA_RESP_ERR_UNKNOWN,
        Reply::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
        Reply::RD_KAFKA_RESP_ERR_KAFKA_STORAGE_ERROR,
    ];
    cluster.request_errors(Request::Fetch, &passing);
    assert_eq!(count(&site, &topic).await.unwrap(), "a=1");
    topic.send(["a"]);
    cluster.request_errors(Request::Fetch, &[Reply::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED]);
    assert_fails(count(&site, &topic).await, "TopicAuthorizationFailed");
    assert_eq!(count(&site, &topic).await.unwrap(), "a=2");
}

#[tokio::test]
async fn a_beam_needs_no_right_to_a_consumer_group() {
    let site = Site::embedded();
    let (mock, topic) = Mock::new(&site);
    let cluster = mock.cluster();
    site.append("in", "a\n");
    finish(&copying(&site, &topic.url(), true)).await.unwrap();
    // The mock's transaction markers have no checksum.
    let place = format!("{}?check.crcs=false", topic.url()).parse().unwrap();
    let mut beam = connectors::open_beam("out", &place, &site.settings()).unwrap();
    // The first to look for a coordinator is the transactional producer.
    cluster.request_errors(Request::FindCoordinator, &[Reply::RD_KAFKA_RESP_ERR_NO_ERROR]);
    cluster.request_errors(Request::FindCoordinator, &[Reply::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED; 100]);
    assert!(beam.open().await.unwrap().is_some());
}

#[tokio::test]
async fn a_broker_that_is_slow_to_connect_to_is_reached() {
    let site = Site::embedded();
    let (mock, topic) = Mock::new(&site);
    let cluster = mock.cluster();
    // The mock has neither TLS nor SASL, so its three round trips stand for eight of 300 ms.
    cluster.broker_round_trip_time(1, Duration::from_millis(800)).unwrap();
    let beam = connectors::open_beam("out", &topic.url().parse().unwrap(), &site.settings()).unwrap();
    beam.check().await.unwrap();
}

#[tokio::test]
async fn a_beam_that_may_not_read_its_markers_is_refused() {
    let site = Site::embedded();
    let (mock, topic) = Mock::new(&site);
    site.append("in", "a\n");
    finish(&copying(&site, &topic.url(), true)).await.unwrap();
    let place = format!("{}?check.crcs=false", topic.url()).parse().unwrap();
    let mut beam = connectors::open_beam("out", &place, &site.settings()).unwrap();
    mock.cluster().request_errors(Request::Fetch, &[Reply::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED; 10]);
    let error = beam.open().await.unwrap_err();
    std::assert_matches!(error, Error::Refused { .. });
}

#[tokio::test]
async fn a_batch_with_a_wrong_checksum_stops_the_run_and_is_not_skipped() {
    let (site, patience) = (Site::embedded(), Duration::from_secs(30));
    let (_mock, topic) = Mock::new(&site);
    topic.send(["a"]);
    assert_eq!(count(&site, &topic).await.unwrap(), "a=1");
    // The mock's transaction markers have no checksum.
    let producer = topic.producer(&[("transactional.id", "t")]);
    producer.init_transactions(patience).and_then(|()| producer.begin_transaction()).unwrap();
    topic.send_with(&producer, ["b"]);
    producer.commit_transaction(patience).unwrap();
    topic.send(["c"]);
    for _ in 0..2 {
        assert_fails(count(&site, &topic).await, "failed CRC32C check");
    }
    assert!(!counts(&site.deploy(&wordcount())).await.contains('c'));
    let unchecked = format!("{}?check.crcs=false", topic.url());
    let deployment = site.deploy_with(&wordcount(), |settings| _ = settings.spouts.bind(&unchecked));
    finish(&deployment).await.unwrap();
    assert_eq!(counts(&deployment).await, "a=1 b=1 c=1");
}

#[tokio::test]
async fn a_beam_without_the_right_to_write_is_refused() {
    for (request, reply) in [
        (Request::InitProducerId, Reply::RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED),
        (Request::Produce, Reply::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED),
    ] {
        let site = Site::embedded();
        let (mock, topic) = Mock::new(&site);
        site.append("in", "a\n");
        mock.cluster().request_errors(request, &[reply; 10]);
        let error = finish(&copying(&site, &topic.url(), true)).await.unwrap_err();
        std::assert_matches!(error, Error::Refused { .. });
    }
}

/// As a process, since librdkafka holds the last commit of offsets for 45 s.
#[tokio::test]
async fn a_spout_needs_no_right_to_a_consumer_group() {
    let site = Site::embedded();
    let (mock, topic) = Mock::new(&site);
    topic.send(["a"]);
    let refusals = [Reply::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED; 1000];
    mock.cluster().request_errors(Request::FindCoordinator, &refusals);
    let began = std::time::Instant::now();
    site.call("wordcount", &["run", "--until-end", "--spout", &topic.url()]).ok();
    assert!(began.elapsed() < Duration::from_secs(30), "{:?}", began.elapsed());
    assert_eq!(counts(&site.deploy(&wordcount())).await, "a=1");
}

#[tokio::test]
async fn properties_that_cannot_work_are_refused() {
    let site = Site::embedded();
    let (_mock, topic) = Mock::new(&site);
    for (options, refusal) in [
        ("auto.offset.reset=latest", "is always `error`"),
        ("enable.auto.commit=true", "is always `false`"),
        ("security.protocol=SASL_PLAINTEXT&sasl.mechanism=GSSAPI", "GSSAPI"),
    ] {
        let url = format!("{}?{options}", topic.url());
        site.call("wordcount", &["run", "--until-end", "--spout", &url]).fails(refusal);
    }
    let url = format!("{}?enable.idempotence=false", topic.url());
    assert_fails(finish(&copying(&site, &url, true)).await, "is always `true`");
}

#[tokio::test]
async fn a_marker_of_format_1_is_read_and_a_newer_one_refused() {
    let site = Site::embedded();
    let (_mock, topic) = Mock::new(&site);
    let markers = Topic { name: format!("t.summerhouse.{}.out", site.name), ..topic.clone() };
    let plain = b"\x83\xa7receipt\x82\xa6writer\x07\xa5epoch\x03\xa8topic_id\xc4\x00\xa4ends\x81\x00\x05";
    let packed = lz4_flex::block::compress_prepend_size(plain);
    let checksum = (xxhash_rust::xxh3::xxh3_64(&packed) as u32).to_le_bytes();
    let marker = |format: u8| [&[format][..], &packed[..], &checksum[..]].concat();
    let mut beam = connectors::open_beam("out", &topic.url().parse().unwrap(), &site.settings()).unwrap();
    markers.send([marker(1)]);
    assert_eq!(beam.open().await.unwrap(), Some(summerhouse::beam::Receipt { writer: 7, epoch: 3 }));
    markers.send([marker(99)]);
    assert_fails(beam.open().await, "it has format 99");
}
