//! What a worker keeps for a spout's format.

use std::cell::OnceCell;
use std::sync::Arc;

use super::{Schemas, avro, csv};

/// Room for what an event borrows but its record does not hold as it is. It lasts as long as the record.
#[derive(Default)]
pub struct Scratch {
    pub(super) unescaped: OnceCell<sonic_rs::Value>,
    pub(super) writers: avro::Writers,
    pub(super) layout: csv::LastLayout,
}

impl Scratch {
    /// For one spout on one worker.
    pub(crate) fn new(schemas: Option<Arc<dyn Schemas>>) -> Self {
        Self { writers: avro::Writers::new(schemas), ..Self::default() }
    }

    /// Called before each record, once nothing borrows from the last.
    #[inline]
    pub(crate) fn clear(&mut self) {
        self.unescaped.take();
        self.writers.settle();
        self.layout.take_back();
    }
}
