//! What an event's record has besides its payload.

use super::Stream;
use crate::codec::{Envelope, Header};
use crate::plan::lend;
use crate::time::Time;

/// The Kafka key and headers of an event's record, and its offset. A file's records have only offsets.
#[derive(Clone, Copy)]
pub struct Metadata<'a> {
    envelope: &'a dyn Envelope,
    offset: u64,
}

impl<'a> Metadata<'a> {
    /// The record's key.
    pub fn key(&self) -> Option<&'a [u8]> {
        self.envelope.key()
    }

    /// The record's headers, in order.
    pub fn headers(&self) -> Vec<Header<'a>> {
        self.envelope.headers()
    }

    /// The value of the last header called `name`.
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.envelope.header(name.as_bytes())
    }

    /// The record's offset in its partition or file.
    pub fn offset(&self) -> u64 {
        self.offset
    }
}

impl<'a, T: 'a> Stream<'a, T> {
    /// Pairs each event with its time.
    ///
    /// ```
    /// # use summerhouse::*;
    /// let plan = Plan::new(|t| {
    ///     let logins = t.spout("logins", json(|(_, time): &(&str, i64)| *time)).keys();
    ///     logins.with_time().map_values(algebra::Max).sum_by_key(t.store("last_seen", Batcher::hours(1)));
    /// })?;
    /// let mut reference = Reference::new(&plan);
    /// reference.feed("logins", r#"["ann", 1000]"#)?;
    /// assert_eq!(reference.totals("last_seen")?[0].value, r#""1970-01-01T00:00:01Z""#);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn with_time(self) -> Stream<'a, (T, Time)> {
        self.timed("with_time", |event, time| (event, time))
    }

    #[track_caller]
    pub(super) fn timed<U: 'a>(
        self,
        name: &str,
        pair: impl Fn(T, Time) -> U + Copy + Send + Sync + 'static,
    ) -> Stream<'a, U> {
        let step = self.draft.borrow().steps.len();
        self.then_each(name, move |wiring, mut next| {
            let is_idle = wiring.outside.idle.steps.contains(&step);
            Box::new(move |context, event| {
                if is_idle && context.time == Time::UNKNOWN {
                    return Ok(());
                }
                let time = context.known_time()?;
                next(context, pair(event, time))
            })
        })
    }

    /// Pairs each event with its record's key, headers and offset. The archive keeps them too.
    ///
    /// ```
    /// # use summerhouse::*;
    /// use summerhouse::testing::{Fed, Harness};
    ///
    /// let mut harness = Harness::new(|t| {
    ///     let sources = t.spout("lines", text()).with_metadata().filter_map(|(_, record)| record.header("source"));
    ///     sources.try_map(str::from_utf8).count(t.store("sources", Batcher::hours(1)));
    /// })?;
    /// harness.feed("lines", [Fed::from("hello").header("source", "web")])?;
    /// assert_eq!(harness.get("sources", "web")?, 1);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn with_metadata(self) -> Stream<'a, (T, Metadata<'a>)> {
        self.then("with_metadata", |context, event, next| {
            let offset = context.origin.1;
            lend::envelope(context, |context, envelope| next(context, (event, Metadata { envelope, offset })))
        })
    }
}
