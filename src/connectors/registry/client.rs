//! Requests to a Schema Registry.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Client, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::connectors::http;
use crate::error::{Error, Result};
use crate::retry;
use crate::settings::{Options, Remote, take_login};

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
/// The registry's own codes for a missing subject, version and schema. Any other 404 is a wrong URL.
const NOT_FOUND: std::ops::RangeInclusive<u32> = 40401..=40403;
const MOST_REFERENCES: usize = 1000;

pub(crate) struct Registry {
    place: String,
    client: Client,
    hosts: Vec<Url>,
    login: Option<(String, String)>,
    /// The host that last answered.
    preferred: AtomicUsize,
    /// Until some host has answered, the address may be wrong, so waiting ends after `connect_timeout`.
    has_answered: AtomicBool,
    connect_timeout: Duration,
}

pub(super) struct Schema {
    pub text: String,
    /// The texts of all that it refers to, directly or not.
    pub references: Vec<String>,
}

#[derive(Deserialize)]
struct Stored {
    schema: String,
    references: Option<Vec<Reference>>,
}

#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
struct Reference {
    subject: String,
    version: i32,
}

#[derive(Deserialize)]
struct Registered {
    id: u32,
}

#[derive(Deserialize)]
struct Complaint {
    error_code: u32,
    message: String,
}

impl Registry {
    pub(crate) fn new(remote: &Remote, connect_timeout: Duration) -> Result<Self> {
        let place = format!("the Schema Registry at {remote}");
        let wrong = |problem: &str| Error::Usage(format!("{place}: {problem}"));
        let mut options = remote.options.resolve(&Options::default())?;
        let login = take_login(&mut options).map_err(|problem| wrong(&problem))?;
        let authority = options.remove("tls.ca");
        if authority.is_some() && !remote.hosts.iter().all(|host| host.starts_with("https:")) {
            return Err(wrong("`tls.ca` needs https://"));
        }
        let client = http::client(authority, Duration::from_secs(10)).map_err(|problem| wrong(&problem))?;
        if let Some(unknown) = options.keys().next() {
            return Err(wrong(&format!("there is no option `{unknown}`; there are username, password and tls.ca")));
        }
        if remote.name.contains("//") || remote.name.starts_with('/') {
            return Err(wrong("several hosts share one scheme, as in http://one:8081,two:8081"));
        }
        let url = |host| Url::parse(&format!("{host}/{}", remote.name)).map_err(|error| wrong(&error.to_string()));
        let hosts = remote.hosts.iter().map(url).collect::<Result<_>>()?;
        Ok(Self { place, client, hosts, login, preferred: 0.into(), has_answered: false.into(), connect_timeout })
    }

    /// `None` if the registry has no schema of that id.
    pub(super) async fn schema(&self, id: u32) -> Result<Option<Schema>> {
        let path = ["schemas", "ids", &id.to_string()];
        let Some(root) = self.request::<Stored>(&path, None, None).await? else { return Ok(None) };
        let (mut wanted, mut seen, mut references) = (root.references.unwrap_or_default(), HashSet::new(), Vec::new());
        while let Some(reference) = wanted.pop() {
            if !seen.insert(reference.clone()) {
                continue;
            }
            if seen.len() > MOST_REFERENCES {
                return Err(self.refused(format!("schema {id} refers to over {MOST_REFERENCES} others")));
            }
            let Reference { subject, version } = reference;
            // Records outlive the soft deletion of what their schema refers to.
            let path = ["subjects", &subject, "versions", &version.to_string()];
            let stored: Stored = self.request(&path, Some("deleted=true"), None).await?.ok_or_else(|| {
                self.refused(format!("schema {id} refers to version {version} of `{subject}`, which is missing"))
            })?;
            // A subject that names no context is in that of the schema that refers to it.
            let context = subject.strip_prefix(":.").and_then(|rest| rest.split_once(':')).map(|(context, _)| context);
            for mut inner in stored.references.into_iter().flatten() {
                if let Some(context) = context.filter(|_| !inner.subject.starts_with(":.")) {
                    inner.subject = format!(":.{context}:{}", inner.subject);
                }
                wanted.push(inner);
            }
            if !references.contains(&stored.schema) {
                references.push(stored.schema);
            }
        }
        Ok(Some(Schema { text: root.schema, references }))
    }

