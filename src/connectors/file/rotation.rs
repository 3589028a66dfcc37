//! Which file on disk continues which partition, through renames, copies and compression.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::catalog::{Identity, Tracked};
use super::content::{self, Content, HEAD, Resumed};
use super::listing::{FileId, Listed, Stamp};
use super::replacement;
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

/// A partition, and the file that continues it.
struct Claim {
    partition: Partition,
    identity: Identity,
    file: Option<Listed>,
    has_moved: bool,
    /// Whether no newer partition began under the same name.
    owns_name: bool,
}

/// The files and the names of the partitions that have made their claims.
#[derive(Default)]
struct Newer {
    ids: HashSet<FileId>,
    sources: HashSet<String>,
}

type Unclaimed<'f> = HashMap<FileId, &'f Listed>;

/// `first` says that nothing is known of where the files were a moment ago. With `accept_edits`, content
/// that may be an edit of what was counted is new input.
pub(super) fn match_up(
    mut tracked: Vec<Tracked>,
    files: &[Listed],
    first: bool,
    accept_edits: bool,
) -> Result<Matches> {
    let mut unclaimed: Unclaimed = files.iter().map(|file| (file.stamp.id, file)).collect();
    // A file that was truncated has had several partitions, and it belongs to the newest alone.
    tracked.sort_by_key(|tracked| Reverse(tracked.partition.number));
    let (mut claims, mut newer) = (Vec::new(), Newer::default());
    for tracked in tracked {
        claims.push(claim_by_id(tracked, &mut unclaimed, &mut newer, first)?);
    }

    // A copy has another id: the file was restored, saved by an editor, or compressed on rotation.
    let mut moved: Vec<_> = claims.iter_mut().filter(|claim| claim.file.is_none()).collect();
    moved.sort_by_key(|claim| Reverse(claim.partition.offset));
    for Claim { partition, identity, file: copy, owns_name, .. } in moved {
        if !unclaimed.is_empty() && !is_in_place(partition, identity) {
            for file in unclaimed.values().filter(|file| may_be_copy(&file.path, partition, identity)) {
                let may_take = *owns_name || file.path != Path::new(&partition.source);
                if copy.is_none() && may_take && continues(file, partition, identity)? {
                    *copy = Some((*file).clone());
                }
            }
            copy.iter().for_each(|copy| _ = unclaimed.remove(&copy.stamp.id));
        }
    }

    for file in files {
        if unclaimed.contains_key(&file.stamp.id) {
            check_succession(file, &mut claims, &mut unclaimed)
                .or_else(|error| accept_edits.then_some(()).ok_or(error))?;
        }
    }
    Ok(Matches {
        continued: claims.into_iter().map(|claim| (claim.partition.number, claim.file)).collect(),
        new: files.iter().filter(|file| unclaimed.contains_key(&file.stamp.id)).cloned().collect(),
    })
}

fn claim_by_id(tracked: Tracked, unclaimed: &mut Unclaimed, newer: &mut Newer, first: bool) -> Result<Claim> {
    let (has_moved, Tracked { partition, file: was, .. }) = (tracked.has_moved(), tracked);
    let mut identity = Identity::of(&partition)?;
    let stamp = was.as_ref().map(|file| file.stamp).or(identity.exhausted);
    if let Some(was) = &was {
        (identity.id, identity.path) = (was.stamp.id, was.path.to_string_lossy().into_owned());
    }
    let (owns_id, owns_name) = (newer.ids.insert(identity.id), newer.sources.insert(partition.source.clone()));
    let listed = unclaimed.get(&identity.id).filter(|_| owns_id).copied().cloned();
    let file = match listed.or_else(|| (first || was.is_some()).then(|| renamed_nearby(&identity, &partition))?) {
        Some(file) if Some(file.stamp) == stamp || continues(&file, &partition, &identity)? => {
            unclaimed.remove(&file.stamp.id);
            Some(file)
        }
        _ => None,
    };
    Ok(Claim { partition, identity, file, has_moved, owns_name })
}

/// Refuses a new `file` that has the name of one that was counted, unless that one was rotated.
/// `claims` has the newest first.
fn check_succession(file: &Listed, claims: &mut [Claim], unclaimed: &mut Unclaimed) -> Result<()> {
    let had_name = |it: &Claim| [&it.partition.source, &it.identity.path].iter().any(|was| file.path == Path::new(was));
    let Some(index) = claims.iter().position(had_name).filter(|index| claims[*index].partition.offset > 0) else {
        return Ok(());
    };
    if let Claim { partition, identity, file: None, .. } = &claims[index] {
        let is_free =
            |it: &Listed| claims.iter().flat_map(|claim| &claim.file).all(|taken| taken.stamp.id != it.stamp.id);
        claims[index].file = replacement::find_aside(&file.path, partition, identity, is_free);
        claims[index].file.iter().for_each(|aside| _ = unclaimed.remove(&aside.stamp.id));
    }
    let Claim { partition, identity, file: aside, has_moved, .. } = &claims[index];
    match aside {
        Some(aside) if replacement::is_backup(&aside.path, &file.path) => {}
        Some(aside) => return replacement::check_copy(aside, file, partition, identity),
        None if *has_moved && file.stamp.id != identity.id => return Ok(()),
        None => {}
    }
    Err(replacement::refusal(&file.path, partition, "no rotated copy of those lies beside it"))
}

fn listed(path: &Path) -> Option<Listed> {
    Some(Listed { stamp: Stamp::from(&path.metadata().ok().filter(Metadata::is_file)?), path: path.into() })
}

/// The files in the folder of `path`, whether the spout names them or not.
pub(super) fn neighbours(path: &Path) -> impl Iterator<Item = Listed> {
    let entries = path.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten();
    entries.filter_map(|entry| listed(&entry.ok()?.path()))
}

/// A file that was rotated to a name outside the spout's pattern is still read to its end.
fn renamed_nearby(identity: &Identity, partition: &Partition) -> Option<Listed> {
    let source = Path::new(&partition.source);
    let is_it = |file: &Listed| file.stamp.id == identity.id;
    // One that still has its first name has only been left out of the pattern.
    listed(Path::new(&identity.path))
        .filter(is_it)
        .or_else(|| source.exists().then(|| neighbours(source).find(is_it))?)
        .filter(|file| file.path != source)
}

pub(super) fn is_compressed(name: &str) -> bool {
    name.ends_with(".gz") || name.ends_with(".zst")
}

pub(super) fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Short files are often alike by chance, so their names must show a rotation too.
fn may_be_copy(path: &Path, partition: &Partition, identity: &Identity) -> bool {
    let name = name_of(path);
    partition.offset >= HEAD as u64
        || (partition.offset > 0 && is_compressed(&name) && !is_compressed(&identity.path))
        || [&partition.source, &identity.path].iter().any(|was| name.starts_with(&name_of(Path::new(was))))
}

pub(super) fn continues(file: &Listed, partition: &Partition, identity: &Identity) -> Result<bool> {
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
