//! Servers, topics and timed processes.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill};
use nix::sys::time::TimeValLike;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use summerhouse::{Deployment, Plan, Settings};

const ALL: [&str; 3] = ["kafka", "cassandra", "druid"];
const OWN_HOST: &str = "127.0.0.13";
pub(crate) const KEYSPACE: &str = "bench";
const DEFAULT_EVENTS: u64 = 20_000_000;
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Rig {
    pub host: String,
    owns_servers: bool,
    pub folder: tempfile::TempDir,
    pub rounds: usize,
    pub events: u64,
}

pub(crate) fn script(path: &str) -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join(path))
}

/// What a variable lists between commas, if it is set.
pub(crate) fn listed(variable: &str) -> Option<Vec<String>> {
    std::env::var(variable).ok().map(|list| list.split(',').map(Into::into).collect())
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().unwrap().get()
}

pub(crate) fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

/// Different addresses on loopback, which were free a moment ago.
pub(crate) fn free_addresses<const N: usize>() -> [String; N] {
    let listeners = [(); N].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.map(|listener| listener.local_addr().unwrap().to_string())
}

/// A deployment in this process, with default settings but for what `adjust` does.
pub(crate) fn deploy(plan: Plan, name: &str, store: &str, adjust: impl FnOnce(&mut Settings)) -> Deployment {
    let mut settings = Settings::new(name);
    settings.stores.bind(store).unwrap();
    adjust(&mut settings);
    Deployment::new(plan, settings).unwrap()
}

impl Rig {
    pub(crate) fn start() -> Self {
        let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
        let given = std::env::var("BENCH_HOST").ok();
        let rig = Self {
            owns_servers: given.is_none(),
            host: given.unwrap_or(OWN_HOST.into()),
            folder: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
            rounds: number("BENCH_ROUNDS", 5) as usize,
            events: number("BENCH_EVENTS", DEFAULT_EVENTS),
        };
        rig.servers("wipe", &ALL);
        rig.servers("start", &ALL[..2]);
        rig
    }

    /// Does nothing to servers that were given.
    pub(crate) fn servers(&self, verb: &str, names: &[&str]) {
        if self.owns_servers {
            output(script("scripts/servers/servers").arg(verb).args(names).env("SERVERS_HOST", &self.host));
        }
    }

    /// What is `size` at the default `BENCH_EVENTS`, in proportion.
    pub(crate) fn scaled(&self, size: u64) -> u64 {
        size * self.events / DEFAULT_EVENTS
    }

    pub(crate) fn broker(&self) -> String {
        format!("{}:9092", self.host)
    }

    pub(crate) fn kafka(&self, topic: &str) -> String {
        format!("kafka://{}/{topic}", self.broker())
    }

    pub(crate) fn cassandra_node(&self) -> String {
        format!("{}:9042", self.host)
    }

    pub(crate) fn cassandra(&self) -> String {
        format!("cassandra://{}/{KEYSPACE}", self.cassandra_node())
    }

    pub(crate) fn embedded(&self) -> &str {
        self.folder.path().to_str().unwrap()
    }

