//! Places: the URLs that spouts, stores and the ledger are bound to.

use std::any::Any;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use percent_encoding::percent_decode_str;

use crate::error::{Error, Result};

const KAFKA_PORT: u16 = 9092;

/// A client's settings. The values may be secrets, so they are never shown.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Options(BTreeMap<String, String>);

impl Options {
    /// Sets an option. A value of `env:NAME` or `file:PATH` is read from there when it is used.
    pub fn set(&mut self, name: impl Into<String>, value: impl Into<String>) {
        self.0.insert(name.into(), value.into());
    }

    /// These options over `defaults`, with the values that are kept elsewhere fetched.
    pub(crate) fn resolve(&self, defaults: &Options) -> Result<BTreeMap<String, String>> {
        let all: BTreeMap<_, _> = defaults.0.iter().chain(&self.0).collect();
        all.into_iter().map(|(name, value)| Ok((name.clone(), fetch(name, value)?))).collect()
    }
}

fn fetch(name: &str, value: &str) -> Result<String> {
    match value.split_once(':') {
        Some(("env", variable)) => std::env::var(variable)
            .map_err(|_| Error::Usage(format!("`{name}` is to come from the variable {variable}, which is not set"))),
        Some(("file", path)) => read_secret(Path::new(path))
            .map_err(|error| Error::Usage(format!("`{name}` is to come from the file {path}: {error}"))),
        _ => Ok(value.to_owned()),
    }
}

/// A file's text, without the newline that editors add.
pub(crate) fn read_secret(path: &Path) -> std::io::Result<String> {
    super::file::read_text(path).map(|text| text.trim_end_matches(['\r', '\n']).to_owned())
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// The address of something on a server: `scheme://host:port,host:port/name?option=value`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Remote {
    pub(crate) hosts: Vec<String>,
    pub(crate) name: String,
    pub(crate) options: Options,
}

/// Where something is read or kept. It is parsed from a path or URL, and shown without its options.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Place {
    /// A file, folder or glob; `-` is standard input.
    Path(PathBuf),
    /// `kafka://host:port/topic`, with commas between several hosts or topics.
    Kafka(Remote),
    /// `cassandra://host:port/keyspace`.
    Cassandra(Remote),
    /// `druid://host:port/datasource?kafka=host:port`, with the Overlords or a Router as hosts.
    Druid(Remote),
    /// `s3://bucket/prefix`.
    S3(Remote),
    /// `http://host:port/path` or `https://…`, with commas between several hosts.
    Http(Remote),
    /// A spout or store of the program's own.
    Own(Own),
}

/// What [`Place::spout`] and [`Place::store`] make. Two are equal if one is a clone of the other.
#[derive(Debug, Clone)]
pub struct Own(i64, Arc<dyn Any + Send + Sync>);

impl Own {
    pub(crate) fn place(thing: impl Any + Send + Sync) -> Place {
        Place::Own(Self(crate::fresh_id(), Arc::new(thing)))
    }

    pub(crate) fn get<T: Any + Clone>(&self, role: &str) -> Result<T> {
        self.1.downcast_ref().cloned().ok_or_else(|| Error::Usage(format!("that place of your own cannot be {role}")))
    }
}

