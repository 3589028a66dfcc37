//! Ad events in JSON, after the Yahoo Streaming Benchmark's.

use std::io::Write;

use super::outlet::Outlet;
use super::series::{Kind, Series};
use crate::cli::output::say;
use crate::cli::run::counted;
use crate::error::Result;
use crate::settings::Place;

const AD_TYPES: [&str; 5] = ["banner", "modal", "sponsored-search", "mail", "mobile"];
const EVENT_TYPES: [&str; 3] = ["view", "click", "purchase"];
const USERS: u64 = 100;
const PAGES: u64 = 100;

#[derive(clap::Args)]
pub(in crate::cli) struct Ads {
    /// A file, `-` for standard output, or kafka://HOST:PORT/TOPIC, which is created if need be
    #[arg(long, value_name = "URL", default_value = "-")]
    to: String,
    #[command(flatten)]
    series: Series,
}

impl Ads {
    pub(in crate::cli) async fn generate(&self) -> Result<()> {
        let (place, series): (Place, _) = (self.to.parse()?, &self.series);
        let mut outlet = Outlet::open(&place, series.partitions.get(), &[]).await?;
        let (mut random, mut event, mut views) = (fastrand::Rng::with_seed(series.seed), Vec::new(), 0);
        let sent = series.each_time(|time, pausing| {
            let mut id = |kind, count| series.id(kind, random.u64(..count));
            let (user, page, ad) = (id(Kind::User, USERS), id(Kind::Page, PAGES), id(Kind::Ad, series.ads.get()));
            let (ad_type, event_type) = (AD_TYPES[random.u32(..5) as usize], EVENT_TYPES[random.u32(..3) as usize]);
            views += u64::from(event_type == "view");
            event.clear();
            let _ = write!(
                event,
                r#"{{"user_id":"{user}","page_id":"{page}","ad_id":"{ad}","ad_type":"{ad_type}","event_type":"{event_type}","event_time":{time},"ip_address":"1.2.3.4"}}"#
            );
            outlet.send(None, &event, pausing)
        });
        outlet.finish(sent)?;
        say(format_args!("wrote {} to {place}, with {}", counted(series.count(), "event"), counted(views, "view")));
        Ok(())
    }
}
