//! `summerhouse objects`: the object store's commands.

mod input;
mod select;

use std::path::PathBuf;
use std::time::Duration;

use clap::Subcommand;
use serde_json::Value;

use self::select::Selection;
use super::output::{print, say, to_json};
use crate::connectors::Access;
use crate::error::{Error, Result};
use crate::objects::{Id, Keyspace, Objects};
use crate::settings::Settings;
use crate::time::parse_duration;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
    // It is parsed later, since clap would quote a malformed URL, password and all.
    /// A folder, or cassandra://HOST:PORT[/KEYSPACE], whose keyspace overrides the file's name
    #[arg(long, global = true, value_name = "URL", default_value = "summerhouse-data")]
    #[arg(env = "SUMMERHOUSE_STORE", hide_env_values = true)]
    store: String,
    /// The keyspace's definition, in JSON
    #[arg(long, global = true, value_name = "FILE", env = "SUMMERHOUSE_KEYSPACE")]
    keyspace: Option<PathBuf>,
    /// How long a server may take to answer [default: 10s]
    #[arg(long, global = true, value_name = "DURATION", value_parser = parse_duration, env = "SUMMERHOUSE_CONNECT_TIMEOUT")]
    connect_timeout: Option<Duration>,
}

#[derive(Subcommand)]
enum Command {
    /// Create the keyspace, unless it exists
    Build {
        /// Delete all its objects, and start again from this definition
        #[arg(long)]
        force: bool,
    },
    /// Insert the JSON Lines of standard input, and print each one's id
    Insert {
        r#type: String,
        /// The field that gives each object's time [default: the time of inserting]
        #[arg(long, value_name = "FIELD")]
        time_field: Option<String>,
    },
    /// Print an object
    Get(Target),
    /// Print objects by index and time, newest first
    List(Selection),
    /// Print how many objects `list` would
    Count(Selection),
    /// Set some of an object's fields, creating it if need be; a null removes its field
    Update {
        #[command(flatten)]
        target: Target,
        /// A JSON object [default: standard input]
        changes: Option<String>,
    },
    /// Delete an object
    Delete(Target),
    /// Bring the stored definition up to the file's, and print each step
    Migrate {
        /// Only print the steps
        #[arg(long)]
        dry_run: bool,
    },
    /// Find and repair what interrupted writes have left in the indexes
    Verify {
        /// Only count it
        #[arg(long)]
        dry_run: bool,
        /// Go on, with this pause between runs
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        every: Option<Duration>,
    },
}

#[derive(clap::Args)]
struct Target {
    r#type: String,
    /// As `insert` printed it, or as a JSON string
    #[arg(allow_negative_numbers = true)]
    id: String,
}

impl Target {
    fn id(&self) -> Id {
        serde_json::from_str::<String>(&self.id).unwrap_or_else(|_| self.id.clone()).into()
    }

    fn absence(&self) -> String {
        format!("there is no `{}` with the id {}", self.r#type, self.id)
    }
}

impl Args {
    pub(super) async fn execute(self) -> Result<()> {
        let path =
            self.keyspace.ok_or_else(|| Error::Usage("give the keyspace's definition with --keyspace FILE".into()))?;
        let keyspace = Keyspace::read(path)?;
        let (place, mut settings) = (keyspace.place(&self.store)?, Settings::new(keyspace.name()));
        settings.connect_timeout = self.connect_timeout.unwrap_or(settings.connect_timeout);
        let connect = |access| Objects::connect(&place, &settings, &keyspace, access);
        let open = || connect(Access::Existing);
        match self.command {
            Command::Build { force } => {
                match if force { Some(open().await) } else { None } {
                    None | Some(Err(Error::NotFound(_))) => drop(connect(Access::Create).await?),
                    Some(existing) => existing?.rebuild(&keyspace).await?,
                }
                say(format_args!("the keyspace is built at {place}"));
                Ok(())
            }
            Command::Insert { r#type, time_field } => input::insert(&open().await?, &r#type, time_field).await,
            Command::Get(target) => {
                let object: Option<Value> = open().await?.get(&target.r#type, target.id()).await?;
                print([object.ok_or_else(|| Error::NotFound(target.absence()))?]).await
            }
            Command::List(selection) => selection.list(&open().await?).await,
            Command::Count(selection) => print([open().await?.count(&selection.query()?).await?]).await,
            Command::Update { target, changes } => {
                let objects = open().await?;
                let changes =
                    objects.reader(&target.r#type).await?.parse(&changes.map_or_else(input::read_all, Ok)?)?;
                objects.update(&target.r#type, target.id(), &changes).await
            }
            Command::Delete(target) => {
                if !open().await?.delete(&target.r#type, target.id()).await? {
                    say(format_args!("{}", target.absence()));
                }
                Ok(())
            }
            Command::Migrate { dry_run } => {
                let objects = open().await?;
                let steps =
                    if dry_run { objects.plan_migration(&keyspace).await? } else { objects.migrate(&keyspace).await? };
                if steps.is_empty() {
                    say(format_args!("the keyspace already has this definition"));
                }
                print(steps.iter().map(to_json)).await
            }
            Command::Verify { dry_run, every } => verify(&open().await?, dry_run, every).await,
        }
    }
}

async fn verify(objects: &Objects, dry_run: bool, every: Option<Duration>) -> Result<()> {
    loop {
        match if dry_run { objects.inspect().await } else { objects.verify().await } {
            Err(error @ Error::Unavailable { .. }) if every.is_some() => tracing::warn!("{error}"),
            findings => print([to_json(&findings?)]).await?,
        }
        let Some(pause) = every else { return Ok(()) };
        tokio::time::sleep(pause).await;
    }
}
