//! One try at a store's next snapshot. It is invisible until one compare-and-set publishes it.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::range::Range;
use super::{Covered, Site, compare};
use crate::codec::Cells;
use crate::error::{Error, Result};
use crate::ledger::{DeadLetter, LetterId, Letters};
use crate::plan::StorePlan;
use crate::register::Certainty;
use crate::retry;
use crate::store::{self, Manifest, Snapshot, Store, Table};
use crate::time::{BatchId, Time};

const SHOW_LIFE_EVERY: Duration = Duration::from_secs(1);
/// An attempt that has been silent for this long is swept. If it wakes, it begins again.
const DEAD_AFTER_MILLIS: i64 = 600_000;
/// A base began as an attempt, whose own epochs stay below this.
const ABSORBED_FROM: u64 = 1 << 32;

/// Where an attempt's totals come from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Recompute,
    Fold,
    Rebuild,
    /// From the snapshot and the cells, into a whole new snapshot that has no pane before `horizon`.
    Rewrite {
        horizon: i64,
    },
}

impl Mode {
    /// Whether the last snapshot's base is replaced, and not added to.
    fn replaces(self) -> bool {
        !matches!(self, Self::Recompute | Self::Fold)
    }
}

pub(super) struct Attempt<'a> {
    pub site: &'a Site<'a>,
    pub range: Range,
    /// Takes the totals that the attempt changes.
    pub table: Table,
    /// The snapshot that it builds on. A rebuild or a rewrite has none.
    pub inherited: Option<Snapshot>,
    mode: Mode,
    /// For file history, the first batch that the snapshot has covered.
    pub first: OnceLock<BatchId>,
    epoch: AtomicU64,
    last_window: AtomicI64,
    letters: AtomicU64,
    keeps_totals: AtomicBool,
}

impl<'a> Attempt<'a> {
    /// `None` if something has been published since the range was chosen, or the ledger has gone back.
    pub(super) async fn begin(site: &'a Site<'a>, range: Range, mode: Mode) -> Result<Option<Self>> {
        let Some(attempt) = Self::begin_scratch(site, range, mode).await? else { return Ok(None) };
        // From here on, a server that loses what the range rests on loses the attempt's listing too.
        if attempt.range.still_holds(site).await? { Ok(Some(attempt)) } else { attempt.abandon().await.map(|_| None) }
    }

    /// The same for an attempt that will not be published.
    pub(super) async fn begin_scratch(site: &'a Site<'a>, range: Range, mode: Mode) -> Result<Option<Self>> {
        let ((place, name), table) = (site.store(range.store), range.manifest.online.for_totals());
        let listing = store::Attempt { table, rebuilds: mode.replaces(), seen: Time::now() };
        let enlist = |manifest: &mut Manifest| {
            if manifest.snapshot == range.manifest.snapshot && !lists(manifest, table) {
                let dead = manifest
                    .attempts
                    .extract_if(.., |other| listing.seen.millis() - other.seen.millis() > DEAD_AFTER_MILLIS);
                manifest.garbage.extend(dead.map(|attempt| attempt.table));
                manifest.attempts.push(listing);
            }
        };
        if !lists(&Manifest::update(place, name, enlist).await?, table) {
            return Ok(None);
        }
        let inherited = range.manifest.snapshot.clone().filter(|_| !mode.replaces());
        let last_window = inherited.as_ref().map_or(i64::MIN, |snapshot| snapshot.last_window).into();
        Ok(Some(Self {
            site,
            range,
            table,
            inherited,
            mode,
            first: OnceLock::new(),
            epoch: 0.into(),
            last_window,
            letters: 0.into(),
            keeps_totals: (mode == Mode::Fold).into(),
        }))
    }

    pub(super) fn plan(&self) -> &StorePlan {
        &self.site.plan.stores[self.range.store]
    }

    pub(super) fn place(&self) -> &dyn Store {
        self.site.store(self.range.store).0
    }

