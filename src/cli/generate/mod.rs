//! Seeded generators of made-up events.

mod ads;
mod campaigns;
mod outlet;
mod series;

pub(super) use ads::Ads;
pub(super) use campaigns::Campaigns;
