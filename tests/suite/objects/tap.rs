//! Wide rows that can be watched, cut off and held up.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use summerhouse::objects::Objects;
use summerhouse::wide::{Put, Row, Slice, Swap, WideRows};
use summerhouse::{Error, Result};
use tokio::sync::Notify;

pub(super) enum Fault {
    /// The write fails, having done the parts that the seed picks.
    Cut(u64),
    /// The write is done, and its reply is lost.
    Timeout,
    /// The write waits for `resume`.
    Hold,
}

pub(super) struct Tap {
    rows: Arc<dyn WideRows>,
    /// What befalls a write, after so many more that go well.
    fault: Mutex<Option<(usize, Fault)>>,
    pub held: Notify,
    pub resume: Notify,
    /// What a cut kept from being written.
    pub unsent: Mutex<Vec<Put>>,
    pub written: Mutex<Vec<Put>>,
    pub slices: Mutex<Vec<Slice>>,
}

impl Tap {
    /// Another process on the same keyspace, whose requests pass the tap.
    pub(super) fn on(objects: &Objects) -> (Arc<Self>, Objects) {
        let tap = Arc::new(Self {
            rows: objects.rows(),
            fault: Mutex::default(),
            held: Notify::new(),
            resume: Notify::new(),
            unsent: Mutex::default(),
            written: Mutex::default(),
            slices: Mutex::default(),
        });
        (tap.clone(), Objects::on(tap, Duration::from_secs(10)))
    }

    pub(super) fn arm(&self, good_writes: usize, fault: Fault) {
        *self.fault.lock() = Some((good_writes, fault));
    }

    pub(super) fn disarm(&self) {
        *self.fault.lock() = None;
    }

    async fn next_fault(&self) -> Option<Fault> {
        let due = {
            let mut armed = self.fault.lock();
            let due = armed.take_if(|(good_writes, _)| *good_writes == 0);
            armed.iter_mut().for_each(|(good_writes, _)| *good_writes -= 1);
            due?.1
        };
        let Fault::Hold = due else { return Some(due) };
        self.held.notify_one();
        self.resume.notified().await;
        None
    }
}

fn cut<T>() -> Result<T> {
    Err(Error::Refused { place: "the tap".into(), cause: "cut off".into() })
}

fn timed_out<T>() -> Result<T> {
    Err(Error::Unavailable { place: "the tap".into(), cause: "timed out".into() })
}

#[async_trait]
impl WideRows for Tap {
    async fn put(&self, puts: &[Put]) -> Result<()> {
        self.written.lock().extend_from_slice(puts);
        match self.next_fault().await {
            Some(Fault::Cut(seed)) => {
                let mut random = fastrand::Rng::with_seed(seed);
                let (sent, unsent): (Vec<_>, Vec<_>) = puts.iter().cloned().partition(|_| random.bool());
                self.unsent.lock().extend(unsent);
                self.rows.put(&sent).await.and(cut())
            }
            Some(_) => self.rows.put(puts).await.and(timed_out()),
            None => self.rows.put(puts).await,
        }
    }

    async fn swap(&self, partition: &[u8], swaps: &[Swap]) -> Result<bool> {
        match self.next_fault().await {
            Some(Fault::Cut(seed)) if seed % 2 == 0 => cut(),
            Some(Fault::Cut(_)) => self.rows.swap(partition, swaps).await.and(cut()),
            Some(_) => self.rows.swap(partition, swaps).await.and(timed_out()),
            None => self.rows.swap(partition, swaps).await,
        }
    }

    async fn get(&self, partition: &[u8], keys: &[&[u8]]) -> Result<Vec<Row>> {
        self.rows.get(partition, keys).await
    }

    async fn slice(&self, slice: &Slice) -> Result<Vec<Row>> {
        self.slices.lock().push(slice.clone());
        self.rows.slice(slice).await
    }

    async fn partitions(&self, after: Option<&[u8]>) -> Result<Vec<Vec<u8>>> {
        self.rows.partitions(after).await
    }

    async fn remove(&self, partition: &[u8]) -> Result<()> {
        self.rows.remove(partition).await
    }
}

/// How many rows the keyspace has, besides its definition.
pub(super) async fn stored_rows(objects: &Objects) -> usize {
    let (rows, mut count) = (objects.rows(), 0);
    let mut partitions = rows.partitions(None).await.unwrap();
    while let Some(last) = partitions.last().cloned() {
        for partition in partitions {
            let slice = Slice { partition, keys: vec![0]..vec![255], descending: true, limit: u16::MAX };
            count += rows.slice(&slice).await.unwrap().len();
        }
        partitions = rows.partitions(Some(&last)).await.unwrap();
    }
    count - 1
}
