//! `campaigns` beside `adstats`, both from Kafka into Cassandra.

use serde::Deserialize;

use crate::adstats::Ads;
use crate::input::Input;
use crate::program::Program;
use crate::rig::{Measure, Rig, measure};
use crate::rounds::compare;

/// The generator's default.
const USERS: f64 = 1e6;
/// Six of a sketch's standard errors.
const USERS_TOLERANCE: f64 = 0.1;

pub(crate) fn beside_adstats(rig: &Rig) {
    let (ads, store) = (Ads::for_pairs(rig), rig.cassandra());
    let campaigns = Campaigns::load(rig, ads.events);
    compare(rig, [("`adstats`", &|| ads.run(&store)), ("`campaigns`", &|| campaigns.run(&store))]);
}

struct Campaigns<'r> {
    rig: &'r Rig,
    impressions: Input,
    clicks_url: String,
    clicks: u64,
}

impl<'r> Campaigns<'r> {
    fn load(rig: &'r Rig, impressions: u64) -> Self {
        let (impressions, clicks) = Input::impressions_and_clicks(rig, impressions);
        Self { rig, impressions, clicks_url: rig.kafka(&clicks), clicks: rig.offsets(&clicks).unwrap() }
    }

    fn run(&self, store: &str) -> Measure {
        let impressions = format!("impressions={}", self.rig.kafka(&self.impressions.topic));
        let program = Program::new(env!("CARGO_BIN_EXE_campaigns"), store, &impressions);
        let mut run = program.command(&["run", "--until-end", "--spout", &format!("clicks={}", self.clicks_url)]);
        let (run, _) = measure(run.args(&self.impressions.flags), self.impressions.events + self.clicks);
        for store in ["hourly", "daily"] {
            self.check(&program.sorted_dump(store));
        }
        assert!(!program.sorted_dump("top_campaigns").is_empty(), "no campaigns were ranked");
        run
    }

    fn check(&self, rows: &[String]) {
        #[derive(Deserialize)]
        struct Row<'a> {
            key: &'a str,
            value: Reach,
        }
        #[derive(Deserialize)]
        struct Reach {
            impressions: u64,
            clicks: u64,
            users: f64,
        }
        let (mut impressions, mut clicks) = (0, 0);
        for line in rows {
            let Row { key, value } = serde_json::from_str(line).unwrap();
            // So many different users are likely among users drawn at random.
            let likely = USERS * (1.0 - (-(value.impressions as f64) / USERS).exp());
            assert!(key != "unknown" && (value.users / likely - 1.0).abs() < USERS_TOLERANCE, "{line}");
            (impressions, clicks) = (impressions + value.impressions, clicks + value.clicks);
        }
        assert_eq!(
            (impressions, clicks),
            (self.impressions.events, self.clicks),
            "the stored totals differ from the topics'"
        );
    }
}
