//! How soon `wordcount` commits a new result after a clean stop, with few and with many keys stored.

#[allow(dead_code, reason = "it has a `main`")]
#[path = "../../topologies/wordcount.rs"]
mod wordcount;

use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, Instant};

use summerhouse::{Client, Plan};
use tokio::runtime::Runtime;

use crate::cassandra::CassandraProcess;
use crate::costs::{self, Usage};
use crate::program::Program;
use crate::rig::{Background, Rig, deploy, fresh_name, runtime};
use crate::rounds::{interleave, spread};

/// Keys that repeat take turns in groups of this many, as the generator's ads do.
const KEYS_AT_A_TIME: u64 = 1000;
const REPEATS: u64 = 100;
const LOOK_EVERY: Duration = Duration::from_millis(2);
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn by_stored_keys(rig: &Rig) {
    // 10 million at the default size. Both inputs have that many lines, so their loads differ only in cells.
    let lines = (rig.events / 2).next_multiple_of(KEYS_AT_A_TIME * REPEATS);
    let (cassandra, runtime, mut loads) = (CassandraProcess::find(rig), runtime(), Vec::new());
    println!("| ms to the first new result: median (least, most) | {} keys | {lines} keys | Ratio |", lines / REPEATS);
    println!("|---|---|---|---|");
    for (name, store) in rig.stores() {
        let inputs = [REPEATS, 1].map(|repeats| Input::write(rig, lines, repeats));
        let [few, many] = inputs.each_ref().map(|input| Stopped::load(input, &store, &cassandra, &runtime));
        loads.push((name, [few.usage, many.usage]));
        let rounds: Vec<[f64; 2]> = interleave(rig, |side| [&few, &many][side].restart_millis(&runtime));
        let [with_few, with_many] = [0, 1].map(|side| spread(&rounds, 0, |round| round[side]));
        println!("| {name} | {with_few} | {with_many} | {} |", spread(&rounds, 2, |[few, many]| many / few));
    }
    costs::report(rig, lines, &loads);
}

fn word(key: u64) -> String {
    format!("word-{key:08}")
}

/// A file with a word on each line.
struct Input {
    path: String,
    keys: u64,
    repeats: u64,
}

impl Input {
    fn write(rig: &Rig, lines: u64, repeats: u64) -> Self {
        let input = Self { path: format!("{}/{}", rig.embedded(), fresh_name()), keys: lines / repeats, repeats };
        input.append((0..lines).map(|line| line / (KEYS_AT_A_TIME * repeats) * KEYS_AT_A_TIME + line % KEYS_AT_A_TIME));
        input
    }

    fn append(&self, keys: impl IntoIterator<Item = u64>) {
        let mut out =
            std::io::BufWriter::new(std::fs::File::options().create(true).append(true).open(&self.path).unwrap());
        keys.into_iter().for_each(|key| writeln!(out, "{}", word(key)).unwrap());
        out.flush().unwrap();
    }
}

/// A deployment that has counted all of its input.
struct Stopped<'i> {
    input: &'i Input,
    program: Program<'i>,
    counts: Client<String, u64>,
    usage: Usage,
}

impl<'i> Stopped<'i> {
    fn load(input: &'i Input, store: &'i str, cassandra: &CassandraProcess, runtime: &Runtime) -> Self {
        let program = Program::new(env!("CARGO_BIN_EXE_wordcount"), store, &input.path);
        let deployment = deploy(Plan::new(wordcount::topology).unwrap(), &program.name, store, |settings| {
            settings.spouts.bind(&input.path).unwrap();
            settings.until_end = true;
        });
        let usage = runtime.block_on(Usage::of_run(&deployment, cassandra));
        let metrics = deployment.metrics();
        assert!(metrics.records.get() == input.keys * input.repeats && metrics.cells.get() >= input.keys);
        let counts = runtime.block_on(Client::connect(store, &program.name, "counts")).unwrap();
        for key in (0..input.keys).step_by(input.keys as usize / 100) {
            assert_eq!(runtime.block_on(counts.get(&word(key))).unwrap(), Some(input.repeats));
        }
        Self { input, program, counts, usage }
    }

    /// The new line has a stored key, so the run must find its total before it can commit.
    fn restart_millis(&self, runtime: &Runtime) -> f64 {
        let key = fastrand::u64(..self.input.keys);
        let count = || runtime.block_on(self.counts.get(&word(key))).unwrap().unwrap();
        let before = count();
        self.input.append([key]);
        let began = Instant::now();
        let run = Background::start(self.program.command(&["run"]).stderr(Stdio::null()));
        while count() == before {
            assert!(began.elapsed() < PATIENCE, "no result came from {:?}", self.program.command(&["run"]));
            std::thread::sleep(LOOK_EVERY);
        }
        let took = began.elapsed();
        run.interrupt();
        assert_eq!(count(), before + 1);
        took.as_secs_f64() * 1000.0
    }
}
