//! The topologies that no bundled program has, written as a user would.

use std::process::ExitCode;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use summerhouse::algebra::{Distinct, Max, Min};
use summerhouse::{Batcher, Time, Topology, Tumbling, Window, avro, json, untimed};

/// The variable that makes the benchmark's own binary the program of the topology that it names.
pub(crate) const MODE: &str = "BENCH_TOPOLOGY";

pub(crate) fn main(name: &str) -> ExitCode {
    match name {
        "uniques" => summerhouse::main(name, uniques),
        "q5" => summerhouse::main(name, hot_items),
        "q17" => summerhouse::main(name, auction_statistics),
        _ => crate::corners::topologies::main(name),
    }
}

#[derive(Deserialize)]
struct Impression<'a> {
    ad_id: &'a str,
    user_id: &'a str,
    time: Time,
}

#[derive(Deserialize)]
struct Ad<'a> {
    ad_id: &'a str,
    campaign: String,
}

summerhouse::semigroup! {
    #[derive(Serialize, Deserialize)]
    struct Reach { impressions: u64, users: Distinct }
}

/// The impressions and unique users of each campaign, by the hour.
fn uniques(t: &Topology<'_>) {
    let ads = t.table("ads", json(untimed()), |ad: Ad| (ad.ad_id, ad.campaign));
    t.spout("impressions", avro(|event: &Impression| event.time))
        .map(|event| (event.ad_id, Reach { impressions: 1, users: Distinct::of(event.user_id) }))
        .left_join(ads)
        .map(|(_, (reach, campaign))| (campaign.map_or("unknown", String::as_str), reach))
        .window(Tumbling::hours(1))
        .sum_by_key(t.store("reach", Batcher::hours(1)))
        .present(|reach| (reach.impressions, reach.users.estimate()));
}

#[derive(Deserialize)]
struct Bid {
    auction: u64,
    price: u64,
    date_time: Time,
}

/// Nexmark q5: the auction with the most bids in each 10 seconds, every 2 seconds. Of equals, the lowest id.
fn hot_items(t: &Topology<'_>) {
    t.spout("bids", json(|bid: &Bid| bid.date_time))
        .map(|bid| bid.auction)
        .window(Window::hopping(Duration::from_secs(10), Duration::from_secs(2)))
        .count(t.store("counts", Batcher::minutes(1)))
        .top(1, |auction, bids| ("all", auction, bids), t.view("hottest"));
}

summerhouse::semigroup! {
    #[derive(Serialize, Deserialize)]
    pub(crate) struct Statistics { bids: u64, low: u64, middle: u64, high: u64, least: Min<u64>, most: Max<u64>, sum: u64 }
}

impl Statistics {
    fn of(price: u64) -> Self {
        let [low, middle, high] =
            [0..10_000, 10_000..1_000_000, 1_000_000..u64::MAX].map(|rank| rank.contains(&price).into());
        Self { bids: 1, low, middle, high, least: Min(price), most: Max(price), sum: price }
    }

    pub(crate) fn figures(&self) -> [u64; 7] {
        [self.bids, self.low, self.middle, self.high, self.least.0, self.most.0, self.sum]
    }
}

/// Nexmark q17: for each auction and day, its bids in all and in three ranks of price, and their least, most and sum.
fn auction_statistics(t: &Topology<'_>) {
    t.spout("bids", json(|bid: &Bid| bid.date_time))
        .map(|bid| (bid.auction, Statistics::of(bid.price)))
        .window(Tumbling::hours(24))
        .sum_by_key(t.store("statistics", Batcher::hours(1)));
}
