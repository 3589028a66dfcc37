//! What the generators share: how many events there are, when each happens, and the ids in them.

use std::fmt;
use std::num::NonZero;
use std::time::{Duration, Instant};

use crate::cli::args::parse_time;
use crate::time::Time;

#[derive(clap::Args)]
pub(super) struct Series {
    /// How many events [default: a million, or no end with --rate]
    #[arg(long, value_name = "N")]
    events: Option<u64>,
    /// The same seed gives the same events
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// The first event's time
    #[arg(long, value_name = "TIME", value_parser = parse_time, default_value = "1790000000000", conflicts_with = "rate")]
    from: Time,
    /// How many events there are in a second of event time
    #[arg(long, value_name = "N", default_value = "100000", conflicts_with = "rate")]
    per_second: NonZero<u64>,
    /// Write so many events a second, timed by the wall clock
    #[arg(long, value_name = "N")]
    rate: Option<NonZero<u64>>,
    /// How many partitions a new topic gets
    #[arg(long, value_name = "N", default_value = "4")]
    pub partitions: NonZero<u16>,
}

impl Series {
    pub(super) fn count(&self) -> u64 {
        self.events.unwrap_or(if self.rate.is_some() { u64::MAX } else { 1_000_000 })
    }

    /// Hands `emit` each event's time in epoch milliseconds, and whether a pause follows it.
    pub(super) fn each_time<E>(&self, mut emit: impl FnMut(i64, bool) -> Result<(), E>) -> Result<(), E> {
        let began = Instant::now();
        for index in 0..self.count() {
            let time = match self.rate {
                Some(_) => Time::now().millis(),
                None => self.from.millis() + (index * 1000 / self.per_second) as i64,
            };
            let next_due = self.rate.map(|rate| Duration::from_secs_f64((index + 1) as f64 / rate.get() as f64));
            let pause = next_due.and_then(|due| due.checked_sub(began.elapsed())).filter(|pause| pause.as_millis() > 0);
            emit(time, pause.is_some())?;
            pause.into_iter().for_each(std::thread::sleep);
        }
        Ok(())
    }

    /// The id that the seed gives to the so-manyth thing of a kind.
    pub(super) fn id(&self, kind: Kind, number: u64) -> Id {
        let bits = xxhash_rust::xxh3::xxh3_128([self.seed, kind as u64, number].map(u64::to_le_bytes).as_flattened());
        Id(uuid::Builder::from_random_bytes(bits.to_be_bytes()).into_uuid())
    }
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    User,
    Page,
    Ad,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Id(uuid::Uuid);

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl serde::Serialize for Id {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()))
    }
}
