//! Offline runs and the archive.

use std::fs::File;

use super::events::Events;
use super::plain::tally_of_sums;
use super::topologies::RESULT;
use super::trial::{Deployed, Pass, Trial};

/// The archive's own.
const ZSTD_LEVEL: i32 = 1;

/// The last event's batch is still open.
pub(super) fn recompute(trial: &Trial, size: u64) -> Pass {
    after_a_run(trial, Events::few_keys(size), &["offline"], size - 1)
}

/// Its cost goes by cells, so most events have one of their own.
pub(super) fn fold(trial: &Trial, size: u64) -> Pass {
    after_a_run(trial, Events { hours: 10, ..Events::many_keys(size) }, &["offline", "--fold"], size - 1)
}

pub(super) fn rebuild(trial: &Trial, size: u64) -> Pass {
    after_a_run(trial, Events::few_keys(size), &["offline", "--rebuild"], size)
}

fn after_a_run(trial: &Trial, events: Events, args: &[&str], records: u64) -> Pass {
    let file = events.json(trial);
    let job = trial.deploy("sums", &file);
    job.run(&[]);
    cover(&job, args, records).checked(job.tally(RESULT), || tally_of_sums(&file))
}

/// The totals are the same after a command that does nothing, so its report is checked too.
fn cover(job: &Deployed, args: &[&str], records: u64) -> Pass {
    let (pass, report) = job.time(args);
    assert!(report.contains(&format!(r#""records":{records},"#)), "{records} records are due, but it says {report}");
    pass
}

pub(super) fn run_with_archive(trial: &Trial, size: u64) -> Pass {
    let (file, archive) = (Events::few_keys(size).json(trial), trial.path("archive"));
    let job = trial.deploy("sums", &file);
    let pass = job.run(&["--archive", &archive]);
    let files = walkdir::WalkDir::new(&archive).into_iter().map(|file| file.unwrap().metadata().unwrap());
    let bytes: u64 = files.filter(|file| file.is_file()).map(|file| file.len()).sum();
    assert!(bytes > size, "{bytes} bytes cannot hold {size} random events");
    pass.checked(job.tally(RESULT), || {
        compress(trial, &file);
        tally_of_sums(&file)
    })
}

pub(super) fn rebuild_from_archive(trial: &Trial, size: u64) -> Pass {
    let (file, link, archive) = (Events::few_keys(size).json(trial), trial.path("input.jsonl"), trial.path("archive"));
    std::fs::hard_link(&file, &link).unwrap();
    let job = trial.deploy("sums", &link);
    job.run(&["--archive", &archive]);
    // So that only the archive has the records.
    std::fs::remove_file(&link).unwrap();
    let (pass, compressed) =
        (cover(&job, &["offline", "--rebuild", "--archive", &archive], size), compress(trial, &file));
    pass.checked(job.tally(RESULT), || tally_of_sums(&compressed))
}

fn compress(trial: &Trial, file: &str) -> String {
    let path = trial.path("plain.zst");
    let out = File::create(&path).unwrap();
    zstd::stream::copy_encode(File::open(file).unwrap(), &out, ZSTD_LEVEL).unwrap();
    out.sync_all().unwrap();
    path
}
