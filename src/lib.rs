//! Exactly-once keyed sums from Kafka or files into Cassandra or a local folder.
//!
//! Write a [`Topology`] of [`Stream`]s and hand it to [`main`], which makes it a program. To run
//! one inside a program of your own, use a [`Plan`] and a [`Deployment`].
//!
//! ```no_run
//! use summerhouse::{Batcher, Time, Tumbling, json};
//!
//! #[derive(serde::Deserialize)]
//! struct AdEvent<'a> { ad_id: &'a str, event_type: &'a str, event_time: Time }
//!
//! fn main() -> std::process::ExitCode {
//!     summerhouse::main("adstats", |t| {
//!         t.spout("events", json(|event: &AdEvent| event.event_time))
//!             .filter(|event| event.event_type == "view")
//!             .map(|event| (event.ad_id, 1u64))
//!             .window(Tumbling::seconds(10))
//!             .sum_by_key(t.store("views", Batcher::minutes(1)));
//!     })
//! }
//! ```

// For the one file that is also an example.
extern crate self as summerhouse;

// From the top layer down. A module uses only those after it.
mod cli;
pub mod testing;

mod deployment;
mod sender;

mod topology;

mod engine;

mod client;

pub mod objects;

pub mod connectors;

mod plan;

mod settings;

pub mod ledger;

pub mod beam;
pub mod spout;
pub mod store;
pub mod wide;

pub mod register;

mod codec;

pub mod algebra;

mod metrics;

mod time;

mod retry;

mod error;

pub use algebra::{Overflow, Semigroup};
pub use cli::{main, tools};
pub use client::{
    BlockingClient, Client, Freshness, OwnerStatus, PartitionStatus, SpoutStatus, Status, StoreStatus, Total,
};
pub use codec::Value;
pub use codec::format::{
    Avro, Bytes, Csv, Decoder, Format, Framing, Json, Protobuf, Scratch, Text, Undecoded, avro, bytes, csv, decoder,
    json, protobuf, text, untimed,
};
pub use deployment::Deployment;
pub use engine::{Change, Changes, Check, Covered, Erased, Finding, Method, Offline, Part, Remains, Replaced, Verdict};
pub use error::{Error, Result};
pub use ledger::{DeadLetter, Gap, LetterId, Settlement};
pub use metrics::{Figure, Metrics};
pub use plan::follow::Viewed;
pub use plan::lookup::ServiceLimits;
pub use plan::{Parts, Plan, Reference, Row};
pub use sender::{Delivery, Fate, Sender, SenderBuilder};
pub use settings::{Bindings, Cluster, Options, Own, Place, Remote, Settings};
pub use spout::Start;
pub use store::Session;
pub use time::{BadTime, BatchId, Batcher, EventTime, Frontier, RecordTime, Time, Tumbling, Window};
pub use topology::{
    Announced, BeamSpec, Closed, Comparable, Deltas, Either, Lookup, Metadata, Ranked, Score, StoreSpec, Stream,
    Summed, Topology, ViewSpec, Windowed,
};

/// What a [Druid beam](BeamSpec::druid) makes of its events.
pub mod druid {
    pub use crate::connectors::druid::{Aggregator, Dimension, Druid, DruidSketch, Granularity, TimeFormat};
}

/// An id that no other process will draw.
fn fresh_id() -> i64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    ((high ^ low) >> 1) as i64
}

/// The examples in the README and the manual.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/tutorial.md")]
#[doc = include_str!("../docs/topologies.md")]
#[doc = include_str!("../docs/reading.md")]
#[doc = include_str!("../docs/beams.md")]
#[doc = include_str!("../docs/algebra.md")]
#[doc = include_str!("../docs/formats.md")]
#[doc = include_str!("../docs/lookups.md")]
#[doc = include_str!("../docs/testing.md")]
#[doc = include_str!("../docs/repairs.md")]
#[doc = include_str!("../docs/homeruns.md")]
mod manual {}