    /// Sets totals. Calls must not overlap.
    pub(super) async fn write(&self, totals: Arc<[Cells]>) -> Result<()> {
        let last = totals
            .iter()
            .flat_map(Cells::iter)
            .try_fold(i64::MIN, |last, total| total.map(|total| last.max(total.window)))?;
        self.last_window.fetch_max(last, Relaxed);
        let epoch = self.epoch.load(Relaxed) + 1;
        let write = |_| async {
            self.check_whole().await?;
            self.place().write(self.table, epoch, Arc::clone(&totals)).await
        };
        retry::together(write).await.map(|()| self.epoch.store(epoch, Relaxed))
    }

    /// Refuses a table that lacks what was written to it.
    async fn check_whole(&self) -> Result<()> {
        let due = self.epoch.load(Relaxed);
        if due == 0 || self.place().epochs(self.table).await?.whole >= due {
            return Ok(());
        }
        Err(Error::Mismatch(format!(
            "store `{}` has lost totals that this offline run had written, so nothing was published; run it again",
            self.plan().name
        )))
    }

    pub(super) async fn keep_letters(&self, letters: &[DeadLetter]) -> Result<()> {
        let entry = |letter: &DeadLetter| {
            let id = LetterId { attempt: Some(self.table.id), ..letter.id };
            DeadLetter { id, store: Some(self.plan().name.clone()), ..letter.clone() }.entry()
        };
        let entries = letters.iter().map(entry).collect::<Result<Vec<_>>>()?;
        self.letters.fetch_add(entries.len() as u64, Relaxed);
        retry::forever(|| self.site.ledger().put(&entries)).await
    }

    pub(super) fn describe(&self) -> Covered {
        Covered { new_dead_letters: self.letters.load(Relaxed), ..self.range.describe(self.site.plan) }
    }

    /// Finds out whether no total changes. Followers then need not read the whole store again.
    pub(super) async fn compare_with_cells(&self) {
        let is_followed = self.site.plan.is_followed(self.range.store) && !self.plan().schema.from_history;
        if self.mode == Mode::Recompute && is_followed {
            self.keeps_totals.store(compare::confirms_cells(self).await.unwrap_or(false), Relaxed);
        }
    }

    /// Publishes, then drops the covered batches. `None` if another attempt was published first.
    pub(super) async fn publish(&self) -> Result<Option<Covered>> {
        let (Range { manifest: before, to, marks, .. }, table) = (&self.range, self.table);
        let keeps_totals = self.keeps_totals.load(Relaxed);
        let continued = before.snapshot.as_ref().filter(|_| self.mode != Mode::Rebuild);
        let mut letters = continued.map(|snapshot| snapshot.letters.clone()).unwrap_or_default();
        letters.extend((self.letters.load(Relaxed) > 0).then_some(table.id));
        let snapshot = Snapshot {
            id: table.id,
            sequence: before.snapshot.as_ref().map_or(0, |snapshot| snapshot.sequence) + 1,
            lineage: if keeps_totals { continued.map_or(0, |snapshot| snapshot.lineage) } else { table.id },
            horizon: if let Mode::Rewrite { horizon } = self.mode { horizon } else { before.horizon() },
            frontier: *to,
            first: self.first.get().copied().or(continued.and_then(|snapshot| snapshot.first)),
            reached: marks.iter().map(|(_, end)| *end).collect(),
            base: self.inherited.as_ref().map_or(table, |snapshot| snapshot.base),
            overlay: self.inherited.as_ref().map(|_| table),
            last_window: self.last_window.load(Relaxed),
            letters,
        };
        let fills = |clock| match before.schema.from_history {
            true => to.covers(before.schema.batcher.batch_of(clock)),
            false => self.mode == Mode::Rebuild,
        };
        let publish = |manifest: &mut Manifest| {
            // Each publication unlists every attempt, so one that is listed builds on the latest snapshot.
            if lists(manifest, table) {
                let losers = manifest.attempts.drain(..).map(|attempt| attempt.table).filter(|other| *other != table);
                let replaced = manifest.snapshot.replace(snapshot.clone()).filter(|_| self.mode.replaces());
                let replaced = replaced
                    .into_iter()
                    .flat_map(|old| old.letters.into_iter().map(move |id| Table { id, ..old.base }).chain([old.base]));
                manifest.garbage.extend(losers.chain(replaced));
                manifest.incomplete.take_if(|clock| fills(*clock));
            }
        };
        let publish_whole = |_| async {
            self.check_whole().await?;
            Manifest::update(self.place(), &self.plan().name, publish).await
        };
        let manifest = match retry::together(publish_whole).await {
            // The table of an attempt that has lost is deleted.
            Err(error @ Error::Mismatch(_)) => return if self.abandon().await? { Err(error) } else { Ok(None) },
            outcome => outcome?,
        };
        let won = manifest.snapshot.as_ref().is_some_and(|published| published.id == table.id);
        settle(self.site, self.range.store, manifest).await?;
        Ok(won.then(|| Covered { keeps_totals, ..self.describe() }))
    }

