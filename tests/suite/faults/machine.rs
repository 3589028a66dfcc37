//! A clock that jumps and a disk that fills.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::process::Outcome;

/// The wall clock of the processes that it is lent to.
pub(super) struct Clock {
    library: PathBuf,
    shift: PathBuf,
}

impl Clock {
    pub(super) fn new(shift: PathBuf) -> Self {
        let (library, source) =
            (shift.with_file_name("clock.so"), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/faults/clock.c"));
        if !library.exists() {
            Outcome::of(Command::new("cc").args(["-std=c23", "-shared", "-fPIC", source, "-o"]).arg(&library)).ok();
        }
        std::fs::write(&shift, [0; 8]).unwrap();
        Self { library, shift }
    }

    pub(super) fn lend_to(&self, command: &mut Command) {
        command.env("LD_PRELOAD", &self.library).env("SUMMERHOUSE_FAULTS_CLOCK", &self.shift);
    }

    /// Returns by how many seconds it is now wrong.
    pub(super) fn jump(&self, seconds: i64) -> i64 {
        let shift = i64::from_ne_bytes(std::fs::read(&self.shift).unwrap().try_into().unwrap()) + seconds;
        File::options().write(true).open(&self.shift).unwrap().write_all_at(&shift.to_ne_bytes(), 0).unwrap();
        shift
    }
}

/// A small file system of its own, which only root can make.
pub(super) struct Disk(tempfile::TempDir);

impl Disk {
    pub(super) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Outcome::of(Command::new("mount").args(["-t", "tmpfs", "-o", "size=96m", "faults"]).arg(folder.path())).ok();
        Self(folder)
    }

    pub(super) fn path(&self) -> &Path {
        self.0.path()
    }

    /// The disk is full until the file is dropped.
    pub(super) fn fill(&self) -> File {
        // SQLite could otherwise go on for long in the room that its log already has.
        for file in glob::glob(&format!("{}/*.sqlite", self.path().display())).unwrap() {
            let db = rusqlite::Connection::open(file.unwrap()).unwrap();
            db.execute_batch("PRAGMA busy_timeout = 500; PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
        }
        let mut ballast = tempfile::tempfile_in(self.path()).unwrap();
        let refusal = std::io::copy(&mut std::io::repeat(1).take(1 << 30), &mut ballast).unwrap_err();
        assert_eq!(refusal.kind(), std::io::ErrorKind::StorageFull);
        ballast
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        Outcome::of(Command::new("umount").arg("--lazy").arg(self.path()));
    }
}
