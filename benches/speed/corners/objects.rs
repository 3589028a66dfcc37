//! The embedded object store, beside a SQLite table of the same home runs with the same indexes.

use rusqlite::Connection;
use rusqlite::config::DbConfig;
use summerhouse::objects::{NewObject, Objects, Query};

use super::trial::{Pass, Trial, timed};
use crate::home_runs::{HomeRun, KIND, OBJECTS_PER_CALL, home_run, keyspace, load, time_of, timed_runs};

const LISTS: usize = 1000;
const LISTED: usize = 50;

const TABLE: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE runs (time INTEGER PRIMARY KEY, player TEXT, on_base INTEGER, team TEXT, stadium TEXT, pitcher TEXT);
    CREATE INDEX by_team ON runs (team);
    CREATE INDEX by_stadium ON runs (stadium);
    CREATE INDEX by_team_and_base ON runs (team, on_base);
    CREATE INDEX by_player_and_stadium ON runs (player, stadium);";

/// Fills both, in transactions of the same size.
fn fill(trial: &Trial, count: i64) -> (Pass, Objects, Connection) {
    let objects = trial.block_on(Objects::build(trial.folder, &keyspace())).unwrap();
    let all = Vec::from_iter(timed_runs(0..count));
    let new = || all.iter().map(|(time, run)| NewObject::of(KIND, run).at(*time)).collect();
    let (millis, ()) = timed(|| trial.block_on(load(&objects, new())));

    let mut table = Connection::open(trial.path("table")).unwrap();
    table.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true).unwrap();
    table.execute_batch(TABLE).unwrap();
    let (baseline, ()) = timed(|| {
        for runs in all.chunks(OBJECTS_PER_CALL) {
            let load = table.transaction().unwrap();
            for (time, run) in runs {
                let HomeRun { player_name, players_on_base, player_team, baseball_stadium, pitcher_name } = run;
                let row = (time.millis(), player_name, players_on_base, player_team, baseball_stadium, pitcher_name);
                load.prepare_cached("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?)").unwrap().execute(row).unwrap();
            }
            load.commit().unwrap();
        }
    });
    (Pass::new(millis, None).beside(baseline), objects, table)
}

pub(super) fn insert(trial: &Trial, size: u64) -> Pass {
    let (pass, objects, _) = fill(trial, size as i64);
    assert_eq!(trial.block_on(objects.count(&Query::of(KIND))).unwrap() as u64, size);
    pass
}

/// [`LISTS`] times, a team's newest home runs before some time.
pub(super) fn list(trial: &Trial, size: u64) -> Pass {
    let ((_, objects, table), mut random) = (fill(trial, size as i64), fastrand::Rng::with_seed(size));
    let mut question = || (home_run(&mut random).player_team, time_of(random.i64(size as i64 / 2..size as i64)));
    let questions = [(); LISTS].map(|()| question());
    let (millis, found) = timed(|| {
        trial.block_on(async {
            let mut found = Vec::new();
            for (team, until) in &questions {
                let query = Query::of(KIND).with("player_team", team.as_str()).during(..*until).limit(LISTED);
                found.push(objects.list::<HomeRun>(&query).await.unwrap().objects);
            }
            found
        })
    });
    let mut select =
        table.prepare("SELECT * FROM runs WHERE team = ? AND time < ? ORDER BY time DESC LIMIT ?").unwrap();
    let run = |row: &rusqlite::Row| {
        let (_, player_name, players_on_base, player_team, baseball_stadium, pitcher_name): (i64, _, _, _, _, _) =
            row.try_into()?;
        Ok(HomeRun { player_name, players_on_base, player_team, baseball_stadium, pitcher_name })
    };
    let (baseline, expected) = timed(|| {
        Vec::from_iter(questions.iter().map(|(team, until)| {
            Vec::from_iter(select.query_map((team, until.millis(), LISTED as i64), run).unwrap().map(Result::unwrap))
        }))
    });
    assert!(found == expected && !found[0].is_empty(), "the lists differ");
    Pass { requests: Some(LISTS), ..Pass::new(millis, None).beside(baseline) }
}
