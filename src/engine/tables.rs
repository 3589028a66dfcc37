//! Lookup tables: each is loaded before events flow, and then followed, on a thread of its own.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::{Mutex, mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::spouts;
use crate::codec::Framing;
use crate::connectors;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::plan::lookup::{Source, TableLoader};
use crate::retry::Waiter;
use crate::settings::{Place, Settings};
use crate::spout::{Pace, Partition, Reader, Spout, Start};

const POLL_EVERY: Duration = Duration::from_millis(10);
const SURVEY_EVERY: Duration = Duration::from_millis(500);

type Rows = Arc<dyn Any + Send + Sync>;

/// Dropping this stops the following.
pub(super) struct Tables {
    /// By place among the plan's lookups.
    pub rows: BTreeMap<usize, Rows>,
    failures: Mutex<mpsc::UnboundedReceiver<Error>>,
    _following: DropGuard,
}

impl Tables {
    /// Loads all but the `idle` tables up to their present ends.
    pub(super) async fn load(plan: &Plan, settings: &Settings, idle: &[usize], follow: bool) -> Result<Self> {
        let (ended, (failed, failures)) = (CancellationToken::new(), mpsc::unbounded_channel());
        let mut tables =
            Self { rows: BTreeMap::new(), failures: failures.into(), _following: ended.clone().drop_guard() };
        for (index, lookup) in plan.lookups.iter().enumerate().filter(|(index, _)| !idle.contains(index)) {
            let Source::Table { framing, .. } = lookup.source else { continue };
            let place = spouts::place_of("table", &lookup.name, plan.tables(), &settings.tables)?;
            let spout = spouts::connect(place, settings, framing, true).await?;
            let (waiter, (loaded, rows)) = (Waiter::new(ended.clone()), oneshot::channel());
            let (schemas, place) = (connectors::open_registry(settings, &waiter)?, place.clone());
            let (plan, settings, failed) = (plan.clone(), settings.clone(), failed.clone());
            let keep = move || {
                let (name, Source::Table { loader, .. }) = (&plan.lookups[index].name, &plan.lookups[index].source)
                else {
                    return;
                };
                let mut keeper =
                    Keeper { name, settings, spout, waiter, loader: loader(schemas), loaded: Some(loaded), follow };
                if let Err(error) =
                    if let Place::Path(_) = place { keeper.keep_file(&place, framing) } else { keeper.keep_topic() }
                {
                    let _ = failed.send(error);
                }
            };
            std::thread::Builder::new().name("table".into()).spawn(keep).map_err(Error::worker)?;
            let Ok(rows) = rows.await else {
                return Err(tables
                    .failures
                    .get_mut()
                    .try_recv()
                    .unwrap_or_else(|_| Error::worker("a table's loader panicked")));
            };
            tables.rows.insert(index, rows);
        }
        Ok(tables)
    }

    /// Waits until a table cannot be followed.
    pub(super) async fn failure(&self) -> Error {
        match self.failures.lock().await.recv().await {
            Some(error) => error,
            None => std::future::pending().await,
        }
    }
}

struct Keeper<'k> {
    name: &'k str,
    settings: Settings,
    spout: Arc<dyn Spout>,
    waiter: Waiter,
    loader: Box<dyn TableLoader>,
    loaded: Option<oneshot::Sender<Rows>>,
    follow: bool,
}

