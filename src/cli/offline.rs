//! `offline`.

use std::time::{Duration, Instant};

use super::args::{from_flags, parse_time};
use super::output::{self, counted, say};
use super::progress::with_progress;
use super::run::interrupted;
use crate::deployment::Deployment;
use crate::engine::{Covered, Method, Offline};
use crate::error::Result;
use crate::time::{Time, parse_duration};

#[derive(clap::Args)]
pub(super) struct OfflineArgs {
    /// Only these stores
    #[arg(value_name = "STORE")]
    only: Vec<String>,
    /// Sum the online cells, and read no input
    #[arg(long, conflicts_with = "rebuild")]
    fold: bool,
    /// Recompute everything with today's code
    #[arg(long, conflicts_with = "every")]
    rebuild: bool,
    /// Cover only the batches that end by this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_negative_numbers = true)]
    until: Option<Time>,
    /// Repeat at this interval, until interrupted
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    every: Option<Duration>,
    /// Say what would be done, and with --rebuild how the totals would change
    #[arg(long)]
    dry_run: bool,
    /// A spout's log files, for stores with file history
    #[arg(long, value_name = "[NAME=]PATH")]
    history: Vec<String>,
    /// Accept batches for which the history has no event
    #[arg(long, requires = "history")]
    allow_gaps: bool,
    /// Replace what a Druid beam holds from --from to --to, and cover no store
    #[arg(long, value_name = "NAME", requires_all = ["from", "to"])]
    #[arg(conflicts_with_all = ["only", "fold", "rebuild", "until", "every", "dry_run", "history"])]
    replace_beam: Option<String>,
    /// The start of the first segment to replace
    #[arg(long, value_name = "TIME", value_parser = parse_time, requires = "replace_beam")]
    from: Option<Time>,
    /// The end of the last segment to replace
    #[arg(long, value_name = "TIME", value_parser = parse_time, requires = "replace_beam")]
    to: Option<Time>,
    #[command(flatten)]
    pub effort: super::args::Effort,
}

impl OfflineArgs {
    pub(super) async fn execute(&self, deployment: &Deployment) -> Result<()> {
        // Only process 0 knows what was done.
        while deployment.settings().cluster.as_ref().is_some_and(|cluster| cluster.process > 0) {
            deployment.offline(&Offline::default()).await?;
            if self.every.is_none() {
                return Ok(());
            }
        }
        if let (Some(beam), Some(from), Some(to)) = (&self.replace_beam, self.from, self.to) {
            let replaced = with_progress(deployment.metrics(), deployment.replace_beam(beam, from..to)).await?;
            let (rows, records) = (counted(replaced.rows, "row"), counted(replaced.records, "record"));
            say(format_args!("beam `{beam}`: replaced {from} to {to} with {rows}, from {records}"));
            return output::print([output::to_json(&replaced)]).await;
        }
        let method = match (self.fold, self.rebuild) {
            (true, _) => Method::Fold,
            (_, true) => Method::Rebuild,
            _ => Method::Recompute,
        };
        let Self { until, dry_run, allow_gaps, .. } = *self;
        let request = Offline {
            method,
            stores: self.only.clone(),
            until,
            dry_run,
            history: from_flags("--history", &self.history)?,
            allow_gaps,
        };
        let Some(every) = self.every else { return once(deployment, &request, true).await };
        let repeat = async {
            for round in 0u64.. {
                let next = tokio::time::sleep(every.max(Duration::from_millis(100)));
                once(deployment, &request, round == 0).await?;
                next.await;
            }
            Ok(())
        };
        tokio::select! {
            stopped = interrupted() => stopped,
            failed = repeat => failed,
        }
    }
}

async fn once(deployment: &Deployment, request: &Offline, say_if_idle: bool) -> Result<()> {
    let began = Instant::now();
    let covered = with_progress(deployment.metrics(), deployment.offline(request)).await?;
    if covered.is_empty() && say_if_idle {
        say(format_args!("nothing to do: no complete batch is left to cover"));
    }
    for store in &covered {
        say(format_args!("{}", describe(store, request.dry_run, began.elapsed())));
    }
    output::print(covered.iter().map(output::to_json)).await
}

fn describe(covered: &Covered, dry_run: bool, took: Duration) -> String {
    let Covered { store, until, dropped_batches, records, new_dead_letters, changes, .. } = covered;
    let (cover, drop) = if dry_run { ("would cover", "would drop") } else { ("covered", "dropped") };
    let mut line =
        format!("store `{store}`: {cover} {}", records.map_or("the history".into(), |count| counted(count, "record")));
    line.extend(until.map(|time| format!(" before {time}")));
    line += &format!("; {drop} {dropped_batches} online {}", if *dropped_batches == 1 { "batch" } else { "batches" });
    line.extend((*new_dead_letters > 0).then(|| format!("; {}", counted(*new_dead_letters, "new dead letter"))));
    line.extend(changes.as_ref().map(|changes| format!("; {} would change", counted(changes.keys, "key"))));
    line.extend((!dry_run).then(|| format!("; {:.1} s", took.as_secs_f64())));
    line
}
