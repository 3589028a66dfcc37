//! The bundled programs, as processes.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Site, eventually, fresh_name};

pub(crate) fn program(name: &str) -> Command {
    without_settings(Command::new(programs().join(name)))
}

/// The folder of the bundled programs.
pub(crate) fn programs() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_summerhouse")).parent().unwrap()
}

/// Keeps the suite's own variables from a program.
pub(crate) fn without_settings(mut command: Command) -> Command {
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("SUMMERHOUSE_")) {
        command.env_remove(name);
    }
    command
}

/// Has the servers script start, stop or kill something on `host`.
pub(crate) fn servers(host: &str, secure: bool, args: [&str; 2]) {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/servers/servers"));
    Outcome::of(command.args(args).env("SERVERS_HOST", host).envs(secure.then_some(("SERVERS_SECURE", "1")))).ok();
}

pub(crate) struct Outcome {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Outcome {
    pub(crate) fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }

    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.err);
        self
    }

    /// Checks that the command failed with one line of error, and that it says `part`.
    #[track_caller]
    pub(crate) fn fails(self, part: &str) -> Self {
        assert!(matches!(self.code, Some(1 | 2)), "status {:?}: {}", self.code, self.err);
        assert_eq!(self.err.lines().filter(|line| line.starts_with("error")).count(), 1, "{}", self.err);
        super::assert_says(&self.err, part);
        self
    }

    pub(crate) fn json(&self) -> Vec<serde_json::Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Site {
    /// `program` on this site's store, in its folder.
    pub(crate) fn command(&self, name: &str, args: &[&str]) -> Command {
        let mut command = program(name);
        command.env("SUMMERHOUSE_STORE", &self.store).env("SUMMERHOUSE_DEPLOYMENT", &self.name);
        command.args(args).current_dir(self.folder.path());
        command
    }

    pub(crate) fn call(&self, name: &str, args: &[&str]) -> Outcome {
        Outcome::of(&mut self.command(name, args))
    }

    pub(crate) fn spawn(&self, name: &str, args: &[&str]) -> Running {
        self.start(&mut self.command(name, args))
    }

    pub(crate) fn start(&self, command: &mut Command) -> Running {
        let log = self.path(&fresh_name());
        let child =
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(std::fs::File::create(&log).unwrap()).spawn();
        Running { child: child.unwrap(), log }
    }
}

/// A process that is killed when this is dropped.
pub(crate) struct Running {
    pub child: Child,
    log: PathBuf,
}

impl Running {
    pub(crate) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub(crate) async fn await_log(&self, part: &str) {
        eventually(&format!("the log said `{part}`"), async || self.log().contains(part)).await;
    }

    /// Where it listens, once it does.
    pub(crate) async fn url(&self) -> String {
        let find = || Some(self.log().split_once("listening on ")?.1.split_once(['\n', '"'])?.0.to_owned());
        eventually("the process listened", async || find().is_some()).await;
        find().unwrap()
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub(crate) async fn end(&mut self) -> ExitStatus {
        eventually("the process ended", async || self.has_ended()).await;
        self.child.wait().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!(
                "process {} logged:\n{}",
                self.child.id(),
                std::fs::read_to_string(&self.log).unwrap_or_default()
            );
        }
    }
}

/// A process's `VmRSS` or `VmHWM`.
pub(crate) fn memory_kib(pid: u32, figure: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.split_once(&format!("{figure}:")).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}
