//! Kafka, through librdkafka.

mod admin;
mod beam;
mod client;
mod marker;
mod native;
mod reader;
mod spout;
mod writer;

pub(super) use beam::{KafkaBeam, Topics};
pub(super) use client::Cluster;
use client::{BriskConsumer, Listener};
pub(super) use spout::KafkaSpout;
pub(crate) use writer::TopicWriter;
