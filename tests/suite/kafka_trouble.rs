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
