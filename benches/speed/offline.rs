//! Offline runs and merged reads.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use summerhouse::Client;

use crate::program::Program;
use crate::rig::{Rig, fresh_name, output, quantile};

/// `run`, then a rebuild, which is an offline run over exactly the same records.
pub(crate) fn beside_run(rig: &Rig) {
    let topic = rig.kafka(&rig.ads(1000, rig.events));
    println!("| Store | `run`, million events/s | Offline | Ratio |\n|---|---|---|---|");
    for (name, store) in rig.stores() {
        let round = |_| {
            let job = Program::new(env!("CARGO_BIN_EXE_adstats"), &store, &topic);
            let (online, before) = (job.time(&["run", "--until-end"]).0, job.sorted_dump("views"));
            let (offline, report) = job.time(&["offline", "--rebuild"]);
            assert!(report.contains(&format!(r#""records":{}"#, rig.events)) && job.sorted_dump("views") == before);
            [online, offline]
        };
        let rounds: Vec<_> = (0..rig.rounds).map(round).collect();
        let [online, offline] =
            [0, 1].map(|side| rig.events as f64 / 1e6 / quantile(rounds.iter().map(|round| round[side]), 0.5));
        println!("| {name} | {online:.2} | {offline:.2} | {:.2} |", offline / online);
    }
}

fn append_edits(file: &Path, edits: impl Iterator<Item = (u64, u64)>) {
    let mut out = std::io::BufWriter::new(std::fs::File::options().create(true).append(true).open(file).unwrap());
    for (hour, page) in edits {
        let time = hour * 3_600_000;
        writeln!(out, r#"{{"timestamp":{time},"channel":"en","page":"page {page}","added":1,"deleted":0}}"#).unwrap();
    }
    out.flush().unwrap();
}

/// The same new input, spread over the keys of a small snapshot and of one ten times its size.
pub(crate) fn by_snapshot_size(rig: &Rig) {
    const NEW_RECORDS: u64 = 200_000;
    const NEW_KEYS: u64 = 10_000;
    println!(
        "| Store | Keys in the snapshot | Seconds for {NEW_RECORDS} new records on {NEW_KEYS} of them |\n|---|---|---|"
    );
    for ((name, store), keys) in rig.stores().iter().flat_map(|store| [100_000, 1_000_000].map(|keys| (store, keys))) {
        let file = rig.folder.path().join(fresh_name());
        let job = Program::new(env!("CARGO_BIN_EXE_wikipedia"), store, file.to_str().unwrap());
        append_edits(&file, (0..keys).map(|page| (0, page)).chain([(1, 0)]));
        job.time(&["run", "--until-end"]);
        job.time(&["offline"]);
        let round = |hour| {
            append_edits(
                &file,
                (0..NEW_RECORDS).map(|index| (hour, index % NEW_KEYS * (keys / NEW_KEYS))).chain([(hour + 1, 0)]),
            );
            job.time(&["run", "--until-end"]);
            job.time(&["offline"]).0
        };
        let seconds = quantile((1..=rig.rounds as u64).map(round), 0.5);
        let total = output(&mut job.command(&["get", "pages", &format!("page {}", keys / NEW_KEYS)]));
        assert!(total.contains(&format!(r#""value":{}"#, 1 + rig.rounds as u64 * NEW_RECORDS / NEW_KEYS)), "{total}");
        println!("| {name} | {keys} | {seconds:.2} |");
    }
}

/// One `get` at a time, of keys that have a value in every batch. The run folds by itself.
pub(crate) fn merged_get(rig: &Rig) {
    const KEYS: u64 = 100;
    const READS: u64 = 3000;
    const LONGEST: u64 = 10_000;
    let (store, runtime) =
        (rig.cassandra(), tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap());
    let prepare = |batches: u64| {
        let file = rig.folder.path().join(fresh_name());
        let job = Program::new(env!("CARGO_BIN_EXE_wikipedia"), &store, file.to_str().unwrap());
        // Both end at one hour, since where the online batches lie decides how many partitions a read takes.
        for first in (LONGEST - batches..LONGEST).step_by(500) {
            append_edits(
                &file,
                (first..LONGEST.min(first + 500)).flat_map(|hour| (0..KEYS).map(move |page| (hour, page))),
            );
            job.time(&["run", "--until-end"]);
        }
        // So that the shorter history has a snapshot to merge too.
        job.time(&["offline", "--until", &((LONGEST - batches + 1) * 3_600_000).to_string()]);
        (batches, runtime.block_on(Client::<String, u64>::connect(&store, &job.name, "pages")).unwrap(), Vec::new())
    };
    let mut cases = [50, LONGEST].map(prepare);
    for read in 0..2 * READS {
        for (batches, client, times) in &mut cases {
            let began = Instant::now();
            assert_eq!(runtime.block_on(client.get(&format!("page {}", read % KEYS))).unwrap(), Some(*batches));
            times.extend((read >= READS).then(|| began.elapsed()));
        }
    }
    println!("| Batches so far | p50, ms | p75 | p99 |\n|---|---|---|---|");
    for (batches, _, times) in cases {
        let [p50, p75, p99] =
            [0.5, 0.75, 0.99].map(|share| 1000.0 * quantile(times.iter().map(Duration::as_secs_f64), share));
        println!("| {batches} | {p50:.2} | {p75:.2} | {p99:.2} |");
    }
}
