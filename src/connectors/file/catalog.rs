//! Files as a spout: which there are, and how far each has been read.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::content::{Content, Fingerprint, Packing, Reached, Resumed};
use super::lines::add_seam;
use super::listing::{self, FileId, Listed, Stamp};
use super::reader::FileReader;
use super::rotation::{self, Matches};
use crate::codec::Framing;
use crate::error::{Error, Result};
use crate::spout::{Partition, Reader, Spout, Start};

/// What the ledger keeps of a file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Identity {
    pub path: String,
    pub id: FileId,
    pub fingerprint: Fingerprint,
    /// The file as it was when all of it had been read.
    pub exhausted: Option<Stamp>,
    /// Where it once ended within a record that was taken as it was.
    pub seams: Vec<u64>,
}

impl Identity {
    pub(super) fn of(partition: &Partition) -> Result<Self> {
        postcard::from_bytes(&partition.identity).map_err(Error::damaged)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        postcard::to_vec(self).unwrap_or_default()
    }
}

/// A partition as its reader last left it, which is ahead of the ledger.
#[derive(Clone)]
pub(super) struct Tracked {
    pub partition: Partition,
    /// Where its content is now, if anywhere.
    pub file: Option<Listed>,
    /// The file, if a reader holds it open, and so can finish it even if it is deleted.
    pub held: Option<Arc<File>>,
    /// Whether it was seen to leave for a place out of sight, and not to be deleted or overwritten.
    moved_away: bool,
}

/// By partition number.
pub(super) type Catalog = Arc<Mutex<HashMap<u32, Tracked>>>;

pub(super) struct Files {
    pattern: PathBuf,
    framing: Framing,
    once: bool,
    catalog: Catalog,
    accept_loss: bool,
    surveyed: AtomicBool,
    lost: Mutex<Vec<Partition>>,
}

impl Files {
    pub(super) fn new(pattern: PathBuf, framing: Framing, once: bool, accept_loss: bool) -> Self {
        Self {
            pattern,
            framing,
            once,
            catalog: Catalog::default(),
            accept_loss,
            surveyed: false.into(),
            lost: Mutex::default(),
        }
    }

    fn track(&self, file: Listed, number: u32, start: Start) -> Result<()> {
        let path = file.path.to_string_lossy().into_owned();
        let mut identity = Identity {
            path,
            id: file.stamp.id,
            fingerprint: Fingerprint::default(),
            exhausted: None,
            seams: Vec::new(),
        };
        let mut offset = 0;
        if start == Start::Latest {
            let mut skip = || {
                let Some(mut content) =
                    Content::open(&File::open(&file.path)?, self.framing, 0, identity.fingerprint, &[])?
                else {
                    return Ok(());
                };
                while content.read(u64::MAX, false, &mut |_| {})? == Reached::Middle {}
                (offset, identity.fingerprint) = (content.offset(), content.fingerprint());
                Ok(())
            };
            skip().map_err(|error: std::io::Error| Error::refused(file.path.display(), error))?;
        }
        let mut catalog = self.catalog.lock();
        if catalog.values().any(|tracked| tracked.file.is_none() && tracked.partition.source == identity.path) {
            tracing::warn!("{} has been replaced; reading it from its start as new input", identity.path);
        }
        let partition =
            Partition { source: identity.path.clone(), number, offset, end: None, identity: identity.encode() };
        catalog.insert(number, Tracked::new(partition, Some(file)));
        Ok(())
    }
}

impl Spout for Files {
    fn check(&self) -> Result<()> {
        let (pattern, empty) = (self.pattern.display(), listing::list(&self.pattern)?.is_empty());
        match listing::is_glob(&self.pattern) {
            false if !self.pattern.exists() => return Err(Error::refused(pattern, "there is no such file or folder")),
            true if empty && self.once => return Err(Error::refused(pattern, "no file with content matches")),
            _ if empty && !self.once => tracing::info!("waiting for input in {pattern}"),
            _ => {}
        }
        Ok(())
    }

