//! A socket, and the rules that hold for every request on it.

use std::net::SocketAddr;

use axum::http::{HeaderValue, header};
use axum::response::Response;
use axum::serve::ListenerExt;
use axum::{Router, middleware};
use tokio::net::TcpListener;

use super::access::{Gate, TokenArgs};
use crate::error::{Error, Result};

/// Only our own files may run or be fetched, and no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

pub(in crate::cli) struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    gate: Gate,
}

impl Listener {
    /// `address` is HOST:PORT, or a port on loopback.
    pub(in crate::cli) async fn bind(address: &str, token: &TokenArgs) -> Result<Self> {
        let address = resolve(address).await?;
        let gate = Gate::new(address, token)?;
        let refuse = |error| Error::refused(address, error);
        let socket = TcpListener::bind(address).await.map_err(refuse)?;
        let address = socket.local_addr().map_err(refuse)?;
        tracing::info!("listening on http://{address}");
        Ok(Self { socket, address, gate })
    }

    /// Anyone may ask for the `open` routes, so they must tell nothing of the deployment.
    pub(super) async fn serve(
        self,
        open: Router,
        guarded: Router,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> Result<()> {
        let app = open.merge(self.gate.guard(guarded)).layer(middleware::map_response(confine));
        let socket = self.socket.tap_io(|stream| _ = stream.set_nodelay(true));
        axum::serve(socket, app).with_graceful_shutdown(stop).await.map_err(|error| Error::refused(self.address, error))
    }
}

async fn confine(mut response: Response) -> Response {
    let rules = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(rules.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn resolve(address: &str) -> Result<SocketAddr> {
    if let Ok(port) = address.trim_start_matches(':').parse() {
        return Ok(SocketAddr::from(([127, 0, 0, 1], port)));
    }
    let found = tokio::net::lookup_host(address).await.ok().and_then(|found| found.min());
    found.ok_or_else(|| Error::Usage(format!("cannot listen on `{address}`; give HOST:PORT")))
}
