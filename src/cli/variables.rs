//! The `SUMMERHOUSE_` variables that clap does not read.

use std::collections::BTreeSet;

use crate::error::Result;
use crate::plan::Plan;
use crate::settings::Bindings;

const PREFIX: &str = "SUMMERHOUSE_";

pub(super) const CLUSTER_SECRET: &str = "SUMMERHOUSE_CLUSTER_SECRET";
pub(super) const TOKEN: &str = "SUMMERHOUSE_TOKEN";

fn variable_of(kind: &str, name: &str) -> String {
    format!("{PREFIX}{kind}_{}", name.to_uppercase().replace('-', "_"))
}

fn bindable(plan: &Plan) -> [(&'static str, Vec<&str>); 4] {
    [
        ("SPOUT", plan.spouts.iter().map(|spout| spout.name.as_str()).collect()),
        ("STORE", plan.stores.iter().map(|store| store.name.as_str()).collect()),
        ("BEAM", plan.beams.iter().map(|beam| beam.name.as_str()).collect()),
        ("TABLE", plan.tables().collect()),
    ]
}

/// Those of spouts, stores, beams and tables. `SUMMERHOUSE_KIND` is like the flag, and
/// `SUMMERHOUSE_KIND_NAME` binds one name.
pub(super) fn bindings(plan: &Plan) -> [Result<Bindings>; 4] {
    let read = |variable: String| std::env::var(variable).ok().filter(|value| !value.is_empty());
    bindable(plan).map(|(kind, names)| {
        let mut bindings = Bindings::default();
        read(format!("{PREFIX}{kind}")).map(|binding| bindings.bind(&binding)).transpose()?;
        for name in names {
            if let Some(url) = read(variable_of(kind, name)) {
                bindings.named.insert(name.into(), url.parse()?);
            }
        }
        Ok(bindings)
    })
}

/// A misspelt variable would leave a default in force unnoticed. It is no error, since it may be
/// meant for another topology.
pub(super) fn warn_of_unknown(command: &clap::Command, plan: &Plan) {
    let mut known = BTreeSet::from([CLUSTER_SECRET, TOKEN].map(String::from));
    let flags = command.get_subcommands().chain([command]).flat_map(clap::Command::get_arguments);
    known.extend(flags.filter_map(|flag| Some(flag.get_env()?.to_str()?.to_owned())));
    for (kind, names) in bindable(plan) {
        known.extend(names.iter().map(|name| variable_of(kind, name)).chain([format!("{PREFIX}{kind}")]));
    }
    let set = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in set.filter(|name| name.starts_with(PREFIX) && !known.contains(name)) {
        tracing::warn!("the variable {name} is no setting of this topology; `run --help` lists those that are");
    }
}
