//! The options of a Cassandra place.

use std::collections::BTreeMap;

use openssl::ssl::{SslConnector, SslFiletype, SslMethod};
use scylla::client::session::OpenSsl010Config;
use scylla::statement::Consistency;

use crate::error::{Error, Result};
use crate::settings::{Options, Remote, take_flag};

const OPTIONS: &str =
    "username, password, tls, tls.ca, tls.certificate, tls.key, datacenter, consistency, replication and buckets";

/// How a keyspace is replicated if it has to be created.
pub(super) enum Replication {
    /// Three replicas in each datacenter, or as many as it has nodes.
    Default,
    /// So many replicas in each datacenter.
    Everywhere(usize),
    ByDatacenter(BTreeMap<String, usize>),
    /// So many replicas in all, whatever the datacenters.
    Simple(usize),
}

pub(super) struct Config {
    /// The URL without its options, for messages.
    pub place: String,
    pub hosts: Vec<String>,
    pub keyspace: String,
    pub login: Option<(String, String)>,
    pub tls: Option<OpenSsl010Config>,
    pub datacenter: Option<String>,
    pub consistency: Consistency,
    pub replication: Replication,
    pub buckets: u16,
}

impl Config {
    pub(super) fn read(remote: &Remote, defaults: &Options) -> Result<Self> {
        let place = format!("cassandra://{remote}");
        let mut options = remote.options.resolve(defaults)?;
        Self::take(remote, &place, &mut options).map_err(|problem| Error::Usage(format!("{place}: {problem}")))
    }

    fn take(remote: &Remote, place: &str, options: &mut BTreeMap<String, String>) -> Result<Self, String> {
        // CQL folds an unquoted name to lower case, so this is the keyspace that cqlsh would mean.
        let keyspace = remote.name.to_ascii_lowercase();
        if keyspace.len() > 48 || !keyspace.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err("a keyspace's name is at most 48 letters, digits and `_`".into());
        }
        let login = crate::settings::take_login(options)?;
        let consistency = match options.remove("consistency").map(|level| level.to_ascii_lowercase()).as_deref() {
            None | Some("local_quorum") => Consistency::LocalQuorum,
            Some("quorum") => Consistency::Quorum,
            Some("all") => Consistency::All,
            Some(_) => return Err("`consistency` must be local_quorum, quorum or all: less could lose counts".into()),
        };
        let buckets = options.remove("buckets").map_or(Some(32), |count| count.parse().ok());
        let buckets = buckets.filter(|count| (1..=4096).contains(count)).ok_or("`buckets` must be from 1 to 4096")?;
        let replication = options.remove("replication").map_or(Some(Replication::Default), |text| replication(&text));
        let replication = replication.ok_or("`replication` must be a number, or a list such as east:3,west:2")?;
        let (tls, datacenter) = (tls(options)?, options.remove("datacenter"));
        if let Some(unknown) = options.keys().next() {
            return Err(format!("there is no option `{unknown}`; there are {OPTIONS}"));
        }
        let (place, hosts) = (place.into(), remote.hosts.clone());
        Ok(Self { place, hosts, keyspace, login, tls, datacenter, consistency, replication, buckets })
    }
}

fn replication(text: &str) -> Option<Replication> {
    let factor = |text: &str| text.trim().parse().ok().filter(|factor| *factor > 0);
    let of_datacenter =
        |part: &str| part.rsplit_once(':').and_then(|(name, count)| Some((name.trim().into(), factor(count)?)));
    let by_datacenter = || text.split(',').map(of_datacenter).collect::<Option<_>>().map(Replication::ByDatacenter);
    factor(text).map(Replication::Everywhere).or_else(by_datacenter)
}

/// Any `tls.` option turns TLS on. The server is always verified.
fn tls(options: &mut BTreeMap<String, String>) -> Result<Option<OpenSsl010Config>, String> {
    let [ca, certificate, key] = ["tls.ca", "tls.certificate", "tls.key"].map(|name| options.remove(name));
    let implied = ca.is_some() || certificate.is_some() || key.is_some();
    if !take_flag(options, "tls")?.unwrap_or(implied) {
        return Ok(None);
    }
    let mut builder = SslConnector::builder(SslMethod::tls_client()).map_err(|error| error.to_string())?;
    let unreadable = |name: &str| format!("`{name}` must be the path of a readable PEM file");
    if let Some(path) = ca {
        // A private authority replaces the system's; it is not added to them.
        let empty = openssl::x509::store::X509StoreBuilder::new().map_err(|error| error.to_string())?;
        builder.set_cert_store(empty.build());
        builder.set_ca_file(path).map_err(|_| unreadable("tls.ca"))?;
    }
    if let Some(path) = &certificate {
        builder.set_certificate_chain_file(path).map_err(|_| unreadable("tls.certificate"))?;
    }
    if let Some(path) = key.or(certificate) {
        builder.set_private_key_file(path, SslFiletype::PEM).map_err(|_| unreadable("tls.key"))?;
    }
    Ok(Some(builder.into()))
}
