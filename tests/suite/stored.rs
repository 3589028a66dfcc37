//! Stored data: what every format version has written must open, and what is newer or damaged must be refused.
//!
//! `SUMMERHOUSE_TEST_WRITE_FIXTURE=1 cargo test stored::what` writes the fixture of this build's format.

use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use futures::TryStreamExt;
use rusqlite::Connection;
use summerhouse::algebra::*;
use summerhouse::*;

use crate::support::damage::{is_capped, mutated};
use crate::support::process::Outcome;
use crate::support::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const NEWEST: &str = "format-1";
const KEYSPACE: &str = r#"{"name":"notes","fields":[{"name":"id","type":"int"},{"name":"text","type":"varchar"}],
    "indexes":[{"key":"text"}]}"#;
const NOTE: &str = r#"{"id":7,"text":"é"}"#;

/// The fixtures were written by this topology from these events, so neither may change.
fn plan() -> Plan {
    Plan::new(|t| {
        let events = t.spout("events", json(|(time, _): &(i64, u32)| *time)).map(|(_, number)| number);
        let counts = events.clone().map(|number| ((format!("é{}", number % 3), -i64::from(number % 2)), 1u64));
        counts.window(Tumbling::minutes(5)).sum_by_key(t.store("counts", Batcher::minutes(1)));
        events.clone().filter(|number| number % 100 == 0).write(t.beam("hundreds"));
        let sketches = events.map(|number| {
            let (few, large) = (number % 5, (Distinct::of(number), Theta::<8>::sized(number), Bloom::of(number)));
            let small = (Frequent::of(few.to_string()), CountMin::of(few), Quantiles::of(few.into()));
            ("all", (large, Max(number), (number < 50).then_some(small)))
        });
        sketches.sum_by_key(t.store("sketches", Batcher::minutes(1)));
    })
    .unwrap()
}

fn events(numbers: std::ops::Range<u32>) -> Vec<String> {
    numbers.map(|number| if number == 9 { "bad".into() } else { format!("[{},{number}]", number * 1000) }).collect()
}

fn empty_site() -> Site {
    Site { name: "fixture".into(), ..Site::embedded() }
}

fn deploy(site: &Site) -> Deployment {
    site.deploy_with(&plan(), |settings| {
        settings.archive = Some(Place::Path(site.path("archive")));
        settings.beams.default = Some(Place::Path(site.path("beam")));
    })
}

fn objects(site: &Site, args: &[&str]) -> Outcome {
    fs::write(site.path("keyspace.json"), KEYSPACE).unwrap();
    site.call("summerhouse", &[&["objects", "--keyspace", "keyspace.json"], args].concat())
}

fn database(site: &Site) -> Connection {
    Connection::open(site.path("data/fixture.sqlite")).unwrap()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().map(Result::unwrap);
    entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
}

fn copy(from: &Path, to: &Path) {
    for file in ["data", "archive", "beam"].iter().flat_map(|folder| files_in(&from.join(folder))) {
        if !["-wal", "-shm", "lock"].iter().any(|end| file.to_str().unwrap().ends_with(end)) {
            let copy = to.join(file.strip_prefix(from).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).and_then(|()| fs::copy(file, copy)).unwrap();
        }
    }
}

fn site_from(folder: &Path) -> Site {
    let site = empty_site();
    copy(folder, site.folder.path());
    site.append("events", lines(events(0..700)));
    site
}

fn newest() -> Site {
    site_from(&Path::new(FIXTURES).join(NEWEST))
}

/// It has a snapshot, online cells, a dead letter, an archive, a beam's receipt and an object.
async fn write_specimen() -> Site {
    let site = empty_site();
    let deployment = deploy(&site);
    site.append("events", lines(events(0..650)));
    finish(&deployment).await.unwrap();
    deployment.offline(&by(Method::Recompute)).await.unwrap();
    site.append("events", lines(events(650..700)));
    finish(&deployment).await.unwrap();
    objects(&site, &["build"]).ok();
    objects(&site, &["update", "notes", "7", NOTE]).ok();
    for file in files_in(&site.path("data")).iter().filter(|file| file.extension().is_some_and(|it| it == "sqlite")) {
        Connection::open(file).unwrap().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    }
    site
}

