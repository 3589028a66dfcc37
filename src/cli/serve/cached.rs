//! A read of the ledger that watchers share, and that none of them waits long for.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::routes::{PATIENCE, in_time};
use crate::deployment::Deployment;
use crate::error::{Error, Result};

/// After this, a watcher makes do with the read before.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

pub(super) struct Seen<T> {
    /// From the last read that worked.
    pub value: Option<Arc<T>>,
    /// Why the latest did not.
    pub failure: Option<Error>,
}

pub(super) struct Cached<T> {
    read: Box<dyn Fn() -> BoxFuture<'static, Result<T>> + Send + Sync>,
    lifetime: Duration,
    /// When the last read ended. It is locked during a read.
    read_at: Arc<tokio::sync::Mutex<Option<Instant>>>,
    seen: Mutex<Seen<T>>,
}

impl<T: Send + Sync + 'static> Cached<T> {
    pub(super) fn new<F: Future<Output = Result<T>> + Send + 'static>(
        lifetime: Duration,
        deployment: &Arc<Deployment>,
        read: fn(Arc<Deployment>) -> F,
    ) -> Arc<Self> {
        let deployment = Arc::clone(deployment);
        let read = Box::new(move || read(Arc::clone(&deployment)).boxed());
        Arc::new(Self { read, lifetime, read_at: Arc::default(), seen: Seen { value: None, failure: None }.into() })
    }

    /// Nothing is read while nobody asks.
    pub(super) async fn get(self: &Arc<Self>) -> Seen<T> {
        if let Ok(mut read_at) = Arc::clone(&self.read_at).try_lock_owned()
            && read_at.is_none_or(|at| at.elapsed() >= self.lifetime)
        {
            let this = Arc::clone(self);
            tokio::spawn(async move {
                match in_time(Instant::now() + PATIENCE, (this.read)()).await {
                    Ok(value) => *this.seen.lock() = Seen { value: Some(value.into()), failure: None },
                    Err(error) => this.seen.lock().failure = Some(error),
                }
                *read_at = Some(Instant::now());
            });
        }
        let _ = tokio::time::timeout(LONGEST_WAIT, self.read_at.lock()).await;
        let seen = self.seen.lock();
        Seen { value: seen.value.clone(), failure: seen.failure.clone() }
    }
}
