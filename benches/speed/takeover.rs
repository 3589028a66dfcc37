//! How soon a standby carries on after its owner is stopped or killed, at 10,000 events/s.

use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use summerhouse::{Batcher, Deployment, Plan, Settings, Status, text};

use crate::rig::{Background, Rig, fresh_name, generator, output, quantile};

const LOOK_EVERY: Duration = Duration::from_millis(10);
const SETTLE: Duration = Duration::from_secs(2);

pub(crate) fn by_a_standby(rig: &Rig) {
    let name = fresh_name();
    let (topic, store) = (rig.kafka(&name), rig.cassandra());
    output(generator().args(["--to", &topic, "--events", "0"]));
    let _load = Background::start(generator().args(["--to", &topic, "--rate", "10000"]));
    let start = || {
        let (log, places) =
            (rig.folder.path().join(fresh_name()), ["--deployment", &name, "--spout", &topic, "--store", &store]);
        let mut command = Command::new(env!("CARGO_BIN_EXE_adstats"));
        (Background::start(command.arg("run").args(places).stderr(std::fs::File::create(&log).unwrap())), log)
    };

    // Only the ledger's head is of interest, so any plan will do.
    let plan = Plan::new(|t| _ = t.spout("events", text()).count(t.store("unread", Batcher::unit())));
    let mut settings = Settings::new(&name);
    settings.stores.bind(&store).unwrap();
    let reader = Deployment::new(plan.unwrap(), settings).unwrap();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let await_status =
        |holds: &dyn Fn(&Status) -> bool| wait_for(|| runtime.block_on(reader.status()).ok().filter(holds));
    let records = |status: &Status| status.spouts.get("events").map_or(0, |spout| spout.records);

    let mut _owner = start();
    println!("| The owner gets | Goal | Standby owns, median | At most | Has committed input, median | At most |");
    println!("|---|---|---|---|---|---|");
    for (signal, goal) in [(Signal::SIGTERM, 1000), (Signal::SIGKILL, 5000)] {
        let (mut owns, mut commits) = (Vec::new(), Vec::new());
        for _ in 0..rig.rounds {
            await_status(&|status| records(status) > 0);
            let standby = start();
            wait_for(|| std::fs::read_to_string(&standby.1).unwrap().find("standing by"));
            std::thread::sleep(SETTLE);
            let (old, began) = (await_status(&|_| true).owner.unwrap().pid, Instant::now());
            kill(Pid::from_raw(old as i32), signal).unwrap();
            let claimed = await_status(&|status| status.owner.as_ref().is_some_and(|owner| owner.pid != old));
            owns.push(began.elapsed().as_secs_f64() * 1000.0);
            await_status(&|status| records(status) > records(&claimed));
            commits.push(began.elapsed().as_secs_f64() * 1000.0);
            _owner = standby;
        }
        let cells =
            |millis: Vec<f64>| format!("{:.0} ms | {:.0} ms", quantile(millis.clone(), 0.5), quantile(millis, 1.0));
        println!("| {signal} | {goal} ms | {} | {} |", cells(owns), cells(commits));
    }
}

fn wait_for<T>(look: impl Fn() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < Duration::from_secs(60), "the run makes no progress");
        std::thread::sleep(LOOK_EVERY);
    }
}
