//! Moves raw records from the ledger, where their epoch committed them, into the archive's objects.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use tokio_util::sync::CancellationToken;

use super::crew::{Reach, Source};
use super::ownership::Ownership;
use crate::connectors::archive::{Archive, ArchiveReader};
use crate::error::{Error, Result};
use crate::ledger::{ArchiveMark, Chunk, Head, Ledger, Segment};
use crate::retry;
use crate::settings::Settings;
use crate::time::Time;

/// A segment is sealed at this size, or at this age.
const FULL_BYTES: usize = 16 << 20;
const OLD_MILLIS: i64 = 60_000;

/// The archive that `head` has, checked. `None` if it has none or `settings` name none.
pub(super) async fn existing(settings: &Settings, head: &Head) -> Result<Option<Archive>> {
    let (Some(place), Some(mark)) = (&settings.archive, &head.archive) else { return Ok(None) };
    let archive = Archive::open(place, &settings.deployment, mark.id)?;
    retry::within(settings.connect_timeout, || archive.check()).await?;
    Ok(Some(archive))
}

pub(super) fn source(archive: Archive, ledger: Arc<dyn Ledger>, reach: Reach) -> Source {
    let runtime = tokio::runtime::Handle::current();
    Source {
        open: Box::new(move |waker| {
            Ok(Box::new(ArchiveReader::new(archive.clone(), Arc::clone(&ledger), &runtime, waker)))
        }),
        reach,
    }
}

/// Refuses a run that would leave a hole in the archive.
pub(super) async fn check(settings: &Settings, head: &Head) -> Result<Option<Archive>> {
    if head.archive.is_some() && settings.archive.is_none() {
        return Err(Error::Usage(
            "this deployment keeps an archive, which must have every record; pass its --archive".into(),
        ));
    }
    existing(settings, head).await
}

pub(super) struct Archiver<'o> {
    archive: Archive,
    ownership: &'o Ownership,
}

impl<'o> Archiver<'o> {
    /// Continues the deployment's archive, or begins one if `settings` name a place.
    pub(super) async fn start(settings: &Settings, ownership: &'o Ownership) -> Result<Option<Self>> {
        let archive = match (check(settings, &ownership.head().await).await?, &settings.archive) {
            (Some(archive), _) => archive,
            (None, None) => return Ok(None),
            (None, Some(place)) => {
                let id = crate::fresh_id();
                let archive = Archive::open(place, &settings.deployment, id)?;
                retry::within(settings.connect_timeout, || archive.create()).await?;
                let begin = |head: &mut Head| {
                    head.archive =
                        Some(ArchiveMark { id, began: head.marks(), sealed: Vec::new(), open: Segment::new() });
                };
                ownership.update(begin, None).await?;
                archive
            }
        };
        Ok(Some(Self { archive, ownership }))
    }

    /// Seals the open segment if it is full or old, or if this is the `last` chance. Returns the
    /// id of the one that is then open. It must not be called while an epoch is being decided.
    pub(super) async fn seal_if_due(&self, last: bool) -> Result<i64> {
        let Some(ArchiveMark { open, .. }) = self.ownership.head().await.archive else { return Ok(0) };
        let due = last || open.bytes >= FULL_BYTES || Time::now().millis() - open.opened.millis() >= OLD_MILLIS;
        if !due || open.chunks == 0 {
            return Ok(open.id);
        }
        let next = Segment::new();
        let seal = |mark: &mut ArchiveMark| mark.sealed.push(std::mem::replace(&mut mark.open, next));
        self.ownership.update(|head| head.archive.iter_mut().for_each(seal), None).await?;
        Ok(next.id)
    }

    /// Turns the sealed segments whose epochs are `applied` into objects. Once told to `stop`, it
    /// leaves them for the next run if the archive is slow.
    pub(super) async fn upload(&self, applied: u64, stop: &CancellationToken) -> Result<()> {
        let ledger = &self.ownership.ledger;
        let sealed = self.ownership.head().await.archive.map(|mark| mark.sealed).unwrap_or_default();
        for segment in sealed.iter().take_while(|segment| segment.last_epoch <= applied) {
            if segment.chunks > 0 {
                let give_up = async {
                    stop.cancelled().await;
                    tokio::time::sleep(Duration::from_secs(2)).await;
                };
                let chunks = self.read(segment).await?;
                tokio::select! {
                    stored = self.store(&chunks) => stored?,
                    () = give_up => return Ok(()),
                }
                // It stays listed, as empty, until its shelf is gone.
                self.change(|sealed| sealed.iter_mut().filter(|it| it.id == segment.id).for_each(|it| it.chunks = 0))
                    .await?;
            }
            let shelf = segment.shelf();
            retry::forever(|| ledger.clear(&shelf)).await?;
            self.change(|sealed| sealed.retain(|other| other.id != segment.id)).await?;
        }
        Ok(())
    }

    async fn read(&self, segment: &Segment) -> Result<Vec<Chunk>> {
        let chunks: Vec<Chunk> =
            retry::forever(|| segment.read(Arc::clone(&self.ownership.ledger), 0, 0).try_collect()).await?;
        if chunks.len() == segment.chunks {
            return Ok(chunks);
        }
        // A later owner may have cleared it, in which case this fails first.
        self.change(|_| {}).await?;
        Err(Error::damaged("the ledger has lost raw records that were waiting for the archive"))
    }

    async fn store(&self, chunks: &[Chunk]) -> Result<()> {
        let mut stores = Vec::new();
        for partition in chunks.chunk_by(|a, b| a.position == b.position) {
            stores.push(retry::forever(move || self.archive.store(partition)));
        }
        retry::concurrently(stores).await.map(drop)
    }

    async fn change(&self, change: impl Fn(&mut Vec<Segment>)) -> Result<()> {
        self.ownership.update(|head| head.archive.iter_mut().for_each(|mark| change(&mut mark.sealed)), None).await
    }
}

/// Counts an epoch's chunks into the open segment.
pub(super) fn note(head: &mut Head, epoch: u64, chunks: &[Chunk]) {
    if let Some(ArchiveMark { open, .. }) = head.archive.as_mut().filter(|_| !chunks.is_empty()) {
        if open.chunks == 0 {
            open.opened = Time::now();
        }
        open.chunks += chunks.len();
        open.bytes += chunks.iter().map(|chunk| chunk.records.len()).sum::<usize>();
        open.last_epoch = epoch;
    }
}
