// A store in memory. It is also the example of a user's own, so it uses only public names.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use summerhouse::register::{Certainty, Registers, Versioned};
use summerhouse::store::{Bookmark, Cell, Cells, Page, Store, Table, Written, async_trait};
use summerhouse::{BatchId, Frontier, Result};
use tokio::sync::Mutex;

#[derive(Default)]
struct Contents {
    epoch: u64,
    /// By key, window and batch.
    cells: BTreeMap<(Vec<u8>, i64, BatchId), Vec<u8>>,
}

#[derive(Default)]
pub(crate) struct MemoryStore {
    registers: Mutex<BTreeMap<String, Versioned>>,
    tables: Mutex<BTreeMap<i64, Contents>>,
}

impl MemoryStore {
    async fn with<T>(&self, table: Table, work: impl FnOnce(&mut Contents) -> T) -> Result<T> {
        Ok(work(self.tables.lock().await.entry(table.id).or_default()))
    }

    async fn select(&self, table: Table, keep: impl Fn(&Cell<'_>) -> bool) -> Result<Cells> {
        self.with(table, |it| {
            let cells = it.cells.iter().map(|((key, window, batch), value)| Cell {
                key,
                window: *window,
                batch: *batch,
                value,
            });
            cells.filter(keep).collect()
        })
        .await
    }
}

#[async_trait]
impl Registers for MemoryStore {
    async fn get(&self, name: &str, _: Certainty) -> Result<Option<Versioned>> {
        Ok(self.registers.lock().await.get(name).cloned())
    }

    async fn swap(&self, name: &str, expected: u64, value: &[u8]) -> Result<bool> {
        let mut registers = self.registers.lock().await;
        let holds = registers.get(name).map_or(0, |it| it.version) == expected;
        registers.extend(holds.then(|| (name.into(), Versioned { version: expected + 1, value: value.into() })));
        Ok(holds)
    }
}

#[async_trait]
impl Store for MemoryStore {
    fn buckets(&self) -> u16 {
        1
    }

    /// An epoch is written all at once, so one that is not new can be skipped.
    async fn write(&self, table: Table, epoch: u64, cells: Arc<[Cells]>) -> Result<()> {
        let owned = |cell: Cell<'_>| ((cell.key.to_vec(), cell.window, cell.batch), cell.value.to_vec());
        let cells = cells.iter().flat_map(Cells::iter).map(|cell| cell.map(owned)).collect::<Result<Vec<_>>>()?;
        self.with(table, |it| {
            if epoch > it.epoch {
                it.cells.extend(cells);
                it.epoch = epoch;
            }
        })
        .await
    }

    async fn written(&self, table: Table) -> Result<Written> {
        let batches = |it: &Contents| std::collections::BTreeSet::from_iter(it.cells.keys().map(|address| address.2));
        self.with(table, |it| Written { epoch: it.epoch, batches: Vec::from_iter(batches(it)) }).await
    }

    async fn load(&self, table: Table, wanted: Arc<Cells>) -> Result<Cells> {
        let wanted = wanted.iter().collect::<Result<Vec<_>>>()?;
        self.with(table, |it| {
            let value = |cell: &Cell<'_>| it.cells.get(&(cell.key.to_vec(), cell.window, cell.batch));
            wanted.iter().filter_map(|cell| Some(Cell { value: value(cell)?, ..*cell })).collect()
        })
        .await
    }

    async fn read(&self, table: Table, from: Frontier, key: &[u8], _: RangeInclusive<i64>) -> Result<Cells> {
        self.select(table, |cell| cell.key == key && !from.covers(cell.batch)).await
    }

    async fn scan(&self, table: Table, from: Frontier, after: &Bookmark) -> Result<Page> {
        Ok(Page {
            cells: self.select(table, |cell| *cell.key > *after.key && !from.covers(cell.batch)).await?,
            through: None,
        })
    }

    async fn drop_below(&self, table: Table, frontier: Frontier) -> Result<()> {
        self.with(table, |it| it.cells.retain(|address, _| !frontier.covers(address.2))).await
    }

    async fn absorb(&self, base: Table, epoch: u64, overlay: Table) -> Result<()> {
        self.write(base, epoch, Arc::new([self.select(overlay, |_| true).await?])).await
    }

    async fn delete(&self, table: Table) -> Result<()> {
        self.with(table, |it| *it = Contents { epoch: u64::MAX, ..Contents::default() }).await
    }
}
