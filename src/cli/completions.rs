//! `completions`, which every program has.

use std::path::PathBuf;

use super::output;
use crate::error::Result;

#[derive(clap::Args)]
#[command(after_help = "Example, for ~/.bashrc:\n  source <(PROGRAM completions bash)")]
pub(super) struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub(super) async fn print(&self, mut command: clap::Command) -> Result<()> {
        // A topology's name need not be its program's.
        let (path, mut script) = (PathBuf::from(std::env::args_os().next().unwrap_or_default()), Vec::new());
        clap_complete::generate(
            self.shell,
            &mut command,
            path.file_name().unwrap_or_default().to_string_lossy(),
            &mut script,
        );
        output::print([String::from_utf8_lossy(&script)]).await
    }
}