/// All totals and dead letters.
async fn read(site: &Site) -> Result<(Vec<Row>, Vec<Vec<u8>>)> {
    let deployment = deploy(site);
    let rows = [try_dump(&deployment, "counts").await?, try_dump(&deployment, "sketches").await?].concat();
    Ok((rows, deployment.dead_letters().await?.map_ok(|letter| letter.payload).try_collect().await?))
}

#[tokio::test]
async fn what_each_format_has_written_is_read_continued_and_rebuilt() {
    let (fresh, fixture) = (write_specimen().await, Path::new(FIXTURES).join(NEWEST));
    let format: i64 = database(&fresh).pragma_query_value(None, "user_version", |row| row.get(0)).unwrap();
    assert_eq!(format!("format-{format}"), NEWEST, "a new format needs a fixture of its own");
    if std::env::var_os("SUMMERHOUSE_TEST_WRITE_FIXTURE").is_some() {
        let _ = fs::remove_dir_all(&fixture);
        copy(fresh.folder.path(), &fixture);
    }
    // While the file that was read is in its place, a copy of it would be new input.
    drop(fresh);
    let [before, after] = [700, 801].map(|end| {
        let totals = ["counts", "sketches"].map(|store| expected(&plan(), "events", events(0..end), store));
        Ok((totals.concat(), vec![b"bad".to_vec()]))
    });
    for format in 1..=format {
        let site = site_from(&Path::new(FIXTURES).join(format!("format-{format}")));
        assert_eq!(read(&site).await, before);
        assert_eq!(objects(&site, &["list", "notes", "--where", "text=é"]).ok().out.trim(), NOTE);

        site.append("events", lines(events(700..801)));
        finish(&deploy(&site)).await.unwrap();
        assert_eq!(read(&site).await, after);
        let beamed =
            files_in(&site.path("beam")).into_iter().filter(|file| file.extension().is_some_and(|it| it == "jsonl"));
        let beamed: String = beamed.map(|file| fs::read_to_string(file).unwrap()).collect();
        assert_eq!(beamed, lines((0..=8).map(|hundreds| (hundreds * 100).to_string())));

        fs::remove_file(site.input("events")).unwrap();
        assert_eq!(deploy(&site).offline(&by(Method::Rebuild)).await.unwrap()[0].records, Some(801));
        assert_eq!(read(&site).await, after);
    }
}

#[tokio::test]
async fn a_newer_format_is_refused_and_named() {
    let newer = |file: PathBuf| fs::write(&file, [&[99], &fs::read(&file).unwrap()[1..]].concat()).unwrap();
    let marker = |site: &Site| files_in(&site.path("archive")).pop().unwrap();
    type Change<'c> = &'c dyn Fn(&Site);
    let changes: [(Change, &str); 4] = [
        (&|site| database(site).pragma_update(None, "user_version", 99).unwrap(), "fixture.sqlite"),
        (&|site| _ = database(site).execute("UPDATE registers SET value = x'63' WHERE name = 'head'", []), "`head`"),
        (&|site| newer(marker(site)), "summerhouse-archive"),
        (&|site| newer(site.path("beam/.fixture.hundreds.receipt")), "receipt"),
    ];
    for (change, place) in changes {
        let site = newest();
        change(&site);
        let refusal = finish(&deploy(&site)).await.unwrap_err();
        [place, "it has format 99", "use a newer build"].iter().for_each(|part| assert_says(&refusal, part));
    }
}

/// Puts what `change` makes of each blob in its place, a few times, and shows `check` what is then read.
async fn damage_blobs(
    site: &Site,
    mut change: impl FnMut(&str, &[u8]) -> Vec<u8>,
    mut check: impl FnMut(&str, Result<(Vec<Row>, Vec<Vec<u8>>)>),
) {
    let db = database(site);
    db.pragma_update(None, "synchronous", "OFF").unwrap();
    let letters = "entries WHERE shelf LIKE 'dead-letters/%'";
    for (table, column, rows) in [
        ("registers", "value", "registers"),
        ("entries", "value", letters),
        ("blocks", "cells", "blocks"),
        ("runs", "summary", "runs"),
    ] {
        let mut select = db.prepare(&format!("SELECT rowid, {column} FROM {rows}")).unwrap();
        let blobs: Vec<(i64, Vec<u8>)> =
            select.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect();
        assert!(!blobs.is_empty());
        let set = |id, blob: &[u8]| db.execute(&format!("UPDATE {table} SET {column} = ? WHERE rowid = ?"), (blob, id));
        for (id, blob) in blobs {
            for _ in 0..rounds(8) {
                set(id, &change(table, &blob)).unwrap();
                check(table, read(site).await);
            }
            set(id, &blob).unwrap();
        }
    }
}

