//! Confluent's Schema Registry: `client` asks it, and `cache` sees to it that workers seldom have to.

mod cache;
mod client;

pub(crate) use client::Registry;

use std::sync::Arc;

use crate::codec::Schemas;
use crate::error::Result;
use crate::retry::Waiter;
use crate::settings::{Remote, Settings};

pub(super) fn open(remote: &Remote, settings: &Settings, waiter: &Waiter) -> Result<Arc<dyn Schemas>> {
    Ok(Arc::new(cache::Cached::new(Registry::new(remote, settings.connect_timeout)?, waiter.clone())))
}
