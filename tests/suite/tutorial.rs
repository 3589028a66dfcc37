//! `docs/tutorial.md` is true: its consoles are run, and its programs are the bundled ones.

use std::process::Command;

use summerhouse::testing::Harness;

use crate::support::druid::{DRUID, Datasource};
use crate::support::process::{Outcome, programs, without_settings};
use crate::support::{assert_says, fresh_name, host};

const PAGE: &str = include_str!("../../docs/tutorial.md");

/// The text under a heading, up to the next.
fn section(heading: &str) -> &'static str {
    PAGE.split("\n## ").find(|section| section.starts_with(heading)).unwrap()
}

fn blocks<'t>(text: &'t str, language: &str) -> impl Iterator<Item = &'t str> {
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.filter(move |block| block.starts_with(language)).map(|block| block.split_once('\n').unwrap().1)
}

/// Splits what follows a prompt into the command and its output.
fn command_and_output(entry: &str) -> (&str, &str) {
    let first_line = entry.lines().next().unwrap();
    let here_document = first_line.ends_with("<<'END'").then(|| entry.find("\nEND").unwrap() + "\nEND".len());
    entry.split_at(here_document.unwrap_or(first_line.len()))
}

/// Runs the consoles under `headings` in one folder. `name` stands for `tutorial`, and `host` for `localhost`.
fn follow(headings: &[&str], name: &str, host: &str) {
    let folder = tempfile::tempdir().unwrap();
    let path = format!("{}:{}", programs().display(), std::env::var("PATH").unwrap());
    for heading in headings {
        let consoles = blocks(section(heading), "console").collect::<String>();
        let consoles = format!("\n{}", consoles.replace("tutorial", name).replace("localhost", host));
        assert_says(&consoles, "\n$ ");
        for (command, shown) in consoles.split("\n$ ").skip(1).map(command_and_output) {
            let mut bash = without_settings(Command::new("timeout"));
            bash.args(["120", "bash", "-o", "pipefail", "-c", &format!("exec 2>&1; {command}")]);
            bash.envs([("PATH", &*path), ("SUMMERHOUSE_LOG_LEVEL", "error"), ("no_proxy", "*")]);
            let Outcome { code, out, .. } = Outcome::of(bash.current_dir(folder.path()));
            let shown = glob::Pattern::new(&glob::Pattern::escape(shown.trim()).replace('…', "*")).unwrap();
            assert!(code == Some(0) && shown.matches(out.trim()), "`{command}` ended with {code:?} and printed\n{out}");
        }
    }
}

#[test]
fn its_programs_are_the_bundled_ones() {
    let files = [
        ("Word count", include_str!("../../topologies/wordcount.rs")),
        ("A crate of your own", include_str!("../../templates/src/main.rs")),
        ("Druid", include_str!("../../topologies/wikipedia.rs")),
    ];
    for (heading, source) in files {
        blocks(section(heading), "rust").next().unwrap().lines().for_each(|line| assert_says(source, line.trim()));
    }
}

#[test]
fn the_new_crate_prints_what_is_shown() -> summerhouse::Result<()> {
    let mut harness = Harness::new(crate::bundled::template::topology)?;
    harness.feed("visits", include_str!("../../templates/visits.jsonl").lines())?;
    let rows: String = harness.dump("pages")?.iter().map(|row| format!("# {row}\n")).collect();
    assert_says(section("A crate of your own"), &format!("dump pages\n{rows}```"));
    Ok(())
}

#[test]
fn without_servers() {
    follow(&["Word count"], "tutorial", "localhost");
}

#[test]
#[ignore = "needs the servers: run scripts/test"]
fn on_kafka_and_cassandra() {
    follow(&["Kafka and Cassandra", "An offline run"], &fresh_name().replace('-', "_"), &host());
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn on_druid() {
    let (_shared, datasource) = (DRUID.read().await, Datasource(fresh_name().replace('-', "_")));
    follow(&["Druid"], &datasource.0, &host());
    datasource.terminate().await;
}
