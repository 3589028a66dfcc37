//! HTTP: the command `serve`, and what `run --listen` shows.

mod access;
mod cached;
mod dashboard;
mod listener;
mod prometheus;
mod routes;

pub(super) use access::TokenArgs;
pub(super) use listener::Listener;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use tokio::task::JoinSet;

use self::cached::Cached;
use self::dashboard::Dashboard;
use super::run::interrupted;
use crate::deployment::Deployment;
use crate::error::Result;
use crate::metrics::Phase;

/// However many watch a run, its ledger and stores are asked no more often than this.
const STATUS_EVERY: Duration = Duration::from_secs(2);
/// Connections at a time. Those of a run must leave it the file descriptors that it needs itself.
const MOST_READERS: usize = 10_000;
const MOST_WATCHERS: usize = 256;

#[derive(clap::Args)]
pub(super) struct ServeArgs {
    /// HOST:PORT or a port. Beyond loopback it needs a token
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080", env = "SUMMERHOUSE_LISTEN")]
    listen: String,
    #[command(flatten)]
    token: TokenArgs,
}

impl ServeArgs {
    /// It keeps no state, so any number may run, and each is ready at once.
    pub(super) async fn execute(&self, deployment: Deployment) -> Result<()> {
        let listener = Listener::bind(&self.listen, &self.token).await?;
        let serve = listener.serve(probes(|| true), routes::router(deployment.into()), MOST_READERS, interrupted());
        // A client that never finishes its request must not keep the process alive.
        let give_up = async {
            interrupted().await?;
            tokio::time::timeout(Duration::from_secs(5), interrupted()).await.unwrap_or(Ok(()))
        };
        tokio::select! {
            () = serve => Ok(()),
            stopped = give_up => stopped,
        }
    }
}

/// Shows a run until the result is dropped.
pub(super) fn watch(listener: Listener, deployment: &Arc<Deployment>) -> JoinSet<()> {
    let status = Cached::new(STATUS_EVERY, deployment, |deployment| async move { deployment.recorded_status().await });
    let dashboard = Dashboard::new(deployment, &status);
    let (watched, probed) = (Arc::clone(deployment), Arc::clone(deployment));
    let metrics = async move || {
        let seen = status.get().await;
        ([(header::CONTENT_TYPE, prometheus::CONTENT_TYPE)], prometheus::render(&watched, &seen))
    };
    let open = probes(move || probed.metrics().detail.lock().phase != Phase::Starting).merge(dashboard::page());
    let guarded = routes::router(Arc::clone(deployment)).route("/metrics", get(metrics)).merge(dashboard.routes());

    let mut tasks = JoinSet::new();
    tasks.spawn(dashboard.keep_history());
    tasks.spawn(listener.serve(open, guarded, MOST_WATCHERS, std::future::pending::<()>()));
    tasks
}

/// They ask no server: restarting this process would not bring one back.
fn probes(is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static) -> Router {
    let readiness = async move || {
        if is_ready() { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "starting\n") }
    };
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness))
}
