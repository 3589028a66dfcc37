//! The progress bar of `run` and `offline`.

use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use super::output::{BARS, counted};
use crate::metrics::Metrics;

const REDRAW_EVERY: Duration = Duration::from_millis(200);
/// The rate is taken over this many redraws, which is longer than the longest epoch.
const RATE_OVER: usize = 15;

pub(super) async fn with_progress<T>(metrics: &Metrics, work: impl Future<Output = T>) -> T {
    let style = ProgressStyle::with_template("{spinner} {elapsed_precise} {bar:20} {wide_msg}");
    let bar = BARS.add(ProgressBar::new(1).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())));
    let draw = async {
        let mut recent = std::collections::VecDeque::new();
        while !bar.is_hidden() {
            let (records, lag, advance) = (metrics.records.get(), metrics.lag(), metrics.advance.get());
            recent.push_front((Instant::now(), records));
            recent.truncate(RATE_OVER);
            let rate =
                recent.back().map_or(0.0, |(then, before)| (records - before) as f64 / then.elapsed().as_secs_f64());
            bar.set_length(lag.map_or(u64::MAX, |lag| (advance + lag).max(1)));
            bar.set_position(advance);
            let letters = counted(metrics.dead_letters.get(), "dead letter");
            bar.set_message(format!(
                "{}, {}/s, lag {}, {letters}",
                counted(records, "record"),
                HumanCount(rate as u64),
                lag.map_or("unknown".into(), |lag| HumanCount(lag).to_string())
            ));
            bar.tick();
            tokio::time::sleep(REDRAW_EVERY).await;
        }
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        never = draw => never,
    };
    bar.finish_and_clear();
    outcome
}
