//! `run`: signals and the summary.

use std::sync::Arc;
use std::time::Instant;

use indicatif::HumanCount;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::output::{counted, say};
use super::progress::with_progress;
use super::serve::{self, Listener, TokenArgs};
use crate::deployment::Deployment;
use crate::error::{Error, Result};

#[derive(clap::Args)]
pub(super) struct WatchArgs {
    /// Serve the dashboard, /metrics and the probes on HOST:PORT or a port. Beyond loopback it needs a token
    #[arg(long, value_name = "ADDRESS", env = "SUMMERHOUSE_LISTEN")]
    listen: Option<String>,
    #[command(flatten)]
    token: TokenArgs,
}

pub(super) async fn run(deployment: Arc<Deployment>, watch: &WatchArgs) -> Result<()> {
    let _watching = match &watch.listen {
        Some(address) => Some(serve::watch(Listener::bind(address, &watch.token).await?, &deployment)),
        None => None,
    };
    let (began, metrics, stop) = (Instant::now(), deployment.metrics(), CancellationToken::new());
    with_progress(metrics, async {
        tokio::select! {
            biased;
            impatient = heed_signals(&stop) => impatient,
            outcome = deployment.run(stop.cancelled()) => outcome,
        }
    })
    .await?;
    let (records, dead_letters, seconds) =
        (metrics.records.get(), metrics.dead_letters.get(), began.elapsed().as_secs_f64());
    let messages = match (metrics.messages.get(), metrics.rolled_up.get()) {
        (0, _) => String::new(),
        (written, 0) => format!(" and {}", counted(written, "message")),
        (written, saved) => {
            format!(" and {}, rolled up from {}", counted(written, "message"), HumanCount(written + saved))
        }
    };
    let hint = if dead_letters > 0 { " (see `dead-letters`)" } else { "" };
    say(format_args!(
        "read {} in {seconds:.1} s ({}/s); wrote {}{messages}; {}{hint}",
        counted(records, "record"),
        HumanCount((records as f64 / seconds) as u64),
        counted(metrics.cells.get(), "cell"),
        counted(dead_letters, "dead letter"),
    ));
    Ok(())
}

/// The first signal asks for a last commit. A second gives up on it, which loses nothing either.
async fn heed_signals(stop: &CancellationToken) -> Result<()> {
    interrupted().await?;
    tracing::info!("committing and stopping; signal again to stop at once");
    stop.cancel();
    interrupted().await?;
    Err(Error::refused("interrupted", "the next run reads again what was not committed, unless it came from a pipe"))
}

/// Waits for SIGINT or SIGTERM.
pub(super) async fn interrupted() -> Result<()> {
    let listen = |kind| signal(kind).map_err(Error::worker);
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}
