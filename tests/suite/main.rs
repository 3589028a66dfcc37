//! All tests, in one binary so that they build quickly. They use only the public API and the
//! programs. Those that need a server are ignored unless `scripts/test` runs them.

#![allow(clippy::unwrap_used, clippy::expect_used)]

#[macro_use]
mod support;

mod bad_input;
mod builder;
mod commands;
mod crashes;
mod files;
mod kafka;
mod laws;
mod manifests;
mod objects;
mod security;
mod stores;
mod time;
mod wikipedia;
