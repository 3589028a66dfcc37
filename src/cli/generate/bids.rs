//! Bids on auctions in JSON, after the Nexmark benchmark's.

use std::io::Write;

use fastrand::Rng;

use super::lines::Lines;
use crate::cli::output::say;
use crate::error::Result;

/// For so many bids, one person joins and [`AUCTIONS`] open.
const BIDS: u64 = 46;
const AUCTIONS: u64 = 3;
const OPEN_AUCTIONS: u64 = 100;
const ACTIVE_BIDDERS: u64 = 1000;
/// The first of so many auctions or bidders is hot.
const HOT_EVERY: u64 = 100;
const FIRST_ID: u64 = 1000;
const CHANNELS: [&str; 4] = ["search", "social", "mail", "app"];

#[derive(clap::Args)]
pub(in crate::cli) struct Bids {
    #[command(flatten)]
    lines: Lines,
}

impl Bids {
    pub(in crate::cli) async fn generate(&self) -> Result<()> {
        let mut earlier = 0;
        let written = self.lines.write("bid", |time, random, bid| {
            let auction = pick(random, earlier * AUCTIONS / BIDS, OPEN_AUCTIONS, 0.5);
            let bidder = pick(random, earlier / BIDS, ACTIVE_BIDDERS, 0.75);
            let price = (100.0 * 1e6f64.powf(random.f64())) as u64;
            let (channel, page) = (CHANNELS[random.u32(..4) as usize], random.u32(..10_000));
            let _ = write!(
                bid,
                r#"{{"auction":{auction},"bidder":{bidder},"price":{price},"channel":"{channel}","url":"https://auctions.example.com/{channel}/{page}/item.htm?query=1","date_time":{time},"extra":""#
            );
            bid.extend((0..random.u32(54..82)).map(|_| random.u8(b'a'..=b'z')));
            bid.extend(br#""}"#);
            earlier += 1;
        });
        let report = written.await?;
        say(format_args!("{report}"));
        Ok(())
    }
}

/// The hot one of the moment, or else any of the `active` ones up to `newest`.
fn pick(random: &mut Rng, newest: u64, active: u64, hot_share: f64) -> u64 {
    let is_hot = random.f64() < hot_share;
    FIRST_ID + if is_hot { newest - newest % HOT_EVERY } else { random.u64(newest.saturating_sub(active - 1)..=newest) }
}
