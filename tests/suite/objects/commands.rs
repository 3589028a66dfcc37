//! `summerhouse objects`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::*;
use crate::support::process::Outcome;
use crate::support::{assert_says, lines};

on_both_stores!(the_commands_answer_the_home_run_questions);

const HOME_RUNS: &str = include_str!("../../../topologies/homeruns.json");

fn command(site: &Site, args: &str) -> std::process::Command {
    let mut command =
        site.command("summerhouse", &["objects", "--store", &own_store(site), "--keyspace", "keyspace.json"]);
    command.args(args.split(' '));
    command
}

fn feed(site: &Site, args: &str, input: impl AsRef<[u8]>) -> Outcome {
    std::fs::write(site.path("stdin"), input).unwrap();
    Outcome::of(command(site, args).stdin(std::fs::File::open(site.path("stdin")).unwrap()))
}

fn call(site: &Site, args: &str) -> Outcome {
    feed(site, args, "")
}

fn build(site: &Site, keyspace: impl ToString) {
    std::fs::write(site.path("keyspace.json"), keyspace.to_string()).unwrap();
    call(site, "build --force").ok();
}

fn home_run(player: &str, team: &str, on_base: u8, date: &str) -> String {
    let time = day(date);
    json!({"player_name": player, "player_team": team, "players_on_base": on_base, "baseball_stadium": "Fenway", "time": time})
        .to_string()
}

