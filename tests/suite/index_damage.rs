//! The embedded store under damage that leaves its blocks whole, but leads SQLite to miss some or find others.

use std::sync::Arc;

use fastrand::Rng;
use rusqlite::Connection;
use summerhouse::connectors::{Access, Database};
use summerhouse::store::{Bookmark, Cell, Cells, Store, Table};
use summerhouse::{BatchId, Error, Frontier, Result};

use crate::support::*;

const PAGE: usize = 8192;
const TABLE: Table = Table { id: 7, buckets: 1, batched: true };
/// One more makes the store merge them.
const RUNS: u8 = 11;

/// A key's only byte, a window, and the epoch that last wrote the cell.
type Found = Vec<(u8, i64, u8)>;

/// Three blocks, of which two share a key. Each has a cell that is in no other epoch.
fn written_by(epoch: u8) -> Found {
    let own = i64::from(epoch);
    [(0, 0), (0, own), (0, 50 + own), (epoch, 0), (100, 0), (100, own)].map(|(key, window)| (key, window, epoch)).into()
}

fn newest(epochs: u8) -> Found {
    let mut cells: Found = (1..=epochs).rev().flat_map(written_by).collect();
    cells.sort_by_key(|(key, window, _)| (*key, *window));
    cells.dedup_by_key(|(key, window, _)| (*key, *window));
    cells
}

fn pack(found: &Found) -> Cells {
    let mut cells = Cells::default();
    for &(key, window, epoch) in found {
        cells.push(Cell { key: &[key], window, batch: BatchId(1), value: &[epoch; PAGE / 3] });
    }
    cells
}

fn unpack(parts: &[Cells]) -> Found {
    let cells = parts.iter().flat_map(Cells::iter).map(Result::unwrap);
    let mut found: Found = cells.map(|cell| (cell.key[0], cell.window, cell.value[0])).collect();
    found.sort_unstable();
    found
}

async fn write(store: &dyn Store, epoch: u8) -> Result<()> {
    store.write(TABLE, epoch.into(), Arc::new([pack(&written_by(epoch))])).await
}

async fn scan(store: &dyn Store) -> Result<Found> {
    Ok(unpack(&[store.scan(TABLE, Frontier::START, &Bookmark::default()).await?.cells]))
}

/// Loads, reads, scans and merges the cells in `file`. Each must be right or refused, and this says how many were refused.
async fn refusals(site: &Site, file: &[u8]) -> usize {
    let copy = Site { name: site.name.clone(), ..Site::embedded() };
    std::fs::create_dir(copy.path("data")).unwrap();
    std::fs::write(path(&copy), file).unwrap();
    let store = match Database::open(&copy.store.parse().unwrap(), &copy.settings(), Access::Existing).await {
        Err(Error::Damaged(_)) => return 4,
        opened => opened.unwrap().store,
    };
    let load = async { Ok(unpack(&[store.load(TABLE, pack(&newest(RUNS)).into()).await?])) };
    let read = async {
        let mut parts = Vec::new();
        for key in (0..=RUNS).chain([100]) {
            parts.push(store.read(TABLE, Frontier::START, &[key], i64::MIN..=i64::MAX).await?);
        }
        Ok(unpack(&parts))
    };
    let merge = async {
        write(&*store, RUNS + 1).await?;
        scan(&*store).await
    };
    let outcomes: [(Result<Found>, u8); 4] =
        [(load.await, RUNS), (read.await, RUNS), (scan(&*store).await, RUNS), (merge.await, RUNS + 1)];
    let is_refused = |(outcome, epochs): &(Result<Found>, u8)| {
        let is_refused = matches!(outcome, Err(Error::Damaged(_)));
        assert!(is_refused || *outcome == Ok(newest(*epochs)), "{outcome:?}");
        is_refused
    };
    outcomes.into_iter().filter(is_refused).count()
}

fn path(site: &Site) -> std::path::PathBuf {
    site.path("data").join(format!("{}.sqlite", site.name))
}

/// The site, and the bytes of its file.
async fn specimen() -> (Site, Vec<u8>) {
    let site = Site::embedded();
    let store = site.database().await.store;
    for epoch in 1..=RUNS {
        write(&*store, epoch).await.unwrap();
    }
    drop(store);
    let file = std::fs::read(path(&site)).unwrap();
    assert_eq!(refusals(&site, &file).await, 0);
    (site, file)
}

#[tokio::test]
async fn a_block_that_is_missing_or_out_of_place_is_refused() {
    let (site, whole) = specimen().await;
    let changed = |change: &str| {
        std::fs::write(path(&site), &whole).unwrap();
        assert!(Connection::open(path(&site)).unwrap().execute(change, []).unwrap() > 0);
        std::fs::read(path(&site)).unwrap()
    };
    // The first, middle and last block of the fifth run.
    for block in 13..=15 {
        for change in [
            "DELETE FROM blocks",
            "UPDATE blocks SET run = run + 1",
            "UPDATE blocks SET cells = (SELECT cells FROM blocks AS older WHERE older.rowid = blocks.rowid - 3)",
        ] {
            let change = format!("{change} WHERE rowid = {block}");
            assert_eq!(refusals(&site, &changed(&change)).await, 4, "{change}");
        }
    }
    // A later epoch would have the next write skipped.
    assert_eq!(refusals(&site, &changed("UPDATE tables SET epoch = CAST(x'63' || substr(epoch, 2) AS BLOB)")).await, 1);
}

#[tokio::test]
async fn a_flipped_bit_in_an_index_never_gives_other_cells() {
    let ((site, whole), mut random) = (specimen().await, Rng::with_seed(seed()));
    let db = Connection::open(path(&site)).unwrap();
    let mut bytes = Vec::new();
    for name in ["blocks_by_run", "blocks_by_key", "blocks", "runs_by_batch", "runs"] {
        let root: u32 =
            db.query_row("SELECT rootpage FROM sqlite_schema WHERE name = ?", [name], |row| row.get(0)).unwrap();
        let start = (root as usize - 1) * PAGE;
        let number = |at: usize| usize::from(u16::from_be_bytes([whole[start + at], whole[start + at + 1]]));
        // A page's header and its pointers to entries are at its start, and the entries at its end.
        bytes.extend((start..start + 12 + 2 * number(3)).chain(start + number(5)..start + PAGE));
    }
    let mut refused = 0;
    for _ in 0..rounds(60) {
        let mut file = whole.clone();
        file[bytes[random.usize(..bytes.len())]] ^= 1 << random.u8(..8);
        refused += refusals(&site, &file).await;
    }
    assert!(refused > 0);
}