    fn survey(&self, known: &[Partition], start: Start) -> Result<Vec<Partition>> {
        if let Start::At(_) = start {
            return Err(Error::Usage("--start TIME needs Kafka: the lines of a file have no timestamps".into()));
        }
        let files = listing::list(&self.pattern)?;
        let first = !self.surveyed.swap(true, Ordering::Relaxed);
        if first {
            // Partitions from a time when the spout was bound to a topic or pipe are not files.
            let ours = known.iter().filter(|partition| Path::new(&partition.source).is_absolute());
            self.catalog.lock().extend(ours.map(|partition| (partition.number, Tracked::new(partition.clone(), None))));
        }
        let tracked: Vec<Tracked> = self.catalog.lock().values().cloned().collect();
        let next_number = tracked.iter().map(|it| it.partition.number + 1).max().unwrap_or(0);
        let Matches { continued, mut new } = rotation::match_up(tracked, &files, first, first && self.accept_loss)?;
        for (number, file) in continued {
            self.catalog.lock().entry(number).and_modify(|tracked| tracked.continue_in(file));
        }
        new.retain(|file| self.once || !rotation::is_being_made(file, &files));
        new.into_iter().zip(next_number..).try_for_each(|(file, number)| self.track(file, number, start))?;

        let mut partitions = Vec::new();
        for tracked in self.catalog.lock().values_mut() {
            if tracked.measure(first && self.accept_loss, &mut self.lost.lock())? {
                let committed = known.iter().find(|known| known.is(&tracked.partition)).unwrap_or(&tracked.partition);
                partitions.push(Partition { end: tracked.partition.end, ..committed.clone() });
            }
        }
        partitions.sort_by_key(|partition| partition.number);
        Ok(partitions)
    }

    fn rewind(&self, partition: &Partition, offset: u64) -> Result<Partition> {
        let gone = || {
            Error::InputLost(format!(
                "{} is gone or has changed; put it back, read an --archive, or use --fold",
                partition.source
            ))
        };
        let tracked = self.catalog.lock().get(&partition.number).filter(|it| it.partition.is(partition)).cloned();
        let listed = tracked.and_then(|tracked| tracked.file).ok_or_else(gone)?;
        let resumed = File::open(&listed.path).and_then(|file| Content::resume(&file, offset, None));
        let Resumed::Same(content) = resumed.map_err(|error| Error::refused(listed.path.display(), error))? else {
            return Err(gone());
        };
        let mut identity = Identity { fingerprint: content.fingerprint(), exhausted: None, ..Identity::of(partition)? };
        // The last line that was read may have gone on since.
        add_seam(&mut identity.seams, partition.offset);
        Ok(Partition { offset, identity: identity.encode(), ..partition.clone() })
    }

    fn lost(&self) -> Vec<Partition> {
        self.lost.lock().clone()
    }

    fn reader(&self, _: Waker) -> Result<Box<dyn Reader>> {
        Ok(Box::new(FileReader::new(Arc::clone(&self.catalog), self.framing)))
    }
}

impl Tracked {
    fn new(partition: Partition, file: Option<Listed>) -> Self {
        Self { partition, file, held: None, moved_away: false }
    }

    fn continue_in(&mut self, file: Option<Listed>) {
        self.moved_away = file.is_none() && self.has_moved();
        self.file = file;
    }

    /// Whether the file has been seen to live on under another name.
    pub(super) fn has_moved(&self) -> bool {
        let has_left = |(held, was): (&Arc<File>, &Listed)| listing::lives_elsewhere(held, &was.path);
        self.moved_away || self.held.as_ref().zip(self.file.as_ref()).is_some_and(has_left)
    }

    /// Finds the partition's end, and says whether it can be read.
    fn measure(&mut self, accept_loss: bool, lost: &mut Vec<Partition>) -> Result<bool> {
        let (partition, identity) = (&self.partition, Identity::of(&self.partition)?);
        match &self.file {
            Some(file) if identity.exhausted == Some(file.stamp) => self.partition.end = Some(partition.offset),
            Some(file) if partition.end == Some(file.stamp.size) => {}
            Some(file) => {
                let packing = File::open(&file.path).and_then(|file| Packing::of(&file));
                self.partition.end = matches!(packing, Ok(Packing::Plain)).then_some(file.stamp.size);
            }
            None if self.held.is_some() => {}
            None if partition.lag().map_or(identity.exhausted.is_some(), |lag| lag == 0)
                || rotation::is_in_place(partition, &identity) =>
            {
                return Ok(false);
            }
            None if accept_loss || partition.offset == 0 => {
                tracing::warn!(
                    "{} is gone; going on without what followed byte {} of it",
                    identity.path,
                    partition.offset
                );
                lost.extend(accept_loss.then(|| partition.clone()));
                self.partition.end = Some(partition.offset);
            }
            None => {
                return Err(Error::InputLost(format!(
                    "{} is gone, though it was read only up to byte {}. Put it back, or pass --accept-loss to go on without the rest",
                    identity.path, partition.offset
                )));
            }
        }
        Ok(true)
    }
}
