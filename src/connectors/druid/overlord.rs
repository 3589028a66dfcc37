//! Requests to whichever Overlord leads.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use reqwest::header::LOCATION;
use reqwest::{Client, Method, StatusCode, Url};
use serde_json::Value;

use crate::connectors::http;
use crate::error::{Error, Result};
use crate::settings::take_flag;

const MOST_REDIRECTS: usize = 5;

pub(super) struct Overlord {
    pub place: String,
    client: Client,
    /// The addresses that the user gave. Only these see the login.
    hosts: Vec<Url>,
    login: Option<(String, String)>,
    /// The host that last led to an answer.
    preferred: AtomicUsize,
}

/// What Druid made of a request that it did receive.
pub(super) enum Reply {
    Done(Value),
    /// With Druid's own explanation.
    Declined(StatusCode, String),
}

impl Overlord {
    pub(super) fn new(place: &str, hosts: &[String], options: &mut BTreeMap<String, String>) -> Result<Self, String> {
        let login = crate::settings::take_login(options)?;
        let authority = options.remove("tls.ca");
        let scheme = if take_flag(options, "tls")?.unwrap_or(authority.is_some()) { "https" } else { "http" };
        let client = http::client(authority, Duration::from_secs(120))?;
        let url = |host| {
            Url::parse(&format!("{scheme}://{host}/druid/indexer/v1")).map_err(|error| format!("{host}: {error}"))
        };
        let hosts = hosts.iter().map(url).collect::<Result<_, _>>()?;
        Ok(Self { place: place.into(), client, hosts, login, preferred: 0.into() })
    }

    /// `None` if Druid has no such thing.
    pub(super) async fn get(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Option<Value>> {
        match self.request(Method::GET, path, query, None).await? {
            Reply::Done(answer) => Ok(Some(answer)),
            Reply::Declined(StatusCode::NOT_FOUND, _) => Ok(None),
            Reply::Declined(_, reason) => Err(Error::unavailable(&self.place, reason)),
        }
    }

    pub(super) async fn post(&self, path: &[&str], body: Option<&Value>) -> Result<Reply> {
        self.request(Method::POST, path, &[], body).await
    }

    /// Asks each host in turn until one leads to an answer.
    async fn request(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Reply> {
        let (first, mut outcome) =
            (self.preferred.load(Relaxed), Err(Error::unavailable(&self.place, "it has no host")));
        for index in (first..first + self.hosts.len()).map(|index| index % self.hosts.len()) {
            let mut url = self.hosts[index].clone();
            let _ = url.path_segments_mut().map(|mut segments| _ = segments.extend(path));
            if !query.is_empty() {
                url.query_pairs_mut().extend_pairs(query);
            }
            outcome = self.follow(&method, url, body).await;
            if !matches!(outcome, Err(Error::Unavailable { .. })) {
                self.preferred.store(index, Relaxed);
                break;
            }
        }
        outcome
    }

    async fn follow(&self, method: &Method, mut url: Url, body: Option<&Value>) -> Result<Reply> {
        for _ in 0..MOST_REDIRECTS {
            let trusted = self.hosts.iter().any(|host| host.origin() == url.origin());
            let mut request = self.client.request(method.clone(), url.clone());
            if let Some((username, password)) = self.login.as_ref().filter(|_| trusted) {
                request = request.basic_auth(username, Some(password));
            }
            if let Some(body) = body {
                request = request.json(body);
            }
            let response = request.send().await.map_err(|error| http::explain(&self.place, &error))?;
            let (status, leader) =
                (response.status(), response.headers().get(LOCATION).and_then(|it| url.join(it.to_str().ok()?).ok()));
            let text = response.text().await.map_err(|error| http::explain(&self.place, &error))?;
            let origin = url.origin().ascii_serialization();
            match (status.as_u16(), leader) {
                (307 | 308, Some(leader)) if leader.scheme() == url.scheme() || leader.scheme() == "https" => {
                    url = leader
                }
                (401 | 403, _) if self.login.is_some() && !trusted => {
                    return Err(Error::refused(
                        &self.place,
                        format!("the leader is {origin}, which gets the login only if it is among the URL's hosts"),
                    ));
                }
                (401 | 403, _) => {
                    return Err(Error::refused(
                        &self.place,
                        format!("{status}; check `username` and `password`, and their rights"),
                    ));
                }
                (200..=299, _) if text.is_empty() => return Ok(Reply::Done(Value::Null)),
                (200..=299, _) => {
                    let answer = serde_json::from_str(&text)
                        .map_err(|_| Error::refused(&self.place, format!("{origin} is not an Overlord or Router")));
                    return answer.map(Reply::Done);
                }
                (code @ 400..=500, _) if ![408, 429].contains(&code) => {
                    return Ok(Reply::Declined(status, reason_in(&text, status)));
                }
                _ => return Err(Error::unavailable(&self.place, format!("{origin} answered {status}"))),
            }
        }
        Err(Error::unavailable(&self.place, "its Overlords do not agree on a leader"))
    }
}

/// The first line of Druid's explanation, wherever this version of Druid puts it.
fn reason_in(text: &str, status: StatusCode) -> String {
    let json: Value = serde_json::from_str(text).unwrap_or_default();
    let plain = Some(text).filter(|text| !text.is_empty() && !text.starts_with('<'));
    let reason = ["errorMessage", "error", "message"].iter().find_map(|field| json[field].as_str()).or(plain);
    reason.and_then(|reason| reason.lines().next()).map_or(status.to_string(), |line| line.chars().take(1000).collect())
}
