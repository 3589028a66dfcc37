//! Reads archived partitions again, from objects and from the segments that are still in the ledger.

use std::sync::Arc;
use std::task::Waker;

use futures::{TryStreamExt, future};
use tokio::sync::mpsc;

use super::Archive;
use crate::error::{Error, Result};
use crate::ledger::{Chunk, Head, Ledger};
use crate::register::Certainty;
use crate::retry;
use crate::spout::{Pace, Partition, Reader, Record};

/// Offsets of one position, wanted for one slot.
struct Wanted {
    slot: usize,
    position: usize,
    partition: Partition,
    until: u64,
}

pub(crate) struct ArchiveReader {
    wanted: mpsc::UnboundedSender<Wanted>,
    chunks: mpsc::Receiver<Result<(usize, Chunk)>>,
    slots: Vec<(Partition, u64)>,
    fetcher: tokio::task::AbortHandle,
}

impl ArchiveReader {
    pub(crate) fn new(
        archive: Archive,
        ledger: Arc<dyn Ledger>,
        runtime: &tokio::runtime::Handle,
        waker: Waker,
    ) -> Self {
        let ((wanted, mut orders), (out, chunks)) = (mpsc::unbounded_channel(), mpsc::channel(64));
        let fetcher = Fetcher { archive, ledger, out, waker };
        let fetch = async move {
            while let Some(wanted) = orders.recv().await {
                if let Err(error) = fetcher.fetch(wanted).await {
                    fetcher.send(Err(error)).await;
                }
            }
        };
        Self { wanted, chunks, slots: Vec::new(), fetcher: runtime.spawn(fetch).abort_handle() }
    }

    /// `partition` at `offset`, in the form that this reader is assigned.
    pub(crate) fn partition(position: usize, partition: &Partition, offset: u64) -> Partition {
        Partition { offset, identity: position.to_le_bytes().into(), ..partition.clone() }
    }
}

impl Drop for ArchiveReader {
    fn drop(&mut self) {
        self.fetcher.abort();
    }
}

impl Reader for ArchiveReader {
    fn assign(&mut self, partition: Partition, until: Option<u64>) -> Result<()> {
        let position = usize::from_le_bytes(partition.identity[..].try_into().map_err(Error::worker)?);
        let (slot, until) = (self.slots.len(), until.unwrap_or(partition.offset));
        self.slots.push((partition.clone(), until));
        self.wanted.send(Wanted { slot, position, partition, until }).map_err(Error::worker)
    }

    fn poll(&mut self, each: &mut dyn FnMut(Record<'_>)) -> Result<bool> {
        let Some((slot, chunk)) = self.chunks.try_recv().ok().transpose()? else { return Ok(false) };
        let (partition, until) = &mut self.slots[slot];
        let wanted = partition.offset..*until;
        chunk.replay(slot, |record| {
            if wanted.contains(&record.offset) {
                each(record)
            }
        })?;
        partition.offset = chunk.to.min(*until);
        Ok(true)
    }

    fn position(&self, slot: usize) -> (&Partition, Pace) {
        let (partition, until) = &self.slots[slot];
        (partition, if partition.offset < *until { Pace::Behind } else { Pace::Finished })
    }
}

struct Fetcher {
    archive: Archive,
    ledger: Arc<dyn Ledger>,
    out: mpsc::Sender<Result<(usize, Chunk)>>,
    waker: Waker,
}

impl Fetcher {
    async fn send(&self, chunk: Result<(usize, Chunk)>) {
        let _ = self.out.send(chunk).await;
        self.waker.wake_by_ref();
    }

    async fn fetch(&self, mut wanted: Wanted) -> Result<()> {
        while wanted.partition.offset < wanted.until {
            let before = wanted.partition.offset;
            // A segment moves from the ledger to the objects, so it is looked for in that order.
            self.fetch_from_ledger(&mut wanted).await?;
            self.fetch_from_objects(&mut wanted).await?;
            if wanted.partition.offset == before {
                return Err(Error::InputLost(format!(
                    "the archive lacks the records of {} from offset {before}",
                    wanted.partition
                )));
            }
        }
        Ok(())
    }

    async fn fetch_from_ledger(&self, wanted: &mut Wanted) -> Result<()> {
        let head = retry::forever(|| Head::read(&*self.ledger, Certainty::Acknowledged)).await?;
        let Some(archive) = head.and_then(|head| head.value.archive) else { return Ok(()) };
        for segment in archive.sealed.iter().chain([&archive.open]) {
            let (position, offset) = (wanted.position, wanted.partition.offset);
            let read = || {
                let chunks = segment.read(Arc::clone(&self.ledger), position, offset);
                chunks.try_take_while(move |chunk| future::ready(Ok(chunk.position == position))).try_collect()
            };
            if !self.pass_on(wanted, retry::forever(read).await?).await {
                break;
            }
        }
        Ok(())
    }

    async fn fetch_from_objects(&self, wanted: &mut Wanted) -> Result<()> {
        let (position, offset) = (wanted.position, wanted.partition.offset);
        if offset < wanted.until {
            for path in retry::forever(|| self.archive.list(position, offset)).await? {
                if !self.pass_on(wanted, retry::forever(|| self.archive.fetch(&path)).await?).await {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Sends the chunks that continue the partition. Returns whether later ones still could.
    async fn pass_on(&self, wanted: &mut Wanted, chunks: Vec<Chunk>) -> bool {
        for chunk in chunks {
            if chunk.from > wanted.partition.offset || wanted.partition.offset >= wanted.until {
                return false;
            }
            if chunk.to > wanted.partition.offset {
                wanted.partition.offset = chunk.to;
                self.send(Ok((wanted.slot, chunk))).await;
            }
        }
        wanted.partition.offset < wanted.until
    }
}
