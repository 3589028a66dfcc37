//! Reading what a deployment has stored. Uses `connectors` and what lies below it.

mod blocking;
mod layers;
mod status;
mod totals;
mod typed;

pub use blocking::BlockingClient;
pub(crate) use layers::Layers;
pub(crate) use status::status;
pub use status::{Freshness, OwnerStatus, PartitionStatus, SpoutStatus, Status, StoreStatus};
pub(crate) use totals::{Totals, no_windows};
pub use typed::{Client, Total};
