//! Topics on the real broker.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{Message, OwnedMessage};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::{eventually, fresh_name, host};

pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Topic {
    pub name: String,
    pub partitions: i32,
    pub broker: String,
}

impl Topic {
    pub(crate) async fn new(partitions: i32) -> Self {
        Self::on(&host(), partitions).await
    }

    pub(crate) async fn on(host: &str, partitions: i32) -> Self {
        let topic = Self { name: fresh_name(), partitions, broker: format!("{host}:9092") };
        topic.create().await;
        topic
    }

    pub(crate) fn config(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", &self.broker).clone()
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().unwrap()
    }

    async fn create(&self) {
        let (admin, new) = (self.admin(), NewTopic::new(&self.name, self.partitions, TopicReplication::Fixed(1)));
        admin.create_topics([&new], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        self.await_leaders().await;
    }

    pub(crate) async fn await_leaders(&self) {
        let admin = self.admin();
        let led = |partition| admin.inner().fetch_watermarks(&self.name, partition, Duration::from_secs(1)).is_ok();
        eventually("the topic had leaders", async || (0..self.partitions).all(led)).await;
    }

    pub(crate) async fn recreate(&self) {
        self.admin().delete_topics(&[&self.name], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        self.create().await;
    }

    pub(crate) async fn grow(&mut self, partitions: i32) {
        let more = NewPartitions::new(&self.name, partitions as usize);
        self.admin().create_partitions([&more], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        self.partitions = partitions;
        self.await_leaders().await;
    }

    /// Deletes the records before `offset` in every partition.
    pub(crate) async fn expire(&self, offset: Offset) {
        let mut list = TopicPartitionList::new();
        (0..self.partitions).for_each(|partition| list.add_partition_offset(&self.name, partition, offset).unwrap());
        let deleted = self.admin().delete_records(&list, &AdminOptions::new()).await.unwrap();
        deleted.elements().iter().for_each(|partition| partition.error().unwrap());
    }

    /// What a consumer that reads committed sees.
    pub(crate) fn read_all(&self) -> Vec<OwnedMessage> {
        let mut config = self.config();
        let consumer: BaseConsumer = config
            .set("group.id", "reader")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "10")
            .create()
            .unwrap();
        let (mut list, mut records, mut ended) = (TopicPartitionList::new(), Vec::new(), 0);
        (0..self.partitions)
            .for_each(|partition| list.add_partition_offset(&self.name, partition, Offset::Beginning).unwrap());
        // A commit is acknowledged a moment before its markers reach the partitions.
        std::thread::sleep(Duration::from_millis(300));
        consumer.assign(&list).unwrap();
        while ended < self.partitions {
            match consumer.poll(PATIENCE).unwrap() {
                Err(KafkaError::PartitionEOF(_)) => ended += 1,
                record => records.push(record.unwrap().detach()),
            }
        }
        records
    }

    pub(crate) fn payloads(&self) -> Vec<Vec<u8>> {
        self.read_all().iter().map(|record| record.payload().unwrap().to_vec()).collect()
    }

    pub(crate) fn url(&self) -> String {
        format!("kafka://{}/{}", self.broker, self.name)
    }

    pub(crate) fn producer(&self, properties: &[(&str, &str)]) -> BaseProducer {
        let mut config = self.config();
        config.set("enable.idempotence", "true").set("queue.buffering.max.messages", "0");
        properties.iter().for_each(|(name, value)| _ = config.set(*name, *value));
        config.create().unwrap()
    }

    pub(crate) fn record<'r>(&'r self, partition: i32, payload: &'r [u8]) -> BaseRecord<'r, [u8], [u8]> {
        BaseRecord::to(&self.name).partition(partition).payload(payload)
    }

    /// Deals `records` out to the partitions in turn.
    pub(crate) fn send(&self, records: impl IntoIterator<Item: AsRef<[u8]>>) {
        self.send_with(&self.producer(&[]), records);
    }

    pub(crate) fn send_with(&self, producer: &BaseProducer, records: impl IntoIterator<Item: AsRef<[u8]>>) {
        for (record, partition) in records.into_iter().zip((0..self.partitions).cycle()) {
            producer.send(self.record(partition, record.as_ref())).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
    }
}
