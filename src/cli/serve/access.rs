//! Who may ask: anyone on this machine, or whoever has the token.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use openssl::sha::sha256;

use super::routes::Refusal;
use crate::error::{Error, Result};
use crate::settings::read_secret;

#[derive(clap::Args)]
pub(in crate::cli) struct TokenArgs {
    /// A file with the bearer token that requests must carry [default: the variable SUMMERHOUSE_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

#[derive(Clone, Copy)]
pub(super) struct Gate {
    /// Digests are compared, so that timing tells nothing of the token.
    token: Option<[u8; 32]>,
}

impl Gate {
    pub(super) fn new(address: SocketAddr, args: &TokenArgs) -> Result<Self> {
        let token = match &args.token_file {
            Some(path) => {
                Some(read_secret(path).map_err(|error| Error::Usage(format!("{}: {error}", path.display())))?)
            }
            None => std::env::var(crate::cli::variables::TOKEN).ok(),
        };
        match token.as_deref().map(str::trim) {
            Some("") => Err(Error::Usage("the token is empty".into())),
            None if !address.ip().is_loopback() => Err(Error::Usage(format!(
                "{address} can be reached from other machines, so it needs a token; set SUMMERHOUSE_TOKEN or --token-file"
            ))),
            token => Ok(Self { token: token.map(|token| sha256(token.as_bytes())) }),
        }
    }

    pub(super) fn guard(self, router: Router) -> Router {
        router.layer(middleware::from_fn_with_state(self, admit))
    }
}

async fn admit(State(gate): State<Gate>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let text = |name| headers.get(name).and_then(|value: &HeaderValue| value.to_str().ok());
    let bearer = text(header::AUTHORIZATION)
        .and_then(|value| value.split_once(' '))
        .filter(|(kind, _)| kind.eq_ignore_ascii_case("bearer"));
    match gate.token {
        Some(token) if bearer.is_none_or(|(_, given)| sha256(given.trim().as_bytes()) != token) => {
            let refusal = Refusal(StatusCode::UNAUTHORIZED, "send the token as `Authorization: Bearer TOKEN`".into());
            ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response()
        }
        // A web page could otherwise reach us through a name of its own that points at loopback.
        None if !text(header::HOST).is_none_or(is_local) => {
            Refusal(StatusCode::FORBIDDEN, "without a token, the host must be localhost or a loopback address".into())
                .into_response()
        }
        _ => next.run(request).await,
    }
}

fn is_local(host: &str) -> bool {
    host.parse::<axum::http::uri::Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    })
}