    /// Each kind of store, after its name.
    pub(crate) fn stores(&self) -> [(&'static str, String); 2] {
        [("embedded", self.embedded().into()), ("Cassandra", self.cassandra())]
    }

    /// How many offsets a topic has in all its partitions, if it exists.
    pub(crate) fn offsets(&self, topic: &str) -> Option<u64> {
        let client: BaseConsumer = ClientConfig::new().set("bootstrap.servers", self.broker()).create().unwrap();
        let metadata = client.fetch_metadata(Some(topic), PATIENCE).unwrap();
        let partitions = metadata.topics()[0].partitions().iter();
        partitions.map(|it| client.fetch_watermarks(topic, it.id(), PATIENCE).unwrap().1 as u64).reduce(|a, b| a + b)
    }

    /// A topic of ad events in 4 partitions, compressed with lz4.
    pub(crate) fn ads(&self, ads: u64, events: u64) -> String {
        self.generated(&format!("ads-{ads}"), generator().args(["--ads", &ads.to_string()]), events)
    }

    /// A topic that `generate` has filled, now or in an earlier run.
    pub(crate) fn generated(&self, name: &str, generate: &mut Command, events: u64) -> String {
        let topic = format!("{name}-{events}");
        if self.offsets(&topic).is_none() {
            output(generate.args(["--to", &(self.kafka(&topic) + "?linger.ms=100"), "--events", &events.to_string()]));
        }
        assert_eq!(self.offsets(&topic), Some(events), "an earlier load was cut off; delete the topic {topic}");
        topic
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.servers("wipe", &ALL);
    }
}

pub(crate) fn generator() -> Command {
    generator_of("ads")
}

pub(crate) fn generator_of(kind: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_summerhouse"));
    command.args(["generate", kind]);
    command
}

pub(crate) fn fresh_name() -> String {
    format!("bench-{}", fastrand::u64(..))
}

pub(crate) fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A process that is killed when this is dropped.
pub(crate) struct Background(Child);

impl Background {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id() as i32)
    }

    /// Unknown once it has ended.
    pub(crate) fn peak_mib(&self) -> Option<f64> {
        peak_mib_so_far(self.pid())
    }

    /// Lets it end by itself.
    pub(crate) fn interrupt(mut self) {
        kill(self.pid(), Signal::SIGINT).unwrap();
        self.0.wait().unwrap();
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[derive(Clone, Copy, serde::Deserialize)]
pub(crate) struct Measure {
    pub events_per_s: f64,
    pub cpu_ns_per_event: f64,
    pub peak_rss_mib: f64,
}

pub(crate) fn cpu_seconds(who: UsageWho) -> f64 {
    let usage = getrusage(who).unwrap();
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
}

pub(crate) fn process_cpu_seconds(pid: Pid) -> f64 {
    Duration::from(clock_getcpuclockid(pid).unwrap().now().unwrap()).as_secs_f64()
}

/// Times a whole process, from its start to its exit, and returns what it printed.
pub(crate) fn measure(command: &mut Command, events: u64) -> (Measure, String) {
    measure_together(std::slice::from_mut(command), events)
}

/// Times processes from the first start to the last exit. Their CPU, memory and output are added up.
pub(crate) fn measure_together(commands: &mut [Command], events: u64) -> (Measure, String) {
    measure_within(commands, events, Duration::MAX)
}

/// The same, but it kills them and panics if they take longer than `limit`.
pub(crate) fn measure_within(commands: &mut [Command], events: u64, limit: Duration) -> (Measure, String) {
    let (cpu_before, began) = (cpu_seconds(UsageWho::RUSAGE_CHILDREN), Instant::now());
    let ((report_exit, exits), mut running, mut peaks) = (std::sync::mpsc::channel(), Vec::new(), Vec::new());
    for command in commands {
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (pid, report_exit, shown) = (Pid::from_raw(child.id() as i32), report_exit.clone(), format!("{command:?}"));
        running.push(pid);
        peaks.push(std::thread::spawn(move || peak_mib(pid)));
        std::thread::spawn(move || report_exit.send((pid, shown, child.wait_with_output().unwrap())).ok());
    }
    drop(report_exit);
    let mut printed = String::new();
    while !running.is_empty() {
        let Ok((pid, shown, output)) = exits.recv_timeout(limit.saturating_sub(began.elapsed())) else {
            give_up(&running, &format!("a process did not end within {limit:?}"));
        };
        running.retain(|other| *other != pid);
        if !output.status.success() {
            // The others might wait for it for ever.
            give_up(&running, &format!("{shown}: {}: {}", output.status, String::from_utf8_lossy(&output.stderr)));
        }
        printed += str::from_utf8(&output.stdout).unwrap();
    }
    let (seconds, events) = (began.elapsed().as_secs_f64(), events as f64);
    let cpu_ns_per_event = (cpu_seconds(UsageWho::RUSAGE_CHILDREN) - cpu_before) * 1e9 / events;
    let peak_rss_mib = peaks.into_iter().map(|peak| peak.join().unwrap()).sum();
    (Measure { events_per_s: events / seconds, cpu_ns_per_event, peak_rss_mib }, printed)
}

fn give_up(running: &[Pid], why: &str) -> ! {
    running.iter().for_each(|pid| _ = kill(*pid, Signal::SIGKILL));
    panic!("{why}");
}

/// Watches a process until it ends. The kernel's own figure for a child includes what its parent held at the fork.
fn peak_mib(pid: Pid) -> f64 {
    let began = Instant::now();
    let look = || {
        // Often at first, since it may be brief.
        std::thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(20)));
        peak_mib_so_far(pid)
    };
    std::iter::from_fn(look).last().unwrap_or(0.0)
}

fn peak_mib_so_far(pid: Pid) -> Option<f64> {
    process_figure(pid, "status", "VmHWM:").map(|kib| kib / 1024.0)
}

/// The number after `label` in one of a process's files in `/proc`.
pub(crate) fn process_figure(pid: Pid, file: &str, label: &str) -> Option<f64> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    text.split_once(label)?.1.split_whitespace().next()?.parse().ok()
}

/// The value below which `share` of `values` lie.
pub(crate) fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}
