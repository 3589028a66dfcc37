//! A plan's spouts, opened at their places.

use std::sync::Arc;

use crate::connectors;
use crate::error::{Error, Result};
use crate::ledger::Head;
use crate::plan::Plan;
use crate::retry;
use crate::settings::Settings;
use crate::spout::{Partition, Spout, Start};

/// In the plan's order, each with its name.
#[derive(Clone)]
pub(super) struct Spouts(pub Arc<[(String, Arc<dyn Spout>)]>);

impl Spouts {
    /// Opens each spout, and checks that it is there.
    pub(super) async fn open(plan: &Plan, settings: &Settings) -> Result<Self> {
        let unnamed = plan.spouts.iter().filter(|spout| !settings.spouts.named.contains_key(&spout.name));
        if let (Some(_), Some(second)) = (&settings.spouts.default, unnamed.clone().nth(1)) {
            let name = &second.name;
            return Err(Error::Usage(format!(
                "the topology has several spouts; bind each by name, as in --spout {name}=URL"
            )));
        }
        let mut spouts = Vec::new();
        for name in plan.spouts.iter().map(|spout| &spout.name) {
            let place = settings.spouts.get(name).ok_or_else(|| {
                Error::Usage(format!(
                    "spout `{name}` is not bound; pass --spout {name}=PATH or --spout {name}=kafka://HOST:PORT/TOPIC"
                ))
            })?;
            let spout = connectors::open_spout(place, settings)?;
            retry::within(settings.connect_timeout, || {
                let spout = Arc::clone(&spout);
                retry::blocking(move || spout.check())
            })
            .await?;
            spouts.push((name.clone(), spout));
        }
        Ok(Self(spouts.into()))
    }

    /// Each spout's partitions. `start` holds only for a spout that `head` has never seen.
    pub(super) async fn survey(&self, head: &Head, start: Start) -> Result<Vec<Vec<Partition>>> {
        let mut surveys = Vec::new();
        for (name, spout) in self.0.iter() {
            let start = if head.tallies.contains_key(name) { Start::Earliest } else { start };
            let survey = || {
                let (spout, known) = (Arc::clone(spout), head.partitions_of(name));
                retry::blocking(move || spout.survey(&known, start))
            };
            surveys.push(retry::forever(survey).await?);
        }
        Ok(surveys)
    }

    pub(super) async fn acknowledge(&self, head: &Head, last: bool) {
        for (name, spout) in self.0.iter() {
            let (spout, committed) = (Arc::clone(spout), head.partitions_of(name));
            // A spout that cannot reach its server must not hold up the end of a run.
            let acknowledge = tokio::task::spawn_blocking(move || spout.acknowledge(&committed, last));
            let _ = tokio::time::timeout(std::time::Duration::from_secs(2), acknowledge).await;
        }
    }

    pub(super) fn are_finite(&self) -> bool {
        self.0.iter().all(|(_, spout)| spout.is_finite())
    }
}
