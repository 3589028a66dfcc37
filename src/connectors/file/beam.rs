//! A folder of JSON Lines files.
//!
//! Lines are appended to a `.part` file, which is renamed once it is large or old. A hidden file
//! holds the receipt and the length that goes with it; whatever lies beyond that length is from a
//! write that did not finish, and is written over.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::beam::{Beam, Messages, Receipt};
use crate::codec::stored;
use crate::error::{Error, Result};
use crate::plan::Binding;
use crate::retry;
use crate::time::Time;

const FULL_BYTES: u64 = 128 << 20;
const OLD_MILLIS: i64 = 60_000;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct State {
    receipt: Receipt,
    /// The last file's number.
    file: u64,
    length: u64,
    began: Time,
}

#[derive(Clone)]
pub(crate) struct FileBeam {
    folder: PathBuf,
    /// The start of each file's name.
    stem: String,
    seen: Option<Receipt>,
}

impl FileBeam {
    pub(crate) fn new(folder: &Path, binding: &Binding<'_>) -> Self {
        Self { folder: folder.into(), stem: format!("{}.{}", binding.settings.deployment, binding.name), seen: None }
    }

    fn hidden(&self, ending: &str) -> PathBuf {
        self.folder.join(format!(".{}.{ending}", self.stem))
    }

    fn file(&self, number: u64, ending: &str) -> PathBuf {
        self.folder.join(format!("{}.{number:08}.{ending}", self.stem))
    }

    fn refuse(&self, error: io::Error) -> Error {
        Error::refused(self.folder.display(), error)
    }

    /// Runs `work` on the state, while no other instance can change it.
    async fn locked<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, Option<State>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        retry::blocking(move || {
            let lock = fs::create_dir_all(&this.folder)
                .and_then(|()| File::create(this.hidden("lock")))
                .map_err(|error| this.refuse(error))?;
            match lock.try_lock() {
                Err(fs::TryLockError::WouldBlock) => {
                    return Err(Error::unavailable(this.folder.display(), "another process holds its write lock"));
                }
                locked => locked.map_err(|error| this.refuse(error.into()))?,
            }
            let state = match fs::read(this.hidden("receipt")) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                read => {
                    let state = stored::decode(&read.map_err(|error| this.refuse(error))?);
                    Some(state.map_err(|error| error.found_in(this.hidden("receipt").display()))?)
                }
            };
            // Closing would not do: a child that is being forked holds a copy of the lock.
            let outcome = work(&this, state);
            lock.unlock().map_err(|error| this.refuse(error)).and(outcome)
        })
        .await
    }

    /// Gives the last file its final name if it is due. Returns the state if that file is still open.
    fn roll(&self, state: Option<State>, now: bool) -> io::Result<Option<State>> {
        let Some(state) = state.filter(|state| self.file(state.file, "part").exists()) else { return Ok(None) };
        if !now && state.length < FULL_BYTES && Time::now().millis() - state.began.millis() < OLD_MILLIS {
            return Ok(Some(state));
        }
        let file = File::options().write(true).open(self.file(state.file, "part"))?;
        file.set_len(state.length).and_then(|()| file.sync_data())?;
        fs::rename(self.file(state.file, "part"), self.file(state.file, "jsonl")).map(|()| None)
    }

    fn append(&self, state: Option<State>, batch: &[Messages], receipt: Receipt) -> io::Result<()> {
        let fresh = State { receipt, file: state.map_or(1, |last| last.file + 1), length: 0, began: Time::now() };
        let state = self.roll(state, false)?.unwrap_or(fresh);
        let mut file = File::options().write(true).create(true).truncate(false).open(self.file(state.file, "part"))?;
        file.seek(SeekFrom::Start(state.length))?;
        let mut out = BufWriter::with_capacity(1 << 20, file);
        for message in Messages::all(batch) {
            out.write_all(message.map_err(io::Error::other)?.payload).and_then(|()| out.write_all(b"\n"))?;
        }
        let length = out.stream_position()?;
        out.get_ref().sync_data()?;

        let mut next = File::create(self.hidden("next"))?;
        next.write_all(&stored::encode(&State { receipt, length, ..state }).map_err(io::Error::other)?)?;
        next.sync_data()?;
        fs::rename(self.hidden("next"), self.hidden("receipt"))?;
        File::open(&self.folder)?.sync_all()
    }
}

#[async_trait]
impl Beam for FileBeam {
    async fn open(&mut self) -> Result<Option<Receipt>> {
        self.seen = self.locked(|_, state| Ok(state.map(|state| state.receipt))).await?;
        Ok(self.seen)
    }

    async fn write(&mut self, batch: Arc<[Messages]>, receipt: Receipt) -> Result<()> {
        let write = move |this: &Self, state: Option<State>| match state.map(|state| state.receipt) == this.seen {
            true => this.append(state, &batch, receipt).map_err(|error| this.refuse(error)),
            false => Err(Error::unavailable(this.folder.display(), "another instance has written there")),
        };
        self.locked(write).await?;
        self.seen = Some(receipt);
        Ok(())
    }

    async fn tend(&mut self) -> Result<()> {
        self.locked(|this, state| this.roll(state, false).map(drop).map_err(|error| this.refuse(error))).await
    }

    async fn close(&mut self, _: bool) -> Result<()> {
        self.locked(|this, state| this.roll(state, true).map(drop).map_err(|error| this.refuse(error))).await
    }
}
