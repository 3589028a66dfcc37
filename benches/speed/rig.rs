//! Servers, topics and timed processes.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};

const ALL: [&str; 3] = ["kafka", "cassandra", "druid"];
const OWN_HOST: &str = "127.0.0.13";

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

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().unwrap().get()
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
            events: number("BENCH_EVENTS", 20_000_000),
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

    pub(crate) fn broker(&self) -> String {
        format!("{}:9092", self.host)
    }

    pub(crate) fn kafka(&self, topic: &str) -> String {
        format!("kafka://{}/{topic}", self.broker())
    }

    pub(crate) fn cassandra(&self) -> String {
        format!("cassandra://{}:9042/bench", self.host)
    }

    /// A topic of ad events in 4 partitions, compressed with lz4.
    pub(crate) fn ads(&self, ads: u64, events: u64) -> String {
        let topic = format!("ads-{ads}-{events}");
        let client: BaseConsumer = ClientConfig::new().set("bootstrap.servers", self.broker()).create().unwrap();
        let metadata = client.fetch_metadata(Some(&topic), Duration::from_secs(10)).unwrap();
        if metadata.topics()[0].partitions().is_empty() {
            let to = self.kafka(&topic) + "?linger.ms=100";
            output(generator().args(["--to", &to, "--ads", &ads.to_string(), "--events", &events.to_string()]));
        }
        topic
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.servers("wipe", &ALL);
    }
}

pub(crate) fn generator() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_summerhouse"));
    command.args(["generate", "ads"]);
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

    /// Lets it end by itself.
    pub(crate) fn interrupt(mut self) {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.0.id() as i32), nix::sys::signal::Signal::SIGINT)
            .unwrap();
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

/// Times a whole process, from its start to its exit, and returns what it printed.
pub(crate) fn measure(command: &mut Command, events: u64) -> (Measure, String) {
    let cpu = || {
        let usage = nix::sys::resource::getrusage(nix::sys::resource::UsageWho::RUSAGE_CHILDREN).unwrap();
        nix::sys::time::TimeValLike::num_nanoseconds(&(usage.user_time() + usage.system_time())) as f64
    };
    let (cpu_before, began) = (cpu(), Instant::now());
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // The kernel's own figure for a child includes what its parent held at the fork.
    let status = format!("/proc/{}/status", child.id());
    let peak = std::thread::spawn(move || {
        let peak_kib = || {
            std::thread::sleep(Duration::from_millis(20));
            let status = std::fs::read_to_string(&status).ok()?;
            status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<f64>().ok()
        };
        std::iter::from_fn(peak_kib).last().unwrap_or(0.0)
    });
    let output = child.wait_with_output().unwrap();
    let (seconds, events) = (began.elapsed().as_secs_f64(), events as f64);
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    let (cpu_ns_per_event, peak_rss_mib) = ((cpu() - cpu_before) / events, peak.join().unwrap() / 1024.0);
    (
        Measure { events_per_s: events / seconds, cpu_ns_per_event, peak_rss_mib },
        String::from_utf8(output.stdout).unwrap(),
    )
}

/// The value below which `share` of `values` lie.
pub(crate) fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}
