//! Who may move the head. Whoever finds another owner there stops writing.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::apply::Applier;
use crate::codec::stored;
use crate::error::{Error, Result};
use crate::ledger::{HEAD, Head, Ledger, Owner, Transactional, Writes};
use crate::register::{self, Certainty, Versioned};
use crate::retry;
use crate::time::Time;

/// An owner with nothing to commit still moves the head this often.
const BEAT: Duration = Duration::from_millis(500);
const WATCH_EVERY: Duration = Duration::from_millis(100);
/// A run that has failed waits no longer than this to hand over.
const RELEASE_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Ownership {
    pub ledger: Arc<dyn Ledger>,
    /// Present where the head and every store can change in one transaction.
    pub transactional: Option<Arc<dyn Transactional>>,
    /// Set by recovery, to mend what an outage has lost.
    pub applier: OnceLock<Arc<Applier>>,
    /// The head as we last set it, and when.
    state: Mutex<(Versioned<Head>, Instant)>,
}

impl Ownership {
    /// While another owner may be alive, it stands by or else returns `None`.
    pub(super) async fn claim(
        ledger: Arc<dyn Ledger>,
        transactional: Option<Arc<dyn Transactional>>,
        stand_by: bool,
    ) -> Result<Option<Self>> {
        let mut watched: Option<(u64, Instant)> = None;
        loop {
            // In this order: a head that is read later could belong to an owner that started later.
            let found = retry::forever(|| Head::read(&*ledger, Certainty::Acknowledged)).await?;
            let alone = ledger.enrol().await?;
            let Versioned { version, value: mut head } =
                found.unwrap_or_else(|| Versioned { version: 0, value: Head::new() });
            let still_since =
                watched.filter(|(seen, _)| *seen == version).map_or_else(Instant::now, |(_, since)| since);
            match head.owner.filter(|_| !alone && still_since.elapsed() < Owner::LEASE) {
                Some(_) if !stand_by => return Ok(None),
                Some(Owner { pid, .. }) if watched.is_none() => {
                    tracing::info!("standing by while process {pid} owns the deployment")
                }
                Some(_) => {}
                None => {
                    head.owner =
                        Some(Owner { instance: crate::fresh_id(), pid: std::process::id(), since: Time::now() });
                    head.moved = Time::now();
                    if register::swap_surely(&*ledger, HEAD, version, &stored::encode(&head)?).await? {
                        if stand_by && watched.is_some() {
                            tracing::info!("took over at epoch {}", head.epoch);
                        }
                        let state = Mutex::new((Versioned { version: version + 1, value: head }, Instant::now()));
                        return Ok(Some(Self { ledger, transactional, applier: OnceLock::new(), state }));
                    }
                }
            }
            watched = Some((version, still_since));
            tokio::time::sleep(WATCH_EVERY).await;
        }
    }

    pub(super) async fn head(&self) -> Head {
        self.state.lock().await.0.value.clone()
    }

    /// Changes the head. `writes` go into the same transaction, so there must be one.
    pub(super) async fn update(&self, change: impl FnOnce(&mut Head), writes: Option<Writes>) -> Result<()> {
        let mut state = self.state.lock().await;
        let Versioned { version, value: mut head } = state.0.clone();
        change(&mut head);
        head.moved = Time::now();
        // A process that was paused may have slept through an outage.
        let (ours, encoded, writes, slept) =
            (&state.0, &stored::encode(&head)?, &writes, state.1.elapsed() > Owner::LEASE);
        retry::together(|again| async move {
            if (again || slept) && self.reconcile(ours, Some(encoded)).await? {
                return Ok(());
            }
            let won = match (&self.transactional, writes) {
                (Some(place), Some(writes)) => place.swap_with(HEAD, version, encoded, writes.clone()).await?,
                _ => self.ledger.swap(HEAD, version, encoded).await?,
            };
            // An earlier try may have won in the meantime.
            if won || self.compare(ours, Some(encoded)).await? { Ok(()) } else { Err(Error::Superseded) }
        })
        .await?;
        *state = (Versioned { version: version + 1, value: head }, Instant::now());
        Ok(())
    }

    /// Reads the head. Says whether it is `next`, and fails unless it is that or still `ours`.
    async fn compare(&self, ours: &Versioned<Head>, next: Option<&Vec<u8>>) -> Result<bool> {
        let found = self.ledger.get(HEAD, Certainty::Settled).await?;
        let Versioned { version, value } = found.unwrap_or(Versioned { version: 0, value: Vec::new() });
        if version == ours.version + 1 && Some(&value) == next {
            Ok(true)
        } else if version > ours.version {
            Err(Error::Superseded)
        } else if version == ours.version && value == stored::encode(&ours.value)? {
            Ok(false)
        } else {
            Err(Error::Mismatch(format!(
                "the ledger has lost commits that it had acknowledged, so this instance has stopped at epoch {}. \
                 Run again, which goes on from what is left unless a store or beam is ahead of it",
                ours.value.epoch
            )))
        }
    }

    /// Like `compare`, after an outage. If the head is still ours, the ledger can have lost only what
    /// was written since, which is the application of epochs that it lists. So that is repeated.
    async fn reconcile(&self, ours: &Versioned<Head>, next: Option<&Vec<u8>>) -> Result<bool> {
        if self.compare(ours, next).await? {
            return Ok(true);
        }
        let Some(applier) = self.applier.get() else { return Ok(false) };
        match applier.repeat(&ours.value).await {
            Ok(()) => Ok(false),
            // The outputs are also gone if a later owner has swept them.
            Err(error) => self.compare(ours, next).await.and(Err(error)),
        }
    }

    /// Does `work` that is right only if the ledger still has our head, and waits for servers that are down.
    pub(super) async fn relying_on_head<F: Future<Output = Result<()>>>(&self, work: impl Fn() -> F) -> Result<()> {
        let work = &work;
        retry::together(|again| async move {
            if again {
                self.reconcile(&self.state.lock().await.0, None).await?;
            }
            work().await
        })
        .await
    }

    /// Keeps the head moving while `work` goes on.
    pub(super) async fn keep(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        tokio::select! {
            outcome = work => outcome,
            lost = self.beat() => Err(lost),
        }
    }

    async fn beat(&self) -> Error {
        loop {
            let rest = BEAT.saturating_sub(self.state.lock().await.1.elapsed());
            if !rest.is_zero() {
                tokio::time::sleep(rest).await;
            } else if let Err(error) = self.update(|_| {}, None).await {
                return error;
            }
        }
    }

    /// Lets a standby take over at once, and passes on the run's `outcome`.
    pub(super) async fn release(&self, outcome: Result<()>) -> Result<()> {
        let release = async {
            let ours = self.head().await.owner;
            // The run may have been cut off in the middle of a swap, so our copy of the head may be behind.
            loop {
                let found = Head::read(&*self.ledger, Certainty::Settled).await?;
                let Some(mut head) = found.filter(|head| head.value.owner == ours) else { return Ok::<_, Error>(()) };
                head.value.owner = None;
                if self.ledger.swap(HEAD, head.version, &stored::encode(&head.value)?).await? {
                    return Ok(());
                }
            }
        };
        // If this fails, a standby merely waits out the lease.
        let _ = tokio::time::timeout(RELEASE_PATIENCE, release).await;
        outcome
    }
}
