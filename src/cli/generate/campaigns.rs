//! Impressions and clicks in Avro, and the table that gives each ad's campaign.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::num::NonZero;
use std::time::Duration;

use serde::Serialize;
use serde_avro_fast::Schema;
use serde_avro_fast::ser::SerializerConfig;
use serde_json::json;

use super::outlet::Outlet;
use super::series::{Id, Kind, Series};
use crate::cli::output::{counted, say};
use crate::codec::format::confluent;
use crate::connectors::kafka::TopicWriter;
use crate::connectors::registry::Registry;
use crate::error::{Error, Result};
use crate::settings::Place;

const PATIENCE: Duration = Duration::from_secs(10);
const IMPRESSIONS_PER_CLICK: u32 = 20;
const CLICK_DELAY_MILLIS: std::ops::RangeInclusive<i64> = 100..=5000;
const PAGES: u64 = 10_000;
const DEVICES: [&str; 3] = ["DESKTOP", "PHONE", "TABLET"];
const COUNTRIES: [Option<&str>; 6] = [Some("US"), Some("DE"), Some("IN"), Some("BR"), Some("JP"), None];

const IMPRESSION: &str = r#"{"type": "record", "name": "Impression", "namespace": "summerhouse.campaigns", "fields": [
    {"name": "ad_id", "type": "string"},
    {"name": "user_id", "type": "string"},
    {"name": "time", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "page_id", "type": "string"},
    {"name": "device", "type": {"type": "enum", "name": "Device", "symbols": ["DESKTOP", "PHONE", "TABLET"]}},
    {"name": "country", "type": ["null", "string"], "default": null},
    {"name": "price_micros", "type": "long"}]}"#;

#[derive(Serialize)]
struct Impression {
    ad_id: Id,
    user_id: Id,
    time: i64,
    page_id: Id,
    device: &'static str,
    country: Option<&'static str>,
    price_micros: i64,
}

const CLICK: &str = r#"{"type": "record", "name": "Click", "namespace": "summerhouse.campaigns", "fields": [
    {"name": "ad_id", "type": "string"},
    {"name": "user_id", "type": "string"},
    {"name": "time", "type": {"type": "long", "logicalType": "timestamp-millis"}}]}"#;

#[derive(Serialize)]
struct Click {
    ad_id: Id,
    user_id: Id,
    time: i64,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Campaigns {
    /// kafka://HOST:PORT/TOPIC for the events, which are impressions. Topics are created if need be
    #[arg(long, value_name = "URL")]
    impressions: String,
    /// kafka://HOST:PORT/TOPIC for the clicks that follow about one impression in twenty
    #[arg(long, value_name = "URL")]
    clicks: String,
    /// Where their schemas are registered
    #[arg(long, value_name = "URL", env = "SUMMERHOUSE_SCHEMA_REGISTRY", hide_env_values = true)]
    schema_registry: String,
    /// Where the table of ads goes, in JSON: a file, `-`, or a compacted topic keyed by ad_id
    #[arg(long, value_name = "URL")]
    ads_to: Option<String>,
    /// How many different ads
    #[arg(long, value_name = "N", default_value = "1000")]
    ads: NonZero<u64>,
    /// How many campaigns share the ads
    #[arg(long, value_name = "N", default_value = "100")]
    campaigns: NonZero<u64>,
    /// How many different users
    #[arg(long, value_name = "N", default_value = "1000000")]
    users: NonZero<u64>,
    #[command(flatten)]
    series: Series,
}

impl Campaigns {
    pub(in crate::cli) async fn generate(&self) -> Result<()> {
        let Place::Http(registry) = self.schema_registry.parse()? else {
            return Err(Error::Usage("--schema-registry must be http:// or https://".into()));
        };
        let (registry, partitions) = (Registry::new(&registry, PATIENCE)?, self.series.partitions.get());
        let parse = |text: &str| text.parse::<Schema>().map_err(Error::worker);
        let schemas = (parse(IMPRESSION)?, parse(CLICK)?);
        let mut impressions = AvroTopic::open(&self.impressions, partitions, &schemas.0, &registry).await?;
        let mut clicks = AvroTopic::open(&self.clicks, partitions, &schemas.1, &registry).await?;
        // The table comes first, so that a running topology knows each ad before it is shown.
        if let Some(url) = &self.ads_to {
            self.write_ads(&url.parse()?).await?;
        }
        self.write_events(&mut impressions, &mut clicks)?;
        impressions.finish("impression")?;
        clicks.finish("click")
    }

