//! `dead-letters`, `forget` and `delete-store`.

use futures::TryStreamExt;

use super::output::{self, counted, say};
use crate::deployment::Deployment;
use crate::error::{Error, Result};
use crate::ledger::{DeadLetter, LetterId, Settlement};
use crate::plan::Plan;
use crate::settings::Settings;

#[derive(clap::Args)]
pub(super) struct LettersArgs {
    #[command(subcommand)]
    settlement: Option<Action>,
    /// Only those whose reason has this text
    #[arg(long, global = true, value_name = "TEXT")]
    reason: Option<String>,
    /// Only those of this spout
    #[arg(long, global = true, value_name = "NAME")]
    of_spout: Option<String>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Have them read once more, by the code that runs now or next
    Retry(Which),
    /// Delete their bytes, so that they never count
    Discard(Which),
}

#[derive(clap::Args)]
struct Which {
    /// The ids that `dead-letters` prints
    #[arg(value_name = "ID")]
    ids: Vec<LetterId>,
    /// Every dead letter
    #[arg(long, conflicts_with = "ids")]
    all: bool,
}

impl LettersArgs {
    pub(super) async fn execute(&self, deployment: &Deployment) -> Result<()> {
        if let Some(spout) = &self.of_spout
            && !deployment.head().await?.1.tallies.contains_key(spout)
        {
            deployment.plan().spout(spout)?;
        }
        let passes = |letter: &DeadLetter| {
            self.reason.as_ref().is_none_or(|part| letter.reason.contains(part))
                && self.of_spout.as_ref().is_none_or(|spout| letter.spout == *spout)
        };
        let (settlement, done, Which { ids, all }) = match &self.settlement {
            Some(Action::Retry(which)) => (Settlement::Retry, "retried", which),
            Some(Action::Discard(which)) => (Settlement::Discard, "discarded", which),
            None => {
                let letters = deployment.dead_letters().await?.try_filter(|letter| std::future::ready(passes(letter)));
                return output::print_stream(letters.map_ok(output::dead_letter)).await;
            }
        };
        if ids.is_empty() && !all && self.reason.is_none() && self.of_spout.is_none() {
            return Err(Error::Usage("say which dead letters: give ids, --reason, --of-spout or --all".into()));
        }
        let unseen = parking_lot::Mutex::new(std::collections::BTreeSet::from_iter(ids));
        let chosen = |letter: &DeadLetter| match ids.is_empty() {
            true => (settlement == Settlement::Discard || letter.store.is_none()) && passes(letter),
            false => unseen.lock().remove(&letter.id) && passes(letter),
        };
        let count = deployment.settle_dead_letters(settlement, chosen).await?;
        say(format_args!("{done} {}", counted(count, "dead letter")));
        let unknown =
            |id| Err(Error::NotFound(format!("there is no dead letter {id}; it may have been retried or discarded")));
        unseen.into_inner().first().map_or(Ok(()), unknown)
    }
}

pub(super) async fn forget(deployment: &Deployment, store: &str, keys: &[String]) -> Result<()> {
    let erased = deployment.forget(store, &Vec::from_iter(keys.iter().map(String::as_str))).await?;
    say(format_args!(
        "store `{store}`: erased {}. Raw records, or what was made of them, may still lie in:",
        counted(erased.totals, "total")
    ));
    output::print(erased.remains.iter().map(output::to_json)).await
}

pub(super) async fn delete_store(plan: &Plan, mut settings: Settings, store: &str) -> Result<()> {
    // A deployment refuses a binding for a store that its plan lacks.
    let place = if plan.store(store).is_ok() { None } else { settings.stores.named.remove(store) };
    Deployment::new(plan.clone(), settings)?.delete_store(store, place).await?;
    say(format_args!("deleted store `{store}`"));
    Ok(())
}
