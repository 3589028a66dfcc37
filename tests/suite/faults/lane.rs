//! One deployment at work: its input, two writers, offline runs, a reader and the beams' consumers.

use std::cell::{Cell, RefCell};
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use rdkafka::producer::Producer;
use summerhouse::*;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::checks::{self, Seen};
use super::instance::{EXCUSED, PUBLISHED, Role, Work};
use super::link::{Link, Ports, Trap};
use super::machine::{Clock, Disk};
use super::records::{PARTITIONS, Script, plan};
use super::servers::Servers;
use crate::support::druid::Datasource;
use crate::support::kafka::Topic;
use crate::support::process::Running;
use crate::support::*;

pub(super) const KEYSPACE: &str = "faults";
/// The numbers of a lane's processes, and of their links.
pub(super) const WRITERS: [usize; 2] = [0, 1];
pub(super) const OFFLINE: usize = 2;
/// The reader has a link, but lives in the harness.
pub(super) const READER: usize = 3;
/// Longer than any server takes to start again: Cassandra may have minutes of its log to replay.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub script: Script,
    /// Whether links and clocks can be meddled with, and instances vary their settings.
    pub rough: bool,
    /// Whether the store is embedded, on a disk of its own. The ledger stays on Cassandra.
    pub on_disk: bool,
    pub druid: bool,
}

pub(super) struct Lane<'s> {
    pub name: String,
    pub layout: Layout,
    pub seen: Arc<Mutex<Seen>>,
    processes: RefCell<Vec<Running>>,
    pub links: Vec<Link>,
    /// For the writers, the offline runs and the reader.
    pub traps: [Trap; 3],
    pub clocks: Vec<Clock>,
    /// How many snapshots the offline runs that have ended had published.
    published: Cell<usize>,
    random: RefCell<Rng>,
    servers: &'s Servers,
    input: Arc<Topic>,
    beam: Arc<Topic>,
    feeder: Option<(JoinHandle<u64>, DropGuard)>,
    follower: Option<(JoinHandle<()>, DropGuard)>,
    checkers: RefCell<JoinSet<()>>,
    pub disk: Option<Disk>,
    pub site: Site,
}

impl<'s> Lane<'s> {
    /// Nothing runs yet.
    pub(super) async fn new(name: String, servers: &'s Servers, layout: Layout, random: Rng) -> Self {
        let (site, traps) = (Site::embedded(), <[Trap; 3]>::default());
        let (mut links, mut clocks) = (Vec::new(), Vec::new());
        for (number, trap) in [0, 0, 1, 2].into_iter().enumerate().filter(|_| layout.rough) {
            links.push(Link::new(&servers.nodes, number, &traps[trap]).await);
            clocks.push(Clock::new(site.path(&format!("clock-{number}"))));
        }
        // Only rebuilds read old records.
        let retention = [("retention.ms", "300000"), ("segment.bytes", "67108864")];
        let config = if layout.rough { &[][..] } else { &retention };
        Self {
            name,
            layout,
            seen: Arc::default(),
            processes: RefCell::default(),
            links,
            traps,
            clocks,
            published: Cell::new(0),
            random: random.into(),
            servers,
            input: servers.topic(PARTITIONS as i32, config).await.into(),
            beam: servers.topic(2, config).await.into(),
            feeder: None,
            follower: None,
            checkers: RefCell::default(),
            disk: layout.on_disk.then(Disk::new),
            site,
        }
    }

    /// The role of a process, or else one that goes straight to the servers.
    pub(super) fn role(&self, number: Option<usize>) -> Role {
        let ports = number.and_then(|number| self.links.get(number)).map_or(Ports::DIRECT, |link| link.ports);
        let (brokers, ledger) = (self.servers.at(ports.kafka), self.servers.keyspace_url(KEYSPACE, ports));
        let (rough, name, mut random) = (self.layout.rough, &self.site.name, self.random.borrow_mut());
        let mut beams = vec![format!("kafka=kafka://{brokers}/{}", self.beam.name)];
        if self.layout.druid {
            let direct = self.servers.at(Ports::DIRECT.kafka);
            beams.push(format!("druid=druid://{}:8081/{name}?kafka={brokers}&druid-kafka={direct}", host()));
        }
        let rest = Duration::from_secs(if rough { 1 } else { 20 });
        Role {
            work: if number == Some(OFFLINE) { Work::Offline { rest, rebuilds: rough } } else { Work::Write },
            deployment: name.clone(),
            spout: format!("kafka://{brokers}/{}", self.input.name),
            store: self.disk.as_ref().map_or(ledger.clone(), |disk| disk.path().display().to_string()),
            ledger,
            beams,
            workers: if rough { random.usize(1..=3) } else { 2 },
            cache_size: if rough && random.bool() { 32 << 10 } else { 64 << 20 },
            seed: random.u64(..),
        }
    }

    fn spawn(&self, number: usize) -> Running {
        let mut command = self.role(Some(number)).command();
        self.clocks.get(number).inspect(|clock| clock.lend_to(&mut command));
        self.site.start(&mut command)
    }

    /// Sends each partition the records at `offsets`, all at once.
    pub(super) fn preload(&self, offsets: std::ops::Range<u64>) {
        let script = self.layout.script;
        self.input.send(offsets.flat_map(|offset| (0..PARTITIONS).map(move |it| script.record(it, offset))));
    }

