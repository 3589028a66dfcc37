//! Whether other content under the name of a counted file is new input, or an edit of what was counted.
//!
//! The content alone cannot tell, since an edit may change every line and a new log may repeat the old
//! one's. But a rotation puts the old content aside, so only that lets the new content count.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::catalog::Identity;
use super::content::decode;
use super::listing::Listed;
use super::rotation::{continues, is_compressed, name_of, neighbours};
use crate::error::{Error, Result};
use crate::spout::Partition;

/// What editors and `sed -i` add to the name of the version that they replace.
const BACKUP_MARKS: [&str; 9] = ["~", ".bak", ".bk", ".backup", ".orig", ".save", ".tmp", "___jb_", " copy"];

/// How much of the start of two files is compared.
const COMPARED: u64 = 1 << 20;

/// The counted file, or a rotated copy of it, among the files beside `successor` that are `free`.
pub(super) fn find_aside(
    successor: &Path,
    partition: &Partition,
    identity: &Identity,
    free: impl Fn(&Listed) -> bool,
) -> Option<Listed> {
    let is_candidate = |file: &Listed| file.stamp.id == identity.id || is_rotated(&file.path, successor);
    let mut candidates =
        neighbours(successor).filter(|file| file.path != successor && free(file) && is_candidate(file));
    candidates.find(|file| continues(file, partition, identity) == Ok(true))
}

/// Whether `copy` is named like `app.log.1`, `app-2027-01-02.log` or `app.log.gz` is after `app.log`.
fn is_rotated(copy: &Path, original: &Path) -> bool {
    let (copy, original) = (name_of(copy), name_of(original));
    let stem = original.rsplit_once('.').map_or(&*original, |(stem, _)| stem);
    let digits = |name: &str| name.bytes().filter(u8::is_ascii_digit).count();
    copy.strip_prefix(stem).is_some_and(|rest| rest.starts_with(['.', '-', '_']))
        && (digits(&copy) > digits(&original) || is_compressed(&copy))
}

pub(super) fn is_backup(aside: &Path, original: &Path) -> bool {
    let (aside, original) = (name_of(aside).to_lowercase(), name_of(original).to_lowercase());
    (aside.starts_with('.') && !original.starts_with('.'))
        || BACKUP_MARKS.iter().any(|mark| aside.matches(mark).count() > original.matches(mark).count())
}

/// Refuses a `successor` if the counted content was copied `aside` by someone who then edited the original.
pub(super) fn check_copy(aside: &Listed, successor: &Listed, partition: &Partition, identity: &Identity) -> Result<()> {
    if aside.stamp.id == identity.id {
        return Ok(());
    }
    // A rotation that copies does so to leave the file itself with its writer, and then empties it.
    let evidence = if successor.stamp.id != identity.id && !is_compressed(&name_of(&aside.path)) {
        "is not what a rotation leaves"
    } else if shares_lines(&aside.path, &successor.path)? {
        "still has many of the same lines"
    } else {
        return Ok(());
    };
    Err(refusal(&successor.path, partition, &format!("beside its copy {} it {evidence}", name_of(&aside.path))))
}

/// Whether half of the lines of `old` are in `new`. Those that `old` repeats tell nothing, since a log may too.
fn shares_lines(old: &Path, new: &Path) -> Result<bool> {
    let start = |path: &Path| {
        let mut start = Vec::new();
        let read = File::open(path).and_then(decode).and_then(|bytes| bytes.take(COMPARED).read_to_end(&mut start));
        read.map(|_| start).map_err(|error| Error::unavailable(path.display(), error))
    };
    fn count(text: &[u8]) -> HashMap<&[u8], usize> {
        let mut counts = HashMap::new();
        let lines = text.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
        lines.for_each(|line| *counts.entry(line).or_default() += 1);
        counts
    }
    let (old, new) = (start(old)?, start(new)?);
    let (old, new) = (count(&old), count(&new));
    let shared = old.iter().filter(|(line, count)| **count == 1 && new.contains_key(*line)).count();
    Ok(shared > 0 && 2 * shared >= old.values().sum())
}

pub(super) fn refusal(successor: &Path, partition: &Partition, evidence: &str) -> Error {
    Error::InputLost(format!(
        "{} was edited or replaced after {} bytes of it had been counted, and {evidence}. If it was edited, restore \
         it or start afresh with another --deployment. If all of it is new input, give it another name or pass \
         --accept-loss",
        successor.display(),
        partition.offset
    ))
}
