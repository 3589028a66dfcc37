//! Formats, and the Schema Registry.

mod avro;
mod csv;
mod protobuf;
mod registry;

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use serde::Deserialize;
use summerhouse::spout::{Pace, Partition, Reader, Record, Spout};
use summerhouse::*;

use crate::support::registry::Registry;
use crate::support::*;

/// A plan that counts each event of a format under the text that `show` makes of it.
macro_rules! showing {
    ($format:expr, $show:expr) => {
        Plan::new(|t| {
            let shown = t.spout("events", $format).map($show);
            shown.map(|text: String| (text, 1u64)).sum_by_key(t.store("counts", Batcher::hours(1)));
        })
        .unwrap()
    };
}
pub(crate) use showing;

/// Binary records in one partition.
#[derive(Clone)]
struct Messages(Arc<Vec<Vec<u8>>>, Partition);

impl Spout for Messages {
    fn survey(&self, known: &[Partition], _: Start) -> Result<Vec<Partition>> {
        Ok(vec![known.first().unwrap_or(&self.1).clone()])
    }

    fn reader(&self, _: Waker) -> Result<Box<dyn Reader>> {
        Ok(Box::new(self.clone()))
    }
}

impl Reader for Messages {
    fn assign(&mut self, partition: Partition, _: Option<u64>) -> Result<()> {
        self.1 = partition;
        Ok(())
    }

    fn poll(&mut self, each: &mut dyn FnMut(Record<'_>)) -> Result<bool> {
        let from = std::mem::replace(&mut self.1.offset, self.0.len() as u64);
        (from..self.1.offset).for_each(|offset| each(Record::plain(0, offset, &self.0[offset as usize])));
        Ok(from < self.1.offset)
    }

    fn position(&self, _: usize) -> (&Partition, Pace) {
        (&self.1, if self.1.lag() == Some(0) { Pace::Finished } else { Pace::Behind })
    }
}

/// The counts, and the reasons of the dead letters.
type Read = (String, Vec<String>);

pub(crate) async fn outcome(deployment: &Deployment) -> Result<Read> {
    finish(deployment).await?;
    let reasons = dead_letters(deployment).await.into_iter().map(|letter| letter.reason).collect();
    Ok((counts(deployment).await, reasons))
}

async fn read(plan: &Plan, registry: Option<&str>, records: &[Vec<u8>]) -> Result<Read> {
    let (site, end) = (Site::embedded(), Some(records.len() as u64));
    let partition = Partition { source: "messages".into(), number: 0, offset: 0, end, identity: Vec::new() };
    let deployment = site.deploy_with(plan, |settings| {
        settings.spouts.default = Some(Place::spout(Messages(records.to_vec().into(), partition)));
        settings.schema_registry = registry.map(|url| url.parse().unwrap());
        (settings.keep_going, settings.connect_timeout) = (true, Duration::from_millis(400));
    });
    outcome(&deployment).await
}

#[track_caller]
fn assert_read((counts, reasons): Read, wanted: &str, parts: &[&str]) {
    assert_eq!((&*counts, reasons.len()), (wanted, parts.len()), "{reasons:#?}");
    reasons.iter().zip(parts).for_each(|(reason, part)| assert_says(reason, part));
}

pub(crate) fn unhex(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

fn framed(id: u32, datum: &[u8]) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes(), datum].concat()
}

fn long(number: i64) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encode_length_delimiter(((number << 1) ^ (number >> 63)) as usize, &mut bytes).unwrap();
    bytes
}

pub(crate) fn record_of(name: &str, fields: &[(&str, &str)]) -> String {
    let fields: Vec<_> = fields.iter().map(|(name, kind)| format!(r#"{{"name":"{name}","type":{kind}}}"#)).collect();
    format!(r#"{{"type":"record","name":"{name}","fields":[{}]}}"#, fields.join(","))
}

#[derive(Deserialize)]
struct Word<'a> {
    word: &'a str,
}

fn words() -> Plan {
    showing!(avro(|_: &Word| RecordTime), |event| event.word.to_owned())
}

/// A registry, and a record of its only schema.
fn registry_of_words() -> (Registry, [Vec<u8>; 1]) {
    let registry = Registry::start();
    let id = registry.add("words-value", &record_of("Word", &[("word", r#""string""#)]), &[]);
    (registry, [framed(id, b"\x04hi")])
}

#[tokio::test]
async fn binary_formats_refuse_files() {
    let site = Site::embedded();
    site.append("events.avro", "Obj\x01");
    assert_fails(site.run(&words()).await, "use kafka://");
}

#[tokio::test]
async fn bytes_and_decoders_give_events_with_their_times() {
    let windows = |plan: &Plan, record: &[u8]| expected(plan, "events", [record, b""], "counts")[0].to_string();
    let raw = Plan::new(|t| {
        let events = t.spout("events", bytes().timed_by(|record| i64::from(record[0]) * 1000));
        let counted = events.map(|record| (record.len(), 1u64)).window(Tumbling::seconds(1));
        counted.sum_by_key(t.store("counts", Batcher::hours(1)));
    });
    assert_says(windows(&raw.unwrap(), b"\x07\xff"), r#""key":2,"window":"1970-01-01T00:00:07Z""#);
    let decoded = Plan::new(|t| {
        let format = decoder(|record| record.split_first().ok_or("empty"), |(seconds, _)| i64::from(**seconds) * 1000);
        let counted = t.spout("events", format).map(|(_, rest)| (rest[0], 1u64)).window(Tumbling::seconds(1));
        counted.sum_by_key(t.store("counts", Batcher::hours(1)));
    });
    assert_says(windows(&decoded.unwrap(), b"\x08\xff"), r#""key":255,"window":"1970-01-01T00:00:08Z""#);
}
