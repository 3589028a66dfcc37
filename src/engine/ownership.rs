//! Who may move the head. Whoever finds another owner there stops writing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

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
                        return Ok(Some(Self { ledger, transactional, state }));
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
        let encoded = stored::encode(&head)?;
        let won = match (&self.transactional, writes) {
            (Some(place), Some(writes)) => {
                retry::forever(|| place.swap_with(HEAD, version, &encoded, writes.clone())).await?
            }
            _ => register::swap_surely(&*self.ledger, HEAD, version, &encoded).await?,
        };
        if !won {
            return Err(Error::Superseded);
        }
        *state = (Versioned { version: version + 1, value: head }, Instant::now());
        Ok(())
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