    pub(super) async fn start(&mut self) {
        let (script, input, stop) = (self.layout.script, Arc::clone(&self.input), CancellationToken::new());
        let guard = stop.clone().drop_guard();
        self.feeder = Some((std::thread::spawn(move || feed(script, &input, &stop)), guard));
        let (beam, seen, stop) = (Arc::clone(&self.beam), Arc::clone(&self.seen), CancellationToken::new());
        let guard = stop.clone().drop_guard();
        self.follower = Some((std::thread::spawn(move || checks::follow_beam(script, &beam, &seen, &stop)), guard));

        self.processes.replace(WRITERS.map(|number| self.spawn(number)).into());
        let ledger = Deployment::new(plan(), self.role(None).settings()).unwrap();
        self.checkers.borrow_mut().spawn(checks::watch_ledger(ledger, Arc::clone(&self.seen)));
        self.await_progress().await;
        self.processes.borrow_mut().push(self.spawn(OFFLINE));
        let client = Client::open(&self.role(Some(READER)).settings(), "held").await.unwrap();
        self.checkers.borrow_mut().spawn(checks::read_on(script, client, Arc::clone(&self.seen)));
    }

    /// Passes on a checker's failure, and replaces each process that has ended for a good reason.
    fn tend(&self) {
        let follower_failed = self.follower.as_ref().is_some_and(|(thread, _)| thread.is_finished());
        let failed = follower_failed || self.checkers.borrow_mut().try_join_next().is_some();
        assert!(!failed, "{}: a checker has failed", self.name);
        for (number, process) in self.processes.borrow_mut().iter_mut().enumerate() {
            let Some(status) = process.child.try_wait().unwrap() else { continue };
            let (log, signal) = (process.log(), status.signal().map(|it| it.try_into().unwrap()));
            let excused =
                matches!(status.code(), Some(0 | EXCUSED)) || matches!(signal, Some(Signal::SIGKILL | Signal::SIGTERM));
            assert!(excused && !log.contains("panicked"), "{}: process {number} ended with {status}", self.name);
            self.published.update(|before| before + log.matches(PUBLISHED).count());
            *process = self.spawn(number);
        }
    }

    pub(super) fn signal(&self, number: usize, signal: Signal) {
        self.processes.borrow()[number].signal(signal);
    }

    /// How many snapshots offline runs have published.
    pub(super) fn published(&self) -> usize {
        self.published.get() + self.processes.borrow()[OFFLINE].log().matches(PUBLISHED).count()
    }

    /// Tends the lane until `holds` or for `at_most`, and says whether it held.
    pub(super) async fn wait(&self, at_most: Duration, mut holds: impl AsyncFnMut() -> bool) -> bool {
        let began = Instant::now();
        while !holds().await {
            if began.elapsed() >= at_most {
                return false;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
            self.tend();
        }
        true
    }

    pub(super) async fn rest(&self, time: Duration) {
        self.wait(time, async || false).await;
    }

    pub(super) async fn until(&self, what: &str, holds: impl AsyncFnMut() -> bool) {
        assert!(self.wait(PATIENCE, holds).await, "{}: waited in vain for {what}", self.name);
    }

    pub(super) async fn await_progress(&self) {
        let before = self.seen.lock().committed;
        self.until("a commit", async || self.seen.lock().committed != before).await;
    }

    /// The writer that last owned the deployment, if it is still there.
    pub(super) fn owner(&self) -> Option<usize> {
        let pid = self.seen.lock().owner?;
        WRITERS.into_iter().find(|number| self.processes.borrow()[*number].child.id() == pid)
    }

    /// Ends the input, lets it all through, and checks where it went. Returns a summary.
    pub(super) async fn finish(mut self) -> String {
        self.until("an offline run and a read", async || self.published() > 0 && !self.seen.lock().reads.is_empty())
            .await;
        let (script, (feeder, stop)) = (self.layout.script, self.feeder.take().unwrap());
        drop(stop);
        self.until("the input to be sent", async || feeder.is_finished()).await;
        let sent = feeder.join().unwrap();
        let messages = script.good_keys().map(|key| script.due(key, sent)).sum::<u64>() * PARTITIONS as u64;
        self.until("all input to be applied", async || self.seen.lock().has_applied(sent)).await;
        self.until("the beam to have it all", async || self.seen.lock().messages >= messages).await;
        checks::check_totals(script, sent, self.role(None).settings()).await;
        if self.layout.druid {
            let (datasource, due) = (Datasource(self.site.name.clone()), checks::druid_rows(script, sent));
            self.until("Druid to have each record once", async || datasource.sums("id", &["n"]).await == due).await;
            datasource.terminate().await;
        }
        // A repeated epoch would reach the beam's consumer by now.
        self.rest(Duration::from_millis(500)).await;
        let (published, seen) = (self.published(), self.seen.lock());
        assert_eq!(seen.messages, messages);
        format!("{} records, {} reads, {published} offline runs", sent * PARTITIONS as u64, seen.reads.len())
    }
}

/// Sends records at the script's pace, and returns how many each partition has had.
fn feed(script: Script, topic: &Topic, stop: &CancellationToken) -> u64 {
    let producer = topic.producer(&[
        ("message.timeout.ms", "0"),
        ("reconnect.backoff.max.ms", "1000"),
        ("compression.type", "lz4"),
    ]);
    let (began, mut sent) = (Instant::now(), 0);
    while !stop.is_cancelled() {
        while sent < began.elapsed().as_millis() as u64 * script.per_second / 1000 && !stop.is_cancelled() {
            for partition in 0..PARTITIONS {
                producer.send(topic.record(partition as i32, script.record(partition, sent).as_bytes())).unwrap();
                producer.poll(Duration::ZERO);
            }
            sent += 1;
        }
        producer.poll(Duration::ZERO);
        std::thread::sleep(Duration::from_millis(20));
    }
    producer.flush(PATIENCE).unwrap();
    sent
}
