//! `plan`: the graph, or how it differs from what is deployed.

use super::output;
use crate::deployment::Deployment;
use crate::error::{Error, Result};
use crate::plan::Plan;

#[derive(clap::Args)]
pub(super) struct PlanArgs {
    /// Print the graph as a Mermaid flowchart
    #[arg(long)]
    mermaid: bool,
    /// Compare this code with what is deployed, and fail if a run would be refused. It changes nothing
    #[arg(long, conflicts_with = "mermaid")]
    check: bool,
}

impl PlanArgs {
    pub(super) async fn execute(&self, plan: &Plan, deployment: impl FnOnce() -> Result<Deployment>) -> Result<()> {
        if !self.check {
            return output::print(if self.mermaid { plan.mermaid() } else { plan.to_string() }.lines()).await;
        }
        let check = deployment()?.check().await?;
        output::print(&check.findings).await?;
        if !check.deployed {
            output::say(format_args!(
                "nothing is deployed there yet; if something should be, check --store and --deployment"
            ));
        }
        let refused: Vec<_> = check.refusals().map(|finding| format!("{} `{}`", finding.part, finding.name)).collect();
        if refused.is_empty() {
            return Ok(());
        }
        Err(Error::Mismatch(format!("a run of this code would be refused, because of {}", refused.join(", "))))
    }
}
