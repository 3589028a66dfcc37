//! Cells on Cassandra.
//!
//! A partition holds one bucket of keys for one generation of batches. So an epoch is written as
//! a few single-partition mutations, and a key is read with one request a generation.

use futures::{StreamExt, TryStreamExt};
use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use scylla::statement::prepared::PreparedStatement;

use super::session::{Rows, requests};
use super::{Cassandra, concurrently};
use crate::codec::{Cell, Cells};
use crate::error::Result;
use crate::store::{Bookmark, Epochs, Page, Store, Table, Written};
use crate::time::{BatchId, Frontier, Time};

/// Part of the stored format.
const BATCHES_PER_GENERATION: i64 = 32;
const EPOCH_BITS: u32 = 40;
const LAST_EPOCH: u64 = (1 << EPOCH_BITS) - 1;
const ROWS_PER_WRITE: usize = 400;
/// ScyllaDB takes no longer `IN` list by default.
const ROWS_PER_LOAD: usize = 100;
const ROWS_PER_SCAN: usize = 8192;
/// Cassandra limits a reply only by its rows, so their number follows from the size of those seen.
const BYTES_PER_SCAN: usize = 4 << 20;
const ROWS_PER_FIRST_SCAN: usize = 128;

fn generation_of(batch: BatchId) -> i64 {
    batch.0.div_euclid(BATCHES_PER_GENERATION)
}

/// A write's timestamp: the batch's place in its generation, then the epoch.
///
/// So of two writes to a cell the later epoch wins, whichever arrives last. And one tombstone
/// drops a partition's first batches, along with any straggler's writes to them.
fn stamp(batch: BatchId, epoch: u64) -> i64 {
    batch.0.rem_euclid(BATCHES_PER_GENERATION) << EPOCH_BITS | epoch as i64
}

/// A cell after its generation and bucket.
type Placed<'c> = ((i64, i16), Cell<'c>);

fn by_partition<'c>(table: Table, cells: Vec<Cell<'c>>) -> Vec<Placed<'c>> {
    let place = |cell: Cell<'c>| ((generation_of(cell.batch), table.bucket_of(cell.key) as i16), cell);
    let mut placed: Vec<_> = cells.into_iter().map(place).collect();
    // Rows that lie together cost the server a third less.
    placed.sort_unstable_by_key(|(partition, cell)| (*partition, cell.batch, cell.key));
    placed
}

/// Each request is for one partition and one batch.
fn into_requests<'p, 'c>(cells: &'p [Placed<'c>], most_rows: usize) -> impl Iterator<Item = &'p [Placed<'c>]> {
    let partitions = cells.chunk_by(|a, b| a.0 == b.0 && a.1.batch == b.1.batch);
    partitions.flat_map(move |cells| requests(cells, most_rows, |(_, cell)| cell.key.len() + cell.value.len()))
}

/// Batches are written oldest first and read newest first, so a read that sees one of a key's
/// records sees all those before it.
async fn newest_first<T, F: Future<Output = Result<T>>>(
    generations: &[i64],
    read: impl Fn(i64) -> F,
) -> Result<Vec<T>> {
    let mut replies = Vec::new();
    for generation in generations.iter().rev() {
        replies.push(read(*generation).await?);
    }
    Ok(replies)
}

fn cells_of(rows: &Rows) -> Result<Vec<Cell<'_>>> {
    let cell = |(key, batch, window, value)| Cell { key, window, batch: BatchId(batch), value };
    Ok(rows.parse()?.into_iter().map(cell).collect())
}

impl Cassandra {
    async fn batches(&self, table: Table, from: Frontier) -> Result<Vec<BatchId>> {
        let mut batches = Vec::new();
        let collect =
            |rows: Rows| rows.parse().map(|rows| batches.extend(rows.into_iter().map(|(batch,)| BatchId(batch))));
        self.keyspace.select_all(&self.statements.list_batches, (table.id, from.0.0), collect).await?;
        Ok(batches)
    }

    async fn generations(&self, table: Table, from: Frontier) -> Result<Vec<i64>> {
        if !table.batched {
            return Ok(vec![0]);
        }
        let mut generations: Vec<i64> = self.batches(table, from).await?.into_iter().map(generation_of).collect();
        generations.dedup();
        Ok(generations)
    }

