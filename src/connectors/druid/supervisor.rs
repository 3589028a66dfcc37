//! The datasource's Kafka supervisor.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::config::Config;
use super::datasource::{Druid, Granularity};
use super::json::PARTIAL;
use super::overlord::Reply;
use crate::error::{Error, Result};
use crate::retry;

pub(super) const LOOK_EVERY: Duration = Duration::from_millis(250);
const LOG_EVERY: Duration = Duration::from_secs(15);

/// For each partition, the offset after a last row.
pub(super) type Offsets = BTreeMap<i32, i64>;

pub(super) fn reaches(read: &Offsets, ends: &Offsets) -> bool {
    ends.iter().all(|(partition, end)| read.get(partition).is_some_and(|offset| offset >= end))
}

pub(super) struct Supervisor<'s> {
    pub config: &'s Config,
}

impl Supervisor<'_> {
    /// The spec that `druid` asks for. Its context says which topic it is for, and has its digest,
    /// since Druid returns a spec with its own defaults filled in.
    pub(super) fn spec(&self, druid: &Druid, topic_id: &[u8]) -> Value {
        let Config { datasource, topics, consumer, .. } = self.config;
        let mut spec = json!({
            "dataSchema": druid.data_schema(datasource),
            "ioConfig": {
                "topic": topics.topic,
                "inputFormat": {"type": "json"},
                "consumerProperties": consumer,
                "taskCount": druid.partitions,
                "replicas": druid.replicants,
                "useEarliestOffset": true,
                "startDelay": "PT0S",
                "period": "PT5S",
            },
            "tuningConfig": {"type": "kafka", "offsetFetchPeriod": "PT5S"},
        });
        for (section, field, value) in &druid.tuning {
            spec[section][field] = value.clone();
        }
        spec["tuningConfig"]["resetOffsetAutomatically"] = false.into();
        let digest = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(spec.to_string().as_bytes()));
        json!({"type": "kafka", "spec": spec, "context": {"summerhouseSpec": digest, "summerhouseTopic": hex(topic_id)}})
    }

    async fn get(&self, what: &[&str]) -> Result<Option<Value>> {
        self.config.overlord.get(&[&["supervisor", &self.config.datasource], what].concat(), &[]).await
    }

    /// The spec that Druid is running.
    pub(super) async fn current(&self) -> Result<Option<Value>> {
        self.get(&[]).await
    }

    /// The segment granularities that the datasource has had.
    pub(super) async fn past_granularities(&self) -> Result<Vec<Granularity>> {
        let history = self.get(&["history"]).await?.unwrap_or_default();
        let granularity = |version: &Value| {
            Granularity::deserialize(&version["spec"]["spec"]["dataSchema"]["granularitySpec"]["segmentGranularity"])
                .ok()
        };
        Ok(history.as_array().into_iter().flatten().filter_map(granularity).collect())
    }

    /// Refuses a change that Druid would accept and then fail on. Returns whether Druid holds
    /// offsets of an earlier topic, which the user has allowed it to forget.
    pub(super) async fn check_change(&self, wanted: &Value) -> Result<bool> {
        let Config { overlord, reset_offsets, topics, .. } = self.config;
        let refuse = |problem: String| Err(Error::Mismatch(format!("{}: {problem}", overlord.place)));
        if self.config.overlord.get(&["supervisor"], &[]).await?.is_none() {
            return Err(Error::refused(
                &overlord.place,
                "it is not an Overlord, or a Router with its management proxy on",
            ));
        }
        // Offsets outlive a terminated supervisor, and so does its history.
        let (running, history) = (self.current().await?, self.get(&["history"]).await?.unwrap_or_default());
        let past = history
            .as_array()
            .into_iter()
            .flatten()
            .map(|version| &version["spec"])
            .find(|spec| spec["spec"].is_object());
        let Some(last) = running.as_ref().or(past) else { return Ok(false) };
        let (topic, id) = (&last["spec"]["ioConfig"]["topic"], &last["context"]["summerhouseTopic"]);
        if running.is_some() && id.is_null() {
            return refuse(
                "the datasource has a supervisor that someone else made; terminate it, or use another datasource"
                    .into(),
            );
        }
        let stale = *id != wanted["context"]["summerhouseTopic"];
        if stale && !reset_offsets {
            let which = if *topic == topics.topic {
                format!("an earlier topic named {topic}")
            } else {
                format!("the topic {topic}")
            };
            return refuse(format!(
                "Druid holds offsets of {which}, on which its tasks would fail or skip rows. Go back to that topic, use another \
                 datasource, or add reset-offsets=true to have Druid read `{}` from its start",
                topics.topic
            ));
        }
        let (old, new) = (columns(&last["spec"]["dataSchema"]), columns(&wanted["spec"]["dataSchema"]));
        match old.iter().find(|(name, metric)| running.is_some() && new.get(*name).is_some_and(|now| now != *metric)) {
            Some((name, _)) => refuse(format!(
                "column `{name}` would mean one thing in old segments and another in new ones; give it a new name"
            )),
            None => Ok(stale),
        }
    }

    /// Makes `spec` the running one. Its tasks publish, and their successors go on from there.
    pub(super) async fn submit(&self, mut spec: Value, suspended: bool) -> Result<()> {
        spec["suspended"] = suspended.into();
        match self.config.overlord.post(&["supervisor"], Some(&spec)).await? {
            Reply::Done(_) => Ok(()),
            Reply::Declined(_, reason) => {
                Err(Error::refused(&self.config.overlord.place, format!("Druid rejects the spec: {reason}")))
            }
        }
    }

    /// Sends `suspend`, `resume` or `reset`. To be told that it is so already is no failure.
    pub(super) async fn order(&self, order: &str) -> Result<()> {
        match self.config.overlord.post(&["supervisor", &self.config.datasource, order], None).await? {
            Reply::Declined(_, reason) if !reason.contains("is already") => {
                Err(Error::unavailable(&self.config.overlord.place, reason))
            }
            _ => Ok(()),
        }
    }

    /// The payload of the supervisor's status.
    pub(super) async fn report(&self) -> Result<Value> {
        let missing = || Error::unavailable(&self.config.overlord.place, "the datasource has no supervisor");
        Ok(self.get(&["status"]).await?.ok_or_else(missing)?["payload"].take())
    }

    /// Waits until Druid has read up to `ends`.
    pub(super) async fn await_offsets(&self, ends: &Offsets) -> Result<()> {
        let mut logged = Instant::now();
        loop {
            let report = retry::forever(|| self.report()).await?;
            if reaches(&offsets_read(&report), ends) {
                return Ok(());
            }
            if logged.elapsed() >= LOG_EVERY {
                let error = last_error(&report).map(|error| format!("; its last error: {error}")).unwrap_or_default();
                tracing::warn!(
                    "waiting for {} to read its topic; it is {}{error}",
                    self.config.overlord.place,
                    report["detailedState"]
                );
                logged = Instant::now();
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// Health, lag against `ends`, and the rows that running tasks could not parse.
    pub(super) async fn status(&self, ends: &Offsets) -> Result<Map<String, Value>> {
        let Some(mut status) = self.get(&["status"]).await? else {
            return Ok(Map::from_iter([("state".into(), "NO_SUPERVISOR".into())]));
        };
        let (report, stats) = (status["payload"].take(), self.get(&["stats"]).await?.unwrap_or_default());
        let read = offsets_read(&report);
        // Druid's own figure counts transaction markers, and so never reaches zero.
        let lag: i64 = ends.iter().map(|(partition, end)| (end - read.get(partition).unwrap_or(&0)).max(0)).sum();
        let members = |value: &Value| {
            value.as_object().into_iter().flatten().map(|(_, member)| member.clone()).collect::<Vec<_>>()
        };
        let failed = |task: Value| {
            ["unparseable", "processedWithError"]
                .iter()
                .filter_map(|it| task["totals"]["buildSegments"][it].as_u64())
                .sum::<u64>()
        };
        // The tasks of one group are replicas.
        let unparseable: u64 =
            members(&stats).iter().filter_map(|group| members(group).into_iter().map(failed).max()).sum();
        let fields = [
            ("state", report["detailedState"].clone()),
            ("healthy", report["healthy"].clone()),
            ("lag", lag.into()),
            ("unparseable", unparseable.into()),
            ("last_error", last_error(&report).into()),
        ];
        Ok(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }
}

/// Rows that were made for `old` may still be on their way, and their metrics must not become dimensions.
pub(super) fn with_old_partials_excluded(mut spec: Value, old: &Value) -> Value {
    let partials =
        old["spec"]["dataSchema"]["metricsSpec"].as_array().into_iter().flatten().map(|metric| &metric["fieldName"]);
    if let Some(Value::Array(exclusions)) = spec.pointer_mut("/spec/dataSchema/dimensionsSpec/dimensionExclusions") {
        exclusions
            .extend(partials.filter(|field| field.as_str().is_some_and(|name| name.starts_with(PARTIAL))).cloned());
    }
    spec
}

/// Whether `new` would ignore a metric of the rows that were made for `old`.
pub(super) fn drops_a_metric(old: &Value, new: &Value) -> bool {
    let kept = columns(&new["spec"]["dataSchema"]);
    columns(&old["spec"]["dataSchema"]).iter().any(|(name, metric)| metric.is_some() && !kept.contains_key(name))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn last_error(report: &Value) -> Option<String> {
    Some(report["recentErrors"].as_array()?.last()?["message"].as_str()?.lines().next()?.into())
}

/// Each named column, with its aggregator's type if it is a metric.
fn columns(schema: &Value) -> BTreeMap<&str, Option<&str>> {
    let listed = |list| Value::as_array(list).into_iter().flatten();
    let dimensions =
        listed(&schema["dimensionsSpec"]["dimensions"]).filter_map(|it| Some((it["name"].as_str()?, None)));
    dimensions
        .chain(listed(&schema["metricsSpec"]).filter_map(|it| Some((it["name"].as_str()?, it["type"].as_str()))))
        .collect()
}

/// How far tasks have read or, while the supervisor is suspended, how far they have published.
pub(super) fn offsets_read(report: &Value) -> Offsets {
    let latest = report["latestOffsets"].as_object().into_iter().flatten();
    latest
        .filter_map(|(partition, end)| {
            Some((partition.parse().ok()?, end.as_i64()? - report["minimumLag"][partition].as_i64()?))
        })
        .collect()
}
