//! The settings file.

use std::io::{self, Read};
use std::num::NonZero;
use std::path::Path;

use serde::Deserialize;

use super::{Bindings, Options, Settings, parse_size};
use crate::codec::format::probe;
use crate::error::{Error, Result};
use crate::spout::Start;
use crate::time::parse_duration;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct File {
    deployment: Option<String>,
    spout: Option<toml::Value>,
    store: Option<toml::Value>,
    beam: Option<toml::Value>,
    ledger: Option<String>,
    archive: Option<String>,
    schema_registry: Option<String>,
    table: Option<toml::Value>,
    table_size: Option<String>,
    kafka: Option<toml::Value>,
    cassandra: Option<toml::Value>,
    druid: Option<toml::Value>,
    workers: Option<NonZero<usize>>,
    epoch: Option<String>,
    cache_size: Option<String>,
    connect_timeout: Option<String>,
    start: Option<Start>,
    keep_going: Option<bool>,
    keep_batches: Option<usize>,
}

impl Settings {
    /// Takes over what the TOML file at `path` sets.
    ///
    /// # Errors
    /// If it cannot be read, or has an unknown or malformed setting. The message quotes no line,
    /// since one may hold a secret.
    pub fn read_file(&mut self, path: &Path) -> Result<()> {
        let wrong = |problem: String| Error::Usage(format!("{}: {problem}", path.display()));
        let text = read_text(path).map_err(|error| wrong(error.to_string()))?;
        let file: File = toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            wrong(format!("line {}: {}", before.matches('\n').count() + 1, error.message()))
        })?;
        self.take(file).map_err(|error| wrong(error.to_string()))
    }

    fn take(&mut self, file: File) -> Result<()> {
        fn set<T>(setting: &mut T, text: Option<String>, parse: fn(&str) -> Result<T, String>) -> Result<()> {
            text.map_or(Ok(()), |text| parse(&text).map(|value| *setting = value).map_err(Error::Usage))
        }
        set(&mut self.deployment, file.deployment, |name| Ok(name.into()))?;
        set(&mut self.epoch, file.epoch, parse_duration)?;
        set(&mut self.cache_size, file.cache_size, parse_size)?;
        set(&mut self.connect_timeout, file.connect_timeout, parse_duration)?;
        self.workers = file.workers.unwrap_or(self.workers);
        self.start = file.start.unwrap_or(self.start);
        self.keep_going = file.keep_going.unwrap_or(self.keep_going);
        self.ledger = file.ledger.map(|url| url.parse()).transpose()?.or(self.ledger.take());
        self.archive = file.archive.map(|url| url.parse()).transpose()?.or(self.archive.take());
        self.schema_registry = file.schema_registry.map(|url| url.parse()).transpose()?.or(self.schema_registry.take());
        set(&mut self.table_size, file.table_size, parse_size)?;
        self.tables.overlay(bindings("table", file.table)?);
        self.keep_batches = file.keep_batches.unwrap_or(self.keep_batches);
        self.spouts.overlay(bindings("spout", file.spout)?);
        self.stores.overlay(bindings("store", file.store)?);
        self.beams.overlay(bindings("beam", file.beam)?);
        file.druid.map_or(Ok(()), |table| options(&mut self.druid, "", table))?;
        file.kafka.map_or(Ok(()), |table| options(&mut self.kafka, "", table))?;
        file.cassandra.map_or(Ok(()), |table| options(&mut self.cassandra, "", table))
    }
}

/// The text of a settings file, definition or secret, in the encoding that its byte-order mark gives, or else UTF-8.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    const LONGEST: usize = 16 << 20;
    let mut text = Vec::new();
    encoding_rs_io::DecodeReaderBytes::new(std::fs::File::open(path)?)
        .take(LONGEST as u64 + 1)
        .read_to_end(&mut text)?;
    if text.len() > LONGEST {
        return Err(io::Error::other("it is over the limit of 16 MiB"));
    }
    String::from_utf8(text).map_err(|_| io::Error::other("it is not UTF-8 text; save it as that"))
}

/// `spout = "URL"`, or a table of `NAME = "URL"`.
fn bindings(setting: &str, value: Option<toml::Value>) -> Result<Bindings> {
    let place = |value: toml::Value| match value {
        toml::Value::String(url) => url.parse(),
        _ => Err(Error::Usage(format!("`{setting}` must be a URL, or a table of NAME = URL"))),
    };
    let mut bindings = Bindings::default();
    match value {
        Some(toml::Value::Table(named)) => {
            bindings.named = named.into_iter().map(|(name, url)| Ok((name, place(url)?))).collect::<Result<_>>()?;
        }
        other => bindings.default = other.map(place).transpose()?,
    }
    Ok(bindings)
}

/// TOML reads an unquoted `sasl.username` as nested tables; this joins the parts again.
fn options(into: &mut Options, name: &str, value: toml::Value) -> Result<()> {
    match value {
        toml::Value::Table(table) => {
            let dot = if name.is_empty() { "" } else { "." };
            return table.into_iter().try_for_each(|(part, value)| options(into, &format!("{name}{dot}{part}"), value));
        }
        _ if name.is_empty() => return Err(Error::Usage("a client's options must be a table".into())),
        // It would be ignored if no place used the table, as when it is the very `store` that should.
        _ if name != "kafka" && probe::fields::<File>().contains(&name) => {
            return Err(Error::Usage(format!("`{name}` is no option of a client; move it above the first [table]")));
        }
        toml::Value::Array(_) => return Err(Error::Usage(format!("`{name}` must be one value, not a list"))),
        toml::Value::String(text) => into.set(name, text),
        other => into.set(name, other.to_string()),
    }
    Ok(())
}
