//! The store's operations, on sorted runs.

use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension};

use super::Embedded;
use super::pool::Outcome;
use super::run::{Run, misled};
use super::runs;
use crate::codec::{Cell, Cells, checksum, successor};
use crate::error::{Error, Result};
use crate::store::{Bookmark, Epochs, Page, Store, Table, Written};
use crate::time::{BatchId, Frontier};

#[async_trait]
impl Store for Embedded {
    fn buckets(&self) -> u16 {
        1
    }

    async fn write(&self, table: Table, epoch: u64, cells: Arc<[Cells]>) -> Result<()> {
        self.pool.write(move |db| write(db, table, epoch, &cells)).await
    }

    async fn written(&self, table: Table) -> Result<Written> {
        let written = move |db: &Connection| {
            let mut select = db.prepare_cached("SELECT DISTINCT batch FROM runs WHERE table_id = ? ORDER BY batch")?;
            let batches = select.query_map([table.id], |row| row.get(0).map(BatchId))?.collect::<Result<_, _>>()?;
            Ok(Written { epoch: epoch_of(db, table)?, batches })
        };
        self.pool.glance(written).await
    }

    async fn epochs(&self, table: Table) -> Result<Epochs> {
        self.pool.glance(move |db| epoch_of(db, table).map(|epoch| Epochs { whole: epoch, begun: epoch })).await
    }

    async fn load(&self, table: Table, wanted: Arc<Cells>) -> Result<Cells> {
        let load = move |db: &Connection| {
            let mut found = Cells::default();
            for wanted in runs::sort(Cells::unpack([&*wanted])?).chunk_by(|a, b| a.batch == b.batch) {
                let (batch, mut wanted) = (wanted[0].batch, wanted.to_vec());
                for run in Run::list(db, table, batch..=batch)? {
                    run.take(db, &mut wanted, &mut found)?;
                }
            }
            Ok(found)
        };
        self.pool.read(load).await
    }

    async fn read(&self, table: Table, from: Frontier, key: &[u8], windows: RangeInclusive<i64>) -> Result<Cells> {
        let (key, (first, last)) = (key.to_vec(), windows.into_inner());
        self.pool
            .glance(move |db| runs::newest(db, &uncovered(db, table, from)?, (&key, first), Some((&key, last))))
            .await
    }

    async fn scan(&self, table: Table, from: Frontier, after: &Bookmark) -> Result<Page> {
        let first = successor(&after.key);
        let scan = move |db: &Connection| {
            let runs = uncovered(db, table, from)?;
            // Each run costs a block to enter, so a page is made long enough to be worth that.
            let blocks = runs::BLOCKS_AT_ONCE.max(2 * runs.len());
            let mut select = db.prepare_cached(
                "SELECT last_key FROM blocks WHERE table_id = ? AND last_key >= ? ORDER BY last_key LIMIT 1 OFFSET ?",
            )?;
            let last: Option<Vec<u8>> =
                select.query_row((table.id, &first, blocks as i64), |row| row.get(0)).optional()?;
            if last.as_ref().is_some_and(|last| *last < first) {
                return Err(misled().into());
            }
            let cells = runs::newest(db, &runs, (&first, i64::MIN), last.as_deref().map(|key| (key, i64::MAX)))?;
            Ok(Page { cells, through: last.map(|key| table.bookmark(&key)) })
        };
        self.pool.read(scan).await
    }

    async fn drop_below(&self, table: Table, frontier: Frontier) -> Result<()> {
        self.pool.write(move |db| delete_through(db, table, BatchId(frontier.0.0.saturating_sub(1)))).await
    }

    async fn absorb(&self, base: Table, epoch: u64, overlay: Table) -> Result<()> {
        self.pool
            .write(move |db| if advance(db, base, epoch)? { runs::hand_over(db, overlay, base) } else { Ok(()) })
            .await
    }

    async fn delete(&self, table: Table) -> Result<()> {
        self.pool
            .write(move |db| advance(db, table, i64::MAX as u64).and_then(|_| delete_through(db, table, BatchId(0))))
            .await
    }
}

fn uncovered(db: &Connection, table: Table, from: Frontier) -> Outcome<Vec<Run>> {
    Run::list(db, table, from.0..=BatchId(i64::MAX))
}

fn epoch_of(db: &Connection, table: Table) -> Outcome<u64> {
    let mut select = db.prepare_cached("SELECT epoch FROM tables WHERE id = ?")?;
    let Some(stored) = select.query_row([table.id], |row| row.get::<_, Vec<u8>>(0)).optional()? else { return Ok(0) };
    Ok(u64::from_le_bytes(checksum::verify(&stored)?.try_into().map_err(Error::damaged)?))
}

fn delete_through(db: &Connection, table: Table, last: BatchId) -> Outcome<()> {
    Run::list(db, table, Frontier::START.0..=last)?.iter().try_for_each(|run| run.delete(db))
}

/// Moves a table on to `epoch`, unless it is there already. An epoch is written in one
/// transaction, so one that is not new can be skipped whole.
fn advance(db: &Connection, table: Table, epoch: u64) -> Outcome<bool> {
    let is_new = epoch > epoch_of(db, table)?;
    if is_new {
        db.prepare_cached("REPLACE INTO tables VALUES (?, ?)")?
            .execute((table.id, checksum::append(&epoch.to_le_bytes())))?;
    }
    Ok(is_new)
}

pub(super) fn write(db: &Connection, table: Table, epoch: u64, cells: &[Cells]) -> Outcome<()> {
    if !advance(db, table, epoch)? {
        return Ok(());
    }
    let cells: Vec<Cell> = runs::sort(Cells::unpack(cells)?);
    cells.chunk_by(|a, b| a.batch == b.batch).try_for_each(|cells| runs::append(db, table, cells[0].batch, cells))
}
