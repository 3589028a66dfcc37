//! Looking at what is deployed, without disturbing a run.

use super::Deployment;
use crate::client::{self, Status};
use crate::engine::{self, Check};
use crate::error::Result;
use crate::ledger::{self, DeadLetter};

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

    /// Like [`status`](Self::status), but it asks no spout or beam.
    pub(crate) async fn recorded_status(&self) -> Result<Status> {
        let (head, mut stores) = (self.head().await?.1, Vec::new());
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
