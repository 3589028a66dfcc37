//! Confluent's Schema Registry.

use std::sync::Arc;

use crate::codec::Schemas;
use crate::error::{Error, Result};
use crate::retry::Waiter;
use crate::settings::{Remote, Settings};

pub(super) fn open(_: &Remote, _: &Settings, _: &Waiter) -> Result<Arc<dyn Schemas>> {
    Err(Error::Usage("no format reads a Schema Registry".into()))
}
