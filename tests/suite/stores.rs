//! The conformance suite: what the engine assumes of any store and ledger.

use std::collections::BTreeMap;
use std::sync::Arc;

use summerhouse::ledger::Entry;
use summerhouse::register::{Certainty, Versioned};
use summerhouse::store::{Bookmark, Cell, Cells, Store, Table};
use summerhouse::{BatchId, Frontier};

use crate::support::Site;

/// Values by key, window and batch.
type Model = BTreeMap<(Vec<u8>, i64, i64), Vec<u8>>;

fn pack(model: &Model) -> Cells {
    model
        .iter()
        .map(|((key, window, batch), value)| Cell { key, window: *window, batch: BatchId(*batch), value })
        .collect()
}

fn unpack(cells: &Cells) -> Model {
    let entry = |cell: Cell| ((cell.key.to_vec(), cell.window, cell.batch.0), cell.value.to_vec());
    let model: Model = cells.iter().map(|cell| entry(cell.unwrap())).collect();
    assert_eq!(model.len(), cells.iter().count(), "a cell was returned twice");
    model
}

async fn write(store: &dyn Store, table: Table, epoch: u64, cells: &Model) {
    store.write(table, epoch, Arc::new([pack(cells)])).await.unwrap();
}

async fn scan(store: &dyn Store, table: Table, from: Frontier) -> Model {
    let (mut all, mut next) = (Model::new(), Some(Bookmark::default()));
    while let Some(after) = next {
        let page = store.scan(table, from, &after).await.unwrap();
        for (address, value) in unpack(&page.cells) {
            let place = table.bookmark(&address.0);
            assert!(
                place > after && page.through.as_ref().is_none_or(|through| place <= *through),
                "a key is on the wrong page"
            );
            all.insert(address, value);
        }
        next = page.through;
    }
    all
}

fn only(model: &Model, keep: impl Fn(&(Vec<u8>, i64, i64)) -> bool) -> Model {
    model.iter().filter(|(address, _)| keep(address)).map(|(address, value)| (address.clone(), value.clone())).collect()
}

fn random_cells(random: &mut fastrand::Rng, count: usize) -> Model {
    let cell = |_| {
        let key = format!("key {}", random.u32(..400)).into_bytes();
        (
            (key, random.i64(-3..3), [-40, -1, 0, 1, 1, 1, 77][random.usize(..7)]),
            vec![random.u8(..); random.usize(1..60)],
        )
    };
    (0..count).map(cell).collect()
}

async fn reads_agree_with_a_model(site: Site) {
    let (store, mut random, mut model) = (site.database().await.store, fastrand::Rng::with_seed(4), Model::new());
    let (table, neighbour) = (Table::online(store.buckets()), Table::online(store.buckets()));
    write(&*store, neighbour, 1, &random_cells(&mut random, 100)).await;
    for epoch in 1..=70 {
        let cells = random_cells(&mut random, [1, 20, 2000][epoch as usize % 7 % 3]);
        write(&*store, table, epoch, &cells).await;
        model.extend(cells);

        let wanted = random_cells(&mut random, 150);
        let loaded = store.load(table, Arc::new(pack(&wanted))).await.unwrap();
        assert_eq!(unpack(&loaded), only(&model, |address| wanted.contains_key(address)));
        let (key, from) = (format!("key {}", random.u32(..410)).into_bytes(), random.i64(-50..3));
        let read = store.read(table, Frontier(BatchId(from)), &key, i64::MIN..=i64::MAX).await.unwrap();
        assert_eq!(unpack(&read), only(&model, |address| address.0 == key && address.2 >= from));
    }
    assert_eq!(scan(&*store, table, Frontier::START).await, model);
    assert_eq!(scan(&*store, table, Frontier(BatchId(1))).await, only(&model, |address| address.2 >= 1));
    let written = store.written(table).await.unwrap();
    assert_eq!((written.epoch, written.batches), (70, [-40, -1, 0, 1, 77].map(BatchId).into()));
    assert_eq!(store.written(Table::online(1)).await.unwrap(), Default::default());
}

/// Keys are short and long, start alike or not, and are starts of each other.
async fn reads_agree_however_keys_begin(site: Site) {
    let (store, mut random) = (site.database().await.store, fastrand::Rng::with_seed(7));
    let table = Table::online(store.buckets());
    let mut cells = |count: usize| -> Model {
        let cell = |_| {
            let pieces =
                (0..random.usize(1..6)).map(|_| vec![[0, 7, 255][random.usize(..3)]; [1, 9, 400][random.usize(..3)]]);
            let key = pieces.collect::<Vec<_>>().concat();
            let key = key[..if random.bool() { key.len() } else { random.usize(1..=key.len()) }].to_vec();
            ((key, [i64::MIN, 0, 5][random.usize(..3)], 1), vec![random.u8(..); 1 + 300 * random.usize(..2)])
        };
        (0..count).map(cell).collect()
    };
    let mut model = Model::new();
    for epoch in 1..=14 {
        let (written, wanted) = (cells(400), cells(300));
        write(&*store, table, epoch, &written).await;
        model.extend(written);
        let loaded = store.load(table, Arc::new(pack(&wanted))).await.unwrap();
        assert!(unpack(&loaded) == only(&model, |address| wanted.contains_key(address)));
        for (key, ..) in wanted.keys().step_by(30) {
            let read = store.read(table, Frontier::START, key, i64::MIN..=i64::MAX).await.unwrap();
            assert!(unpack(&read) == only(&model, |address| address.0 == *key));
        }
    }
    assert!(unpack(&store.load(table, Arc::new(pack(&model))).await.unwrap()) == model);
    assert!(scan(&*store, table, Frontier::START).await == model);
}

