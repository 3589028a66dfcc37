//! Looking at what is deployed, without disturbing a run.

use super::Deployment;
use crate::client::{self, Status};
use crate::connectors;
use crate::engine::{self, Check};
use crate::error::Result;
use crate::ledger::{self, DeadLetter, Head, Position};
use crate::plan::SpoutPlan;
use crate::retry;
use crate::spout::Start;

impl Deployment {
    /// Compares this plan with what is deployed. It writes nothing, and the topology may be running.
    ///
    /// If a spout is bound, the settings are taken for those of the run, and a spout, beam or
    /// archive that they lack is a refusal. Otherwise only the ledger and the stores are needed.
    ///
    /// # Errors
    /// If a place does not answer. What a run would refuse is not an error, but one of
    /// [`Check::refusals`].
    pub async fn check(&self) -> Result<Check> {
        engine::check(&self.plan, &self.settings, &self.databases).await
    }

    pub(crate) fn name(&self) -> &str {
        &self.settings.deployment
    }

    /// Positions, lag, owner and stores. Lag is measured now for a spout that is bound, and is
    /// otherwise as the last run saw it.
    ///
    /// # Errors
    /// If the ledger, a store or a bound spout cannot be read.
    pub async fn status(&self) -> Result<Status> {
        let (database, mut head) = self.head().await?;
        for SpoutPlan { name, framing, .. } in self.plan.spouts.iter() {
            let Some(place) = self.settings.spouts.get(name) else { continue };
            let (spout, known) =
                (connectors::open_spout(place, &self.settings, *framing, true)?, head.partitions_of(name));
            for now in retry::blocking(move || spout.survey(&known, Start::Earliest)).await? {
                match head.positions.iter_mut().find(|at| at.spout == *name && at.partition.is(&now)) {
                    Some(at) => at.partition.end = now.end,
                    None => head.positions.push(Position::new(name, now)),
                }
            }
        }
        let mut status = self.status_at(head).await?;
        for beam in self.plan.beams.iter() {
            let binding = engine::binding(&self.plan, beam, &self.settings, &database.ledger)?;
            if let Some(fields) =
                status.beams.get_mut(&beam.name).filter(|_| binding.place.is_some() || !beam.outlet.needs_place())
            {
                // The rest is worth showing most of all when a beam's server is down.
                let own = beam.open(&binding)?.status().await;
                fields.extend(
                    own.unwrap_or_else(|error| [("error".into(), error.to_string().into())].into_iter().collect()),
                );
            }
        }
        Ok(status)
    }

    /// Like [`status`](Self::status), but it asks no spout or beam.
    pub(crate) async fn recorded_status(&self) -> Result<Status> {
        let (_, head) = self.head().await?;
        self.status_at(head).await
    }

    async fn status_at(&self, head: Head) -> Result<Status> {
        let mut stores = Vec::new();
        for name in self.plan.stores.iter().map(|store| store.name.as_str()) {
            stores.push((name, self.open_store(name).await?));
        }
        client::status(self.name(), head, stores).await
    }

    /// A few of the last dead letters, with their payloads cut short.
    pub(crate) async fn recent_dead_letters(&self) -> Result<Vec<DeadLetter>> {
        let (database, head) = self.head().await?;
        ledger::recent_letters(&*database.ledger, &head).await
    }
}
