//! A seeded generator of ad events, after the Yahoo Streaming Benchmark's.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::num::NonZero;
use std::path::Path;
use std::time::{Duration, Instant};

use super::args::parse_time;
use super::output::{finish_writing, say};
use super::run::counted;
use crate::connectors::kafka::TopicWriter;
use crate::error::{Error, Result};
use crate::settings::Place;
use crate::time::Time;

const AD_TYPES: [&str; 5] = ["banner", "modal", "sponsored-search", "mail", "mobile"];
const EVENT_TYPES: [&str; 3] = ["view", "click", "purchase"];
const USERS: u64 = 100;
const PAGES: u64 = 100;
const EVENTS_PER_MILLI: u64 = 100;

#[derive(clap::Args)]
pub(super) struct Ads {
    /// A file, `-` for standard output, or kafka://HOST:PORT/TOPIC, which is created if need be
    #[arg(long, value_name = "URL", default_value = "-")]
    to: String,
    /// How many events [default: a million, or no end with --rate]
    #[arg(long, value_name = "N")]
    events: Option<u64>,
    /// How many different ads
    #[arg(long, value_name = "N", default_value = "1000")]
    ads: NonZero<u64>,
    /// The same seed gives the same events
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The first event's time. Time then advances 1 ms every 100 events
    #[arg(long, value_name = "TIME", value_parser = parse_time, default_value = "1790000000000", conflicts_with = "rate")]
    from: Time,
    /// Write so many events a second, timed by the wall clock
    #[arg(long, value_name = "N")]
    rate: Option<NonZero<u64>>,
    /// How many partitions a new topic gets
    #[arg(long, value_name = "N", default_value = "4")]
    partitions: NonZero<u16>,
}

/// Where generated events go.
enum Outlet {
    Lines(BufWriter<Box<dyn Write>>, Place),
    Topic(Box<TopicWriter>),
}

impl Ads {
    pub(super) async fn generate(&self) -> Result<()> {
        let place: Place = self.to.parse()?;
        let lines = |out: Box<dyn Write>| Outlet::Lines(BufWriter::with_capacity(1 << 16, out), place.clone());
        let outlet = match &place {
            Place::Path(path) if path == Path::new("-") => lines(Box::new(io::stdout())),
            Place::Path(path) => lines(Box::new(File::create(path).map_err(|error| Error::refused(&place, error))?)),
            Place::Kafka(remote) => Outlet::Topic(Box::new(TopicWriter::open(remote, self.partitions.get()).await?)),
            other => return Err(Error::Usage(format!("events cannot be written to {other}; use a file or kafka://"))),
        };
        let mut views = 0;
        match outlet {
            Outlet::Lines(mut out, place) => {
                let written = self.each_event(&mut views, |event, pausing| {
                    out.write_all(event)
                        .and_then(|()| out.write_all(b"\n"))
                        .and_then(|()| if pausing { out.flush() } else { Ok(()) })
                });
                finish_writing(place, written.and_then(|()| out.flush()))?;
            }
            Outlet::Topic(mut topic) => {
                self.each_event(&mut views, |event, _| topic.send(event)).and_then(|()| topic.flush())?
            }
        }
        say(format_args!("wrote {} to {place}, with {}", counted(self.count(), "event"), counted(views, "view")));
        Ok(())
    }

    fn count(&self) -> u64 {
        self.events.unwrap_or(if self.rate.is_some() { u64::MAX } else { 1_000_000 })
    }

    /// Hands `emit` each event, and whether a pause follows it.
    fn each_event<E>(&self, views: &mut u64, mut emit: impl FnMut(&[u8], bool) -> Result<(), E>) -> Result<(), E> {
        let (mut random, began, mut event) = (fastrand::Rng::with_seed(self.seed), Instant::now(), Vec::new());
        for index in 0..self.count() {
            let time = match self.rate {
                Some(_) => Time::now().millis(),
                None => self.from.millis() + (index / EVENTS_PER_MILLI) as i64,
            };
            let mut id = |kind, count| Uuid(self.seed, kind, random.u64(..count));
            let (user, page, ad) = (id(0, USERS), id(1, PAGES), id(2, self.ads.get()));
            let (ad_type, event_type) = (AD_TYPES[random.u32(..5) as usize], EVENT_TYPES[random.u32(..3) as usize]);
            *views += u64::from(event_type == "view");
            event.clear();
            let _ = write!(
                event,
                r#"{{"user_id":"{user}","page_id":"{page}","ad_id":"{ad}","ad_type":"{ad_type}","event_type":"{event_type}","event_time":{time},"ip_address":"1.2.3.4"}}"#
            );
            let next_due = self.rate.map(|rate| Duration::from_secs_f64((index + 1) as f64 / rate.get() as f64));
            let pause = next_due.and_then(|due| due.checked_sub(began.elapsed())).filter(|pause| pause.as_millis() > 0);
            emit(&event, pause.is_some())?;
            pause.into_iter().for_each(std::thread::sleep);
        }
        Ok(())
    }
}

/// The id that a seed gives to the so-manyth thing of a kind.
struct Uuid(u64, u64, u64);

impl std::fmt::Display for Uuid {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let bits = xxhash_rust::xxh3::xxh3_128([self.0, self.1, self.2].map(u64::to_le_bytes).as_flattened());
        uuid::Builder::from_random_bytes(bits.to_be_bytes()).as_uuid().fmt(f)
    }
}
