//! One pass of a case, which has a folder of its own and a deadline, and may fail without ending the job.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use super::plain::Tally;
use crate::program::Program;
use crate::rig::{Measure, Rig, measure_within, quantile, runtime};
use crate::topologies::MODE;

const LIMIT: Duration = Duration::from_secs(90);
const LOOK_EVERY: Duration = Duration::from_millis(2);
/// The end of a long message is kept, since that has the cause.
const WORDS_OF_A_FAILURE: usize = 25;

#[derive(Clone, Copy)]
pub(super) struct Pass {
    pub millis: f64,
    /// Unknown for what runs in this process.
    pub peak_mib: Option<f64>,
    pub baseline_millis: Option<f64>,
    /// How many were made in that time, in a case that goes by requests.
    pub requests: Option<usize>,
}

impl Pass {
    pub(super) fn new(millis: f64, peak_mib: Option<f64>) -> Self {
        Self { millis, peak_mib, baseline_millis: None, requests: None }
    }

    pub(super) fn of(run: Measure, events: u64) -> Self {
        Self::new(1000.0 * events as f64 / run.events_per_s, Some(run.peak_rss_mib).filter(|mib| *mib > 0.0))
    }

    pub(super) fn beside(self, baseline_millis: f64) -> Self {
        Self { baseline_millis: Some(baseline_millis), ..self }
    }

    /// Times `baseline`, which must come to what was `found`.
    pub(super) fn checked(self, found: Tally, baseline: impl FnOnce() -> Tally) -> Self {
        let (millis, expected) = timed(baseline);
        found.check(expected, 0.0);
        self.beside(millis)
    }

    pub(super) fn median(passes: &[Self]) -> Self {
        let median = |figure: fn(&Self) -> Option<f64>| {
            passes.iter().map(figure).collect::<Option<Vec<_>>>().map(|figures| quantile(figures, 0.5))
        };
        Self {
            millis: quantile(passes.iter().map(|pass| pass.millis), 0.5),
            peak_mib: median(|pass| pass.peak_mib),
            baseline_millis: median(|pass| pass.baseline_millis),
            ..passes[0]
        }
    }
}

/// The milliseconds that `work` takes, and its result.
pub(super) fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let began = Instant::now();
    let result = work();
    (began.elapsed().as_secs_f64() * 1000.0, result)
}

pub(super) struct Trial<'r> {
    pub rig: &'r Rig,
    /// The folder of what the cases share.
    pub inputs: &'r str,
    /// The embedded store, which is deleted afterwards with all else in it.
    pub folder: &'r str,
    this_binary: String,
    deadline: Instant,
}

impl Trial<'_> {
    /// A failure is a line that fits in a table.
    pub(super) fn attempt(rig: &Rig, inputs: &Path, case: impl FnOnce(&Trial) -> Pass) -> Result<Pass, String> {
        let folder = tempfile::tempdir_in(rig.folder.path()).unwrap();
        let trial = Trial {
            rig,
            inputs: inputs.to_str().unwrap(),
            folder: folder.path().to_str().unwrap(),
            this_binary: std::env::current_exe().unwrap().to_str().unwrap().into(),
            deadline: Instant::now() + LIMIT,
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| case(&trial)));
        if trial.time_left().is_zero() {
            return Err(format!("took over {LIMIT:?}"));
        }
        outcome.map_err(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            let words: Vec<_> = message.unwrap_or_default().split_whitespace().collect();
            format!("failed: {}", words[words.len().saturating_sub(WORDS_OF_A_FAILURE)..].join(" ").replace('|', "/"))
        })
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    pub(super) fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.folder)
    }

    pub(super) fn measure(&self, command: Command, events: u64) -> (Measure, String) {
        measure_within(&mut [command], events, self.time_left())
    }

    pub(super) fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        runtime().block_on(async { tokio::time::timeout(self.time_left(), work).await }).unwrap()
    }

    /// Asks until there is an answer.
    pub(super) fn wait_for<T>(&self, mut ask: impl AsyncFnMut() -> Option<T>) -> T {
        self.block_on(async {
            loop {
                if let Some(answer) = ask().await {
                    return answer;
                }
                tokio::time::sleep(LOOK_EVERY).await;
            }
        })
    }

    /// A fresh deployment of one of [`topologies`](super::topologies).
    pub(super) fn deploy<'t>(&'t self, topology: &'t str, spout: &'t str) -> Deployed<'t> {
        self.deploy_at(self.folder, topology, spout)
    }

    pub(super) fn deploy_at<'t>(&'t self, store: &'t str, topology: &'t str, spout: &'t str) -> Deployed<'t> {
        Deployed { trial: self, topology, program: Program::new(&self.this_binary, store, spout) }
    }

    pub(super) fn deploy_bundled<'t>(&'t self, binary: &'t str, spout: &'t str) -> Deployed<'t> {
        Deployed { trial: self, topology: "", program: Program::new(binary, self.folder, spout) }
    }
}

pub(super) struct Deployed<'t> {
    trial: &'t Trial<'t>,
    topology: &'t str,
    pub program: Program<'t>,
}

impl Deployed<'_> {
    pub(super) fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program.command(args);
        command.env(MODE, self.topology);
        command
    }

    /// Times a whole process, and returns what it printed.
    pub(super) fn time(&self, args: &[&str]) -> (Pass, String) {
        let (run, printed) = self.trial.measure(self.command(args), 1);
        (Pass::of(run, 1), printed)
    }

    pub(super) fn run(&self, flags: &[&str]) -> Pass {
        self.time(&[&["run", "--until-end"], flags].concat()).0
    }

    pub(super) fn status(&self) -> serde_json::Value {
        serde_json::from_str(&self.time(&["status", "--json"]).1).unwrap()
    }

    pub(super) fn tally(&self, store: &str) -> Tally {
        Tally::of_rows(&self.time(&["dump", store]).1)
    }
}
