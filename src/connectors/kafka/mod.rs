//! Kafka, through librdkafka.

mod client;
mod native;
mod reader;
mod spout;
mod writer;

use client::{Cluster, Listener};
pub(super) use spout::KafkaSpout;
pub(crate) use writer::TopicWriter;
