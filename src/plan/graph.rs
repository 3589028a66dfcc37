//! The graph as the user declared it, and the checks that it must pass.

use std::collections::{BTreeSet, HashMap};
use std::panic::Location;

use crate::error::{Error, Result};

/// A line of the user's source.
pub(crate) type Line = &'static Location<'static>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Spout,
    Operator,
    Store,
    View,
    Table,
    Service,
    Beam,
}

/// One call of the builder.
#[derive(Debug, Clone)]
pub(crate) struct Step {
    pub role: Role,
    /// The name of a spout, store or beam, or the operator's.
    pub name: String,
    pub detail: String,
    pub inputs: Vec<usize>,
    pub line: Line,
    /// The lookup that it declares or uses.
    pub lookup: Option<usize>,
    /// What is wrong with the call's own arguments.
    pub problem: Option<String>,
}

/// Reports every problem of the topology that was declared at `line`.
pub(crate) fn check(steps: &[Step], line: Line) -> Result<()> {
    let mut problems = Vec::new();
    let mut declared = HashMap::new();
    for (index, step) in steps.iter().enumerate() {
        let mut report = |problem: String| problems.push(format!("{}: {problem}", step.line));
        let Step { role, name, .. } = step;
        step.problem.iter().cloned().for_each(&mut report);
        if *role != Role::Operator {
            crate::settings::check_name(name).unwrap_or_else(&mut report);
            // A view is read like a store, and a table is fed like a spout.
            let namespace = match role {
                Role::View => Role::Store,
                Role::Table => Role::Spout,
                role => *role,
            };
            if let Some(first) = declared.insert((namespace, name), step.line) {
                report(format!("`{name}` is already declared at {first}; rename one, or `merge` the streams first"));
            }
        }
        if *role == Role::Store && step.inputs.is_empty() {
            report(format!("nothing is summed into store `{name}`; pass it to `sum_by_key`"));
        }
        if *role == Role::View && step.inputs.is_empty() {
            report(format!("view `{name}` shows nothing; pass it to `top` or `join`"));
        }
        let is_used = || steps.iter().any(|other| other.role == Role::Operator && other.lookup == step.lookup);
        if matches!(role, Role::Table | Role::Service) && !is_used() {
            report(format!("nothing is looked up in `{name}`; pass it to `left_join` or `lookup`"));
        }
        if *role == Role::Beam && step.inputs.is_empty() {
            report(format!("nothing is written to beam `{name}`; pass it to `write`"));
        }
        if matches!(role, Role::Spout | Role::Operator) && !steps.iter().any(|other| other.inputs.contains(&index)) {
            report(format!("the stream from `{name}` goes nowhere; end it with `sum_by_key` or `write`"));
        }
    }
    if !steps.iter().any(|step| step.role == Role::Spout) {
        problems.push(format!("{line}: the topology has no spout; begin it with `t.spout(NAME, FORMAT)`"));
    }
    if problems.is_empty() { Ok(()) } else { Err(Error::Plan(problems)) }
}

/// What lies on the way to a step.
pub(crate) struct Upstream {
    pub spouts: Vec<String>,
    pub lookups: Vec<usize>,
}

/// The `open` steps, and all that come before them.
pub(crate) fn leading_to(steps: &[Step], mut open: Vec<usize>) -> BTreeSet<usize> {
    let mut found = BTreeSet::new();
    while let Some(step) = open.pop() {
        if found.insert(step) {
            open.extend(&steps[step].inputs);
        }
    }
    found
}

pub(crate) fn upstream(steps: &[Step], step: usize) -> Upstream {
    let upstream = leading_to(steps, vec![step]);
    let upstream = upstream.iter().map(|step| &steps[*step]);
    Upstream {
        spouts: upstream.clone().filter(|step| step.role == Role::Spout).map(|step| step.name.clone()).collect(),
        lookups: upstream.filter_map(|step| step.lookup).collect(),
    }
}