async fn the_commands_answer_the_home_run_questions(site: Site) {
    build(&site, HOME_RUNS);
    let runs = [
        home_run("Ruth", "NY", 3, "1931-05-01"),
        home_run("Aaron", "ATL", 0, "1974-04-08"),
        home_run("Jones", "ATL", 3, "2003-06-01"),
    ];
    let ids = feed(&site, "insert home_run --time-field time", lines(runs)).ok().out;
    let ids: Vec<&str> = ids.lines().collect();
    let players =
        |outcome: Outcome| -> Vec<Value> { outcome.ok().json().iter().map(|it| it["player_name"].clone()).collect() };
    let list = |options: &str| players(call(&site, &format!("list home_run {options}")));
    assert_eq!(list("--where player_team=ATL"), ["Jones", "Aaron"]);
    assert_eq!(list("--where player_team=ATL --where players_on_base=3"), ["Jones"]);
    assert_eq!(list("--from 1930-01-01 --to 2003-06-01 --order asc"), ["Ruth", "Aaron"]);
    assert_eq!(list("--where players_on_base=3 --allow-filtering"), ["Jones", "Ruth"]);
    assert_eq!(call(&site, "count home_run --where baseball_stadium=Fenway --from 1974-04-08").ok().out, "2\n");

    let first = call(&site, "list home_run --limit 2").ok();
    assert_eq!(list(&format!("--limit 2 --cursor {}", first.err.split_whitespace().last().unwrap())), ["Ruth"]);
    assert_eq!(first.json()[0]["id"], ids[2]);

    call(&site, &format!(r#"update home_run {} {{"player_team":"MIL"}}"#, ids[1])).ok();
    feed(&site, &format!("update home_run {}", ids[1]), r#"{"pitcher_name": "Downing"}"#).ok();
    let updated = call(&site, &format!("get home_run {}", ids[1])).ok().json().remove(0);
    assert_eq!([&updated["player_team"], &updated["pitcher_name"]], ["MIL", "Downing"]);
    call(&site, &format!("delete home_run {}", ids[2])).ok();
    call(&site, &format!("get home_run {}", ids[2])).fails("there is no `home_run` with the id");

    let mut changed: Value = serde_json::from_str(HOME_RUNS).unwrap();
    changed["definitions"][0]["indexes"].as_array_mut().unwrap().push(json!({"key": "pitcher_name"}));
    std::fs::write(site.path("keyspace.json"), changed.to_string()).unwrap();
    let step = json!({"step": "add_index", "type": "home_run", "index": "pitcher_name"});
    assert_eq!(call(&site, "migrate --dry-run").ok().json(), std::slice::from_ref(&step));
    call(&site, "list home_run --where pitcher_name=Downing")
        .fails("its indexes are `player_team`, `baseball_stadium`");
    assert_eq!(call(&site, "migrate").ok().json(), [step]);
    assert_eq!(list("--where pitcher_name=Downing"), ["Aaron"]);
    call(&site, "build").ok();
    assert_eq!(call(&site, "verify").ok().json(), [json!({"objects": 2, "missing": 0, "stale": 0, "unsettled": 0})]);
}

#[test]
fn a_bad_line_is_named_and_only_those_before_it_are_stored() {
    let site = Site::embedded();
    build(&site, HOME_RUNS);
    let good = home_run("Ruth", "NY", 3, "1931-05-01");
    let bad = [
        (good.replace(":3", ":\"three\""), "line 3: field `players_on_base` must be a whole number"),
        (good.replace("\"NY\"", "null"), "line 3: field `player_team` is missing"),
        (good.replace("\"time\"", "\"when\""), "line 3: field `time`, which gives the time, is missing"),
        (good.replace("T00:00:00Z", " noon"), "line 3: field `time` must be epoch milliseconds or"),
        (good[..20].to_owned(), "line 3: expected one JSON object"),
    ];
    for (line, problem) in &bad {
        let outcome = feed(&site, "insert home_run --time-field time", lines([&good, "", line, &good])).fails(problem);
        assert_eq!(outcome.out.lines().count(), 1);
    }
    assert_eq!(call(&site, "count home_run").ok().json(), [bad.len()]);
}

#[test]
fn bad_arguments_say_what_to_do() {
    let site = Site::embedded();
    call(&site, "build").fails("keyspace.json");
    std::fs::write(site.path("keyspace.json"), format!("\u{feff}{HOME_RUNS}")).unwrap();
    call(&site, "count home_run").fails("`build` it first");
    call(&site, "build").ok();
    call(&site, "list homerun").fails("the types are `home_run`");
    call(&site, "list home_run --where player_team").fails("the form is FIELD=VALUE");
    call(&site, "list home_run --where player_team=a --where player_team=b").fails("only one value");
    call(&site, "list home_run --where team=a").fails("no field `team`");
    call(&site, "list home_run --cursor AAAA").fails("not a cursor");
    call(&site, "get home_run 17").fails("field `id` must be a UUID of version 1");
}

#[test]
fn long_numbers_odd_ids_and_long_lists_survive_the_command_line() {
    let site = Site::embedded();
    build(&site, definition("t", "id=text big=varint exact=decimal", "big=None"));
    let (big, exact) = ("123456789012345678901234567890", "0.1234567890123456789012");
    let id =
        feed(&site, "insert t", format!("\u{feff}{{\"id\":\"a\\nb\",\"big\":{big},\"exact\":{exact}}}\r\n")).ok().out;
    let stored = [json!({"id": "a\nb", "big": big, "exact": exact})];
    assert_eq!(call(&site, &format!("get t {}", id.trim())).ok().json(), stored);
    assert_eq!(call(&site, &format!("list t --where big={big}")).ok().json(), stored);

    feed(&site, "insert t", lines((0..4500).map(|n| format!(r#"{{"id":"{n}"}}"#)))).ok();
    let listed = call(&site, "list t --limit 4400").ok();
    assert_eq!(listed.out.lines().collect::<std::collections::BTreeSet<_>>().len(), 4400);
    assert_says(listed.err, "--cursor");
}

#[test]
fn verify_can_run_periodically() {
    let site = Site::embedded();
    build(&site, HOME_RUNS);
    let mut verify = command(&site, "verify --every 10ms").stdout(Stdio::piped()).spawn().unwrap();
    let reports = BufReader::new(verify.stdout.take().unwrap()).lines().take(3).count();
    verify.kill().and_then(|()| verify.wait()).unwrap();
    assert_eq!(reports, 3);
}

#[test]
fn objects_may_come_as_an_array_indented_or_from_joined_files() {
    let site = Site::embedded();
    build(&site, format!("\u{feff}{HOME_RUNS}"));
    let run: Value = serde_json::from_str(&home_run("}\"{", "NY", 3, "1931-05-01")).unwrap();
    let insert = |text: String| feed(&site, "insert home_run --time-field time", text);
    for text in [format!("[{run},{run}]"), format!("{run:#}\n{run:#}"), format!("\u{feff}{run}\r\n\u{feff}{run}")] {
        assert_eq!(insert(text).ok().out.lines().count(), 2);
    }
    insert(format!("[\n{run},\n\n{{\"player_name\":\n")).fails("line 4: expected one JSON object");
    insert(format!("{run}\r{run}\r\n\r{{")).fails("line 4: expected one JSON object");
    insert("x".repeat((8 << 20) + 1)).fails("line 1: it is over the limit of 8 MiB");
    // No field takes a list, so one that is within the limit is refused for its type.
    let nested =
        |levels: usize| format!(r#"{{"time":0,"player_name":{}{}}}"#, "[".repeat(levels - 1), "]".repeat(levels - 1));
    insert(nested(127)).fails("field `player_name`");
    [128, 1_000_000].into_iter().for_each(|levels| _ = insert(nested(levels)).fails("recursion limit"));
    let players: Vec<_> = call(&site, "list home_run").ok().json().iter().map(|it| it["player_name"].clone()).collect();
    assert_eq!(players, ["}\"{"; 9]);
}
