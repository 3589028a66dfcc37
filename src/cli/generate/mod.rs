//! Seeded generators of made-up events.

mod ads;
mod bids;
mod campaigns;
mod lines;
mod outlet;
mod series;
mod words;
mod zipf;

pub(super) use ads::Ads;
pub(super) use bids::Bids;
pub(super) use campaigns::Campaigns;
pub(super) use words::Words;
