//! The options of a Druid place.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::overlord::Overlord;
use crate::connectors::kafka::{Cluster, Topics};
use crate::error::{Error, Result};
use crate::plan::Binding;
use crate::settings::{Options, Remote, take_brokers, take_flag};

const OPTIONS: &str = "kafka, topic, druid-kafka, kafka.PROPERTY, druid-kafka.PROPERTY, username, password, tls, tls.ca, \
                       staging and reset-offsets";

/// Starts a value that Druid is to read from a variable of its own environment.
const FROM_DRUIDS_ENVIRONMENT: &str = "druid-env:";

pub(super) struct Config {
    pub overlord: Overlord,
    pub datasource: String,
    pub topics: Topics,
    /// What Druid's consumers are set up with.
    pub consumer: Value,
    /// A folder that Druid's tasks can read too, for the input of large re-ingestions.
    pub staging: Option<PathBuf>,
    /// Whether Druid may forget the offsets that it holds of an earlier topic.
    pub reset_offsets: bool,
}

impl Config {
    pub(super) fn read(remote: &Remote, partitions: u16, binding: &Binding<'_>) -> Result<Self> {
        let place = format!("druid://{remote}");
        let wrong = |problem: String| Error::Usage(format!("{place}: {problem}"));
        let mut options = remote.options.resolve(&binding.settings.druid)?;
        let brokers = take_brokers(&mut options, "kafka")
            .map_err(wrong)?
            .ok_or_else(|| wrong("rows reach Druid through Kafka; add ?kafka=HOST:PORT".into()))?;
        let topic = options.remove("topic").unwrap_or_else(|| format!("druid.{}", remote.name));
        let consumer = consumer(
            take_brokers(&mut options, "druid-kafka").map_err(wrong)?.unwrap_or(brokers.clone()),
            take_prefixed(&mut options, "druid-kafka."),
        );
        let mut properties = Options::default().resolve(&binding.settings.kafka)?;
        properties.append(&mut take_prefixed(&mut options, "kafka."));
        let config = Self {
            datasource: remote.name.clone(),
            topics: Topics::new(Cluster::new(&brokers, properties), &topic, Some(partitions), binding),
            consumer: consumer.map_err(wrong)?,
            staging: options.remove("staging").map(PathBuf::from),
            reset_offsets: take_flag(&mut options, "reset-offsets").map_err(wrong)?.unwrap_or(false),
            overlord: Overlord::new(&place, &remote.hosts, &mut options).map_err(wrong)?,
        };
        match options.keys().next() {
            Some(unknown) => Err(wrong(format!("there is no option `{unknown}`; there are {OPTIONS}"))),
            None => Ok(config),
        }
    }
}

fn take_prefixed(options: &mut BTreeMap<String, String>, prefix: &str) -> BTreeMap<String, String> {
    options
        .extract_if(.., |name, _| name.starts_with(prefix))
        .map(|(name, value)| (name[prefix.len()..].into(), value))
        .collect()
}

/// Druid stores the spec and shows it to its users, so a secret may only be named in it.
fn consumer(brokers: String, chosen: BTreeMap<String, String>) -> Result<Value, String> {
    let (mut properties, mut variables) = (json!({"bootstrap.servers": brokers}), serde_json::Map::new());
    for (name, value) in chosen {
        let is_secret =
            ["password", "jaas", "secret", "token"].iter().any(|word| name.contains(word)) || name.ends_with(".key");
        match value.strip_prefix(FROM_DRUIDS_ENVIRONMENT) {
            _ if name == "isolation.level" => {
                return Err("Druid always reads committed rows; leave `isolation.level` out".into());
            }
            Some(variable) => _ = variables.insert(name, variable.into()),
            None if is_secret => {
                return Err(format!(
                    "Druid would store `{name}` in clear; set it in Druid's environment, and give {FROM_DRUIDS_ENVIRONMENT}VARIABLE"
                ));
            }
            None => properties[name] = value.into(),
        }
    }
    properties["isolation.level"] = "read_committed".into();
    if !variables.is_empty() {
        properties["druid.dynamic.config.provider"] = json!({"type": "environment", "variables": variables});
    }
    Ok(properties)
}
