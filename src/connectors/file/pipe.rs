//! Standard input and named pipes. They cannot be read twice, so each run counts all that it is given.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender, TryRecvError};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::content::{CHUNK, decode};
use super::lines::{Lines, Unit};
use crate::codec::Framing;
use crate::error::{Error, Result};
use crate::spout::{Pace, Partition, Reader, Record, Spout, Start};

const SOURCE: &str = "-";
/// A stopping run reads on until the pipe has been quiet for this long, but not for ever.
const QUIET: Duration = Duration::from_millis(200);
const LONGEST_STOP: Duration = Duration::from_secs(3);

pub(super) struct Pipe(pub PathBuf, pub Framing);

impl Spout for Pipe {
    fn survey(&self, known: &[Partition], _: Start) -> Result<Vec<Partition>> {
        let offset = known.iter().find(|partition| partition.source == SOURCE).map_or(0, |partition| partition.offset);
        Ok(vec![Partition { source: SOURCE.into(), number: 0, offset, end: None, identity: Vec::new() }])
    }

    fn reader(&self, waker: Waker) -> Result<Box<dyn Reader>> {
        Ok(Box::new(PipeReader { path: self.0.clone(), framing: self.1, waker, open: Vec::new() }))
    }

    fn rewind(&self, _: &Partition, _: u64) -> Result<Partition> {
        Err(Error::InputLost(
            "a pipe cannot be read again; keep its records with `run --archive`, or use --fold".into(),
        ))
    }

    fn is_finite(&self) -> bool {
        true
    }
}

struct PipeReader {
    path: PathBuf,
    framing: Framing,
    waker: Waker,
    /// A pipe has one partition, so this holds one at most.
    open: Vec<Open>,
}

struct Open {
    partition: Partition,
    pace: Pace,
    chunks: Receiver<io::Result<Vec<u8>>>,
    lines: Lines,
    heard: Instant,
    asked_to_stop: Option<Instant>,
}

/// Reading a pipe blocks, so it has a thread of its own.
fn pump(path: &Path, chunks: &SyncSender<io::Result<Vec<u8>>>, waker: &Waker) -> io::Result<()> {
    let mut input = if path == Path::new(SOURCE) { decode(io::stdin())? } else { decode(File::open(path)?)? };
    let mut buffer = vec![0; CHUNK];
    loop {
        match input.read(&mut buffer) {
            Ok(size) if size > 0 && chunks.send(Ok(buffer[..size].to_vec())).is_ok() => waker.wake_by_ref(),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            ended => return ended.map(drop),
        }
    }
}

impl Reader for PipeReader {
    fn assign(&mut self, partition: Partition, _: Option<u64>) -> Result<()> {
        let (sender, chunks) = mpsc::sync_channel(4);
        let (path, waker) = (self.path.clone(), self.waker.clone());
        let pump = move || {
            if let Err(error) = pump(&path, &sender, &waker) {
                let _ = sender.send(Err(error));
            }
            drop(sender);
            waker.wake();
        };
        std::thread::Builder::new().name("pipe".into()).spawn(pump).map_err(Error::worker)?;
        self.open.push(Open {
            lines: Lines::at(partition.offset, None, Unit::of(self.framing)),
            partition,
            pace: Pace::Behind,
            chunks,
            heard: Instant::now(),
            asked_to_stop: None,
        });
        Ok(())
    }

    fn poll(&mut self, each: &mut dyn FnMut(Record<'_>)) -> Result<bool> {
        let Some(open) = self.open.first_mut().filter(|open| open.pace != Pace::Finished) else { return Ok(false) };
        open.pace = match open.chunks.try_recv() {
            Ok(chunk) => {
                open.heard = Instant::now();
                open.lines.buffer.extend(chunk.map_err(|error| Error::refused(self.path.display(), error))?);
                Pace::Behind
            }
            Err(TryRecvError::Empty) => Pace::CaughtUp,
            Err(TryRecvError::Disconnected) => Pace::Finished,
        };
        open.lines.split(u64::MAX, open.pace == Pace::Finished, each, |_| {});
        open.partition.offset = open.lines.offset;
        Ok(open.pace != Pace::CaughtUp)
    }

    fn may_stop(&mut self) -> bool {
        let Some(open) = self.open.first_mut().filter(|open| open.pace != Pace::Finished) else { return true };
        let quiet = open.pace == Pace::CaughtUp && open.heard.elapsed() >= QUIET;
        let done = quiet || open.asked_to_stop.get_or_insert_with(Instant::now).elapsed() >= LONGEST_STOP;
        if done && !(quiet && open.lines.buffer.is_empty()) {
            tracing::warn!("the pipe had not ended; nothing after its byte {} is counted", open.partition.offset);
        }
        done
    }

    fn position(&self, slot: usize) -> (&Partition, Pace) {
        (&self.open[slot].partition, self.open[slot].pace)
    }
}
