//! Druid, through a Kafka topic and a supervisor that the beam manages.

mod beam;
mod config;
mod datasource;
mod json;
mod overlord;
mod replace;
mod rows;
mod sketch;
mod spool;
mod supervisor;

pub use datasource::{Aggregator, Dimension, Druid, Granularity, TimeFormat};
pub(crate) use replace::{Cut, Replacer};
pub use sketch::DruidSketch;
