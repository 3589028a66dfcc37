//! A part of a run that fills one page, under a checksum.
//!
//! Its cells lie in short **strides**, each after its length, so that a search can pass over most.
//! Within a stride, a key leaves out the bytes that it shares with the one before.

use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use crate::codec::{self, Cell, checksum, shared_prefix};
use crate::error::{Error, Result};
use crate::time::BatchId;

/// SQLite's page size.
pub(super) const PAGE: usize = 8192;
/// What a block's row takes in its page besides keys and strides.
const ROW_OVERHEAD: usize = 110 + checksum::SIZE;
const CELLS_IN_STRIDE: usize = 16;
/// The most bytes of whole keys in a block, since scans and merges measure their memory in blocks.
const MOST_UNPACKED: usize = 3 * PAGE;

/// A key and a window.
pub(super) type Point<'k> = (&'k [u8], i64);

/// Where a block belongs. It comes before the strides.
#[derive(Serialize, Deserialize)]
struct Link<'k> {
    run: i64,
    #[serde(borrow)]
    after: Option<(&'k Bytes, i64)>,
    through: (&'k Bytes, i64),
}

#[derive(Serialize, Deserialize)]
struct Packed<'c> {
    shared: usize,
    #[serde(with = "serde_bytes")]
    rest_of_key: &'c [u8],
    window: i64,
    #[serde(with = "serde_bytes")]
    value: &'c [u8],
}

pub(super) struct Block<'b> {
    pub run: i64,
    /// Where the block before it ends.
    pub after: Option<Point<'b>>,
    /// Where it ends: at its last cell, or between that and the next.
    pub through: Point<'b>,
    strides: &'b [u8],
}

/// `record` and `rest` under one checksum.
pub(super) fn seal(record: &impl Serialize, rest: &[u8]) -> Result<Vec<u8>> {
    let record = postcard::to_vec(record).map_err(Error::worker)?;
    Ok(checksum::append(&[&record, rest].concat()))
}

pub(super) fn unseal<'b, T: Deserialize<'b>>(sealed: &'b [u8]) -> Result<(T, &'b [u8])> {
    postcard::take_from_bytes(checksum::verify(sealed)?).map_err(Error::damaged)
}

impl<'b> Block<'b> {
    pub(super) fn open(sealed: &'b [u8]) -> Result<Self> {
        let (Link { run, after, through }, strides) = unseal(sealed)?;
        let point = |(key, window): (&'b Bytes, i64)| (&key[..], window);
        Ok(Self { run, after: after.map(point), through: point(through), strides })
    }

    /// Shows `each` the cells from `wanted` on, and a few before. It answers with the point from which
    /// it wants more, if it does. Returns its last answer.
    pub(super) fn visit<'p>(
        &self,
        batch: BatchId,
        mut wanted: Point<'p>,
        mut each: impl FnMut(Cell<'_>) -> Option<Point<'p>>,
    ) -> Result<Option<Point<'p>>> {
        let (mut strides, mut key) = (codec::unpack::<&[u8]>(self.strides).peekable(), Vec::new());
        while let Some(stride) = strides.next().transpose()? {
            if let Some(Ok(next)) = strides.peek()
                && let Some(Ok(Packed { rest_of_key, window, .. })) = codec::unpack(next).next()
                && (rest_of_key, window) <= wanted
            {
                continue;
            }
            for cell in codec::unpack(stride) {
                let Packed { shared, rest_of_key, window, value } = cell?;
                key.truncate(shared);
                key.extend_from_slice(rest_of_key);
                let Some(next) = each(Cell { key: &key, window, batch, value }) else { return Ok(None) };
                wanted = next;
            }
        }
        Ok(Some(wanted))
    }
}

/// Takes from the sorted `cells` as many as fit a block, and at least one. Returns it sealed, and where it ends.
pub(super) fn pack<'c>(run: i64, after: Option<Point<'_>>, cells: &mut &[Cell<'c>]) -> Result<(Vec<u8>, Point<'c>)> {
    let room = PAGE.saturating_sub(ROW_OVERHEAD + after.map_or(0, |(key, _)| key.len()));
    let (mut strides, mut stride) = (Vec::with_capacity(PAGE), Vec::new());
    let (mut count, mut unpacked, mut shared, mut through) = (0, 0, 0, (&[][..], 0));
    while let Some((&Cell { key, window, value, .. }, rest)) = cells.split_first() {
        if count > 0 && count % CELLS_IN_STRIDE == 0 {
            end_stride(&mut stride, &mut strides)?;
            shared = 0;
            // Sorted cells lie scattered, and reads that are made together overlap.
            std::hint::black_box(rest.iter().take(CELLS_IN_STRIDE).filter_map(|cell| cell.value.first()).max());
        }
        let before = stride.len();
        let cell = Packed { shared, rest_of_key: &key[shared..], window, value };
        postcard::to_extend(&cell, &mut stride).map_err(Error::worker)?;
        // The end is in the link, the row and two indexes, so it is kept short.
        let next = rest.first().map_or(key, |next| next.key);
        shared = shared_prefix(key, next);
        let end = if shared + 1 < key.len().min(next.len()) { (&next[..=shared], i64::MIN) } else { (key, window) };
        unpacked += key.len();
        if count > 0 && (strides.len() + stride.len() + 2 * end.0.len() > room || unpacked > MOST_UNPACKED) {
            stride.truncate(before);
            break;
        }
        (count, through, *cells) = (count + 1, end, rest);
    }
    end_stride(&mut stride, &mut strides)?;
    let after = after.map(|(key, window)| (Bytes::new(key), window));
    Ok((seal(&Link { run, after, through: (Bytes::new(through.0), through.1) }, &strides)?, through))
}

fn end_stride(stride: &mut Vec<u8>, strides: &mut Vec<u8>) -> Result<()> {
    if !stride.is_empty() {
        postcard::to_extend(Bytes::new(stride), strides).map_err(Error::worker)?;
        stride.clear();
    }
    Ok(())
}
