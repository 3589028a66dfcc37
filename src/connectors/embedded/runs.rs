//! Cells as sorted runs of page-sized blocks.
//!
//! A row a cell would rewrite a page for each changed cell once keys are many. Here an epoch
//! appends one run to each batch that it changed, the newest run that has a cell holds its value,
//! and runs of like size are merged.

use rusqlite::{Connection, OptionalExtension};

use super::block::Point;
use super::pool::Outcome;
use super::run::{NewRun, Run, misled};
use crate::codec::{Cell, Cells, successor};
use crate::store::Table;
use crate::time::BatchId;

/// How many blocks a scan or merge holds in memory.
pub(super) const BLOCKS_AT_ONCE: usize = 96;
/// Runs are merged once this many are of like size.
const MERGE_WIDTH: usize = 12;
/// A run is of like size if it is at most this many times as large as all newer ones together.
const SIZE_RATIO: i64 = 2;

/// Sorts by batch, key and window.
pub(super) fn sort(cells: Vec<Cell<'_>>) -> Vec<Cell<'_>> {
    let mut sorted = Cell::sorted(&cells);
    if !sorted.is_sorted_by_key(|cell| cell.batch) {
        sorted.sort_by_key(|cell| cell.batch);
    }
    sorted
}

/// The newest value of each cell from `first` through `last`, sorted by address.
pub(super) fn newest(db: &Connection, runs: &[Run], first: Point<'_>, last: Option<Point<'_>>) -> Outcome<Cells> {
    let mut versions = Cells::default();
    for run in runs {
        run.visit(db, first, last, |cell| {
            let is_past = last.is_some_and(|last| (cell.key, cell.window) > last);
            if !is_past && (cell.key, cell.window) >= first {
                versions.push(cell);
            }
            (!is_past).then_some(first)
        })?;
    }
    if runs.len() == 1 {
        return Ok(versions);
    }
    // A stable sort merges the runs, and leaves each cell's newest version in front.
    let mut cells = Cells::unpack([&versions])?;
    cells.sort_by(Cell::cmp_address);
    cells.dedup_by(|older, newer| older.cmp_address(newer).is_eq());
    Ok(cells.into_iter().collect())
}

/// Adds the sorted `cells` of one batch as its newest run.
pub(super) fn append(db: &Connection, table: Table, batch: BatchId, cells: &[Cell<'_>]) -> Outcome<()> {
    let mut run = NewRun::begin(db, table, batch)?;
    run.extend(cells)?;
    run.finish()?;
    compact(db, table, batch)
}

/// Makes the runs of one table of totals the newest of another.
pub(super) fn hand_over(db: &Connection, from: Table, to: Table) -> Outcome<()> {
    db.execute("UPDATE blocks SET table_id = ? WHERE table_id = ?", [to.id, from.id])?;
    db.execute("UPDATE runs SET table_id = ? WHERE table_id = ?", [to.id, from.id])?;
    compact(db, to, BatchId(0))
}

fn compact(db: &Connection, table: Table, batch: BatchId) -> Outcome<()> {
    let mut runs = Run::list(db, table, batch..=batch)?;
    let mut newer = 0;
    let alike = runs.iter().take_while(|run| {
        let alike = newer == 0 || run.bytes <= SIZE_RATIO * newer;
        newer += run.bytes;
        alike
    });
    // Ever smaller runs are never alike, so their number has a plain limit too.
    let count = if runs.len() >= 4 * MERGE_WIDTH { 3 * MERGE_WIDTH } else { alike.count() };
    runs.truncate(count);
    if runs.len() < MERGE_WIDTH { Ok(()) } else { merge(db, table, batch, &runs) }
}

/// Replaces the newest `runs` of a batch with one.
fn merge(db: &Connection, table: Table, batch: BatchId, runs: &[Run]) -> Outcome<()> {
    let (mut merged, mut next) = (NewRun::begin(db, table, batch)?, Some(Vec::new()));
    // The last part has no end, so that nothing is left out whatever the index has said.
    while let Some(first) = next {
        let last = end_of_part(db, runs, &first)?;
        let part = newest(db, runs, (&first, i64::MIN), last.as_deref().map(|last| (last, i64::MAX)))?;
        merged.extend(&Cells::unpack([&part])?)?;
        next = last.as_deref().map(successor);
    }
    merged.finish()?;
    runs.iter().try_for_each(|run| run.delete(db))
}

/// The key up to which `runs` have about [`BLOCKS_AT_ONCE`] from `first` on, unless all that is left fits.
fn end_of_part(db: &Connection, runs: &[Run], first: &[u8]) -> Outcome<Option<Vec<u8>>> {
    let mut select = db.prepare_cached(
        "SELECT last_key FROM blocks WHERE run = ? AND last_key >= ? ORDER BY last_key LIMIT 1 OFFSET ?",
    )?;
    let (bytes, mut ends) = (runs.iter().map(|run| run.bytes).sum::<i64>().max(1), Vec::<Vec<u8>>::new());
    for run in runs {
        let share = 2 + BLOCKS_AT_ONCE as i64 * run.bytes / bytes;
        ends.extend(select.query_row((run.id, first, share), |row| row.get(0)).optional()?);
    }
    match ends.into_iter().min() {
        Some(end) if *end < *first => Err(misled().into()),
        end => Ok(end),
    }
}
