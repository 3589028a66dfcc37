//! What a check reports.

use std::fmt;

/// How a plan compares with what is deployed.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Check {
    /// Whether anything has run at those places. If not, every part is new.
    pub deployed: bool,
    /// One for each part of the plan or of the deployment.
    pub findings: Vec<Finding>,
}

impl Check {
    /// The findings for which a run would be refused.
    pub fn refusals(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.verdict == Verdict::Incompatible)
    }
}

/// How one part compares. It prints as the line that `plan --check` shows.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What it is.
    pub part: Part,
    /// Its name. The archive has the deployment's.
    pub name: String,
    /// Whether it may be deployed.
    pub verdict: Verdict,
    /// What has changed and what to do. It may be empty.
    pub advice: String,
}

/// A kind of thing that a deployment remembers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// A spout.
    Spout,
    /// A store of sums, or the events that wait in a join.
    Store,
    /// A view.
    View,
    /// A beam.
    Beam,
    /// The archive of raw records.
    Archive,
}

/// Whether a part may be deployed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It is declared as it was. What its closures do is not compared.
    Unchanged,
    /// It is new or has changed, and a run accepts it.
    Compatible,
    /// It is deployed, but the plan lacks it. A run accepts that.
    Removed,
    /// A run would be refused.
    Incompatible,
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { part, name, verdict, advice } = self;
        write!(f, "{verdict:12}  {part} {name}{}{advice}", if advice.is_empty() { "" } else { ": " })
    }
}