    /// Registers an Avro schema for the values of `topic`, unless it is there, and returns its id.
    pub(crate) async fn register(&self, topic: &str, schema: &str) -> Result<u32> {
        let (subject, body) = (format!("{topic}-value"), json!({"schema": schema}));
        let registered: Option<Registered> =
            self.request(&["subjects", &subject, "versions"], None, Some(&body)).await?;
        registered.map(|it| it.id).ok_or_else(|| self.refused(format!("it would not create the subject `{subject}`")))
    }

    /// Waits for a registry that is down.
    async fn request<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: Option<&str>,
        body: Option<&Value>,
    ) -> Result<Option<T>> {
        let attempt = || self.ask_each_host(path, query, body);
        match retry::within(self.connect_timeout, attempt).await {
            Err(Error::Unavailable { .. }) if self.has_answered.load(Relaxed) => retry::forever(attempt).await,
            Err(Error::Unavailable { cause, .. }) => {
                Err(self.refused(format!("it has never answered ({cause}); check --schema-registry")))
            }
            outcome => outcome,
        }
    }

    /// A host may lag behind the others, so a thing is missing only if none that answers has it.
    async fn ask_each_host<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: Option<&str>,
        body: Option<&Value>,
    ) -> Result<Option<T>> {
        let (first, mut outcome) = (self.preferred.load(Relaxed), Err(self.refused("it has no host")));
        for index in (first..first + self.hosts.len()).map(|index| index % self.hosts.len()) {
            let mut url = self.hosts[index].clone();
            let _ = url.path_segments_mut().map(|mut segments| _ = segments.pop_if_empty().extend(path));
            url.set_query(query);
            match self.ask(url, body).await {
                Err(Error::Unavailable { .. }) if outcome.is_ok() => {}
                inconclusive @ (Ok(None) | Err(Error::Unavailable { .. })) => outcome = inconclusive,
                answer => {
                    self.preferred.store(index, Relaxed);
                    return answer;
                }
            }
        }
        outcome
    }

    async fn ask<T: DeserializeOwned>(&self, url: Url, body: Option<&Value>) -> Result<Option<T>> {
        let mut request = match body {
            Some(body) => self.client.post(url).header(CONTENT_TYPE, MEDIA_TYPE).json(body),
            None => self.client.get(url),
        };
        if let Some((username, password)) = &self.login {
            request = request.basic_auth(username, Some(password));
        }
        let request = request.header(ACCEPT, format!("{MEDIA_TYPE}, application/json"));
        let response = request.send().await.map_err(|error| http::explain(&self.place, &error))?;
        self.has_answered.store(true, Relaxed);
        let (status, body) =
            (response.status(), response.bytes().await.map_err(|error| http::explain(&self.place, &error))?);
        let stranger = || self.refused(format!("the answer ({status}) is not a registry's; check --schema-registry"));
        match (status.as_u16(), serde_json::from_slice(&body).ok()) {
            (200, _) => serde_json::from_slice(&body).map(Some).map_err(|_| stranger()),
            (401 | 403, _) => Err(self.refused(format!("{status}; check `username` and `password`, and their rights"))),
            (408 | 429 | 500.., _) => Err(Error::unavailable(&self.place, format!("it answered {status}"))),
            (404, Some(Complaint { error_code, .. })) if NOT_FOUND.contains(&error_code) => Ok(None),
            (400..=499, Some(Complaint { error_code, message })) if error_code != 404 => {
                Err(self.refused(message.chars().take(1000).collect::<String>()))
            }
            _ => Err(stranger()),
        }
    }

    fn refused(&self, cause: impl std::fmt::Display) -> Error {
        Error::refused(&self.place, cause)
    }
}
