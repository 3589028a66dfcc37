//! Reads a series in order, across the partitions that it has.

use std::collections::VecDeque;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::id::{all_keys, numbered};
use super::layout::{Series, Slot};
use super::storage::Storage;
use crate::codec::successor;
use crate::error::{Error, Result};
use crate::retry::concurrently;
use crate::wide::{Row, Slice};

/// The most rows to ask one partition for.
pub(super) const LONGEST_SLICE: usize = 1000;
/// The most to ask for before any row has shown its size.
pub(super) const FIRST_SLICE: usize = 64;
/// About how many bytes a step may read.
const STEP_BYTES: usize = 32 << 20;
/// The most partitions to read in one step, unless a single shard has more.
const WIDEST_STEP: usize = 32;

pub(super) struct Walk<'w> {
    storage: &'w Storage,
    series: &'w Series,
    /// The keys that are still to come.
    keys: Range<Vec<u8>>,
    descending: bool,
    part: Option<(u32, u32)>,
    /// The slots to read next, in order, each shard whole.
    slots: VecDeque<Slot>,
    /// The part of the directory that is still to be read.
    unlisted: Option<Range<Vec<u8>>>,
    /// How many partitions to read at once. It grows for as long as they run out early.
    width: usize,
    /// The most rows to ask a partition for. It starts low, and follows the size of the rows seen.
    longest: usize,
    largest_row: usize,
}

impl<'w> Walk<'w> {
    pub(super) fn new(storage: &'w Storage, series: &'w Series, keys: Range<Vec<u8>>, descending: bool) -> Self {
        let (mut slots, mut unlisted) = (VecDeque::new(), None);
        match (series.shard_of(&keys.start), series.shard_of(&keys.end)) {
            (Some(shard), Some(last)) if shard == last && series.buckets == 1 => {
                slots.push_back(Slot { shard, bucket: 0 })
            }
            (first, last) => {
                let start = first.map_or(all_keys().start, |first| numbered(first, &[]));
                unlisted = Some(start..last.map_or(all_keys().end, |last| numbered(last + 1, &[])));
            }
        }
        Self {
            storage,
            series,
            keys,
            descending,
            part: None,
            slots,
            unlisted,
            width: 1,
            longest: FIRST_SLICE,
            largest_row: 1,
        }
    }

    /// Keeps to one share of the partitions.
    pub(super) fn in_part(self, part: Option<(u32, u32)>) -> Self {
        Self { part, ..self }
    }

    /// The next rows, about `wanted` of them but perhaps none, or `None` at the end.
    pub(super) async fn next(&mut self, wanted: usize) -> Result<Option<Vec<Row>>> {
        if self.keys.is_empty() {
            return Ok(None);
        }
        if self.slots.is_empty() {
            self.read_directory().await?;
        }
        let Some(last) = self.slots.get(self.width - 1).or(self.slots.back()).copied() else { return Ok(None) };
        let count = self.slots.iter().rposition(|slot| slot.shard == last.shard).map_or(0, |at| at + 1);
        let partitions = self.slots.iter().take(count).map(|slot| self.series.partition(*slot));
        let partitions: Vec<Vec<u8>> = partitions.filter(|partition| self.includes(partition)).collect();
        // Buckets share a shard's rows about evenly.
        let share = (2 * wanted / usize::from(self.series.buckets) + 8)
            .min(wanted)
            .min(STEP_BYTES / self.largest_row / partitions.len().max(1))
            .clamp(1, self.longest);
        let (keys, descending, limit) = (&self.keys, self.descending, share as u16);
        let slice = |partition| self.storage.slice(Slice { partition, keys: keys.clone(), descending, limit });
        let answers = concurrently(partitions.into_iter().map(slice).collect()).await?;

        // Past the end of an answer that was cut off, rows may be missing.
        let order = |a: &[u8], b: &[u8]| if descending { b.cmp(a) } else { a.cmp(b) };
        let cut_off = answers.iter().filter(|rows| rows.len() >= share).filter_map(|rows| rows.last());
        let horizon = cut_off.map(|row| &row.key).min_by(|a, b| order(a, b)).cloned();
        let mut rows: Vec<Row> = answers.into_iter().flatten().collect();
        rows.sort_by(|a, b| order(&a.key, &b.key));
        if let Some(largest) = rows.iter().map(|row| row.value.len()).max() {
            (self.largest_row, self.longest) = (self.largest_row.max(largest), (4 * self.longest).min(LONGEST_SLICE));
        }
        let Some(horizon) = horizon else {
            self.slots.drain(..count);
            self.width = (count * 2).min(WIDEST_STEP);
            return Ok(Some(rows));
        };
        rows.retain(|row| order(&row.key, &horizon).is_le());
        let shard = self.series.slot_of(&horizon).shard;
        self.slots.drain(..self.slots.iter().position(|slot| slot.shard == shard).unwrap_or(0));
        self.width = 1;
        if descending {
            self.keys.end = horizon;
        } else {
            self.keys.start = successor(&horizon);
        }
        Ok(Some(rows))
    }

    fn includes(&self, partition: &[u8]) -> bool {
        self.part.is_none_or(|(part, parts)| xxh3_64(partition) % u64::from(parts) == u64::from(part))
    }

    async fn read_directory(&mut self) -> Result<()> {
        let unlisted = self.unlisted.take().filter(|keys| !keys.is_empty());
        let Some((partition, keys)) = self.series.directory().zip(unlisted) else { return Ok(()) };
        let limit = (self.series.buckets * 8).max(64);
        let slice = Slice { partition, keys: keys.clone(), descending: self.descending, limit };
        for row in self.storage.slice(slice).await? {
            self.slots.push_back(Slot::from_key(&row.key).ok_or_else(|| Error::damaged("a shard's key is malformed"))?);
        }
        // The last shard of a full page may have more buckets, so it is left for the next.
        if let Some(last) = self.slots.get(usize::from(limit) - 1).map(|slot| slot.shard) {
            self.slots.retain(|slot| slot.shard != last);
            self.unlisted =
                Some(if self.descending { keys.start..numbered(last + 1, &[]) } else { numbered(last, &[])..keys.end });
        }
        Ok(())
    }
}