    /// A batch is listed before it has cells, so that readers know where to look. That is done
    /// with each epoch, since writing one again must mend a listing that the server has lost.
    async fn list_batches(&self, table: Table, epoch: u64, cells: &[Cell<'_>]) -> Result<()> {
        let mut batches: Vec<BatchId> = cells.iter().map(|cell| cell.batch).collect();
        batches.sort_unstable();
        batches.dedup();
        let put =
            |batch: &BatchId| self.keyspace.execute(&self.statements.put_batch, (table.id, batch.0, epoch as i64));
        concurrently(batches.iter().map(put).collect()).await.map(drop)
    }

    async fn read_generations(
        &self,
        table: Table,
        generations: &[i64],
        from: Frontier,
        key: &[u8],
        windows: RangeInclusive<i64>,
    ) -> Result<Cells> {
        // Windows lie together only within a batch, so the range narrows a table of totals alone.
        let batches = if table.batched { [from.0.0, i64::MAX] } else { [0, 0] };
        let (bucket, (first, last)) = (table.bucket_of(key) as i16, windows.into_inner());
        let read = |generation: i64| async move {
            let (mut cells, values) =
                (Cells::default(), (table.id, generation, bucket, key, batches[0], first, batches[1], last));
            let collect = |rows| cells_of(&rows).map(|page| cells.extend(page));
            self.keyspace.select_all(&self.statements.read_key, values, collect).await?;
            Ok(cells)
        };
        Ok(Cells::concat(newest_first(generations, read).await?))
    }

    /// How many rows a scan asks each of so many generations for.
    fn scan_limit(&self, table: Table, generations: usize) -> usize {
        let rows = self.cell_bytes.lock().get(&table.id).map_or(ROWS_PER_FIRST_SCAN, |bytes| BYTES_PER_SCAN / bytes);
        // Many short pages would each cost a request for every generation.
        (rows.min(ROWS_PER_SCAN) / generations).max((rows / 64).clamp(1, 64))
    }

    fn note_sizes(&self, table: Table, replies: &[Vec<Cell<'_>>]) {
        let bytes: usize = replies.iter().flatten().map(|cell| 1 + cell.key.len() + cell.value.len()).sum();
        let Some(mean) = bytes.checked_div(replies.iter().map(Vec::len).sum()) else { return };
        let mut known = self.cell_bytes.lock();
        if known.len() > 4096 {
            known.clear();
        }
        // A stretch of small cells raises the limit only by steps.
        known.entry(table.id).and_modify(|bytes| *bytes = mean.max(*bytes / 2)).or_insert(mean);
    }

    async fn put_cells(&self, table: Table, epoch: u64, cells: Vec<Cell<'_>>) -> Result<()> {
        let cells = by_partition(table, cells);
        let write = async |request: &[Placed<'_>]| {
            let mut rows = Vec::with_capacity(request.len());
            for &((generation, bucket), Cell { key, window, batch, value }) in request {
                rows.push((value, table.id, generation, bucket, key, batch.0, window));
            }
            self.keyspace
                .execute_together(&self.statements.put_cell, rows.len(), rows, stamp(request[0].1.batch, epoch))
                .await
        };
        let mut requests: Vec<_> = into_requests(&cells, ROWS_PER_WRITE).collect();
        requests.sort_by_key(|request| request[0].1.batch);
        let batches: Vec<Vec<_>> = requests
            .chunk_by(|a, b| a[0].1.batch == b[0].1.batch)
            .map(|batch| batch.iter().copied().map(&write).collect())
            .collect();
        for batch in batches {
            concurrently(batch).await?;
        }
        Ok(())
    }

    async fn epoch(&self, select: &PreparedStatement, table: Table) -> Result<u64> {
        let rows = self.keyspace.select(select, (table.id,)).await?;
        Ok(rows.parse::<(Option<i64>,)>()?.pop().and_then(|(epoch,)| epoch).unwrap_or(0) as u64)
    }

    /// Deletes the batches of `last`'s generation up to and including `last`.
    async fn delete_through(&self, table: Table, last: BatchId) -> Result<()> {
        let values = |bucket| (stamp(last, LAST_EPOCH), table.id, generation_of(last), bucket as i16);
        let delete = |bucket| self.keyspace.execute(&self.statements.delete_cells, values(bucket));
        concurrently((0..table.buckets).map(delete).collect()).await.map(drop)
    }
}

#[async_trait]
impl Store for Cassandra {
    fn buckets(&self) -> u16 {
        self.buckets
    }

    async fn write(&self, table: Table, epoch: u64, cells: Arc<[Cells]>) -> Result<()> {
        self.check_witnesses_if_due().await?;
        let (cells, mark) = (Cells::unpack(&*cells)?, (epoch as i64, epoch as i64, table.id));
        if table.batched {
            let begin = self.keyspace.execute(&self.statements.put_begun, mark);
            futures::try_join!(begin, self.list_batches(table, epoch, &cells))?;
        }
        self.put_cells(table, epoch, cells).await?;
        self.keyspace.execute(&self.statements.put_epoch, mark).await.map(drop)
    }

    async fn written(&self, table: Table) -> Result<Written> {
        let epoch = self.epoch(&self.statements.get_epoch, table);
        let (epoch, batches) = futures::try_join!(epoch, self.batches(table, Frontier::START))?;
        Ok(Written { epoch, batches })
    }

    async fn epochs(&self, table: Table) -> Result<Epochs> {
        let (whole, begun) =
            (self.epoch(&self.statements.get_epoch, table), self.epoch(&self.statements.get_begun, table));
        futures::try_join!(whole, begun).map(|(whole, begun)| Epochs { whole, begun: begun.max(whole) })
    }

    async fn load(&self, table: Table, wanted: Arc<Cells>) -> Result<Cells> {
        let wanted = by_partition(table, Cells::unpack([&*wanted])?);
        let load = async |request: &[Placed<'_>]| {
            let ((generation, bucket), mut addresses) = (request[0].0, Vec::with_capacity(request.len()));
            for (_, cell) in request {
                addresses.push((cell.key, cell.batch.0, cell.window));
            }
            let rows =
                self.keyspace.select(&self.statements.load_cells, (table.id, generation, bucket, addresses)).await?;
            Ok(cells_of(&rows)?.into_iter().collect())
        };
        Ok(Cells::concat(concurrently(into_requests(&wanted, ROWS_PER_LOAD).map(load).collect()).await?))
    }

    async fn read(&self, table: Table, from: Frontier, key: &[u8], windows: RangeInclusive<i64>) -> Result<Cells> {
        if !table.batched {
            return self.read_generations(table, &[0], from, key, windows).await;
        }
        // The generations seldom change, so they are read while their list is being checked.
        let expected = self.expected.lock().get(&table.id).cloned().unwrap_or_default();
        let read = self.read_generations(table, &expected, from, key, windows.clone());
        let (generations, cells) = futures::try_join!(self.generations(table, from), read)?;
        self.expected.lock().insert(table.id, generations.clone());
        if generations.iter().all(|generation| expected.contains(generation)) {
            return Ok(cells);
        }
        self.read_generations(table, &generations, from, key, windows).await
    }

    async fn scan(&self, table: Table, from: Frontier, after: &Bookmark) -> Result<Page> {
        let generations = self.generations(table, from).await?;
        if generations.is_empty() {
            return Ok(Page::default());
        }
        let limit = self.scan_limit(table, generations.len());
        let select = |generation: i64| {
            let values = (table.id, generation, after.bucket as i16, &after.key, limit as i32);
            self.keyspace.select(&self.statements.scan_cells, values)
        };
        let replies = newest_first(&generations, select).await?;
        let replies = replies.iter().map(cells_of).collect::<Result<Vec<_>>>()?;
        self.note_sizes(table, &replies);

        // The page ends at the first key that some reply may have cut short, which is read again whole.
        let cut = replies.iter().filter_map(|cells| cells.get(limit - 1)).map(|cell| cell.key).min();
        let mut cells = match cut {
            Some(key) => self.read_generations(table, &generations, from, key, i64::MIN..=i64::MAX).await?,
            None => Cells::default(),
        };
        let whole = |cell: &&Cell| !from.covers(cell.batch) && cut.is_none_or(|cut| cell.key < cut);
        cells.extend(replies.iter().flatten().filter(whole).copied());
        let next_bucket =
            (after.bucket + 1 < table.buckets).then(|| Bookmark { bucket: after.bucket + 1, key: Vec::new() });
        Ok(Page { cells, through: cut.map(|key| table.bookmark(key)).or(next_bucket) })
    }

    async fn drop_below(&self, table: Table, frontier: Frontier) -> Result<()> {
        let mut covered = self.batches(table, Frontier::START).await?;
        covered.retain(|batch| frontier.covers(*batch));
        for generation in covered.chunk_by(|a, b| generation_of(*a) == generation_of(*b)) {
            self.delete_through(table, generation[generation.len() - 1]).await?;
        }
        if !covered.is_empty() {
            // A rising timestamp lets each range tombstone replace the last.
            self.keyspace
                .execute(&self.statements.delete_batches, (Time::now().millis() * 1000, table.id, frontier.0.0))
                .await?;
        }
        Ok(())
    }

    async fn absorb(&self, base: Table, epoch: u64, overlay: Table) -> Result<()> {
        let copy = async |bucket| {
            let mut next = Some(Bookmark { bucket, key: Vec::new() });
            while let Some(after) = next.filter(|after| after.bucket == bucket) {
                let page = self.scan(overlay, Frontier::START, &after).await?;
                self.put_cells(base, epoch, Cells::unpack([&page.cells])?).await?;
                next = page.through;
            }
            Ok(())
        };
        let copies: Vec<_> = (0..overlay.buckets).map(copy).collect();
        futures::stream::iter(copies).buffer_unordered(4).try_collect().await
    }

    async fn delete(&self, table: Table) -> Result<()> {
        // First, so that whoever still writes to the table is not told that it is whole.
        self.keyspace.execute(&self.statements.delete_epoch, (LAST_EPOCH as i64, table.id)).await?;
        self.delete_through(table, BatchId(0)).await
    }
}
