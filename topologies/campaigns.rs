//! Click rate and unique users for each ad campaign, by the hour and by the local day.

use std::process::ExitCode;

use serde::{Deserialize, Serialize};
use serde_json::json;
use summerhouse::algebra::Distinct;
use summerhouse::druid::{Aggregator, Druid, Granularity};
use summerhouse::{Batcher, Time, Topology, Tumbling, Window, avro, json, untimed};

/// An impression or a click.
#[derive(Deserialize)]
struct Event<'a> {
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
    #[derive(Clone, Serialize, Deserialize)]
    struct Reach { impressions: u64, clicks: u64, users: Distinct }
}

fn report(Reach { impressions, clicks, users }: &Reach) -> serde_json::Value {
    let click_rate = (*impressions > 0).then(|| *clicks as f64 / *impressions as f64);
    json!({"impressions": impressions, "clicks": clicks, "click_rate": click_rate, "users": users.estimate()})
}

pub(crate) fn topology(t: &Topology<'_>) {
    let ads = t.table("ads", json(untimed()), |ad: Ad| (ad.ad_id, ad.campaign));
    let events = |name, impressions, clicks| {
        t.spout(name, avro(|event: &Event| event.time))
            .map(move |event| (event.ad_id, Reach { impressions, clicks, users: Distinct::of(event.user_id) }))
    };
    let hourly = events("impressions", 1, 0)
        .merge(events("clicks", 0, 1))
        .left_join(ads)
        .map(|(_, (reach, campaign))| (campaign.map_or("unknown", String::as_str), reach))
        .window(Tumbling::hours(1))
        .sum_by_key(t.store("hourly", Batcher::hours(1)))
        .present(report);

    let days = Window::local_days("America/New_York");
    let daily = hourly.deltas().window(days).sum_by_key(t.store("daily", Batcher::hours(1))).present(report);
    daily.top(10, |campaign, reach| ("clicks", campaign, reach.clicks), t.view("top_campaigns"));

    let datasource = Druid::new().dimensions(["key"]).query_granularity(Granularity::Hour).aggregators([
        Aggregator::long_sum("impressions", "impressions"),
        Aggregator::long_sum("clicks", "clicks"),
        Aggregator::sketch::<Distinct>("users", "users"),
    ]);
    hourly.deltas().write(t.beam("druid").druid(datasource).optional());
}

fn main() -> ExitCode {
    summerhouse::main("campaigns", topology)
}