async fn a_straggler_cannot_undo_a_later_write(site: Site) {
    let (store, table) = (site.database().await.store, Table::online(4));
    let cell = |value| Model::from([((b"k".to_vec(), 0, 0), vec![value])]);
    for (epoch, value) in [(1, 9), (2, 3), (1, 9), (2, 3), (1, 9)] {
        write(&*store, table, epoch, &cell(value)).await;
    }
    assert_eq!(scan(&*store, table, Frontier::START).await, cell(3));
    assert_eq!(store.written(table).await.unwrap().epoch, 2);
}

async fn large_keys_values_and_rows_come_back_whole(site: Site) {
    let (store, table) = (site.database().await.store, Table::online(1));
    let mut model = Model::from([
        ((vec![0; 32 << 10], 0, 0), vec![1; 2 << 20]),
        ((b"'; --".to_vec(), i64::MIN, i64::MAX), vec![0]),
    ]);
    model.extend((0..30_000).map(|window| ((b"wide".to_vec(), window, 0), vec![7; 100])));
    model.extend((0..10_000u32).map(|key| ((key.to_le_bytes().into(), 0, 0), vec![8; 100])));
    write(&*store, table, 1, &model).await;
    assert!(scan(&*store, table, Frontier::START).await == model);
    assert_eq!(store.read(table, Frontier::START, b"wide", i64::MIN..=i64::MAX).await.unwrap().iter().count(), 30_000);
}

async fn dropped_batches_stay_dropped(site: Site) {
    let (store, mut random) = (site.database().await.store, fastrand::Rng::with_seed(5));
    let (table, cells) = (Table::online(store.buckets()), random_cells(&mut random, 500));
    write(&*store, table, 1, &cells).await;
    for frontier in [-1, 1, 78] {
        store.drop_below(table, Frontier(BatchId(frontier))).await.unwrap();
        write(&*store, table, 1, &cells).await;
        assert_eq!(scan(&*store, table, Frontier::START).await, only(&cells, |address| address.2 >= frontier));
        assert!(store.written(table).await.unwrap().batches.iter().all(|batch| batch.0 >= frontier));
    }
}

async fn an_overlay_is_absorbed_once_and_a_deleted_table_stays_empty(site: Site) {
    let (store, mut random) = (site.database().await.store, fastrand::Rng::with_seed(6));
    let (base, mut model, mut overlays) = (Table::online(3).for_totals(), Model::new(), Vec::new());
    for epoch in 1..=15 {
        let (overlay, totals) = (base.for_totals(), only(&random_cells(&mut random, 2000), |address| address.2 == 0));
        write(&*store, overlay, 1, &totals).await;
        store.absorb(base, epoch, overlay).await.unwrap();
        model.extend(totals);
        overlays.push(overlay);
    }
    store.absorb(base, 1, overlays[0]).await.unwrap();
    assert_eq!(scan(&*store, base, Frontier::START).await, model);
    let narrow = store.read(base, Frontier::START, b"key 7", -1..=1).await.unwrap();
    assert_eq!(unpack(&narrow), only(&model, |address| address.0 == b"key 7" && (-1..=1).contains(&address.1)));
    store.delete(base).await.unwrap();
    write(&*store, base, 99, &model).await;
    assert_eq!(scan(&*store, base, Frontier::START).await, Model::new());
}

async fn one_of_many_racing_swaps_wins(site: Site) {
    let ledger = site.database().await.ledger;
    assert_eq!(ledger.get("r", Certainty::Settled).await.unwrap(), None);
    assert!(!ledger.swap("r", 1, b"absent").await.unwrap());
    for version in 0..3 {
        let values: Vec<[u8; 1]> = (0..4).map(|racer| [racer]).collect();
        let outcomes = futures::future::join_all(values.iter().map(|value| ledger.swap("r", version, value))).await;
        let now = ledger.get("r", Certainty::Settled).await.unwrap().unwrap();
        assert_eq!(now.version, version + 1);
        for (outcome, value) in outcomes.into_iter().zip(values) {
            // Under contention a server may leave the outcome open, but it may not get it wrong.
            assert!(outcome.is_err() || outcome == Ok(now == Versioned { version: version + 1, value: value.into() }));
        }
    }
    let neighbour = Site { store: site.store.clone(), ..Site::embedded() };
    assert_eq!(neighbour.database().await.ledger.get("r", Certainty::Acknowledged).await.unwrap(), None);
}

async fn shelves_list_in_order_until_cleared(site: Site) {
    let ledger = site.database().await.ledger;
    let entry = |shelf: &str, key: u8| Entry { shelf: shelf.into(), key: vec![key], value: vec![key; 3] };
    let entries = [entry("a", 200), entry("b", 1), entry("a", 3), entry("a", 100)];
    ledger.put(&entries).await.unwrap();
    ledger.put(&entries).await.unwrap();
    assert_eq!(ledger.list("a", &[], 2).await.unwrap(), [entry("a", 3), entry("a", 100)]);
    assert_eq!(ledger.list("a", &[100], 9).await.unwrap(), [entry("a", 100), entry("a", 200)]);
    ledger.clear("a").await.unwrap();
    assert_eq!(ledger.list("a", &[], 9).await.unwrap(), []);
    assert_eq!(ledger.list("b", &[], 9).await.unwrap(), [entry("b", 1)]);
}

on_both_stores!(
    reads_agree_with_a_model,
    reads_agree_however_keys_begin,
    a_straggler_cannot_undo_a_later_write,
    large_keys_values_and_rows_come_back_whole,
    dropped_batches_stay_dropped,
    an_overlay_is_absorbed_once_and_a_deleted_table_stays_empty,
    one_of_many_racing_swaps_wins,
    shelves_list_in_order_until_cleared,
);
