//! A Druid datasource as a beam: a Kafka beam, and the supervisor that reads its topic.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Map, Value};

use super::config::Config;
use super::datasource::Druid;
use super::replace::Replacer;
use super::rows;
use super::supervisor::{self, Offsets, Supervisor};
use crate::beam::{Beam, Message, Messages, Receipt};
use crate::connectors::Plain;
use crate::connectors::kafka::{KafkaBeam, Topics};
use crate::error::{Error, Result};
use crate::plan::{Binding, Outlet};
use crate::settings::Place;
use crate::time::Time;

impl Outlet for Druid {
    fn describe(&self) -> String {
        format!("Druid, {:?} rows in {:?} segments", self.query_granularity, self.segment_granularity)
    }

    fn problem(&self, deltas: bool) -> Option<String> {
        self.find_problem(deltas)
    }

    fn shape(&self, message: &Message<'_>, watermark: Option<Time>, out: &mut Messages) -> Result<(), String> {
        self.row(&rows::parse_object(message.payload)?, message.millis, watermark, out)
    }

    fn shape_delta(&self, message: &Message<'_>, out: &mut Messages) -> Result<(), String> {
        self.row(&rows::flatten(&rows::parse_object(message.payload)?), message.millis, None, out)
    }

    fn roll_up(&self, messages: Messages) -> Result<Messages> {
        self.combine_rows(messages)
    }

    fn finish(&self, messages: Messages) -> Result<Messages> {
        self.finish_rows(&messages)
    }

    fn is_replaceable(&self) -> bool {
        true
    }

    fn open(self: Arc<Self>, binding: &Binding<'_>) -> Result<Box<dyn Beam>> {
        // In a folder or a plain topic, the rows can be looked at.
        let Some(Place::Druid(remote)) = binding.place else { return Arc::new(Plain).open(binding) };
        let config = Arc::new(Config::read(remote, self.partitions, binding)?);
        let replacer =
            binding.registers.clone().map(|registers| Replacer::with(&self, &config, binding.name, registers));
        let kafka = KafkaBeam { topics: config.topics.clone(), open: None };
        Ok(Box::new(DruidBeam { druid: self, config, kafka, replacer, supervised: None }))
    }
}

struct DruidBeam {
    druid: Arc<Druid>,
    config: Arc<Config>,
    kafka: KafkaBeam,
    replacer: Option<Replacer>,
    /// The id of the topic that the supervisor was set up for.
    supervised: Option<Vec<u8>>,
}

impl DruidBeam {
    fn supervisor(&self) -> Supervisor<'_> {
        Supervisor { config: &self.config }
    }

    async fn supervise(&self, topic_id: &[u8], ends: &Offsets) -> Result<()> {
        let supervisor = self.supervisor();
        let wanted = supervisor.spec(&self.druid, topic_id);
        let (stale, current) = (supervisor.check_change(&wanted).await?, supervisor.current().await?);
        if stale {
            // Until the reset is done, the spec names no topic, so that a retry comes here again.
            let mut resetting = wanted.clone();
            resetting["context"]["summerhouseTopic"] = "resetting".into();
            supervisor.submit(resetting, true).await?;
            supervisor.order("reset").await?;
            return supervisor.submit(wanted, false).await;
        }
        let Some(current) = current else { return supervisor.submit(wanted, false).await };
        if current["context"] == wanted["context"] {
            return Ok(());
        }
        // A supervisor that is stuck may need the new spec, so it is waited for only while that spares a loss.
        if supervisor::drops_a_metric(&current, &wanted) {
            supervisor.await_offsets(ends).await?;
        }
        tracing::info!("rolling {} over to its new spec", self.config.overlord.place);
        // A re-ingestion or an operator may have suspended it, and it is theirs to resume.
        let suspended = supervisor.current().await?.is_some_and(|now| now["suspended"] == true);
        supervisor.submit(supervisor::with_old_partials_excluded(wanted, &current), suspended).await
    }

    async fn ends(&self) -> Result<Offsets> {
        let last = |topics: &Topics| if topics.find()?.is_some() { Ok(topics.markers(None)?.pop()) } else { Ok(None) };
        Ok(self.config.topics.with(last).await?.map(|(_, marker)| marker.ends).unwrap_or_default())
    }
}

#[async_trait]
impl Beam for DruidBeam {
    async fn check(&self) -> Result<()> {
        let (supervisor, topic_id) = (self.supervisor(), self.config.topics.with(Topics::find).await?);
        supervisor.check_change(&supervisor.spec(&self.druid, &topic_id.unwrap_or_default())).await.map(drop)
    }

    async fn open(&mut self) -> Result<Option<Receipt>> {
        let last = self.kafka.open().await?;
        // The topic has been made anew, and Druid's offsets are those of the old one.
        if self.supervised.as_ref().zip(self.kafka.open.as_ref()).is_some_and(|(id, open)| *id != open.topic_id) {
            self.begin().await?;
        }
        Ok(last)
    }

    /// From here on, rows can be written whether or not Druid is up.
    async fn begin(&mut self) -> Result<()> {
        let Some(open) = &self.kafka.open else { return Ok(()) };
        self.supervise(&open.topic_id, &open.ends).await?;
        self.supervised = Some(open.topic_id.clone());
        Ok(())
    }

    async fn write(&mut self, batch: Arc<[Messages]>, receipt: Receipt) -> Result<()> {
        self.kafka.write(batch, receipt).await
    }

    async fn tend(&mut self) -> Result<()> {
        self.kafka.tend().await?;
        let Some(replacer) = &self.replacer else { return Ok(()) };
        let chores = async {
            replacer.end_if_abandoned().await?;
            // An old instance that woke in the middle of its start may have put its own spec back.
            let topic_id = self.supervised.as_ref().filter(|_| self.kafka.open.is_some());
            let (Some(topic_id), Some(current)) = (topic_id, self.supervisor().current().await?) else {
                return Ok(());
            };
            let wanted = self.supervisor().spec(&self.druid, topic_id);
            if current["context"]["summerhouseSpec"].is_null() || current["context"] == wanted["context"] {
                return Ok(());
            }
            self.supervisor().submit(wanted, current["suspended"] == true).await
        };
        // Writes wait meanwhile, so a Druid that hangs is left for the next time.
        let slow = |_| Error::unavailable(&self.config.overlord.place, "it is slow");
        tokio::time::timeout(Duration::from_secs(5), chores).await.map_err(slow)?
    }

    async fn close(&mut self, drain: bool) -> Result<()> {
        if !drain {
            return Ok(());
        }
        let ends = self.ends().await?;
        let (supervisor, replacer) = (self.supervisor(), self.replacer.as_ref());
        let tend = async {
            while let Some(replacer) = replacer {
                replacer.end_if_abandoned().await?;
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            drained = supervisor.await_offsets(&ends) => drained,
            failed = tend => failed,
        }
    }

    async fn status(&self) -> Result<Map<String, Value>> {
        self.supervisor().status(&self.ends().await?).await
    }
}
