//! The input of a replacement.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::json::TIME;
use crate::error::{Error, Result};
use crate::time::Time;

/// Input up to this size goes into the task itself, which Druid keeps in its metadata store.
const LARGEST_INLINE: u64 = 16 << 20;

/// The rows of a replacement, in a file that is deleted with this.
pub(crate) struct Spool {
    path: PathBuf,
    pub(super) times: Range<Time>,
    /// Whether Druid reads the file itself.
    pub(super) staged: bool,
    /// Whether a task may be reading it, so that it must outlive this.
    pub(super) in_use: AtomicBool,
    /// The file, its bytes and its rows.
    state: Mutex<(BufWriter<File>, u64, u64)>,
}

impl Spool {
    pub(super) fn new(staging: Option<&Path>, times: Range<Time>) -> Result<Self> {
        let path = staging
            .map_or_else(std::env::temp_dir, Into::into)
            .join(format!("summerhouse-{:016x}.json", crate::fresh_id()));
        let create = |path: PathBuf| Ok((File::create_new(&path)?, path));
        let (file, path) =
            std::path::absolute(&path).and_then(create).map_err(|error| Error::refused(path.display(), error))?;
        Ok(Self {
            path,
            times,
            staged: staging.is_some(),
            in_use: false.into(),
            state: Mutex::new((BufWriter::new(file), 0, 0)),
        })
    }
    /// Keeps `row` if its time is one of those that are replaced.
    pub(crate) fn add(&self, millis: i64, row: &[u8]) -> Result<()> {
        if !self.times.contains(&Time::saturating(millis)) {
            return Ok(());
        }
        let (file, bytes, rows) = &mut *self.state.lock();
        (*bytes, *rows) = (*bytes + row.len() as u64 + 1, *rows + 1);
        if !self.staged && *bytes > LARGEST_INLINE {
            let way_out = "replace less at a time, or add staging=FOLDER to the beam's URL, with a folder that Druid's tasks can read";
            return Err(Error::Usage(format!("the rows are over the 16 MiB that a task can carry; {way_out}")));
        }
        file.write_all(row)
            .and_then(|()| file.write_all(b"\n"))
            .map_err(|error| Error::refused(self.path.display(), error))
    }

    /// Keeps a row from the topic. Druid skipped any that has no time.
    pub(super) fn add_written(&self, row: &[u8]) -> Result<()> {
        let millis = serde_json::from_slice::<Value>(row).ok().and_then(|row| row[TIME].as_i64());
        millis.map_or(Ok(()), |millis| self.add(millis, row))
    }

    pub(crate) fn rows(&self) -> u64 {
        self.state.lock().2
    }

    pub(super) fn source(&self) -> Result<Value> {
        let (file, bytes, _) = &mut *self.state.lock();
        let refuse = |error| Error::refused(self.path.display(), error);
        file.flush().map_err(refuse)?;
        Ok(match *bytes {
            // Druid takes no empty input, so it gets a row from outside the interval.
            0 => json!({"type": "inline", "data": json!({TIME: self.times.end.millis()}).to_string()}),
            _ if self.staged => json!({"type": "local", "files": [self.path]}),
            _ => json!({"type": "inline", "data": std::fs::read_to_string(&self.path).map_err(refuse)?}),
        })
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        if !(self.staged && self.in_use.load(Relaxed)) {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}
