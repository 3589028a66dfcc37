//! Stores each home run as an object, which `summerhouse objects` then lists by team, stadium or player.

use std::process::ExitCode;

use serde::{Deserialize, Serialize};
use summerhouse::objects::Keyspace;
use summerhouse::{Time, Topology, json};

#[derive(Serialize, Deserialize)]
struct HomeRun<'a> {
    /// It goes into the object's id.
    #[serde(skip_serializing)]
    time: Time,
    player_name: &'a str,
    players_on_base: u8,
    player_team: &'a str,
    baseball_stadium: &'a str,
    pitcher_name: &'a str,
}

pub(crate) fn topology(t: &Topology<'_>, keyspace: Keyspace) {
    t.spout("home_runs", json(|run: &HomeRun| run.time)).write(t.beam("objects").objects(keyspace, "home_run"));
}

fn main() -> Result<ExitCode, summerhouse::Error> {
    let keyspace = include_str!("homeruns.json").parse()?;
    Ok(summerhouse::main("homeruns", |t| topology(t, keyspace)))
}