    /// Gives up, and says whether the attempt could still have been published.
    pub(super) async fn abandon(&self) -> Result<bool> {
        let was_listed = AtomicBool::new(false);
        let unlist = |manifest: &mut Manifest| {
            if lists(manifest, self.table) {
                was_listed.store(true, Relaxed);
                manifest.attempts.retain(|attempt| attempt.table != self.table);
                manifest.garbage.push(self.table);
            }
        };
        let manifest = Manifest::update(self.place(), &self.plan().name, unlist).await?;
        let was_open = was_listed.into_inner() && manifest.snapshot == self.range.manifest.snapshot;

        settle(self.site, self.range.store, manifest).await.map(|_| was_open)
    }
}

fn lists(manifest: &Manifest, table: Table) -> bool {
    manifest.attempts.iter().any(|attempt| attempt.table == table)
}

/// Lets others see that `attempts` are at work. It ends only if it fails, or if all of them have lost.
pub(super) async fn show_life(attempts: &[Attempt<'_>]) -> Error {
    loop {
        tokio::time::sleep(SHOW_LIFE_EVERY).await;
        let (now, mut any_open) = (Time::now(), false);
        for attempt in attempts {
            let touch = |manifest: &mut Manifest| {
                manifest.attempts.iter_mut().filter(|it| it.table == attempt.table).for_each(|it| it.seen = now);
            };
            match Manifest::update(attempt.place(), &attempt.plan().name, touch).await {
                Ok(manifest) => any_open |= lists(&manifest, attempt.table),
                Err(error) => return error,
            }
        }
        if !any_open {
            return Error::Superseded;
        }
    }
}

/// Does what follows a publication: drops the covered batches, copies the overlay into the base,
/// and deletes what nothing refers to. Any run may do or repeat it, so a crash leaves nothing undone.
pub(super) async fn settle(site: &Site<'_>, store: usize, manifest: Manifest) -> Result<Manifest> {
    let manifest = &manifest;
    // Each deletion rests on the publication, or on the copy, still being there.
    retry::together(|again| async move {
        settle_once(site, store, if again { site.manifest(store, Certainty::Settled).await? } else { manifest.clone() })
            .await
    })
    .await
}

async fn settle_once(site: &Site<'_>, store: usize, mut manifest: Manifest) -> Result<Manifest> {
    let (place, name) = site.store(store);
    loop {
        let overlay = manifest.snapshot.as_ref().and_then(|snapshot| snapshot.overlay);
        if let Some(Snapshot { frontier, base, sequence, .. }) = manifest.snapshot {
            place.drop_below(manifest.online, frontier).await?;
            if let Some(overlay) = overlay {
                place.absorb(base, ABSORBED_FROM + sequence, overlay).await?;
            }
        }
        for table in &manifest.garbage {
            place.delete(*table).await?;
            if manifest.snapshot.as_ref().is_none_or(|snapshot| !snapshot.letters.contains(&table.id)) {
                Letters::Offline(table.id).clear(&**site.ledger()).await?;
            }
        }
        if overlay.is_none() && manifest.garbage.is_empty() {
            return Ok(manifest);
        }
        let deleted = manifest.garbage;
        let tidy = |manifest: &mut Manifest| {
            manifest.garbage.retain(|table| !deleted.contains(table));
            let absorbed =
                manifest.snapshot.as_mut().and_then(|snapshot| snapshot.overlay.take_if(|it| Some(*it) == overlay));
            manifest.garbage.extend(absorbed);
        };
        manifest = Manifest::update(place, name, tidy).await?;
    }
}