    async fn write_ads(&self, place: &Place) -> Result<()> {
        let mut outlet = Outlet::open(place, self.series.partitions.get(), &[("cleanup.policy", "compact")]).await?;
        let sent = (0..self.ads.get()).try_for_each(|number| {
            let ad = self.series.id(Kind::Ad, number).to_string();
            let row = json!({"ad_id": ad, "campaign": format!("campaign-{}", number % self.campaigns)});
            outlet.send(Some(ad.as_bytes()), row.to_string().as_bytes(), false)
        });
        outlet.finish(sent)?;
        say(format_args!("wrote {} to {place}", counted(self.ads.get(), "ad")));
        Ok(())
    }

    fn write_events(&self, impressions: &mut AvroTopic<'_>, clicks: &mut AvroTopic<'_>) -> Result<()> {
        let (series, mut random) = (&self.series, fastrand::Rng::with_seed(self.series.seed));
        // A click waits here for its time, so that both topics are in order.
        let mut pending = BinaryHeap::new();
        let mut send_clicks = |pending: &mut BinaryHeap<Reverse<(i64, Id, Id)>>, until| {
            while let Some(&Reverse((time, ad_id, user_id))) = pending.peek().filter(|Reverse(next)| next.0 <= until) {
                pending.pop();
                clicks.send(&Click { ad_id, user_id, time })?;
            }
            Ok(())
        };
        series.each_time(|time, _| {
            let impression = Impression {
                ad_id: series.id(Kind::Ad, random.u64(..self.ads.get())),
                user_id: series.id(Kind::User, random.u64(..self.users.get())),
                time,
                page_id: series.id(Kind::Page, random.u64(..PAGES)),
                device: DEVICES[random.usize(..DEVICES.len())],
                country: COUNTRIES[random.usize(..COUNTRIES.len())],
                price_micros: random.i64(100..5000),
            };
            if random.u32(..IMPRESSIONS_PER_CLICK) == 0 {
                pending.push(Reverse((time + random.i64(CLICK_DELAY_MILLIS), impression.ad_id, impression.user_id)));
            }
            impressions.send(&impression)?;
            send_clicks(&mut pending, time)
        })?;
        send_clicks(&mut pending, i64::MAX)
    }
}

/// A topic whose values have one schema.
struct AvroTopic<'s> {
    place: Place,
    topic: TopicWriter,
    schema: SerializerConfig<'s>,
    prefix: [u8; 5],
    record: Vec<u8>,
    sent: u64,
}

impl<'s> AvroTopic<'s> {
    async fn open(url: &str, partitions: u16, schema: &'s Schema, registry: &Registry) -> Result<Self> {
        let place = url.parse()?;
        let Place::Kafka(remote) = &place else {
            return Err(Error::Usage(format!("Avro events cannot be written to {place}; use kafka://")));
        };
        let prefix = confluent::prefix(registry.register(&remote.name, schema.json()).await?);
        let topic = TopicWriter::open(remote, partitions, &[]).await?;
        Ok(Self { place, topic, schema: SerializerConfig::new(schema), prefix, record: Vec::new(), sent: 0 })
    }

    fn send(&mut self, event: &impl Serialize) -> Result<()> {
        self.record.clear();
        self.record.extend(self.prefix);
        serde_avro_fast::to_datum(event, &mut self.record, &mut self.schema).map_err(Error::worker)?;
        self.sent += 1;
        self.topic.send(None, &self.record)
    }

    fn finish(self, noun: &str) -> Result<()> {
        self.topic.flush()?;
        say(format_args!("wrote {} to {}", counted(self.sent, noun), self.place));
        Ok(())
    }
}
