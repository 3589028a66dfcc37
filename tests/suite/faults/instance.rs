//! The processes under test. Each is the test binary, started again with a role.

use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use summerhouse::*;
use tokio::signal::unix::{SignalKind, signal};

use super::records::plan;
use crate::support::by;

const ROLE: &str = "SUMMERHOUSE_FAULTS_ROLE";
/// The status of an instance that stopped for a reason that faults may give it.
pub(super) const EXCUSED: i32 = 3;

/// What an offline instance logs for each snapshot.
pub(super) const PUBLISHED: &str = "has published";

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Work {
    /// Runs until SIGTERM.
    Write,
    /// Goes offline again and again, resting for up to so long in between.
    Offline { rest: Duration, rebuilds: bool },
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Role {
    pub work: Work,
    pub deployment: String,
    pub spout: String,
    pub store: String,
    pub ledger: String,
    pub beams: Vec<String>,
    pub workers: usize,
    pub cache_size: usize,
    pub seed: u64,
}

impl Role {
    pub(super) fn command(&self) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command.args(["--exact", super::TEST, "--ignored", "--nocapture"]);
        command.env(ROLE, serde_json::to_string(self).unwrap());
        command
    }

    pub(super) fn settings(&self) -> Settings {
        let mut settings = Settings::new(&self.deployment);
        settings.spouts.bind(&self.spout).unwrap();
        settings.stores.bind(&self.store).unwrap();
        self.beams.iter().for_each(|beam| _ = settings.beams.bind(beam).unwrap());
        settings.ledger = Some(self.ledger.parse().unwrap());
        (settings.workers, settings.cache_size) = (self.workers.try_into().unwrap(), self.cache_size);
        settings.keep_batches = 4;
        settings
    }

    /// If this process has been given a role, plays it and exits.
    pub(super) async fn play() {
        let Ok(role) = std::env::var(ROLE) else { return };
        let role: Self = serde_json::from_str(&role).unwrap();
        // The harness holds standard input open for as long as it lives.
        std::thread::spawn(|| {
            std::io::stdin().lines().for_each(drop);
            std::process::exit(1)
        });
        let ours = tracing_subscriber::filter::Targets::new().with_target("summerhouse", tracing::Level::INFO);
        let log = tracing_subscriber::fmt().with_ansi(false).with_target(false).with_writer(std::io::stderr).finish();
        tracing::subscriber::set_global_default(tracing_subscriber::layer::SubscriberExt::with(log, ours)).unwrap();
        let Err(error) = role.work().await else { std::process::exit(0) };
        eprintln!("error: {error}");
        std::process::exit(if role.excuses(&error) { EXCUSED } else { 1 })
    }

    async fn work(&self) -> Result<()> {
        let deployment = Deployment::new(plan(), self.settings())?;
        let Work::Offline { rest, rebuilds } = self.work else {
            let mut terminate = signal(SignalKind::terminate()).unwrap();
            return deployment.run(async { _ = terminate.recv().await }).await;
        };
        let mut random = fastrand::Rng::with_seed(self.seed);
        loop {
            let method = match random.u8(..8) {
                0 if rebuilds => Method::Rebuild,
                ..5 => Method::Recompute,
                _ => Method::Fold,
            };
            for covered in deployment.offline(&by(method)).await? {
                eprintln!("{method:?} {PUBLISHED} up to {:?}", covered.frontier);
            }
            tokio::time::sleep(rest.mul_f64(random.f64())).await;
        }
    }

    fn excuses(&self, error: &Error) -> bool {
        match error {
            // A server must answer at the start.
            Error::Superseded | Error::Unavailable { .. } => true,
            Error::Refused { place, cause } => place.starts_with(&self.store) && cause.contains("disk"),
            // A rebuild that finds no owner cannot recover the beams for it.
            Error::Mismatch(problem) => {
                matches!(self.work, Work::Offline { .. }) && problem.contains("messages waiting")
            }
            _ => false,
        }
    }
}