impl Keeper<'_> {
    /// A topic's records are changes to the table.
    fn keep_topic(&mut self) -> Result<()> {
        let (mut reader, mut slots) = (self.spout.reader(Waker::noop().clone())?, Vec::new());
        let mut surveyed: Option<Instant> = None;
        while self.goes_on() {
            if surveyed.is_none_or(|then| then.elapsed() >= SURVEY_EVERY) {
                let known = (0..slots.len()).map(|slot| reader.position(slot).0.clone()).collect();
                for partition in self.survey(known)? {
                    if !slots.iter().any(|known: &Partition| known.is(&partition)) {
                        reader.assign(slots.push_mut(partition).clone(), None)?;
                    }
                }
                surveyed = Some(Instant::now());
            }
            let busy = self.poll(&mut *reader, &slots)?;
            let is_loaded = |(slot, first): (usize, &Partition)| match (reader.position(slot), first.end) {
                ((partition, _), Some(end)) => partition.offset >= end,
                ((_, pace), None) => !pace.has_backlog(),
            };
            if slots.iter().enumerate().all(is_loaded) {
                self.publish(false)?;
            }
            if !busy && self.goes_on() {
                std::thread::sleep(POLL_EVERY);
            }
        }
        Ok(())
    }

    /// People edit a file, so it is read anew once it has changed and then been still for a moment.
    fn keep_file(&mut self, place: &Place, framing: Framing) -> Result<()> {
        let (mut shown, mut seen) = (None, None);
        while self.goes_on() {
            // A spout that remembered the file would refuse an edit.
            self.spout = connectors::open_spout(place, &self.settings, framing, true)?;
            let (files, state) = match self.look() {
                Ok((files, state)) => (files, Some(state)),
                Err(error) if shown.is_none() => return Err(error),
                // An editor may remove a file for a moment, to save it.
                Err(_) => (Vec::new(), None),
            };
            let is_still = std::mem::replace(&mut seen, state.clone()) == state;
            if shown.is_none() || is_still && state != shown && !files.is_empty() {
                self.read_files(&files)?;
                self.publish(true)?;
                shown = state;
            } else {
                std::thread::sleep(SURVEY_EVERY);
            }
        }
        Ok(())
    }

    /// The files, and what changes when one of them does.
    #[allow(clippy::type_complexity)]
    fn look(&self) -> Result<(Vec<Partition>, Vec<(Partition, Option<SystemTime>)>)> {
        let files = self.survey(Vec::new())?;
        let modified =
            |file: &Partition| (file.clone(), std::fs::metadata(&file.source).and_then(|it| it.modified()).ok());
        let state = files.iter().map(modified).collect();
        Ok((files, state))
    }

    /// One after the other, so that a later file's row wins.
    fn read_files(&mut self, files: &[Partition]) -> Result<()> {
        for file in files {
            let mut reader = self.spout.reader(Waker::noop().clone())?;
            reader.assign(file.clone(), Some(file.end.unwrap_or(u64::MAX)))?;
            while reader.position(0).1 != Pace::Finished && !self.waiter.has_ended() {
                if !self.poll(&mut *reader, std::slice::from_ref(file))? {
                    std::thread::sleep(Duration::from_millis(1));
                }
            }
        }
        Ok(())
    }

    fn goes_on(&self) -> bool {
        !self.waiter.has_ended() && (self.follow || self.loaded.is_some())
    }

    fn survey(&self, known: Vec<Partition>) -> Result<Vec<Partition>> {
        let spout = Arc::clone(&self.spout);
        self.waiter.wait(async move { spouts::survey(&spout, known, Start::Earliest).await })
    }

    fn poll(&mut self, reader: &mut dyn Reader, slots: &[Partition]) -> Result<bool> {
        let mut taken = Ok(());
        let busy = reader.poll(&mut |record| {
            taken = taken.clone().and_then(|()| self.loader.take(&record, &slots[record.slot].source));
        })?;
        let (published, waiting) = self.loader.bytes();
        if published.max(waiting) > self.settings.table_size {
            return Err(Error::Usage(format!(
                "table `{}` exceeds --table-size; raise it, or use a service",
                self.name
            )));
        }
        taken.map(|()| busy)
    }

    /// A row that is left out would give wrong totals, so a bad one stops the run.
    fn publish(&mut self, whole: bool) -> Result<()> {
        if let [first, rest @ ..] = &self.loader.take_flaws()[..] {
            let flaws = format!("table `{}` has {} bad row(s); the first, at {first}", self.name, 1 + rest.len());
            if !self.settings.keep_going {
                return Err(Error::Mismatch(format!("{flaws}. Mend it, or pass --keep-going to leave such rows out")));
            }
            tracing::warn!("{flaws}");
        }
        self.loader.publish(whole);
        self.loaded.take().map(|loaded| loaded.send(self.loader.rows()));
        Ok(())
    }
}
