//! A deployment's repairs. Each may be done while its topology runs.

use futures::{FutureExt, StreamExt, TryStreamExt, future};

use crate::deployment::Deployment;
use crate::engine::{self, Erased};
use crate::error::{Error, Result};
use crate::ledger::{DeadLetter, LetterId, Retries, Settlement};
use crate::settings::Place;

/// How many letters one swap of the ledger decides.
const LETTERS_AT_ONCE: usize = 1000;

impl Deployment {
    /// Retries or discards the dead letters that `choose` picks, and returns how many. A retried
    /// record counts once, whatever is repeated or rebuilt. If it fails again, it is a new dead letter.
    ///
    /// # Errors
    /// If a chosen letter cannot be retried. None is then.
    pub async fn settle_dead_letters(
        &self,
        settlement: Settlement,
        choose: impl Fn(&DeadLetter) -> bool,
    ) -> Result<u64> {
        let ledger = self.head().await?.0.ledger;
        Retries::read_finished(&*ledger).await?;
        let chosen = self.dead_letters().await?.try_filter(|letter| future::ready(choose(letter)));
        let checked =
            chosen.map(|letter| letter.and_then(|letter| self.allows(settlement, &letter).map(|()| letter.id)));
        // All are chosen first, or one that fails again might be met again.
        let (ids, mut count): (Vec<LetterId>, _) = (checked.try_collect().await?, 0);
        for ids in ids.chunks(LETTERS_AT_ONCE) {
            count += Retries::settle(&*ledger, settlement, ids).boxed().await?;
        }
        Ok(count)
    }

    fn allows(&self, settlement: Settlement, letter: &DeadLetter) -> Result<()> {
        let refuse = |why: String| Err(Error::Usage(format!("dead letter {} cannot be retried: {why}", letter.id)));
        let ordered = self.plan().stores.iter().find(|store| store.ordered && store.spouts.contains(&letter.spout));
        match (&letter.store, ordered) {
            _ if settlement == Settlement::Discard => Ok(()),
            (Some(store), _) => refuse(format!("only store `{store}` lacks it, which `offline --rebuild` mends")),
            (_, Some(store)) => refuse(format!("the sum in store `{}` depends on order", store.name)),
            _ => self.plan().spout(&letter.spout).map(drop),
        }
    }

    /// Erases all that has been summed for `keys` so far, which are JSON or bare strings. No rebuild
    /// brings it back, and later records count from nothing. It takes as long as copying the store.
    ///
    /// # Errors
    /// If a key does not fit the store, or the store has file history.
    pub async fn forget(&self, store: &str, keys: &[&str]) -> Result<Erased> {
        engine::forget(self.plan(), self.settings(), self.metrics(), store, keys).await
    }

    /// Deletes the data of a store or view that has been taken out of the topology. `place` is where
    /// it lies, if that is not the default place of the stores.
    ///
    /// # Errors
    /// Unless the last run was without it.
    pub async fn delete_store(&self, store: &str, place: Option<Place>) -> Result<()> {
        let place = place.unwrap_or_else(|| self.settings.place_of_store(store));
        engine::delete_store(self.plan(), self.settings(), self.metrics(), store, &place).await
    }
}
