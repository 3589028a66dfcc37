//! Which file on disk is which partition, through renames, rotation and compression.

use std::collections::HashMap;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::content::{self, Content, Fingerprint, Reached, Resumed};
use super::listing::{self, FileId, Listed, Stamp};
use super::reader::FileReader;
use crate::error::{Error, Result};
use crate::spout::{Partition, Reader, Spout, Start};

/// How long a file that may be a rotation in progress must rest before it counts as new input.
const SETTLING: Duration = Duration::from_secs(3);

/// What the ledger keeps of a file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Identity {
    pub path: String,
    pub id: FileId,
    pub fingerprint: Fingerprint,
    /// The file as it was when all of it had been read.
    pub exhausted: Option<Stamp>,
}

impl Identity {
    pub(super) fn of(partition: &Partition) -> Result<Self> {
        postcard::from_bytes(&partition.identity).map_err(Error::damaged)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).unwrap_or_default()
    }
}

/// A partition as its reader last left it, which is ahead of the ledger.
#[derive(Clone)]
pub(super) struct Tracked {
    pub partition: Partition,
    /// Where its content is now, if anywhere.
    pub file: Option<Listed>,
    /// Whether a reader holds the file open, and so can finish it even if it is deleted.
    pub held: bool,
}

/// By partition number.
pub(super) type Catalog = Arc<Mutex<HashMap<u32, Tracked>>>;

pub(super) struct Files {
    pattern: PathBuf,
    once: bool,
    catalog: Catalog,
    /// New files that are being left to rest, and since when. `None` before the first survey.
    settling: Mutex<Option<HashMap<PathBuf, (Stamp, Instant)>>>,
}

impl Files {
    pub(super) fn new(pattern: PathBuf, once: bool) -> Self {
        Self { pattern, once, catalog: Catalog::default(), settling: Mutex::default() }
    }

    /// Gives each partition the file that continues it, and returns the files that are left over.
    fn find_continuations(&self, files: Vec<Listed>) -> Result<Vec<Listed>> {
        let mut unclaimed: HashMap<FileId, Listed> = files.into_iter().map(|file| (file.stamp.id, file)).collect();
        let (mut found, mut moved) = (Vec::new(), Vec::new());
        let tracked: Vec<Tracked> = self.catalog.lock().values().cloned().collect();
        for Tracked { partition, file: was, .. } in tracked {
            let identity = Identity::of(&partition)?;
            let stamp = was.as_ref().map(|file| file.stamp).or(identity.exhausted);
            let id = stamp.map_or(identity.id, |stamp| stamp.id);
            match unclaimed.get(&id) {
                Some(file) if Some(file.stamp) == stamp || continues(file, &partition, &identity)? => {
                    found.push((partition.number, unclaimed.remove(&id)));
                }
                _ => moved.push((partition, identity)),
            }
        }
        // A copy has another id: the file was restored, saved by an editor, or compressed on rotation.
        moved.sort_by_key(|(partition, _)| std::cmp::Reverse(partition.offset));
        for (partition, identity) in moved {
            let mut copy = None;
            for file in unclaimed.values().filter(|file| may_be_rotation(&file.path, &partition)) {
                if copy.is_none() && continues(file, &partition, &identity)? {
                    copy = Some(file.stamp.id);
                }
            }
            found.push((partition.number, copy.and_then(|id| unclaimed.remove(&id))));
        }
        let mut catalog = self.catalog.lock();
        for (number, file) in found {
            catalog.entry(number).and_modify(|tracked| tracked.file = file);
        }
        let mut new: Vec<Listed> = unclaimed.into_values().collect();
        new.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(new)
    }

