//! A socket, and the rules that hold for every request on it.

use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Request};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Router, middleware};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::access::{Gate, TokenArgs};
use super::routes::Refusal;
use crate::error::{Error, Result};

/// The most bytes of a request's line and headers, and of its body.
const LONGEST_HEAD: usize = 64 << 10;
const LONGEST_BODY: usize = 2 << 20;
/// How long a connection may take to bring its next request's head, and a request to be answered.
const HEAD_WITHIN: Duration = Duration::from_secs(10);
const ANSWER_WITHIN: Duration = Duration::from_secs(30);

/// Only our own files may run or be fetched, and no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

pub(in crate::cli) struct Listener {
    socket: TcpListener,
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
        Ok(Self { socket, gate })
    }

    /// Anyone may ask for the `open` routes, so they must tell nothing of the deployment. Connections beyond
    /// `most_connections` wait to be accepted.
    pub(super) async fn serve(mut self, open: Router, guarded: Router, most_connections: usize, stop: impl Future) {
        let app = open.merge(self.gate.guard(guarded)).layer(DefaultBodyLimit::max(LONGEST_BODY));
        let app = app.layer(middleware::from_fn(hurry)).layer(middleware::map_response(confine));
        let (mut connections, stopping, mut stop) = (JoinSet::new(), CancellationToken::new(), pin!(stop));
        loop {
            tokio::select! {
                (stream, _) = axum::serve::Listener::accept(&mut self.socket), if connections.len() < most_connections => {
                    connections.spawn(converse(stream, app.clone(), stopping.clone()));
                }
                Some(_) = connections.join_next() => {}
                _ = &mut stop => break,
            }
        }
        drop(self);
        stopping.cancel();
        while connections.join_next().await.is_some() {}
    }
}

/// `axum::serve` would keep a silent connection for ever.
async fn converse(stream: TcpStream, app: Router, stopping: CancellationToken) {
    let _ = stream.set_nodelay(true);
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_WITHIN).max_buf_size(LONGEST_HEAD);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(app)));
    if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

/// Reads of the store give up sooner, so only a body that does not come takes this long.
async fn hurry(request: Request, next: Next) -> Response {
    let late = |_| Refusal(StatusCode::REQUEST_TIMEOUT, "the request was not complete in time".into()).into_response();
    tokio::time::timeout(ANSWER_WITHIN, next.run(request)).await.unwrap_or_else(late)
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
