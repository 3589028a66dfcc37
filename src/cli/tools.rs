//! The `summerhouse` binary: tools that need no topology.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use super::generate;

/// Summerhouse's tools that need no topology
#[derive(Parser)]
#[command(name = "summerhouse", version)]
enum Tool {
    /// Make a crate with a topology, its test, a settings file, a Dockerfile and a compose file
    #[command(after_help = "Example:\n  summerhouse new visits && cd visits && cargo test")]
    New(super::new::Args),
    /// Write made-up events to a file or a topic
    #[command(subcommand)]
    Generate(Events),
    /// Store objects, and list them by index and time
    Objects(super::objects::Args),
    /// Print a shell's completions
    Completions(super::Completions),
}

#[derive(Subcommand)]
enum Events {
    /// Ad events for `adstats`, a third of them views
    Ads(generate::Ads),
    /// Impressions and clicks in Avro, and the table of their ads' campaigns
    Campaigns(generate::Campaigns),
    /// Lines of text for `wordcount`, whose words follow Zipf's law
    Words(generate::Words),
    /// Bids on auctions in JSON, after the Nexmark benchmark's
    Bids(generate::Bids),
}

/// The `main` of the `summerhouse` binary.
#[doc(hidden)]
pub fn tools() -> ExitCode {
    super::output::start_logging(&Default::default());
    match super::parse(Tool::command()) {
        Tool::Generate(Events::Ads(ads)) => super::finish(ads.generate()),
        Tool::Generate(Events::Campaigns(campaigns)) => super::finish(campaigns.generate()),
        Tool::Generate(Events::Words(words)) => super::finish(words.generate()),
        Tool::Generate(Events::Bids(bids)) => super::finish(bids.generate()),
        Tool::New(new) => super::finish(async { new.execute() }),
        Tool::Completions(completions) => super::finish(completions.print(Tool::command())),
        Tool::Objects(args) => super::finish(args.execute()),
    }
}