    fn track(&self, file: Listed, number: u32, start: Start) -> Result<()> {
        let path = file.path.to_string_lossy().into_owned();
        let mut identity = Identity { path, id: file.stamp.id, fingerprint: Fingerprint::default(), exhausted: None };
        let mut offset = 0;
        if start == Start::Latest {
            let mut skip = || {
                let Resumed::Same(mut content) = Content::resume(&File::open(&file.path)?, 0, identity.fingerprint)?
                else {
                    return Ok(());
                };
                while content.read(u64::MAX, false, &mut |_, _, _| {})? == Reached::Middle {}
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
        catalog.insert(number, Tracked { partition, file: Some(file), held: false });
        Ok(())
    }
}

/// Rotation keeps the start of a file's name: `app.log` becomes `app.log.1.gz`.
fn may_be_rotation(path: &Path, of: &Partition) -> bool {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    name(path).starts_with(&name(Path::new(&of.source)))
}

fn continues(file: &Listed, partition: &Partition, identity: &Identity) -> Result<bool> {
    let same_place = file.stamp.id == identity.id || file.path == Path::new(&identity.path);
    if !same_place && is_in_place(partition, identity) {
        return Ok(false);
    }
    match File::open(&file.path).and_then(|file| Content::resume(&file, partition.offset, identity.fingerprint)) {
        Ok(Resumed::Same(_)) => Ok(true),
        Ok(Resumed::Edited) if same_place => Err(Error::InputLost(format!(
            "{} was edited or cut short after {} bytes of it had been counted. Restore it, give it another name to count \
             it as new input, or start afresh with another --deployment",
            file.path.display(),
            partition.offset
        ))),
        Ok(_) => Ok(false),
        Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::unavailable(file.path.display(), error)),
        Err(error) => Err(Error::refused(file.path.display(), error)),
    }
}

/// Whether the file is still where it was, though the spout may no longer name it.
fn is_in_place(partition: &Partition, identity: &Identity) -> bool {
    let check = || {
        let file = File::open(&identity.path)?;
        let now = Stamp::from(&file.metadata()?);
        let resume = || Content::resume(&file, partition.offset, identity.fingerprint);
        std::io::Result::Ok(
            now.id == identity.id && (identity.exhausted == Some(now) || matches!(resume()?, Resumed::Same(_))),
        )
    };
    check().unwrap_or(false)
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
        let mut settling = self.settling.lock();
        if settling.is_none() {
            // Partitions from a time when the spout was bound to a topic or pipe are not files.
            let ours = known.iter().filter(|partition| Path::new(&partition.source).is_absolute());
            let track = |partition: &Partition| Tracked { partition: partition.clone(), file: None, held: false };
            self.catalog.lock().extend(ours.map(|partition| (partition.number, track(partition))));
        }
        let mut still_settling = HashMap::new();
        let mut number = self.catalog.lock().keys().max().map_or(0, |last| last + 1);
        for file in self.find_continuations(files)? {
            if let Some(settling) = &*settling {
                let is_sibling = |of: &Tracked| {
                    of.file.is_some()
                        && file.path != Path::new(&of.partition.source)
                        && may_be_rotation(&file.path, &of.partition)
                };
                let since = settling
                    .get(&file.path)
                    .filter(|(stamp, _)| *stamp == file.stamp)
                    .map_or_else(Instant::now, |it| it.1);
                if since.elapsed() < SETTLING && self.catalog.lock().values().any(is_sibling) {
                    still_settling.insert(file.path, (file.stamp, since));
                    continue;
                }
            }
            self.track(file, number, start)?;
            number += 1;
        }
        *settling = Some(still_settling);

        let mut partitions = Vec::new();
        for tracked in self.catalog.lock().values_mut() {
            if tracked.measure()? {
                let committed = known.iter().find(|known| known.is(&tracked.partition)).unwrap_or(&tracked.partition);
                partitions.push(Partition { end: tracked.partition.end, ..committed.clone() });
            }
        }
        partitions.sort_by_key(|partition| partition.number);
        Ok(partitions)
    }

    fn reader(&self, _: Waker) -> Result<Box<dyn Reader>> {
        Ok(Box::new(FileReader::new(Arc::clone(&self.catalog))))
    }
}

impl Tracked {
    /// Finds the partition's end, and says whether it can be read.
    fn measure(&mut self) -> Result<bool> {
        let (partition, identity) = (&self.partition, Identity::of(&self.partition)?);
        match &self.file {
            Some(file) if identity.exhausted == Some(file.stamp) => self.partition.end = Some(partition.offset),
            Some(file) if partition.end == Some(file.stamp.size) => {}
            Some(file) => {
                let plain = File::open(&file.path).and_then(|file| content::is_plain(&file));
                self.partition.end = plain.unwrap_or(false).then_some(file.stamp.size);
            }
            None if self.held => {}
            None if partition.lag().map_or(identity.exhausted.is_some(), |lag| lag == 0)
                || is_in_place(partition, &identity) =>
            {
                return Ok(false);
            }
            None => {
                return Err(Error::InputLost(format!(
                    "{} is gone, though it was read only up to byte {}. Put it back, or start afresh with another --deployment",
                    identity.path, partition.offset
                )));
            }
        }
        Ok(true)
    }
}
