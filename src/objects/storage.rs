//! Wide rows in bulk: retried, a bounded number at a time, and listed in their directories.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::layout::Series;
use super::record::POINTER;
use crate::error::Result;
use crate::retry::{self, concurrently};
use crate::time::Time;
use crate::wide::{NEVER, Put, Row, Slice, WideRows};

const KEYS_PER_GET: usize = 100;
const MOST_REMEMBERED: usize = 100_000;

/// A row's partition and key.
pub(super) type Address = (Vec<u8>, Vec<u8>);

pub(super) struct Storage {
    pub rows: Arc<dyn WideRows>,
    pub patience: Duration,
    /// The directory rows that this process has written, and until when they last.
    listed: Mutex<HashMap<Address, Time>>,
}

/// Directory rows that must exist before the rows that they lead to are written.
#[derive(Default)]
pub(super) struct Listings(HashMap<Address, Time>);

impl Listings {
    pub(super) fn add(&mut self, series: &Series, key: &[u8], until: Time) {
        if let Some(directory) = series.directory() {
            let latest = self.0.entry((directory, series.slot_of(key).key())).or_insert(until);
            *latest = until.max(*latest);
        }
    }
}

impl Storage {
    pub(super) fn new(rows: Arc<dyn WideRows>, patience: Duration) -> Self {
        Self { rows, patience, listed: Mutex::default() }
    }

    pub(super) async fn put(&self, puts: &[Put]) -> Result<()> {
        if puts.is_empty() { Ok(()) } else { retry::within(self.patience, || self.rows.put(puts)).await }
    }

    pub(super) async fn slice(&self, slice: Slice) -> Result<Vec<Row>> {
        retry::within(self.patience, || self.rows.slice(&slice)).await
    }

    /// The value at each address, in their order.
    pub(super) async fn get(&self, addresses: &[Address]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut partitions: BTreeMap<&[u8], Vec<&[u8]>> = BTreeMap::new();
        for (partition, key) in addresses {
            partitions.entry(partition).or_default().push(key);
        }
        let mut reads = Vec::new();
        for (&partition, keys) in &partitions {
            for keys in keys.chunks(KEYS_PER_GET) {
                reads.push(async move {
                    retry::within(self.patience, || self.rows.get(partition, keys)).await.map(|rows| (partition, rows))
                });
            }
        }
        let answers = concurrently(reads).await?;
        let mut found = HashMap::new();
        for (partition, rows) in &answers {
            found.extend(rows.iter().map(|row| ((*partition, &row.key[..]), &row.value)));
        }
        Ok(addresses.iter().map(|(partition, key)| found.get(&(&partition[..], &key[..])).copied().cloned()).collect())
    }

    pub(super) async fn list(&self, Listings(mut wanted): Listings) -> Result<()> {
        wanted.retain(|address, until| self.listed.lock().get(address).is_none_or(|listed| listed < until));
        let now = Time::now();
        let listing = |((partition, key), until): (Address, Time)| {
            // Some slack saves a write for each object that expires a little later than the last.
            let slack = (until.millis() - now.millis()).max(0) / 8;
            let expires = Time::saturating(until.millis() + slack).min(NEVER);
            // Stamped with its expiry, so that the longest life wins.
            Put { partition, key, value: Some(POINTER.into()), stamp: expires.millis(), expires }
        };
        let puts: Vec<Put> = wanted.into_iter().map(listing).collect();
        self.put(&puts).await?;
        let mut listed = self.listed.lock();
        if listed.len() > MOST_REMEMBERED {
            listed.clear();
        }
        listed.extend(puts.into_iter().map(|put| ((put.partition, put.key), put.expires)));
        Ok(())
    }

    pub(super) fn forget_listings(&self) {
        self.listed.lock().clear();
    }
}
