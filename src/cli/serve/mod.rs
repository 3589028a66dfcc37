//! `serve`: reads over HTTP. It keeps no state, so any number may run.

mod access;
mod routes;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use self::access::Gate;
use super::run::interrupted;
use crate::deployment::Deployment;
use crate::error::{Error, Result};

#[derive(clap::Args)]
pub(super) struct ServeArgs {
    /// HOST:PORT or a port. Beyond loopback it needs a token
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080", env = "SUMMERHOUSE_LISTEN")]
    listen: String,
    /// A file with the bearer token that requests must carry [default: the variable SUMMERHOUSE_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl ServeArgs {
    pub(super) async fn execute(&self, deployment: Deployment) -> Result<()> {
        let address = self.address().await?;
        let gate = Gate::new(address, self.token_file.as_deref())?;
        let refuse = |error| Error::refused(address, error);
        let listener = tokio::net::TcpListener::bind(address).await.map_err(refuse)?;
        let app = gate.guard(routes::router(Arc::new(deployment)));
        tracing::info!("listening on http://{}", listener.local_addr().map_err(refuse)?);
        let listener = axum::serve::ListenerExt::tap_io(listener, |stream| _ = stream.set_nodelay(true));
        let serve = axum::serve(listener, app).with_graceful_shutdown(async { _ = interrupted().await });
        // A client that never finishes its request must not keep the process alive.
        let give_up = async {
            interrupted().await?;
            tokio::time::timeout(Duration::from_secs(5), interrupted()).await.unwrap_or(Ok(()))
        };
        tokio::select! {
            served = serve.into_future() => served.map_err(refuse),
            stopped = give_up => stopped,
        }
    }

    async fn address(&self) -> Result<SocketAddr> {
        if let Ok(port) = self.listen.trim_start_matches(':').parse() {
            return Ok(SocketAddr::from(([127, 0, 0, 1], port)));
        }
        let found = tokio::net::lookup_host(&self.listen).await.ok().and_then(|found| found.min());
        found.ok_or_else(|| Error::Usage(format!("cannot listen on `{}`; give HOST:PORT", self.listen)))
    }
}
