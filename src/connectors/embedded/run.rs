//! One sorted run of page-sized blocks, which proves that a read has missed none of them.
//!
//! SQLite does not notice when a damaged index skips a row or finds the wrong one. So each block
//! names its run and where the block before it ended, and the run's row says where the last ends.

use std::ops::RangeInclusive;

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::pool::Outcome;
use crate::codec::{Cell, Cells, checksum};
use crate::error::Error;
use crate::store::Table;
use crate::time::BatchId;

/// SQLite's page size.
pub(super) const PAGE: usize = 8192;
/// What a block's row takes in its page besides its cells, its last key and its link's key.
const ROW_OVERHEAD: usize = 100 + checksum::SIZE;

/// A key and a window.
pub(super) type Point<'k> = (&'k [u8], i64);

/// What comes before a block's cells.
#[derive(Serialize, Deserialize)]
struct Link<'k> {
    run: i64,
    /// The last cell of the block before.
    #[serde(borrow)]
    after: Option<Point<'k>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Run {
    pub id: i64,
    pub bytes: i64,
    windows: RangeInclusive<i64>,
    #[serde(with = "serde_bytes")]
    last_key: Vec<u8>,
    last_window: i64,
}

pub(super) fn misled() -> Error {
    Error::damaged("an index does not lead to the right cells, so it is damaged; restore it from a backup")
}

/// `record` and `rest` under one checksum.
fn seal(record: &impl Serialize, rest: &[u8]) -> Outcome<Vec<u8>> {
    let record = postcard::to_stdvec(record).map_err(Error::worker)?;
    Ok(checksum::append(&[&record, rest].concat()))
}

fn unseal<'b, T: Deserialize<'b>>(sealed: &'b [u8]) -> Outcome<(T, &'b [u8])> {
    Ok(postcard::take_from_bytes(checksum::verify(sealed)?).map_err(Error::damaged)?)
}

impl Run {
    /// The runs of `batches`, with the newest of each batch first.
    pub(super) fn list(db: &Connection, table: Table, batches: RangeInclusive<BatchId>) -> Outcome<Vec<Self>> {
        let mut select = db.prepare_cached(
            "SELECT id, summary FROM runs WHERE table_id = ? AND batch BETWEEN ? AND ? ORDER BY batch DESC, id DESC",
        )?;
        let run = |row: &rusqlite::Row| -> Outcome<Self> {
            let (run, _): (Self, _) = unseal(row.get_ref(1)?.as_blob()?)?;
            if run.id == row.get::<_, i64>(0)? { Ok(run) } else { Err(misled().into()) }
        };
        select.query_and_then((table.id, batches.start().0, batches.end().0), run)?.collect()
    }

