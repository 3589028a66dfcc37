//! The harness's spouts, beams, ledger and registry, all in memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::Fed;
use super::memory_store::MemoryStore;
use crate::beam::{Beam, Messages, Receipt};
use crate::codec::Schemas;
use crate::error::{Error, Result};
use crate::ledger::{Attempt, Entry, Ledger};
use crate::register::{Certainty, Registers, Versioned};
use crate::spout::{Pace, Partition, Reader, Record, Spout, Start};

/// The records of each partition.
#[derive(Clone, Default)]
pub(super) struct Topic(pub Arc<Mutex<BTreeMap<u32, Vec<Arc<Fed>>>>>);

impl Spout for Topic {
    fn survey(&self, known: &[Partition], _: Start) -> Result<Vec<Partition>> {
        let partition = |(&number, records): (&u32, &Vec<_>)| Partition {
            source: "harness".into(),
            number,
            offset: known.iter().find(|known| known.number == number).map_or(0, |known| known.offset),
            end: Some(records.len() as u64),
            identity: Vec::new(),
        };
        Ok(self.0.lock().iter().map(partition).collect())
    }

    fn reader(&self, _: Waker) -> Result<Box<dyn Reader>> {
        Ok(Box::new(TopicReader(self.clone(), Vec::new())))
    }
}

/// Each slot has its partition, and the offset at which it ends.
struct TopicReader(Topic, Vec<(Partition, u64)>);

impl Reader for TopicReader {
    fn assign(&mut self, partition: Partition, until: Option<u64>) -> Result<()> {
        let until = until.or(partition.end).unwrap_or_default();
        self.1.push((partition, until));
        Ok(())
    }

    fn poll(&mut self, each: &mut dyn FnMut(Record<'_>)) -> Result<bool> {
        let mut busy = false;
        for (slot, (partition, until)) in self.1.iter_mut().enumerate() {
            for offset in std::mem::replace(&mut partition.offset, *until)..*until {
                let fed = Arc::clone(&self.0.0.lock()[&partition.number][offset as usize]);
                each(Record {
                    time: Some(fed.time),
                    envelope: &fed.envelope,
                    ..Record::plain(slot, offset, &fed.payload)
                });
                busy = true;
            }
        }
        Ok(busy)
    }

    fn position(&self, slot: usize) -> (&Partition, Pace) {
        let (partition, until) = &self.1[slot];
        (partition, if partition.offset < *until { Pace::Behind } else { Pace::Finished })
    }
}

/// The last receipt, and all payloads.
#[derive(Clone, Default)]
pub(super) struct Captured(pub Arc<Mutex<(Option<Receipt>, Vec<String>)>>);

#[async_trait]
impl Beam for Captured {
    async fn open(&mut self) -> Result<Option<Receipt>> {
        Ok(self.0.lock().0)
    }

    async fn write(&mut self, batch: Arc<[Messages]>, receipt: Receipt) -> Result<()> {
        let payloads = Messages::all(&batch).map(|message| Ok(String::from_utf8_lossy(message?.payload).into_owned()));
        let (payloads, (last, written)) = (payloads.collect::<Result<Vec<_>>>()?, &mut *self.0.lock());
        written.extend(payloads);
        *last = Some(receipt);
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Registry(pub Mutex<BTreeMap<u32, String>>);

impl Schemas for Registry {
    fn find(&self, id: u32) -> Result<Option<String>> {
        Ok(self.0.lock().get(&id).cloned())
    }
}

/// The steps to a crash that comes just after a commit.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Fuse {
    #[default]
    Whole,
    Armed,
    /// An epoch's outputs have been written.
    Lit,
    Blown,
}

#[derive(Default)]
pub(super) struct MemoryLedger {
    pub fuse: Mutex<Fuse>,
    registers: MemoryStore,
    shelves: Mutex<BTreeMap<String, BTreeMap<Vec<u8>, Entry>>>,
}

impl MemoryLedger {
    fn check(&self) -> Result<()> {
        if *self.fuse.lock() == Fuse::Blown { Err(Error::refused("the harness", "crashed")) } else { Ok(()) }
    }

    fn advance(&self, from: Fuse, to: Fuse) {
        let mut fuse = self.fuse.lock();
        *fuse = if *fuse == from { to } else { *fuse };
    }
}

#[async_trait]
impl Registers for MemoryLedger {
    async fn get(&self, name: &str, certainty: Certainty) -> Result<Option<Versioned>> {
        self.check().and(self.registers.get(name, certainty).await)
    }

    async fn swap(&self, name: &str, expected: u64, value: &[u8]) -> Result<bool> {
        self.check()?;
        let swapped = self.registers.swap(name, expected, value).await;
        self.advance(Fuse::Lit, Fuse::Blown);
        self.check().and(swapped)
    }
}

#[async_trait]
impl Ledger for MemoryLedger {
    async fn put(&self, entries: &[Entry]) -> Result<()> {
        self.check()?;
        for entry in entries {
            if entry.shelf.starts_with(Attempt::SHELVES) {
                self.advance(Fuse::Armed, Fuse::Lit);
            }
            self.shelves.lock().entry(entry.shelf.clone()).or_default().insert(entry.key.clone(), entry.clone());
        }
        Ok(())
    }

    async fn list(&self, shelf: &str, from: &[u8], limit: u16) -> Result<Vec<Entry>> {
        let shelves = self.shelves.lock();
        let entries = shelves.get(shelf).into_iter().flat_map(|shelf| shelf.range(from.to_vec()..));
        Ok(entries.take(limit.into()).map(|(_, entry)| entry.clone()).collect())
    }

    async fn clear(&self, shelf: &str) -> Result<()> {
        self.check().map(|()| _ = self.shelves.lock().remove(shelf))
    }

    async fn trim(&self, shelf: &str, before: &[u8]) -> Result<()> {
        self.check().map(|()| self.shelves.lock().entry(shelf.into()).or_default().retain(|key, _| **key >= *before))
    }

    async fn enrol(&self) -> Result<bool> {
        Ok(true)
    }
}
