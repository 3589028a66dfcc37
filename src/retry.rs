//! Waiting for servers.

use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt, TryStreamExt};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};

const IN_FLIGHT: usize = 32;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const LOG_EVERY: Duration = Duration::from_secs(10);

tokio::task_local! {
    /// Set for the steps of [`together`].
    static TOGETHER: ();
}

/// Repeats `attempt` for as long as its server is down.
pub(crate) async fn forever<T, F: Future<Output = Result<T>>>(attempt: impl FnMut() -> F) -> Result<T> {
    within(TOGETHER.try_with(|()| Duration::ZERO).unwrap_or(Duration::MAX), attempt).await
}

/// Like [`forever`], for steps that rest on each other. A server that has been down may have lost
/// what it acknowledged last, so no step waits for it by itself, and all are done again.
/// `steps` is told whether this is such a repetition.
pub(crate) async fn together<T, F: Future<Output = Result<T>>>(mut steps: impl FnMut(bool) -> F) -> Result<T> {
    let mut again = false;
    within(Duration::MAX, move || TOGETHER.scope((), Box::pin(steps(std::mem::replace(&mut again, true))))).await
}

/// Repeats `attempt` while its server is down, and gives up after `patience`.
pub(crate) async fn within<T, F>(patience: Duration, mut attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let began = Instant::now();
    let mut pause = FIRST_PAUSE;
    let mut logged: Option<Instant> = None;
    loop {
        match attempt().await {
            Err(Error::Unavailable { place, cause }) if began.elapsed() + pause < patience => {
                if logged.is_none_or(|at| at.elapsed() >= LOG_EVERY) {
                    tracing::warn!("waiting for {place}: {cause}");
                    logged = Some(Instant::now());
                }
            }
            outcome => return outcome,
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// Runs blocking `work` off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::worker)?
}

/// The outcomes of `requests` in any order, with a bounded number in flight.
pub(crate) async fn concurrently<T>(requests: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    futures::stream::iter(requests).buffer_unordered(IN_FLIGHT).try_collect().await
}

/// Lets a thread that is not async wait for servers, for as long as its run lasts.
#[derive(Clone)]
pub(crate) struct Waiter {
    runtime: Option<Handle>,
    ended: CancellationToken,
}

impl Waiter {
    /// Call it in async code.
    pub(crate) fn new(ended: CancellationToken) -> Self {
        Self { runtime: Some(Handle::current()), ended }
    }

    /// For code that has no run. It starts a runtime when it first needs one.
    pub(crate) fn standalone() -> Self {
        Self { runtime: None, ended: CancellationToken::new() }
    }

    pub(crate) fn ended(&self) -> CancellationToken {
        self.ended.clone()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    /// `work` runs on the async threads, where a runtime that shuts down can drop it.
    pub(crate) fn wait<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
        static OWN: LazyLock<io::Result<Runtime>> =
            LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build());
        let runtime =
            self.runtime.as_ref().map_or_else(|| OWN.as_ref().map(Runtime::handle), Ok).map_err(Error::worker)?;
        let (work, (sender, outcome)) = (self.ended.clone().run_until_cancelled_owned(work), mpsc::sync_channel(1));
        runtime.spawn(async move { sender.send(AssertUnwindSafe(work).catch_unwind().await).is_ok() });
        match outcome.recv() {
            Ok(Ok(Some(outcome))) => outcome,
            Ok(Err(_)) => Err(Error::worker("an async call panicked")),
            _ => Err(Error::worker("the run has ended")),
        }
    }
}
