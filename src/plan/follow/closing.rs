//! Announces each window once the watermark has passed it.
//!
//! Open windows wait on the ledger's shelves, in the order of their ends, and the head keeps a
//! cursor among them. A stray entry is harmless, so entries are written ahead of the commit.
//! A window that closes in the epoch that opens it never gets there.

use super::Announcement;
use super::changes::{Change, Changes};
use super::known::Known;
use crate::codec::{Cell, Cells, successor};
use crate::error::Result;
use crate::ledger::{Closing, OpenWindow};
use crate::plan::{Past, Plan};
use crate::store::{Lineage, windows};
use crate::time::{Time, Window};

/// Bounds what an epoch takes from the shelves. The rest are announced in the next.
const MOST_AT_ONCE: usize = 20_000;

type Announce<'f> = &'f mut dyn FnMut(Announcement<'_>) -> Result<()>;

pub(super) struct Closer<'c> {
    window: Window,
    past: &'c (dyn Past + 'static),
    pub mark: Closing,
}

impl<'c> Closer<'c> {
    /// Without a `mark`, it begins with the store's windows that end after `watermark`. With
    /// another `lineage` than before, it looks for the windows that an offline run has opened.
    pub(super) fn resume(
        plan: &Plan,
        store: usize,
        past: &'c (dyn Past + 'static),
        mark: Option<Closing>,
        (watermark, lineage): (i64, Lineage),
    ) -> Result<Self> {
        let plan = &plan.stores[store];
        let window = plan.schema.window.clone().unwrap_or(Window::GIVEN);
        let mut closer = Self { window, past, mark: mark.unwrap_or_else(|| Closing::new(watermark)) };
        if closer.mark.lineage.replace(lineage.id) != Some(lineage.id) {
            past.each_page(store, |panes| {
                let totals = windows::assemble(Some(&closer.window), &plan.summation(), panes, windows::ALL)?;
                let mut open = totals.iter().map(|total| closer.open(total?)).collect::<Result<Vec<_>>>()?;
                open.retain(|window| !closer.mark.has_passed(window));
                for window in &mut open {
                    window.corrects = closer.was_announced(window)?;
                }
                closer.shelve(open)
            })?;
        }
        // The cursor has been committed by now.
        closer.mark.take_spent_shelves().into_iter().try_for_each(|shelf| past.clear(shelf))?;
        Ok(closer)
    }

    fn open(&self, total: Cell<'_>) -> Result<OpenWindow> {
        let end = windows::end_of(&self.window, total)?.millis();
        Ok(OpenWindow { key: total.key.to_vec(), start: total.window, end, corrects: false })
    }

    fn shelve(&mut self, windows: Vec<OpenWindow>) -> Result<()> {
        let entries = windows.iter().map(|window| self.mark.entry(window)).collect::<Result<Vec<_>>>()?;
        if entries.is_empty() { Ok(()) } else { self.past.put(entries) }
    }

    /// Announces the changes to closed windows, and returns the windows that `changes` open.
    fn note(&self, changes: &Changes, announce: Announce<'_>) -> Result<Vec<OpenWindow>> {
        let mut opened = Vec::new();
        changes.by_key(|changes| {
            for (change, total) in changes.iter().filter_map(|change| Some((change, change.after()?))) {
                let mut window = self.open(total)?;
                if self.mark.has_passed(&window) {
                    announce(Announcement { total, closed: Some((Time::saturating(window.end), true)) })?;
                } else if self.window.gap().is_some() {
                    let parts = changes.iter().filter_map(Change::before);
                    for part in parts.filter(|part| (window.start..window.end).contains(&part.window)) {
                        window.corrects = window.corrects || self.was_announced(&self.open(part)?)?;
                    }
                    opened.push(window);
                } else if change.before().is_none() {
                    opened.push(window);
                }
            }
            Ok(())
        })?;
        Ok(opened)
    }

    /// Whether a session, or one that it has swallowed, has been announced.
    fn was_announced(&self, session: &OpenWindow) -> Result<bool> {
        if self.mark.has_passed(session) || session.end > self.mark.corrections_until {
            return Ok(self.mark.has_passed(session));
        }
        let found = self.past.list(self.mark.shelf_of(session.end), session.place(), 1)?;
        found.iter().find(|it| it.key == session.place()).map_or(Ok(false), |it| Ok(OpenWindow::read(it)?.corrects))
    }

    /// Takes an epoch's `changes`, and announces the windows that end by `watermark`. Returns whether some are left.
    pub(super) fn close(
        &mut self,
        changes: &Changes,
        watermark: i64,
        known: &mut Known,
        announce: Announce<'_>,
    ) -> Result<bool> {
        let (opened, shelved) = (self.note(changes, announce)?, self.due(watermark)?);
        let last = shelved.last().filter(|_| shelved.len() >= MOST_AT_ONCE).map(OpenWindow::place);
        let has_backlog = last.is_some();
        self.mark.pass(last.unwrap_or_else(|| OpenWindow::place_after(watermark)));
        let (mut due, open): (Vec<_>, _) = opened.into_iter().partition(|window| self.mark.has_passed(window));
        self.shelve(open)?;
        // Of two in one place, this epoch's counts.
        due.extend(shelved);
        due.sort_by(|a, b| (a.end, &a.key).cmp(&(b.end, &b.key)));
        due.dedup_by(|a, b| (a.end, &a.key) == (b.end, &b.key));
        known.load(due.iter().map(|window| (&window.key[..], window.start)))?;
        for window in &due {
            let totals: Cells = known.windows(&window.key, window.start..=window.start)?;
            // A session that has grown since it was shelved has another entry.
            for total in Cells::unpack([&totals])? {
                if self.open(total)?.end == window.end {
                    announce(Announcement { total, closed: Some((Time::saturating(window.end), window.corrects)) })?;
                }
            }
        }
        Ok(has_backlog)
    }

    fn due(&self, watermark: i64) -> Result<Vec<OpenWindow>> {
        let (mut due, end) = (Vec::new(), OpenWindow::place_after(watermark));
        for shelf in self.mark.shelves_until(watermark) {
            let mut from = successor(&self.mark.cursor);
            while from < end && due.len() < MOST_AT_ONCE {
                let entries = self.past.list(shelf.clone(), from, if due.is_empty() { 16 } else { 1024 })?;
                from = entries.last().map_or_else(|| end.clone(), |last| successor(&last.key));
                entries
                    .iter()
                    .filter(|it| it.key < end)
                    .try_for_each(|it| OpenWindow::read(it).map(|it| due.push(it)))?;
            }
        }
        Ok(due)
    }
}
