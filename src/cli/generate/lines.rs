//! A series of events that are lines of text.

use fastrand::Rng;

use super::outlet::Outlet;
use super::series::Series;
use crate::cli::output::counted;
use crate::error::Result;
use crate::settings::Place;

#[derive(clap::Args)]
pub(super) struct Lines {
    /// A file, `-` for standard output, or kafka://HOST:PORT/TOPIC, which is created if need be
    #[arg(long, value_name = "URL", default_value = "-")]
    to: String,
    #[command(flatten)]
    pub series: Series,
}

impl Lines {
    /// Has `compose` fill an empty line for each event's time. Returns a report that calls each a `noun`.
    pub(super) async fn write(
        &self,
        noun: &str,
        mut compose: impl FnMut(i64, &mut Rng, &mut Vec<u8>),
    ) -> Result<String> {
        let (place, series): (Place, _) = (self.to.parse()?, &self.series);
        let mut outlet = Outlet::open(&place, series.partitions.get(), &[]).await?;
        let (mut random, mut line) = (Rng::with_seed(series.seed), Vec::new());
        let sent = series.each_time(|time, pausing| {
            line.clear();
            compose(time, &mut random, &mut line);
            outlet.send(None, &line, pausing)
        });
        outlet.finish(sent)?;
        Ok(format!("wrote {} to {place}", counted(series.count(), noun)))
    }
}
