//! Made-up objects for the keyspace of the `homeruns` program.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use summerhouse::Time;
use summerhouse::objects::{Keyspace, NewObject, Objects};

pub(crate) const KIND: &str = "home_run";
/// A million lie evenly in the four years from 2020.
const FIRST_MILLI: i64 = 1_577_836_800_000;
pub(crate) const MILLIS_APART: i64 = 126_230;
pub(crate) const OBJECTS_PER_CALL: usize = 20_000;

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct HomeRun {
    pub player_name: String,
    pub players_on_base: u8,
    pub player_team: String,
    pub baseball_stadium: String,
    pub pitcher_name: String,
}

pub(crate) fn keyspace() -> Keyspace {
    include_str!("../../topologies/homeruns.json").parse().unwrap()
}

/// One of 750 players in 30 teams, in any of 30 stadiums.
pub(crate) fn home_run(random: &mut fastrand::Rng) -> HomeRun {
    let player = random.u32(..750);
    HomeRun {
        player_name: format!("Player {player}"),
        players_on_base: random.u8(..4),
        player_team: format!("Team {}", player % 30),
        baseball_stadium: format!("Stadium {}", random.u32(..30)),
        pitcher_name: format!("Pitcher {}", random.u32(..400)),
    }
}

pub(crate) fn time_of(number: i64) -> Time {
    Time::from_millis(FIRST_MILLI + number * MILLIS_APART).unwrap()
}

/// The same numbers always give the same home runs.
pub(crate) fn timed_runs(numbers: Range<i64>) -> impl Iterator<Item = (Time, HomeRun)> {
    let mut random = fastrand::Rng::with_seed(numbers.start as u64);
    numbers.map(move |number| (time_of(number), home_run(&mut random)))
}

pub(crate) fn history(numbers: Range<i64>) -> Vec<NewObject> {
    timed_runs(numbers).map(|(time, run)| NewObject::of(KIND, &run).at(time)).collect()
}

pub(crate) async fn load(objects: &Objects, all: Vec<NewObject>) {
    let mut all = all.into_iter();
    while all.len() > 0 {
        objects.insert_all(all.by_ref().take(OBJECTS_PER_CALL)).await.unwrap();
    }
}
