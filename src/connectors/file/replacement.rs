//! Whether other content under the name of a counted file is new input, or an edit of what was counted.
//!
//! The content cannot tell, since an edit may change every line and a new log may repeat the old
//! one's. But a rotation puts the old content aside, so only that lets the new content count.

use std::path::Path;

use super::catalog::Identity;
use super::listing::Listed;
use super::rotation::{continues, is_compressed, name_of, neighbours};
use crate::error::Error;
use crate::spout::Partition;

/// What editors and `sed -i` add to the name of the version that they replace.
const BACKUP_MARKS: [&str; 9] = ["~", ".bak", ".bk", ".backup", ".orig", ".save", ".tmp", "___jb_", " copy"];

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

pub(super) fn refusal(successor: &Path, partition: &Partition) -> Error {
    Error::InputLost(format!(
        "{} was edited or replaced after {} bytes of it had been counted, and no rotated copy of those lies beside \
         it. If it was edited, restore it or start afresh with another --deployment. If all of it is new input, give \
         it another name or pass --accept-loss",
        successor.display(),
        partition.offset
    ))
}
