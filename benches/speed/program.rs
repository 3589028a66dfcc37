//! The bundled programs, each time under a new name.

use std::process::Command;

use crate::rig::{fresh_name, measure, output};

/// A fresh deployment of a bundled topology.
pub(crate) struct Program<'p> {
    path: &'p str,
    pub name: String,
    store: &'p str,
    spout: &'p str,
}

impl<'p> Program<'p> {
    pub(crate) fn new(path: &'p str, store: &'p str, spout: &'p str) -> Self {
        Self { path, name: fresh_name(), store, spout }
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(self.path);
        command.args(args).args(["--deployment", &self.name, "--store", self.store, "--spout", self.spout]);
        command
    }

    /// The seconds that a command takes, and what it prints.
    pub(crate) fn time(&self, args: &[&str]) -> (f64, String) {
        let (run, printed) = measure(&mut self.command(args), 1);
        (1.0 / run.events_per_s, printed)
    }

    pub(crate) fn sorted_dump(&self, store: &str) -> Vec<String> {
        let mut rows: Vec<String> = output(&mut self.command(&["dump", store])).lines().map(Into::into).collect();
        rows.sort();
        rows
    }
}