impl Ord for Own {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl PartialOrd for Own {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Own {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Own {}

impl FromStr for Place {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once("://").filter(|(scheme, _)| !scheme.contains(['/', '?'])) {
            None if text.is_empty() => Err(Error::Usage("a place is empty; give a path or a URL".into())),
            None if looks_remote(text) && !Path::new(text).exists() => Err(Error::Usage(
                "a place looks like a URL that lacks its scheme, such as `kafka://`; write a path like it as ./PATH"
                    .into(),
            )),
            None => Ok(Self::Path(text.into())),
            Some(("file", path)) => Ok(Self::Path(decode(path).into())),
            Some(("kafka", rest)) => Remote::parse(rest, KAFKA_PORT, "kafka://HOST:PORT/TOPIC").map(Self::Kafka),
            Some(("cassandra", rest)) => {
                Remote::parse(rest, 9042, "cassandra://HOST:PORT/KEYSPACE").map(Self::Cassandra)
            }
            Some(("druid", rest)) => Remote::parse(rest, 8888, "druid://HOST:PORT/DATASOURCE").map(Self::Druid),
            Some(("s3", rest)) => Remote::parse_bucket(rest).map(Self::S3),
            Some((scheme @ ("http" | "https"), rest)) => Remote::parse_http(scheme, rest).map(Self::Http),
            Some((scheme, _)) => Err(Error::Usage(format!(
                "`{scheme}://` is not a known kind of place; use a path, kafka://, cassandra://, druid:// or s3://"
            ))),
        }
    }
}

/// Whether `text` starts like `host:9042` or `kafka:/`, or has options.
fn looks_remote(text: &str) -> bool {
    let start = text.split('/').next().unwrap_or_default();
    let has_port = start.rsplit_once(':').is_some_and(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
    has_port
        || (!text.starts_with(['.', '/']) && text.split_once('?').is_some_and(|(_, options)| options.contains('=')))
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl Remote {
    /// Splits `text` into one host, its path and its options. A message never quotes `text`, which
    /// may hold a password.
    fn split(text: &str, form: &str) -> Result<Self> {
        let (address, query) = text.split_once('?').unwrap_or((text, ""));
        if address.contains('@') {
            return Err(malformed("has credentials before its host, where they are given as options", form));
        }
        let mut options = Options::default();
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) =
                option.split_once('=').ok_or_else(|| malformed("has an option without a value", form))?;
            options.set(decode(name), decode(value));
        }
        match address.split_once('/').unwrap_or((address, "")) {
            ("", _) => Err(malformed("has no host", form)),
            (host, path) => Ok(Self { hosts: vec![host.into()], name: decode(path.trim_end_matches('/')), options }),
        }
    }

    fn parse_bucket(text: &str) -> Result<Self> {
        Self::split(text, "s3://BUCKET/PREFIX")
    }

    /// Each host keeps the scheme.
    fn parse_http(scheme: &str, text: &str) -> Result<Self> {
        let remote = Self::split(text, "http://HOST:PORT/PATH")?;
        Ok(Self {
            hosts: remote.hosts.concat().split(',').map(|host| format!("{scheme}://{host}")).collect(),
            ..remote
        })
    }

    fn parse(text: &str, default_port: u16, form: &str) -> Result<Self> {
        let (Self { hosts, name, options }, wrong) = (Self::split(text, form)?, |problem| malformed(problem, form));
        if name.is_empty() || name.contains(['/', '&', '=', ';']) {
            return Err(wrong("needs one name after its host"));
        }
        Ok(Self { hosts: with_ports(&hosts.concat(), default_port).map_err(wrong)?, name, options })
    }
}

/// Splits `HOST[:PORT],…`, and gives each host a port.
fn with_ports(hosts: &str, default_port: u16) -> Result<Vec<String>, &'static str> {
    let with_port = |host: &str| match host.rsplit_once(':').filter(|_| !host.ends_with(']')) {
        _ if host.is_empty() || host.starts_with(':') => Err("has no host"),
        Some((_, port)) if port.parse::<u16>().is_err() => Err("has a port that is not a number up to 65535"),
        Some(_) => Ok(host.to_owned()),
        None => Ok(format!("{host}:{default_port}")),
    };
    hosts.split(',').map(with_port).collect()
}

/// Takes an option that lists Kafka brokers out of a place's options. Each gets a port, which Java's clients need.
pub(crate) fn take_brokers(options: &mut BTreeMap<String, String>, name: &str) -> Result<Option<String>, String> {
    let brokers = options.remove(name).map(|hosts| with_ports(&hosts, KAFKA_PORT)).transpose();
    Ok(brokers.map_err(|problem| format!("`{name}` {problem}"))?.map(|hosts| hosts.join(",")))
}

fn malformed(problem: &str, form: &str) -> Error {
    Error::Usage(format!("a URL {problem}; the form is {form}?OPTION=VALUE&…"))
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.hosts.join(","), self.name)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Kafka(remote) => write!(f, "kafka://{remote}"),
            Self::Cassandra(remote) => write!(f, "cassandra://{remote}"),
            Self::Druid(remote) => write!(f, "druid://{remote}"),
            Self::S3(remote) => write!(f, "s3://{remote}"),
            Self::Http(remote) => remote.fmt(f),
            Self::Own(_) => f.write_str("the program's own place"),
        }
    }
}

/// Takes `username` and `password` out of a place's options.
pub(crate) fn take_login(options: &mut BTreeMap<String, String>) -> Result<Option<(String, String)>, String> {
    match (options.remove("username"), options.remove("password")) {
        (Some(username), Some(password)) => Ok(Some((username, password))),
        (None, None) => Ok(None),
        _ => Err("`username` and `password` go together".into()),
    }
}

/// Takes an option that is true or false out of a place's options.
pub(crate) fn take_flag(options: &mut BTreeMap<String, String>, name: &str) -> Result<Option<bool>, String> {
    options.remove(name).map(|text| text.parse().map_err(|_| format!("`{name}` must be true or false"))).transpose()
}
