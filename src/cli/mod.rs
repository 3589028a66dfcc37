//! The commands. Results go to standard output as JSON Lines, and all else to standard error.

mod args;
mod completions;
mod generate;
mod new;
mod objects;
mod offline;
mod output;
mod plan;
mod progress;
mod repair;
mod run;
mod serve;
mod status;
mod tools;
mod variables;

pub use tools::tools;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

use self::args::{Args, Command};
use self::completions::Completions;
use crate::deployment::Deployment;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::topology::Topology;

/// Makes a topology a program, with the commands `run`, `offline`, `get`, `dump`, `serve`,
/// `status`, `dead-letters`, `forget`, `delete-store`, `plan` and `completions`. `name` is the
/// default name of its deployment.
///
/// ```no_run
/// use summerhouse::{Batcher, text};
///
/// fn main() -> std::process::ExitCode {
///     summerhouse::main("wordcount", |t| {
///         t.spout("lines", text())
///             .flat_map(str::split_whitespace)
///             .map(|word| (word, 1u64))
///             .sum_by_key(t.store("counts", Batcher::hours(1)));
///     })
/// }
/// ```
#[track_caller]
pub fn main(name: &str, build: impl for<'a> FnOnce(&Topology<'a>)) -> ExitCode {
    obey(name, Plan::new(build))
}

/// Not generic, so that it is compiled once and not with each topology.
fn obey(name: &str, plan: Result<Plan>) -> ExitCode {
    let args: Args = parse(Args::command().name(name.to_owned()).about(format!("The Summerhouse topology `{name}`")));
    output::start_logging(&args.logs);
    finish(async { execute(name, plan?, args).await })
}

/// Parses the arguments, or exits.
fn parse<A: FromArgMatches>(command: clap::Command) -> A {
    command.try_get_matches().and_then(|matches| A::from_arg_matches(&matches)).unwrap_or_else(|error| {
        let complaint = without_secrets(error.to_string());
        if !error.use_stderr() || complaint == error.to_string() {
            error.exit();
        }
        output::say(format_args!("{}", complaint.trim_end()));
        std::process::exit(error.exit_code())
    })
}

/// A URL in the wrong place among the arguments is quoted as a name or a path. This takes out its options and login.
fn without_secrets(message: String) -> String {
    std::env::args_os().fold(message, |mut message, argument| {
        let argument = argument.to_string_lossy();
        if let Some((_, options)) = argument.split_once('?').filter(|(_, options)| options.contains('=')) {
            message = message.replace(&format!("?{options}"), "?…");
        }
        if let Some((login, _)) = argument.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@')) {
            message = message.replace(&format!("://{login}@"), "://…@");
        }
        message
    })
}

/// Runs a command, and turns its outcome into a line and a status.
fn finish(command: impl Future<Output = Result<()>>) -> ExitCode {
    // The I/O threads mostly wait, so a few serve any number of workers.
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(4));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let outcome = runtime.map_err(Error::worker).and_then(|runtime| {
        let outcome = runtime.block_on(command);
        runtime.shutdown_background();
        outcome
    });
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    output::say(format_args!("error: {}", without_secrets(error.to_string())));
    ExitCode::from(if matches!(error, Error::Usage(_)) { 2 } else { 1 })
}

async fn execute(name: &str, plan: Plan, args: Args) -> Result<()> {
    let deployment = || Deployment::new(plan.clone(), args.settings(name, &plan)?);
    match &args.command {
        Command::Run(run) => {
            variables::warn_of_unknown(&Args::command(), &plan);
            run::run(deployment()?.into(), &run.watch).await
        }
        Command::Get { store, key, from, to } => {
            let rows = deployment()?.get(store, key, args::windows(*from, *to)?).await?;
            if rows.is_empty() {
                output::say(format_args!("store `{store}` has no total for {key}"));
            }
            output::print(rows).await
        }
        Command::Dump { store } => output::print_stream(deployment()?.dump(store).await?).await,
        Command::Status { json: true } => output::print([output::to_json(&deployment()?.status().await?)]).await,
        Command::Status { json: false } => output::print(status::describe(&deployment()?.status().await?)).await,
        Command::DeadLetters(letters) => letters.execute(&deployment()?).await,
        Command::Forget { store, keys } => repair::forget(&deployment()?, store, keys).await,
        Command::DeleteStore { store } => repair::delete_store(&plan, args.settings(name, &plan)?, store).await,
        Command::Offline(offline) => offline.execute(&deployment()?).await,
        Command::Serve(serve) => serve.execute(deployment()?).await,
        Command::Completions(completions) => completions.print(Args::command()).await,
        Command::Plan(show) => show.execute(&plan, deployment).await,
    }
}
