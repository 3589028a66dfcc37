//! Cells as sorted runs of page-sized blocks.
//!
//! A row a cell would rewrite a page for each changed cell once keys are many. Here an epoch
//! appends one run to each batch that it changed, the newest run that has a cell holds its value,
//! and runs of like size are merged.

use std::ops::RangeInclusive;

use rusqlite::{Connection, OptionalExtension};

use super::pool::Outcome;
use crate::codec::{Cell, Cells, checksum, successor};
use crate::store::Table;
use crate::time::BatchId;

/// SQLite's page size.
pub(super) const PAGE: usize = 8192;
/// How many blocks a scan or merge holds in memory.
pub(super) const BLOCKS_AT_ONCE: usize = 256;
/// What a block's row takes in its page besides its cells and last key.
const ROW_OVERHEAD: usize = 80 + checksum::SIZE;
/// Runs are merged once this many are of like size.
const MERGE_WIDTH: usize = 12;
/// A run is of like size if it is at most this many times as large as all newer ones together.
const SIZE_RATIO: i64 = 2;

pub(super) struct Run {
    id: i64,
    bytes: i64,
    windows: RangeInclusive<i64>,
}

impl Run {
    /// The runs of `batches`, with the newest of each batch first.
    pub(super) fn list(db: &Connection, table: Table, batches: RangeInclusive<BatchId>) -> Outcome<Vec<Self>> {
        let mut select = db.prepare_cached(
            "SELECT id, bytes, first_window, last_window FROM runs WHERE table_id = ? AND batch BETWEEN ? AND ?
             ORDER BY batch DESC, id DESC",
        )?;
        let run =
            |row: &rusqlite::Row| Ok(Self { id: row.get(0)?, bytes: row.get(1)?, windows: row.get(2)?..=row.get(3)? });
        Ok(select.query_map((table.id, batches.start().0, batches.end().0), run)?.collect::<Result<_, _>>()?)
    }

