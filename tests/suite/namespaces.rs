//! Three processes on three machines, which are network namespaces around a bridge.

use std::fs::File;
use std::process::Command;
use std::time::Duration;

use fastrand::Rng;
use nix::sched::{CloneFlags, setns};
use nix::sys::signal::Signal;
use tokio::net::{TcpListener, TcpStream};

use crate::cluster::SECRET;
use crate::support::kafka::Topic;
use crate::support::process::{Outcome, Running};
use crate::support::*;

const MACHINES: usize = 3;

struct Network(String);

impl Network {
    fn new() -> Self {
        let network = Self(fresh_name());
        let mut script = "netns add $hub; -n $hub link add hub type bridge; -n $hub link set hub up".to_owned();
        for it in 0..MACHINES {
            script += &format!("; netns add ${it}; -n $hub link add port{it} type veth peer name eth0 netns ${it}");
            script +=
                &format!("; -n $hub link set port{it} master hub up; -n ${it} address add 10.0.0.1{it}/24 dev eth0");
            script += &format!("; -n ${it} link set eth0 up; -n ${it} link set lo up");
        }
        script.split(';').for_each(|line| _ = network.ip(line).ok());
        (0..MACHINES).for_each(|machine| [9042, 9092].into_iter().for_each(|port| network.forward(machine, port)));
        network
    }

    /// `$` stands for the start of the namespaces' names.
    fn ip(&self, line: &str) -> Outcome {
        Outcome::of(Command::new("ip").args(line.replace('$', &format!("{}-", self.0)).split_whitespace()))
    }

    /// Has a server on our loopback show on a machine's own.
    fn forward(&self, machine: usize, port: u16) {
        self.inside(
            machine,
            || std::net::TcpListener::bind((host(), port)).unwrap(),
            |listener| {
                listener.set_nonblocking(true).unwrap();
                let listener = TcpListener::from_std(listener).unwrap();
                tokio::spawn(async move {
                    while let Ok((mut near, _)) = listener.accept().await {
                        let mut far = TcpStream::connect((host(), port)).await.unwrap();
                        near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
                        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
                    }
                });
            },
        );
    }

    /// Runs `there` on a thread that has moved to `machine`, and then `here`.
    fn inside<T: Send, U>(&self, machine: usize, there: impl FnOnce() -> T + Send, here: impl FnOnce(T) -> U) -> U {
        let enter = || {
            setns(File::open(format!("/run/netns/{}-{machine}", self.0)).unwrap(), CloneFlags::CLONE_NEWNET).unwrap()
        };
        here(std::thread::scope(|scope| scope.spawn(|| (enter(), there()).1).join().unwrap()))
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        (0..MACHINES)
            .map(|it| it.to_string())
            .chain(["hub".into()])
            .for_each(|name| _ = self.ip(&format!("netns delete ${name}")));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the servers, and root to make namespaces: run scripts/test"]
async fn totals_are_exact_through_kills_a_partition_a_hang_and_a_change_to_two_processes() {
    let (site, topic, network) = (Site::cassandra().await, Topic::new(6).await, Network::new());
    let start = |process: usize, count: usize, args: &[&str]| -> Running {
        let all = Vec::from_iter((0..count).map(|it| format!("10.0.0.1{it}:7000"))).join(",");
        let mut command = site.command("adstats", args);
        command.args(["--spout", &topic.url(), "--workers", "1", "--cluster", &all, "--process", &process.to_string()]);
        network.inside(process, || site.start(command.env("SUMMERHOUSE_CLUSTER_SECRET", SECRET)), |running| running)
    };
    let views = messy_views(&mut Rng::with_seed(seed()), 24_000);
    let (reader, mut rounds, mut sent) =
        (site.deploy_with(&adstats(), |it| it.spouts.default = None), views.chunks(3000), 0);
    let read = async || reader.status().await.ok().and_then(|status| Some(status.spouts.get("events")?.records));
    let mut send = || {
        let round = rounds.next().unwrap();
        topic.send(round);
        sent += round.len() as u64;
        sent
    };
    let await_read = async |sent| eventually("all was read", async || read().await == Some(sent)).await;

    let mut processes: Vec<Running> = (0..MACHINES).map(|process| start(process, MACHINES, &["run"])).collect();
    await_read(send()).await;
    for process in [2, 0, 1] {
        let sent = send();
        processes[process].signal(Signal::SIGKILL);
        processes[process].end().await;
        processes[process] = start(process, MACHINES, &["run"]);
        await_read(sent).await;
    }

    let breaks = || processes[0].log().matches("starting again from the ledger").count();
    let before = breaks();
    network.ip("-n $hub link set port2 down").ok();
    let sent = send();
    eventually("the partition was noticed", async || breaks() > before).await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert!(read().await < Some(sent), "the others did not wait");
    network.ip("-n $hub link set port2 up").ok();
    await_read(sent).await;

    let before = breaks();
    processes[1].signal(Signal::SIGSTOP);
    let sent = send();
    eventually("the hang was noticed", async || breaks() > before).await;
    processes[1].signal(Signal::SIGCONT);
    await_read(sent).await;

    send();
    for process in &mut processes {
        assert!(!process.has_ended() && !process.log().contains("panicked"));
        process.signal(Signal::SIGTERM);
        assert!(process.end().await.success());
    }
    send();
    for args in [&["run", "--until-end"][..], &["offline"]] {
        for mut process in [0, 1].map(|process| start(process, 2, args)) {
            assert!(process.end().await.success());
        }
        assert_eq!(dump(&reader, "views").await, expected(&adstats(), "events", &views, "views"));
    }
    assert_eq!(dead_letters(&reader).await.len(), views.iter().filter(|view| view.starts_with("garbage")).count());
    assert!(reader.status().await.unwrap().stores["views"].frontier.is_some());
}
