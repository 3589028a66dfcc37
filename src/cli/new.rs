//! `summerhouse new`: a crate with a topology that runs at once.

use std::fs;
use std::path::{Path, PathBuf};

use super::output::say;
use crate::error::{Error, Result};

const IGNORED: &str = "/target\n/summerhouse-data\n";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The folder to make. Its last part names the crate and the deployment
    #[arg(value_name = "NAME")]
    folder: PathBuf,
    /// The repository that the crate takes Summerhouse from [default: the sources that this program was built from]
    #[arg(long, value_name = "URL")]
    git: Option<String>,
}

impl Args {
    pub(super) fn execute(&self) -> Result<()> {
        let (name, folder) = (self.name()?, self.folder.display());
        let manifest = include_str!("../../templates/manifest.toml").replace("NAME", name);
        let files = [
            ("Cargo.toml", &*manifest.replace("SOURCE", &self.source()?)),
            ("src/main.rs", include_str!("../../templates/src/main.rs")),
            ("visits.jsonl", include_str!("../../templates/visits.jsonl")),
            ("settings.toml", include_str!("../../templates/settings.toml")),
            ("Dockerfile", &dockerfile(name)),
            (
                "docker-compose.yml",
                concat!(include_str!("../../compose/servers.yml"), include_str!("../../templates/services.yml")),
            ),
            (".gitignore", IGNORED),
            (".dockerignore", IGNORED),
        ];
        if fs::read_dir(&self.folder).is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(Error::Usage(format!("{folder} is not empty; choose another name")));
        }
        fs::create_dir_all(self.folder.join("src"))
            .and_then(|()| files.into_iter().try_for_each(|(file, text)| fs::write(self.folder.join(file), text)))
            .map_err(|cause| Error::refused(&folder, cause))?;
        say(format_args!(
            "made {folder}. In it, try:\n  cargo test\n  cargo run -- run --config settings.toml --until-end\n  \
             cargo run -- dump pages"
        ));
        if self.git.is_none() {
            say(format_args!("its Dockerfile needs a `git` dependency in place of the `path` in Cargo.toml"));
        }
        Ok(())
    }

    fn name(&self) -> Result<&str> {
        let name = self.folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        crate::settings::check_name(name).map_err(Error::Usage)?;
        // Cargo keeps the last four for folders of its own.
        let is_taken = ["summerhouse", "serde", "build", "deps", "examples", "incremental"].contains(&name);
        if is_taken || !name.starts_with(|first: char| first.is_ascii_alphabetic()) {
            return Err(Error::Usage(format!(
                "`{name}` cannot name a crate; choose another that begins with a letter"
            )));
        }
        Ok(name)
    }

    fn source(&self) -> Result<String> {
        let built_from = env!("CARGO_MANIFEST_DIR");
        match &self.git {
            Some(url) => Ok(format!("git = {}", toml::Value::from(url.as_str()))),
            None if Path::new(built_from).is_dir() => Ok(format!("path = {}", toml::Value::from(built_from))),
            None => Err(Error::Usage("the sources that this program was built from are gone; pass --git URL".into())),
        }
    }
}

/// Our own, for one program.
fn dockerfile(name: &str) -> String {
    let adapt = |line: &str| match line.split_once(' ') {
        Some(("ARG", _)) => format!("ARG PROGRAMS=\"{name}\"\n"),
        Some(("CMD", _)) => format!("CMD [\"{name}\", \"run\"]\n"),
        _ => format!("{line}\n"),
    };
    include_str!("../../Dockerfile").lines().map(adapt).collect()
}
