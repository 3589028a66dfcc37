//! `plan`.

use super::output;
use crate::deployment::Deployment;
use crate::error::Result;
use crate::plan::Plan;

#[derive(clap::Args)]
pub(super) struct PlanArgs {}

impl PlanArgs {
    pub(super) async fn execute(&self, plan: &Plan, _: impl FnOnce() -> Result<Deployment>) -> Result<()> {
        output::print(plan.to_string().lines()).await
    }
}
