//! Loaded topics, compressed with lz4, and of four partitions unless they say otherwise.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/suite/support/registry.rs"]
mod registry;

use self::registry::Registry;
use crate::rig::{Rig, generator, generator_of, output};

pub(crate) struct Input {
    pub topic: String,
    pub events: u64,
    /// The topic that events are looked up in.
    pub table: Option<String>,
    /// What a run needs besides its spout.
    pub flags: Vec<String>,
    _registry: Option<Registry>,
}

impl Input {
    fn plain(topic: String, events: u64) -> Self {
        Self { topic, events, table: None, flags: Vec::new(), _registry: None }
    }

    pub(crate) fn ads(rig: &Rig, ads: u64, events: u64) -> Self {
        Self::plain(rig.ads(ads, events), events)
    }

    pub(crate) fn partitioned_ads(rig: &Rig, partitions: u64, events: u64) -> Self {
        let (name, flag) = (format!("ads-in-{partitions}"), format!("--partitions={partitions}"));
        Self::plain(rig.generated(&name, generator().arg(flag), events), events)
    }

    pub(crate) fn zipf_ads(rig: &Rig, events: u64) -> Self {
        Self::plain(rig.generated("zipf-ads", generator().args(["--ads", "1000000", "--zipf"]), events), events)
    }

    pub(crate) fn words(rig: &Rig, events: u64) -> Self {
        Self::plain(rig.generated("words", &mut generator_of("words"), events), events)
    }

    pub(crate) fn bids(rig: &Rig, events: u64) -> Self {
        Self::plain(rig.generated("bids", &mut generator_of("bids"), events), events)
    }

    /// Impressions in Avro with the table of their ads, and the topic of their clicks.
    pub(crate) fn impressions_and_clicks(rig: &Rig, events: u64) -> (Self, String) {
        let topics = ["impressions", "clicks", "ads"].map(|kind| format!("campaigns-{kind}-{events}"));
        let (registry, urls) = (Registry::start(), topics.each_ref().map(|topic| rig.kafka(topic)));
        let mut generate = generator_of("campaigns");
        generate.args(["--schema-registry", &registry.url()]);
        generate.args(
            [("impressions", &urls[0]), ("clicks", &urls[1])]
                .map(|(flag, url)| format!("--{flag}={url}?linger.ms=100")),
        );
        output(match rig.offsets(&topics[0]) {
            None => generate.args(["--events", &events.to_string(), "--ads-to", &urls[2]]),
            // The topics were kept, but the registry is new and needs their schemas.
            Some(_) => generate.args(["--events", "0"]),
        });
        assert_eq!(rig.offsets(&topics[0]), Some(events), "an earlier load was cut off; delete {topics:?}");
        let flags = vec![format!("--table={}", urls[2]), format!("--schema-registry={}", registry.url())];
        let [topic, clicks, table] = topics;
        (Self { topic, events, table: Some(table), flags, _registry: Some(registry) }, clicks)
    }
}
