//! Which files a path, folder or glob stands for.

use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// Names a file across renames. Inode numbers are reused, so the time of birth goes with it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FileId(u64, Option<u64>);

/// Changes whenever a file does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub id: FileId,
    pub size: u64,
    modified: (i64, i64),
}

impl From<&Metadata> for Stamp {
    fn from(file: &Metadata) -> Self {
        let born = file.created().ok().and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
        let id = FileId(file.ino(), born.map(|since| since.as_nanos() as u64));
        Self { id, size: file.len(), modified: (file.mtime(), file.mtime_nsec()) }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Listed {
    pub path: PathBuf,
    pub stamp: Stamp,
}

/// Whether `path` is taken as a glob. A file whose name merely looks like one is not.
pub(super) fn is_glob(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?', '[']) && !path.exists()
}

/// The files that are not empty, by name, each once however many links lead to it.
pub(super) fn list(pattern: &Path) -> Result<Vec<Listed>> {
    let refuse = |cause: &dyn std::fmt::Display| Error::refused(pattern.display(), cause);
    let roots = if is_glob(pattern) {
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let matches = glob::glob_with(&pattern.to_string_lossy(), options).map_err(|error| refuse(&error))?;
        matches.collect::<Result<_, _>>().map_err(|error| refuse(&error))?
    } else {
        vec![pattern.to_owned()]
    };
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    for root in roots {
        let walk = walkdir::WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| entry.depth() == 0 || is_input(&entry.file_name().to_string_lossy())) {
            match entry.map_err(io::Error::from).and_then(|entry| Ok((entry.path().metadata()?, entry.into_path()))) {
                Ok((file, path)) if file.is_file() && file.len() > 0 && seen.insert((file.dev(), file.ino())) => {
                    files.push(Listed { path, stamp: Stamp::from(&file) });
                }
                // A file may be rotated away while it is being listed.
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(refuse(&error));
                }
                _ => {}
            }
        }
    }
    Ok(files)
}

/// Hidden and unfinished files are not input, and neither is an embedded store that lies in the folder.
fn is_input(name: &str) -> bool {
    !name.starts_with('.') && ![".sqlite", ".sqlite-wal", ".sqlite-shm", ".part"].iter().any(|end| name.ends_with(end))
}

/// Whether `file` has a name, but no longer `path`.
pub(super) fn lives_elsewhere(file: &File, path: &Path) -> bool {
    let id = |file: &Metadata| Stamp::from(file).id;
    file.metadata().is_ok_and(|file| file.nlink() > 0 && !path.metadata().is_ok_and(|there| id(&there) == id(&file)))
}

/// Whether a process that we can see has `file` open for writing.
pub(super) fn has_writer(file: &File) -> bool {
    let identify = |file: Metadata| (file.dev(), file.ino());
    let Ok(ours) = file.metadata().map(identify) else { return false };
    // The link's own mode is the one that the file was opened with.
    let writes = |link: &PathBuf| link.symlink_metadata().is_ok_and(|it| it.mode() & 0o200 != 0);
    let links = glob::glob("/proc/[0-9]*/fd/*").into_iter().flatten().flatten();
    links.filter(writes).any(|link| link.metadata().is_ok_and(|it| identify(it) == ours))
}
