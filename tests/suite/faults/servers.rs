//! The servers under a run, and their faults.

use std::time::Duration;

use fastrand::Rng;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use summerhouse::connectors::{Access, Database};
use tokio::time::sleep;

use super::link::Ports;
use super::{Tally, setting};
use crate::support::kafka::Topic;
use crate::support::process::servers;
use crate::support::{fresh_name, host};

pub(super) struct Servers {
    /// Each has a Kafka and a Cassandra.
    pub nodes: Vec<String>,
    /// Whether the first has a Druid too.
    pub druid: bool,
}

impl Servers {
    pub(super) fn find() -> Self {
        let nodes = std::env::var("SERVERS_CLUSTER").unwrap_or_else(|_| host());
        Self { nodes: nodes.split_whitespace().map(Into::into).collect(), druid: setting("DRUID", 0) == 1 }
    }

    pub(super) fn at(&self, port: u16) -> String {
        self.nodes.iter().map(|node| format!("{node}:{port}")).collect::<Vec<_>>().join(",")
    }

    pub(super) fn keyspace_url(&self, keyspace: &str, ports: Ports) -> String {
        format!("cassandra://{}/{keyspace}?buckets=4", self.at(ports.cassandra))
    }

    pub(super) async fn create_keyspace(&self, keyspace: &str) {
        let place = self.keyspace_url(keyspace, Ports::DIRECT).parse().unwrap();
        let mut settings = summerhouse::Settings::new(keyspace);
        settings.connect_timeout = Duration::from_secs(60);
        Database::open(&place, &settings, Access::Create).await.unwrap();
    }

    /// A topic on every node.
    pub(super) async fn topic(&self, partitions: i32, config: &[(&str, &str)]) -> Topic {
        let topic = Topic { name: fresh_name(), partitions, broker: self.at(Ports::DIRECT.kafka) };
        let new = NewTopic::new(&topic.name, partitions, TopicReplication::Fixed(self.nodes.len() as i32));
        let admin: AdminClient<DefaultClientContext> = topic.config().create().unwrap();
        let new = NewTopic { config: config.to_vec(), ..new };
        admin.create_topics([&new], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        topic.await_leaders().await;
        topic
    }

    /// Kills each kind of server in turn, on one node at a time, and starts it again. Unless it is
    /// asked to, it leaves them alone: other tests share them.
    pub(super) async fn torment(&self, mut random: Rng, tally: &Tally) {
        let (seconds @ 1.., mut names) = (setting("BETWEEN_OUTAGES", 0), vec!["kafka", "cassandra"]) else { return };
        names.extend(self.druid.then_some("druid"));
        random.shuffle(&mut names);
        for name in names.into_iter().cycle() {
            for _ in 0..seconds {
                sleep(Duration::from_secs(1)).await;
                if tally.is_done() {
                    return;
                }
            }
            let (node, victim) = if name == "druid" {
                let part = random.choice(["coordinator", "indexer", "historical"]).unwrap();
                (self.nodes[0].clone(), format!("druid/{part}"))
            } else {
                (random.choice(&self.nodes).unwrap().clone(), name.to_owned())
            };
            tally.note("servers", &format!("{name} killed"), &format!("{victim} on {node}"));
            // In a cluster the others must carry on meanwhile, which takes Kafka ten seconds to arrange.
            let down = Duration::from_secs(if self.nodes.len() > 1 { 15 } else { 1 });
            let restart = move || {
                servers(&node, false, ["kill", &victim]);
                std::thread::sleep(down);
                servers(&node, false, ["start", name]);
            };
            tokio::task::spawn_blocking(restart).await.unwrap();
        }
    }
}
