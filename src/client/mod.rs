//! Reading what a deployment has stored. Uses `connectors`, `plan` and what lies below them.

mod status;
mod totals;

pub(crate) use status::status;
pub use status::{OwnerStatus, PartitionStatus, SpoutStatus, Status, StoreStatus};
pub(crate) use totals::Totals;
