//! All tests, in one binary so that they build quickly. They use only the public API and the
//! programs. Those that need a server are ignored unless `scripts/test` runs them.

#![allow(clippy::unwrap_used, clippy::expect_used)]

#[macro_use]
mod support;

mod algebra;
mod archive;
mod bad_input;
mod beams;
mod builder;
mod bundled;
mod cluster;
mod commands;
mod compile_errors;
mod crashes;
mod druid;
mod druid_leaders;
mod druid_recovery;
mod druid_sketches;
mod faults;
mod files;
mod following;
mod formats;
mod fuzzing;
mod generators;
mod history;
mod index_damage;
mod interleaving;
mod kafka;
mod kafka_trouble;
mod keyspace_changes;
mod laws;
mod layers;
mod licences;
mod limits;
mod lookups;
mod manifests;
mod namespaces;
mod objects;
mod offline;
mod oracle;
mod reads;
mod repairs;
mod reports;
mod rolling;
mod security;
mod sender;
mod stalls;
mod stored;
mod stores;
mod time;
mod topic_changes;
mod tutorial;
mod watching;
mod wikipedia;
mod windows;