    fn last(&self) -> Point<'_> {
        (&self.last_key, self.last_window)
    }

    /// Shows `wants_more` the cells of all blocks that may have any from `first` through `last`, until it says no.
    pub(super) fn visit(
        &self,
        db: &Connection,
        first: Point<'_>,
        last: Option<Point<'_>>,
        mut wants_more: impl FnMut(Cell<'_>) -> bool,
    ) -> Outcome<()> {
        if first > self.last() {
            return Ok(());
        }
        let last = last.map_or(self.last(), |last| last.min(self.last()));
        let mut select = db.prepare_cached(
            "SELECT cells FROM blocks WHERE run = ? AND (last_key, last_window) >= (?, ?) ORDER BY last_key, last_window",
        )?;
        let mut blocks = select.query((self.id, first.0, first.1))?;
        let mut reached: Option<(Vec<u8>, i64)> = None;
        while let Some(block) = blocks.next()? {
            let (Link { run, after }, cells) = unseal(block.get_ref(0)?.as_blob()?)?;
            let leaves_no_gap = match &reached {
                Some((key, window)) => after == Some((&key[..], *window)),
                None => after < Some(first),
            };
            if run != self.id || !leaves_no_gap {
                break;
            }
            let mut end = None;
            for cell in Cells::parse(cells) {
                let cell = cell?;
                if !wants_more(cell) {
                    return Ok(());
                }
                end = Some((cell.key, cell.window));
            }
            match end {
                Some(end) if end >= last => return Ok(()),
                Some((key, window)) => reached = Some((key.to_vec(), window)),
                None => break,
            }
        }
        Err(misled().into())
    }

    /// Moves the sorted `wanted` cells that this run has to `found`, reading each block once.
    pub(super) fn take(&self, db: &Connection, wanted: &mut Vec<Cell<'_>>, found: &mut Cells) -> Outcome<()> {
        let (inside, mut absent): (Vec<_>, Vec<_>) =
            wanted.drain(..).partition(|cell| self.windows.contains(&cell.window));
        let mut inside = inside.into_iter().peekable();
        while let Some(&next) = inside.peek().filter(|next| (next.key, next.window) <= self.last()) {
            let point = (next.key, next.window);
            self.visit(db, point, Some(point), |cell| {
                while let Some(passed) = inside.next_if(|want| want.cmp_address(&cell).is_le()) {
                    if passed.cmp_address(&cell).is_eq() { found.push(cell) } else { absent.push(passed) }
                }
                inside.peek().is_some()
            })?;
            // Only a block of another batch fails to reach the cell that it was chosen for.
            if inside.peek() == Some(&next) {
                return Err(misled().into());
            }
        }
        absent.extend(inside);
        absent.sort_by(Cell::cmp_address);
        *wanted = absent;
        Ok(())
    }

    pub(super) fn delete(&self, db: &Connection) -> Outcome<()> {
        db.prepare_cached("DELETE FROM blocks WHERE run = ?")?.execute([self.id])?;
        db.prepare_cached("DELETE FROM runs WHERE id = ?")?.execute([self.id])?;
        Ok(())
    }
}

/// A run that is being written.
pub(super) struct NewRun<'db> {
    db: &'db Connection,
    table: Table,
    run: Run,
}

impl<'db> NewRun<'db> {
    pub(super) fn begin(db: &'db Connection, table: Table, batch: BatchId) -> Outcome<Self> {
        let id = db.prepare_cached("INSERT INTO runs VALUES (NULL, ?, ?, x'')")?.insert((table.id, batch.0))?;
        let windows = RangeInclusive::new(i64::MAX, i64::MIN);
        Ok(Self { db, table, run: Run { id, bytes: 0, windows, last_key: Vec::new(), last_window: 0 } })
    }

    pub(super) fn extend(&mut self, mut cells: &[Cell<'_>]) -> Outcome<()> {
        let (run, mut insert) = (&mut self.run, self.db.prepare_cached("INSERT INTO blocks VALUES (?, ?, ?, ?, ?)")?);
        let (mut block, (mut least_window, mut greatest_window)) = (Cells::default(), run.windows.clone().into_inner());
        while let Some(mut last) = cells.first() {
            block.truncate(0);
            let overhead = ROW_OVERHEAD + run.last_key.len();
            while let Some((cell, rest)) = cells.split_first() {
                let before = block.bytes().len();
                block.push(*cell);
                if before > 0 && block.bytes().len() + cell.key.len() + overhead > PAGE {
                    block.truncate(before);
                    break;
                }
                (least_window, greatest_window) = (least_window.min(cell.window), greatest_window.max(cell.window));
                (last, cells) = (cell, rest);
            }
            let sealed = seal(&Link { run: run.id, after: (run.bytes > 0).then(|| run.last()) }, block.bytes())?;
            insert.execute((self.table.id, run.id, last.key, last.window, sealed))?;
            last.key.clone_into(&mut run.last_key);
            (run.last_window, run.bytes) = (last.window, run.bytes + block.bytes().len() as i64);
        }
        run.windows = least_window..=greatest_window;
        Ok(())
    }

    pub(super) fn finish(self) -> Outcome<()> {
        let mut update = self.db.prepare_cached("UPDATE runs SET summary = ? WHERE id = ?")?;
        update.execute((seal(&self.run, &[])?, self.run.id))?;
        Ok(())
    }
}
