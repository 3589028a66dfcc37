//! One big file.

use futures::TryStreamExt;
use hashbrown::HashMap;
use summerhouse::Client;

use super::events::{Events, Layout, append};
use super::plain::{self, Tally};
use super::topologies::RESULT;
use super::trial::{Deployed, Pass, Trial, timed};
use crate::rig::Background;

/// From the start of a first run, which has the whole file before it, until a client reads a total.
pub(super) fn first_result(trial: &Trial, size: u64) -> Pass {
    let file = Events::few_keys(size).json(trial);
    let job = trial.deploy("sums", &file);
    let (millis, run) = timed(|| start_until_result(trial, &job));
    Pass::new(millis, run.peak_mib())
}

fn start_until_result(trial: &Trial, job: &Deployed) -> Background {
    let any_total = async || {
        let sums = Client::<String, u64>::connect(trial.folder, &job.program.name, RESULT).await.ok()?;
        std::pin::pin!(sums.scan()).try_next().await.unwrap()
    };
    let (run, total) = (Background::start(&mut job.command(&["run"])), trial.wait_for(any_total));
    assert!(total.key.starts_with("key-") && total.value > 0, "the first total is {total:?}");
    run
}

/// A run over one more event, after the run before was killed at the end of its input.
pub(super) fn recovery(trial: &Trial, size: u64) -> Pass {
    let file = Events::many_keys(size).copy(trial);
    let job = trial.deploy("sums", &file);
    let run = start_until_result(trial, &job);
    trial.wait_for(async || (job.status()["spouts"]["events"]["records"] == size).then_some(()));
    drop(run);
    let [killed, stopped] = [(); 2].map(|()| {
        append(&file, "new-0", 1);
        job.run(&[])
    });
    job.tally(RESULT).check(plain::tally_of_sums(&file), 0.0);
    killed.beside(stopped.millis)
}

pub(super) fn sum(trial: &Trial, size: u64, layout: Layout, workers: usize) -> Pass {
    let file = Events::few_keys(size).file(trial, layout);
    let (job, store, baseline): (_, _, fn(&str) -> Tally) = match layout {
        Layout::Json | Layout::Gzip => (trial.deploy("sums", &file), RESULT, plain::tally_of_sums),
        Layout::Csv => (trial.deploy("csv", &file), RESULT, plain::tally_of_sums),
        Layout::Text => (trial.deploy_bundled(env!("CARGO_BIN_EXE_wordcount"), &file), "counts", count_words),
    };
    job.run(&["--workers", &workers.to_string()]).checked(job.tally(store), || baseline(&file))
}

fn count_words(file: &str) -> Tally {
    let mut counts = HashMap::<String, u64>::new();
    plain::each_line(file, |line| line.split_whitespace().for_each(|word| *counts.entry_ref(word).or_default() += 1));
    Tally::of(counts.into_values())
}
