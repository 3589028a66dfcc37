//! `run`: progress, signals and the summary.

use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::output::{BARS, say};
use super::serve::{self, Listener, TokenArgs};
use crate::deployment::Deployment;
use crate::error::{Error, Result};
use crate::metrics::Metrics;

const REDRAW_EVERY: Duration = Duration::from_millis(200);
/// The rate is taken over this many redraws, which is longer than the longest epoch.
const RATE_OVER: usize = 15;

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

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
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

pub(super) async fn with_progress<T>(metrics: &Metrics, work: impl Future<Output = T>) -> T {
    let style = ProgressStyle::with_template("{spinner} {elapsed_precise} {bar:20} {wide_msg}");
    let bar = BARS.add(ProgressBar::new(1).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())));
    let draw = async {
        let mut recent = std::collections::VecDeque::new();
        while !bar.is_hidden() {
            let (records, lag, advance) = (metrics.records.get(), metrics.lag(), metrics.advance.get());
            recent.push_front((Instant::now(), records));
            recent.truncate(RATE_OVER);
            let rate =
                recent.back().map_or(0.0, |(then, before)| (records - before) as f64 / then.elapsed().as_secs_f64());
            bar.set_length(lag.map_or(u64::MAX, |lag| (advance + lag).max(1)));
            bar.set_position(advance);
            let letters = counted(metrics.dead_letters.get(), "dead letter");
            bar.set_message(format!(
                "{}, {}/s, lag {}, {letters}",
                counted(records, "record"),
                HumanCount(rate as u64),
                lag.map_or("unknown".into(), |lag| HumanCount(lag).to_string())
            ));
            bar.tick();
            tokio::time::sleep(REDRAW_EVERY).await;
        }
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        never = draw => never,
    };
    bar.finish_and_clear();
    outcome
}
