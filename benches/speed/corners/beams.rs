//! Events, closed windows and totals, into the file beam.

use hashbrown::HashMap;
use serde::Deserialize;
use summerhouse::{Closed, Time};

use super::events::{Events, HOUR};
use super::plain::{self, Lines, Row, Tally};
use super::trial::{Pass, Trial};

/// Returns the beam's files too.
fn run(trial: &Trial, topology: &str, file: &str) -> (Pass, Vec<String>) {
    let folder = trial.path("beam");
    let pass = trial.deploy(topology, file).run(&["--beam", &folder]);
    let files = std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().path().to_str().unwrap().to_owned());
    (pass, files.filter(|file| file.ends_with(".jsonl")).collect())
}

pub(super) fn events(trial: &Trial, size: u64) -> Pass {
    let file = Events::many_keys(size).json(trial);
    let ((pass, written), mut found) = (run(trial, "events", &file), Vec::new());
    written.iter().for_each(|file| plain::each_event(file, |event| found.push(event.amount)));
    pass.checked(Tally::of(found), || {
        let (mut out, mut amounts) = (Lines::create(&trial.path("plain")), Vec::new());
        plain::each_event(&file, |event| {
            out.write(&event);
            amounts.push(event.amount);
        });
        out.sync();
        Tally::of(amounts)
    })
}

pub(super) fn closed(trial: &Trial, size: u64) -> Pass {
    let file = Events::many_windows(size).json(trial);
    let (pass, written) = run(trial, "closed", &file);
    pass.checked(last_announced(&written), || {
        let (mut out, mut closed) = (Lines::create(&trial.path("plain")), Vec::new());
        let (mut open, mut hour) = (HashMap::<String, u64>::new(), 0);
        plain::each_event(&file, |event| {
            if event.time / HOUR > hour {
                let [window, end] = [hour, hour + 1].map(|hour| Time::from_millis(hour * HOUR).unwrap());
                for (key, value) in open.drain() {
                    out.write(&Closed { key, window, end, value, correction: false });
                    closed.push(value);
                }
                hour = event.time / HOUR;
            }
            *open.entry_ref(event.key).or_default() += event.amount;
        });
        out.sync();
        Tally::of(closed)
    })
}

/// The baseline writes each total once, at the end.
pub(super) fn totals(trial: &Trial, size: u64) -> Pass {
    let file = Events::many_keys(size).json(trial);
    let (pass, written) = run(trial, "totals", &file);
    pass.checked(last_announced(&written), || {
        let (mut out, sums) = (Lines::create(&trial.path("plain")), plain::sums(&file));
        sums.iter().for_each(|(key, value)| out.write(&Row { key, value: *value }));
        out.sync();
        Tally::of(sums.into_values())
    })
}

/// Totals only grow, so the greatest of a key and window is its last.
fn last_announced(files: &[String]) -> Tally {
    #[derive(Deserialize)]
    struct Line {
        key: String,
        window: Option<String>,
        value: u64,
    }
    let mut last = HashMap::<_, u64>::new();
    for file in files {
        plain::each_line(file, |line| {
            let Line { key, window, value } = serde_json::from_str(line).unwrap();
            let greatest = last.entry((key, window)).or_default();
            *greatest = value.max(*greatest);
        });
    }
    Tally::of(last.into_values())
}
