//! One worker's files.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::catalog::{Catalog, Identity};
use super::content::{Content, Reached};
use super::lines::EachLine;
use super::listing::{Listed, Stamp};
use crate::codec::Framing;
use crate::error::{Error, Result};
use crate::spout::{Pace, Partition, Reader, Record};

/// How many files that have been read to their end are kept open and watched closely.
const MOST_HELD: usize = 16;
const WATCH_EVERY: Duration = Duration::from_millis(20);
/// How many chunks a file may take in a row before the next gets a turn.
const TURN: usize = 512;

struct Slot {
    partition: Partition,
    identity: Identity,
    until: Option<u64>,
    pace: Pace,
    framing: Framing,
    file: Option<Arc<File>>,
    /// Present between opening and the end.
    content: Option<Box<Content>>,
    /// The file as it was when reading last began. Its growth since then is news.
    seen: Option<Stamp>,
    told_of_unfinished_line: bool,
}

pub(super) struct FileReader {
    catalog: Catalog,
    framing: Framing,
    slots: Vec<Slot>,
    current: usize,
    turn: usize,
    watched: Instant,
}

impl FileReader {
    pub(super) fn new(catalog: Catalog, framing: Framing) -> Self {
        Self { catalog, framing, slots: Vec::new(), current: 0, turn: 0, watched: Instant::now() }
    }

    /// Notices which files have changed since they were read to their end.
    fn watch(&mut self) {
        let catalog = self.catalog.lock();
        for slot in self.slots.iter_mut().filter(|slot| slot.pace == Pace::CaughtUp) {
            let listed =
                catalog.get(&slot.partition.number).and_then(|tracked| tracked.file.as_ref()).map(|file| file.stamp);
            let held = slot.file.as_ref().and_then(|file| file.metadata().ok()).map(|file| Stamp::from(&file));
            let moved = held.is_some() && held.map(|stamp| stamp.id) != listed.map(|stamp| stamp.id);
            if held.or(listed).is_some_and(|now| Some(now) != slot.seen) || (moved && slot.awaits_move(listed)) {
                slot.pace = Pace::Behind;
            }
        }
    }
}

impl Slot {
    /// A file that has left the listing may be written to a little longer, by a program that has
    /// not yet heard of its rotation.
    fn awaits_move(&self, listed: Option<Stamp>) -> bool {
        let modified = || self.file.as_ref()?.metadata().ok()?.modified().ok()?.elapsed().ok();
        listed.is_some() || modified().is_none_or(|rest| rest > Duration::from_secs(30))
    }

    fn open(&mut self, listed: Option<&Listed>) -> io::Result<()> {
        let held = self.file.take();
        let held_id = held.as_deref().map(File::metadata).transpose()?.map(|file| Stamp::from(&file).id);
        let file = match (held, listed) {
            (Some(held), listed) if listed.is_none_or(|listed| Some(listed.stamp.id) == held_id) => held,
            (_, Some(listed)) => match File::open(&listed.path) {
                // It has moved since the survey, and the next will find it.
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
                opened => Arc::new(opened?),
            },
            (_, None) => return Ok(()),
        };
        let stamp = Stamp::from(&file.metadata()?);
        self.seen = Some(stamp);
        let Identity { fingerprint, seams, .. } = &self.identity;
        if let Some(content) = Content::open(&file, self.framing, self.partition.offset, *fingerprint, seams)? {
            (self.file, self.content, self.identity.id) = (Some(file), Some(content), stamp.id);
            if let Some(listed) = listed {
                self.identity.path = listed.path.to_string_lossy().into_owned();
            }
        }
        Ok(())
    }

