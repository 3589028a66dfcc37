//! One sorted run of page-sized blocks, which proves that a read has missed none of them.
//!
//! SQLite does not notice when a damaged index skips a row or finds the wrong one. So each block
//! names its run and where the block before it ended, and the run's row says where the last ends.

use std::ops::RangeInclusive;

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::block::{self, Block, Point, seal, unseal};
use super::pool::Outcome;
use crate::codec::{Cell, Cells};
use crate::error::Error;
use crate::store::Table;
use crate::time::BatchId;

#[derive(Serialize, Deserialize)]
pub(super) struct Run {
    pub id: i64,
    pub bytes: i64,
    windows: RangeInclusive<i64>,
    #[serde(with = "serde_bytes")]
    last_key: Vec<u8>,
    last_window: i64,
    batch: BatchId,
}

pub(super) fn misled() -> Error {
    Error::damaged("an index does not lead to the right cells, so it is damaged; restore it from a backup")
}

impl Run {
    /// The runs of `batches`, with the newest of each batch first.
    pub(super) fn list(db: &Connection, table: Table, batches: RangeInclusive<BatchId>) -> Outcome<Vec<Self>> {
        let mut select = db.prepare_cached(
            "SELECT id, summary FROM runs WHERE table_id = ? AND batch BETWEEN ? AND ? ORDER BY batch DESC, id DESC",
        )?;
        let run = |row: &rusqlite::Row| -> Outcome<Self> {
            let (run, _): (Self, _) = unseal(row.get_ref(1)?.as_blob()?)?;
            if run.id == row.get::<_, i64>(0)? && batches.contains(&run.batch) { Ok(run) } else { Err(misled().into()) }
        };
        select.query_and_then((table.id, batches.start().0, batches.end().0), run)?.collect()
    }

    fn last(&self) -> Point<'_> {
        (&self.last_key, self.last_window)
    }

    /// Shows `each` the cells from `first` through `last` and a few around them, as [`Block::visit`] does.
    /// If it still wants more, this returns where the last block ended.
    pub(super) fn visit<'p>(
        &self,
        db: &Connection,
        first: Point<'p>,
        last: Option<Point<'_>>,
        mut each: impl FnMut(Cell<'_>) -> Option<Point<'p>>,
    ) -> Outcome<Option<(Vec<u8>, i64)>> {
        if first > self.last() {
            return Ok(None);
        }
        let last = last.map_or(self.last(), |last| last.min(self.last()));
        let mut select = db.prepare_cached(
            "SELECT cells FROM blocks WHERE run = ? AND (last_key, last_window) >= (?, ?) ORDER BY last_key, last_window",
        )?;
        let mut blocks = select.query((self.id, first.0, first.1))?;
        let (mut reached, mut wanted) = (None::<(Vec<u8>, i64)>, first);
        while let Some(row) = blocks.next()? {
            let block = Block::open(row.get_ref(0)?.as_blob()?)?;
            let leaves_no_gap = match &reached {
                Some((key, window)) => block.after == Some((&key[..], *window)),
                None => block.after < Some(first),
            };
            if block.run != self.id || !leaves_no_gap {
                break;
            }
            let Some(next) = block.visit(self.batch, wanted, &mut each)? else { return Ok(None) };
            (wanted, reached) = (next, Some((block.through.0.to_vec(), block.through.1)));
            if block.through >= last {
                return Ok(reached);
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
            let reached = self.visit(db, point, Some(point), |cell| {
                while let Some(passed) = inside.next_if(|want| want.cmp_address(&cell).is_le()) {
                    if passed.cmp_address(&cell).is_eq() { found.push(cell) } else { absent.push(passed) }
                }
                inside.peek().map(|want| (want.key, want.window))
            })?;
            let Some((key, window)) = reached else { break };
            absent.extend(std::iter::from_fn(|| inside.next_if(|want| (want.key, want.window) <= (&key, window))));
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
        Ok(Self { db, table, run: Run { id, bytes: 0, batch, windows, last_key: Vec::new(), last_window: 0 } })
    }

    pub(super) fn extend(&mut self, mut cells: &[Cell<'_>]) -> Outcome<()> {
        let (run, mut insert) = (&mut self.run, self.db.prepare_cached("INSERT INTO blocks VALUES (?, ?, ?, ?, ?)")?);
        for cell in cells {
            run.windows = cell.window.min(*run.windows.start())..=cell.window.max(*run.windows.end());
        }
        while !cells.is_empty() {
            let (sealed, (key, window)) = block::pack(run.id, (run.bytes > 0).then(|| run.last()), &mut cells)?;
            insert.execute((self.table.id, run.id, key, window, &sealed))?;
            key.clone_into(&mut run.last_key);
            (run.last_window, run.bytes) = (window, run.bytes + sealed.len() as i64);
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Outcome<()> {
        let mut update = self.db.prepare_cached("UPDATE runs SET summary = ? WHERE id = ?")?;
        update.execute((seal(&self.run, &[])?, self.run.id))?;
        Ok(())
    }
}
