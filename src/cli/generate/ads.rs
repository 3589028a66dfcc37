//! Ad events in JSON, after the Yahoo Streaming Benchmark's.

use std::io::Write;
use std::num::NonZero;

use super::lines::Lines;
use super::series::Kind;
use super::zipf::zipf;
use crate::cli::output::{counted, say};
use crate::error::Result;

const AD_TYPES: [&str; 5] = ["banner", "modal", "sponsored-search", "mail", "mobile"];
const EVENT_TYPES: [&str; 3] = ["view", "click", "purchase"];
const USERS: u64 = 100;
const PAGES: u64 = 100;

#[derive(clap::Args)]
pub(in crate::cli) struct Ads {
    #[command(flatten)]
    lines: Lines,
    /// How many different ads
    #[arg(long, value_name = "N", default_value = "1000")]
    ads: NonZero<u64>,
    /// Have the nth ad come 1/n as often as the first, rather than all equally often
    #[arg(long)]
    zipf: bool,
}

impl Ads {
    pub(in crate::cli) async fn generate(&self) -> Result<()> {
        let (series, mut views) = (&self.lines.series, 0);
        let written = self.lines.write("event", |time, random, event| {
            let (user, page) = (series.id(Kind::User, random.u64(..USERS)), series.id(Kind::Page, random.u64(..PAGES)));
            let ad = series.id(Kind::Ad, if self.zipf { zipf(random, self.ads) } else { random.u64(..self.ads.get()) });
            let (ad_type, event_type) = (AD_TYPES[random.u32(..5) as usize], EVENT_TYPES[random.u32(..3) as usize]);
            views += u64::from(event_type == "view");
            let _ = write!(
                event,
                r#"{{"user_id":"{user}","page_id":"{page}","ad_id":"{ad}","ad_type":"{ad_type}","event_type":"{event_type}","event_time":{time},"ip_address":"1.2.3.4"}}"#
            );
        });
        let report = written.await?;
        say(format_args!("{report}, with {}", counted(views, "view")));
        Ok(())
    }
}
