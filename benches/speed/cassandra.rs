//! What Cassandra's own process uses.

use nix::unistd::Pid;

use crate::rig::{Rig, process_cpu_seconds, process_figure};

/// Its figures are NaN unless `scripts/servers` started it on this machine.
pub(crate) struct CassandraProcess(Option<Pid>);

impl CassandraProcess {
    pub(crate) fn find(rig: &Rig) -> Self {
        let home = format!("/{}/cassandra", rig.host);
        let is_cassandra = |pid: &Pid| {
            let args = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            args.split('\0').any(|arg| arg.starts_with("-Dservers.home=") && arg.ends_with(&home))
        };
        let pids = std::fs::read_dir("/proc").unwrap().filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
        let pid = pids.map(Pid::from_raw).find(is_cassandra);
        if pid.is_none() {
            println!("Cassandra's process was not found on this machine, so its figures are NaN.\n");
        }
        Self(pid)
    }

    pub(crate) fn cpu_seconds(&self) -> f64 {
        self.0.map_or(f64::NAN, process_cpu_seconds)
    }

    pub(crate) fn bytes_to_disk(&self) -> f64 {
        self.0.and_then(|pid| process_figure(pid, "io", "\nwrite_bytes:")).unwrap_or(f64::NAN)
    }
}