    /// Moves the sorted `wanted` cells that this run has to `found`, reading each block once.
    pub(super) fn take(&self, db: &Connection, wanted: &mut Vec<Cell<'_>>, found: &mut Cells) -> Outcome<()> {
        let mut select = db.prepare_cached(
            "SELECT cells FROM blocks WHERE run = ? AND (last_key, last_window) >= (?, ?)
             ORDER BY last_key, last_window LIMIT 1",
        )?;
        let (inside, mut absent): (Vec<_>, Vec<_>) =
            wanted.drain(..).partition(|cell| self.windows.contains(&cell.window));
        let mut inside = inside.into_iter().peekable();
        while let Some(&next) = inside.peek() {
            let block =
                select.query_row((self.id, next.key, next.window), |row| row.get::<_, Vec<u8>>(0)).optional()?;
            let Some(block) = block else { break };
            for cell in Cells::parse(checksum::verify(&block)?) {
                let cell = cell?;
                while let Some(passed) = inside.next_if(|want| want.cmp_address(&cell).is_le()) {
                    if passed.cmp_address(&cell).is_eq() { found.push(cell) } else { absent.push(passed) }
                }
            }
            // Only a damaged block fails to reach the cell that it was chosen for.
            absent.extend(inside.next_if_eq(&next));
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

/// Sorts by batch, key and window.
pub(super) fn sort(cells: Vec<Cell<'_>>) -> Vec<Cell<'_>> {
    // Comparing integers made of the first bytes that differ spares a cache miss for each comparison.
    let first = cells.first().map_or(&[][..], |cell| cell.key);
    let shared = cells
        .iter()
        .fold(first.len(), |most, cell| first[..most].iter().zip(cell.key).take_while(|(a, b)| a == b).count());
    let abbreviate = |cell: &Cell| {
        let (rest, mut bytes) = (&cell.key[shared..], [0; 8]);
        bytes[..rest.len().min(8)].copy_from_slice(&rest[..rest.len().min(8)]);
        u64::from_be_bytes(bytes)
    };
    let mut order: Vec<(u64, usize)> = cells.iter().map(abbreviate).zip(0..).collect();
    order.sort_unstable_by_key(|(abbreviation, _)| *abbreviation);
    for tied in order.chunk_by_mut(|a, b| a.0 == b.0) {
        tied.sort_unstable_by(|a, b| cells[a.1].cmp_address(&cells[b.1]));
    }
    let mut sorted: Vec<Cell> = order.into_iter().map(|(_, index)| cells[index]).collect();
    if !sorted.is_sorted_by_key(|cell| cell.batch) {
        sorted.sort_by_key(|cell| cell.batch);
    }
    sorted
}

/// A key and a window.
type Point<'k> = (&'k [u8], i64);

/// The newest value of each cell from `first` through `last`, sorted by address.
pub(super) fn newest(db: &Connection, runs: &[Run], first: Point<'_>, last: Option<Point<'_>>) -> Outcome<Cells> {
    let mut select = db.prepare_cached(
        "SELECT cells FROM blocks WHERE run = ? AND (last_key, last_window) >= (?, ?) ORDER BY last_key, last_window",
    )?;
    let mut versions = Cells::default();
    'runs: for run in runs {
        let mut blocks = select.query((run.id, first.0, first.1))?;
        while let Some(block) = blocks.next()? {
            for cell in Cells::parse(checksum::verify(block.get_ref(0)?.as_blob()?)?) {
                match cell? {
                    cell if (cell.key, cell.window) < first => {}
                    cell if last.is_some_and(|last| (cell.key, cell.window) > last) => continue 'runs,
                    cell => versions.push(cell),
                }
            }
        }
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
    let mut select = db.prepare_cached("SELECT last_key FROM blocks WHERE run = ?")?;
    let mut ends: Vec<Vec<u8>> = Vec::new();
    for run in runs {
        ends.extend(select.query_map([run.id], |row| row.get(0))?.collect::<Result<Vec<_>, _>>()?);
    }
    ends.sort();
    let (mut merged, mut first) = (NewRun::begin(db, table, batch)?, Vec::new());
    for last in ends.chunks(BLOCKS_AT_ONCE).filter_map(<[_]>::last) {
        merged.extend(&Cells::unpack([&newest(db, runs, (&first, i64::MIN), Some((last, i64::MAX)))?])?)?;
        first = successor(last);
    }
    merged.finish()?;
    runs.iter().try_for_each(|run| run.delete(db))
}

/// A run that is being written.
struct NewRun<'db> {
    db: &'db Connection,
    table: Table,
    run: Run,
}

impl<'db> NewRun<'db> {
    fn begin(db: &'db Connection, table: Table, batch: BatchId) -> Outcome<Self> {
        let id = db.prepare_cached("INSERT INTO runs VALUES (NULL, ?, ?, 0, 0, 0)")?.insert((table.id, batch.0))?;
        Ok(Self { db, table, run: Run { id, bytes: 0, windows: RangeInclusive::new(i64::MAX, i64::MIN) } })
    }

    fn extend(&mut self, mut cells: &[Cell<'_>]) -> Outcome<()> {
        let mut insert = self.db.prepare_cached("INSERT INTO blocks VALUES (?, ?, ?, ?, ?)")?;
        let (mut block, (mut first_window, mut last_window)) =
            (Cells::default(), self.run.windows.clone().into_inner());
        while let Some(mut last) = cells.first() {
            block.truncate(0);
            while let Some((cell, rest)) = cells.split_first() {
                let before = block.bytes().len();
                block.push(*cell);
                if before > 0 && block.bytes().len() + cell.key.len() + ROW_OVERHEAD > PAGE {
                    block.truncate(before);
                    break;
                }
                (first_window, last_window) = (first_window.min(cell.window), last_window.max(cell.window));
                (last, cells) = (cell, rest);
            }
            insert.execute((self.table.id, self.run.id, last.key, last.window, checksum::append(block.bytes())))?;
            self.run.bytes += block.bytes().len() as i64;
        }
        self.run.windows = first_window..=last_window;
        Ok(())
    }

    fn finish(self) -> Outcome<()> {
        let Run { id, bytes, windows } = self.run;
        let mut update =
            self.db.prepare_cached("UPDATE runs SET bytes = ?, first_window = ?, last_window = ? WHERE id = ?")?;
        update.execute((bytes, windows.start(), windows.end(), id))?;
        Ok(())
    }
}
