//! The HTTP client of Druid and the Schema Registry.

use std::error::Error as _;
use std::time::Duration;

use reqwest::{Certificate, Client};

use crate::error::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// It follows neither redirects nor proxies, since either would see the login. `authority` is the option `tls.ca`.
pub(super) fn client(authority: Option<String>, timeout: Duration) -> Result<Client, String> {
    let mut client = Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy();
    if let Some(path) = authority {
        let certificates = std::fs::read(path).ok().and_then(|pem| Certificate::from_pem_bundle(&pem).ok());
        let unreadable = "`tls.ca` must be the path of a readable PEM file";
        client = client.tls_certs_only(certificates.filter(|it| !it.is_empty()).ok_or(unreadable)?);
    }
    client.connect_timeout(CONNECT_TIMEOUT).timeout(timeout).build().map_err(|error| error.to_string())
}

/// Why a request to `place` got no answer.
pub(super) fn explain(place: &str, error: &reqwest::Error) -> Error {
    let deepest = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    match deepest.map_or(error.to_string(), ToString::to_string) {
        cause if cause.contains("certificate verify failed") => {
            Error::refused(place, "its certificate is not trusted or not for its address; check `tls.ca`")
        }
        cause => Error::unavailable(place, cause),
    }
}