#[tokio::test]
async fn damage_is_refused_and_never_read_as_other_totals() {
    let (site, mut random) = (newest(), Rng::with_seed(seed()));
    let whole = read(&site).await.unwrap();
    let refused = |table: &str, outcome| assert!(matches!(outcome, Err(Error::Damaged(_))), "{table}: {outcome:?}");
    damage_blobs(&site, |_, blob| mutated(blob, &mut random), refused).await;

    fs::remove_file(site.input("events")).unwrap();
    let object = files_in(&site.path("archive")).remove(0);
    let bytes = fs::read(&object).unwrap();
    for _ in 0..rounds(4) {
        fs::write(&object, mutated(&bytes, &mut random)).unwrap();
        assert_fails(deploy(&site).offline(&by(Method::Rebuild)).await, object.file_name().unwrap().to_str().unwrap());
    }
    assert_eq!(read(&site).await.unwrap(), whole);

    let notes = Connection::open(site.path("data/notes.objects.sqlite")).unwrap();
    notes
        .execute(
            "UPDATE objects SET value = CAST(replace(value, 'é', 'è') AS BLOB) WHERE instr(value, CAST('é' AS BLOB))",
            [],
        )
        .unwrap();
    objects(&site, &["get", "notes", "7"]).fails("notes.objects.sqlite: a checksum does not match");

    let page: u32 = database(&site)
        .query_row("SELECT rootpage FROM sqlite_schema WHERE name = 'runs_by_batch'", [], |row| row.get(0))
        .unwrap();
    type Change<'c> = &'c dyn Fn(&mut Vec<u8>);
    let changes: [Change; 3] = [&|bytes| bytes.truncate(bytes.len() / 2), &|bytes| _ = bytes.remove(0), &|bytes| {
        // The id of the table, in the index's first entry.
        let page = &mut bytes[(page as usize - 1) * 8192..];
        page[usize::from(u16::from_be_bytes([page[8], page[9]])) + 7] ^= 1;
    }];
    for change in changes {
        let site = newest();
        let file = site.path("data/fixture.sqlite");
        let mut bytes = fs::read(&file).unwrap();
        change(&mut bytes);
        fs::write(&file, bytes).unwrap();
        assert_fails(finish(&deploy(&site)).await, "restore it from a backup");
    }
}

#[tokio::test]
async fn damage_that_a_checksum_misses_is_an_error_at_worst() {
    if !is_capped("stored::damage_that_a_checksum_misses_is_an_error_at_worst", 300) {
        return;
    }
    let (site, mut random, mut outcomes) = (newest(), Rng::with_seed(seed()), [0, 0]);
    let checked = |bytes: Vec<u8>| [&bytes[..], &(xxhash_rust::xxh3::xxh3_64(&bytes) as u32).to_le_bytes()].concat();
    let change = |table: &str, blob: &[u8]| match (table, &blob[..blob.len() - 4]) {
        ("blocks" | "runs", plain) => checked(mutated(plain, &mut random)),
        (_, record) => {
            let plain = lz4_flex::block::decompress_size_prepended(&record[1..]).unwrap();
            let packed = match random.u8(..4) {
                0 => mutated(&record[1..], &mut random),
                _ => lz4_flex::block::compress_prepend_size(&mutated(&plain, &mut random)),
            };
            [&record[..1], &checked(packed)].concat()
        }
    };
    damage_blobs(&site, change, |_, outcome| {
        let cause = outcome.as_ref().err().map(Error::to_string).unwrap_or_default();
        assert!(!cause.contains("checksum") && !cause.contains("panicked"), "{cause}");
        outcomes[usize::from(outcome.is_ok())] += 1;
    })
    .await;
    assert!(outcomes.iter().all(|count| *count > 0), "{outcomes:?}");
}