    /// Reads one chunk.
    fn read(&mut self, listed: Option<&Listed>, each: &mut EachLine<'_>) -> io::Result<()> {
        if self.content.is_none() {
            self.open(listed)?;
        }
        let abandoned = listed.is_none() && self.awaits_move(None);
        let Some(content) = &mut self.content else {
            self.pace = Pace::CaughtUp;
            return self
                .until
                .map_or(Ok(()), |_| Err(io::Error::other("it was moved or replaced during the run; run again")));
        };
        let until = self.until.unwrap_or(u64::MAX);
        let reached = content.read(until, self.until.is_some() || abandoned, each)?;
        (self.partition.offset, self.identity.fingerprint) = (content.offset(), content.fingerprint());
        self.identity.seams.clone_from(content.seams());
        let unfinished = content.has_unfinished_line();
        self.identity.exhausted = self.seen.filter(|_| reached == Reached::End && !unfinished);
        self.partition.identity = self.identity.encode();
        self.pace = match reached {
            _ if content.offset() >= until => Pace::Finished,
            Reached::Middle => return Ok(()),
            Reached::End if self.until.is_some() => Pace::Finished,
            Reached::Break if self.until.is_some() => {
                return Err(io::Error::other("the compressed stream is cut short"));
            }
            Reached::OpenObject if self.until.is_some() => {
                let offset = content.offset();
                return Err(io::Error::other(format!("the JSON object at byte {offset} does not end; complete it")));
            }
            Reached::End | Reached::Break | Reached::OpenObject => Pace::CaughtUp,
        };
        if unfinished
            && reached == Reached::End
            && self.partition.offset < until
            && !std::mem::replace(&mut self.told_of_unfinished_line, true)
        {
            let Self { identity: Identity { path, .. }, partition: Partition { offset, .. }, .. } = self;
            match self.framing {
                Framing::Lines | Framing::JsonObjects => {
                    tracing::info!("the last line of {path} is left until it has been ended")
                }
                _ => {
                    tracing::info!("{path} is left from byte {offset} on, until that row's line and quotes have ended")
                }
            }
        }
        self.content = None;
        if abandoned || self.pace == Pace::Finished {
            self.file = None;
        }
        Ok(())
    }
}

impl Reader for FileReader {
    fn assign(&mut self, partition: Partition, until: Option<u64>) -> Result<()> {
        let identity = Identity::of(&partition)?;
        let pace = match until {
            Some(until) if partition.offset >= until => Pace::Finished,
            None if partition.lag() == Some(0) && identity.exhausted.is_some() => Pace::CaughtUp,
            _ => Pace::Behind,
        };
        let seen = identity.exhausted;
        self.slots.push(Slot {
            partition,
            identity,
            until,
            pace,
            framing: self.framing,
            file: None,
            content: None,
            seen,
            told_of_unfinished_line: false,
        });
        Ok(())
    }

    fn poll(&mut self, each: &mut dyn FnMut(Record<'_>)) -> Result<bool> {
        if self.watched.elapsed() >= WATCH_EVERY {
            self.watched = Instant::now();
            self.watch();
        }
        let count = self.slots.len();
        let behind = (self.current..self.current + count)
            .map(|index| index % count)
            .find(|index| self.slots[*index].pace == Pace::Behind);
        let Some(index) = behind else { return Ok(false) };
        let crowded = self.slots.iter().filter(|slot| slot.file.is_some()).count() >= MOST_HELD;

        let slot = &mut self.slots[index];
        let listed = self.catalog.lock().get(&slot.partition.number).and_then(|tracked| tracked.file.clone());
        slot.read(listed.as_ref(), &mut |record| each(Record { slot: index, ..record }))
            .map_err(|error| Error::refused(&slot.identity.path, error))?;
        if crowded && slot.content.is_none() && listed.is_some() {
            slot.file = None;
        }
        self.catalog.lock().entry(slot.partition.number).and_modify(|tracked| {
            tracked.partition = Partition { end: tracked.partition.end, ..slot.partition.clone() };
            tracked.held.clone_from(&slot.file);
        });

        self.turn = if index == self.current { self.turn + 1 } else { 0 };
        self.current = index + usize::from(self.turn >= TURN && !crowded);
        Ok(true)
    }

    fn can_be_shared(&self) -> bool {
        true
    }

    fn position(&self, slot: usize) -> (&Partition, Pace) {
        (&self.slots[slot].partition, self.slots[slot].pace)
    }
}
