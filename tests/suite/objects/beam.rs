//! Events as objects, through the `homeruns` topology.

use serde_json::{Value, json};
use summerhouse::objects::{Keyspace, Query};

use super::{empty, own_store};
use crate::support::*;

const RUNS: usize = 1500;

async fn each_event_is_one_object_and_a_replay_undoes_nothing(site: Site) {
    let keyspace: Keyspace = include_str!("../../../topologies/homeruns.json").parse().unwrap();
    let (objects, place, ledger) = (empty(&site, &keyspace).await, own_store(&site), site.path("ledger"));
    let run = |team: &str| json!({"time": "1935-05-25T20:00:00Z", "player_name": "B", "players_on_base": 1, "player_team": team, "baseball_stadium": "F", "pitcher_name": "G"});
    let args = [
        "run",
        "--spout",
        "input",
        "--beam",
        &place,
        "--store",
        ledger.to_str().unwrap(),
        "--epoch",
        "1ms",
        "--until-end",
    ];
    let (team, too_long) = (Query::of("home_run").with("player_team", "Boston"), run(&"x".repeat(2 << 20)));
    site.append("in", lines([run("Boston").to_string(), too_long.to_string()]));
    site.call("homeruns", &args).ok();
    assert_says(
        site.call("homeruns", &["dead-letters", "--store", ledger.to_str().unwrap()]).ok().out,
        "beam `objects`",
    );

    // All events are alike and have one time, so only their positions keep them apart.
    let before = site.path("ledger-before");
    std::fs::create_dir(&before).unwrap();
    for file in std::fs::read_dir(&ledger).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), before.join(file.file_name())).unwrap();
    }
    site.append("in", lines(vec![run("Boston").to_string(); RUNS - 1]));
    let running = site.spawn("homeruns", &args[..args.len() - 1]);
    eventually("objects were stored", async || objects.count(&team).await.unwrap() > 10).await;
    drop(running);
    site.call("homeruns", &args).ok();
    assert_eq!(objects.count(&team).await.unwrap(), RUNS);

    let some = objects.list::<Value>(&team.clone().limit(200)).await.unwrap().objects;
    for (index, object) in some.iter().enumerate() {
        let id = object["id"].as_str().unwrap();
        match index % 2 {
            0 => assert!(objects.delete("home_run", id).await.unwrap()),
            _ => objects.update("home_run", id, &json!({"player_team": "Traded"})).await.unwrap(),
        }
    }
    let mut fewer_indexes: Value = serde_json::from_str(include_str!("../../../topologies/homeruns.json")).unwrap();
    fewer_indexes["definitions"][0]["indexes"].as_array_mut().unwrap().truncate(1);
    objects.migrate(&fewer_indexes.to_string().parse().unwrap()).await.unwrap();
    // The earlier ledger makes the run store those events once more.
    std::fs::remove_dir_all(&ledger).and_then(|()| std::fs::rename(&before, &ledger)).unwrap();
    site.call("homeruns", &args).ok();
    assert_eq!(objects.count(&team).await.unwrap(), RUNS - 200);
    assert_eq!(objects.count(&Query::of("home_run").with("player_team", "Traded")).await.unwrap(), 100);
}

on_both_stores!(each_event_is_one_object_and_a_replay_undoes_nothing);
