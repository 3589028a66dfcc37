//! Which file on disk continues which partition, through renames, copies and compression.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::catalog::{Identity, Tracked};
use super::content::{self, Content, HEAD, Resumed};
use super::listing::{FileId, Listed, Stamp};
use crate::error::{Error, Result};
use crate::spout::Partition;
use crate::time::Time;

/// How long a copy of another file must rest before it counts as input of its own.
const SETTLING_SECONDS: i64 = 3;

pub(super) struct Matches {
    /// For each partition number, the file that continues it, if any does.
    pub continued: Vec<(u32, Option<Listed>)>,
    /// The files that are left over, by name.
    pub new: Vec<Listed>,
}

/// `first` says that nothing is known of where the files were a moment ago.
pub(super) fn match_up(tracked: Vec<Tracked>, files: &[Listed], first: bool) -> Result<Matches> {
    let mut unclaimed: HashMap<FileId, &Listed> = files.iter().map(|file| (file.stamp.id, file)).collect();
    let (mut continued, mut moved) = (Vec::new(), Vec::new());
    for Tracked { partition, file: was, .. } in tracked {
        let mut identity = Identity::of(&partition)?;
        let stamp = was.as_ref().map(|file| file.stamp).or(identity.exhausted);
        if let Some(was) = &was {
            (identity.id, identity.path) = (was.stamp.id, was.path.to_string_lossy().into_owned());
        }
        let listed = unclaimed.get(&identity.id).copied().cloned();
        match listed.or_else(|| (first || was.is_some()).then(|| renamed_nearby(&identity, &partition)).flatten()) {
            Some(file) if Some(file.stamp) == stamp || continues(&file, &partition, &identity)? => {
                unclaimed.remove(&file.stamp.id);
                continued.push((partition.number, Some(file)));
            }
            _ => moved.push((partition, identity)),
        }
    }
    // A copy has another id: the file was restored, saved by an editor, or compressed on rotation.
    moved.sort_by_key(|(partition, _)| std::cmp::Reverse(partition.offset));
    for (partition, identity) in moved {
        let mut copy = None;
        if !unclaimed.is_empty() && !is_in_place(&partition, &identity) {
            for file in unclaimed.values().filter(|file| may_be_copy(&file.path, &partition, &identity)) {
                if copy.is_none() && continues(file, &partition, &identity)? {
                    copy = Some(file.stamp.id);
                }
            }
        }
        continued.push((partition.number, copy.and_then(|id| unclaimed.remove(&id)).cloned()));
    }
    Ok(Matches {
        continued,
        new: files.iter().filter(|file| unclaimed.contains_key(&file.stamp.id)).cloned().collect(),
    })
}

/// A file that was rotated to a name outside the spout's pattern is still read to its end.
fn renamed_nearby(identity: &Identity, partition: &Partition) -> Option<Listed> {
    let source = Path::new(&partition.source);
    let listed = |path: &Path| Some(Listed { stamp: Stamp::from(&path.metadata().ok()?), path: path.into() });
    let is_it = |file: &Listed| file.stamp.id == identity.id;
    let sibling = || source.parent()?.read_dir().ok()?.filter_map(|entry| listed(&entry.ok()?.path())).find(is_it);
    // One that still has its first name has only been left out of the pattern.
    listed(Path::new(&identity.path))
        .filter(is_it)
        .or_else(|| source.exists().then(sibling)?)
        .filter(|file| file.path != source)
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Short files are often alike by chance, so their names must show a rotation too.
fn may_be_copy(path: &Path, partition: &Partition, identity: &Identity) -> bool {
    let is_compressed = |name: &str| name.ends_with(".gz") || name.ends_with(".zst");
    let name = name_of(path);
    partition.offset >= HEAD as u64
        || (partition.offset > 0 && is_compressed(&name) && !is_compressed(&identity.path))
        || [&partition.source, &identity.path].iter().any(|was| name.starts_with(&name_of(Path::new(was))))
}

fn continues(file: &Listed, partition: &Partition, identity: &Identity) -> Result<bool> {
    let same_place = file.path == Path::new(&identity.path);
    let judge = || {
        let opened = File::open(&file.path)?;
        io::Result::Ok(match Content::resume(&opened, partition.offset, identity.fingerprint)? {
            Resumed::Other if same_place && identity.fingerprint.ends_near(&opened, partition.offset)? => {
                Resumed::Edited
            }
            other => other,
        })
    };
    match judge() {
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
pub(super) fn is_in_place(partition: &Partition, identity: &Identity) -> bool {
    let check = || {
        let file = File::open(&identity.path)?;
        let now = Stamp::from(&file.metadata()?);
        let resume = || Content::resume(&file, partition.offset, identity.fingerprint);
        io::Result::Ok(
            now.id == identity.id && (identity.exhausted == Some(now) || matches!(resume()?, Resumed::Same(_))),
        )
    };
    check().unwrap_or(false)
}

/// Whether `file` may be a rotation in progress: a fresh copy of one of `files`, under a longer name.
pub(super) fn is_being_made(file: &Listed, files: &[Listed]) -> bool {
    let start = |path: &Path| {
        let mut start = Vec::new();
        // A compressed copy that is cut short gives what it can.
        let _ = File::open(path).and_then(content::decode).map(|bytes| bytes.take(HEAD as u64).read_to_end(&mut start));
        start
    };
    let is_original = |other: &Listed| {
        other.path != file.path
            && name_of(&file.path).starts_with(&name_of(&other.path))
            && start(&other.path).starts_with(&start(&file.path))
    };
    file.path.metadata().is_ok_and(|it| Time::now().millis() / 1000 - it.ctime() <= SETTLING_SECONDS)
        && files.iter().any(is_original)
}
