//! CSV, one row a record.

mod layout;
mod splitter;
pub(crate) mod syntax;

use std::cell::{Cell, OnceCell};

use serde::Deserialize;

use self::layout::Layout;
use super::{Envelope, Format, Framing, Scratch, Undecoded, resolve};
use crate::error::Error;
use crate::time::{EventTime, Time};

/// The format that [`csv()`] makes. `HEADED` says that its files start with a header.
#[derive(Debug, Clone)]
pub struct Csv<F, const HEADED: bool = true> {
    time: F,
    columns: Option<String>,
}

/// One row of CSV a record, timed by `time`.
///
/// Each file's header names its columns, in any order, and shows whether they are parted by `,`,
/// `;`, `|` or tabs. Fields of type `&str` cost no allocation, quoted or not.
///
/// ```
/// # use summerhouse::*;
/// #[derive(serde::Deserialize)]
/// struct Sale<'a> { shop: &'a str, units: u64, at: Time }
///
/// let from_files = csv(|sale: &Sale| sale.at);
///
/// let plan = Plan::new(|t| {
///     let from_kafka = t.spout("sales", csv(|sale: &Sale| sale.at).columns("at,shop,units"));
///     from_kafka.map(|sale| (sale.shop, sale.units)).sum_by_key(t.store("sold", Batcher::hours(1)));
/// })?;
/// let mut reference = Reference::new(&plan);
/// reference.feed("sales", r#"2027-01-02T03:04:05Z,"Nuts, Bolts",12"#)?;
/// assert_eq!(reference.totals("sold")?[0].to_string(), r#"{"key":"Nuts, Bolts","value":12}"#);
/// # Ok::<(), Error>(())
/// ```
pub fn csv<T, R: EventTime, F: Fn(&T) -> R>(time: F) -> Csv<F> {
    Csv { time, columns: None }
}

impl<F> Csv<F> {
    /// Gives the header line for input that has none, such as a topic: `"at,shop,units"`, or `"at;shop;units"`.
    pub fn columns(self, header: impl Into<String>) -> Csv<F, false> {
        Csv { time: self.time, columns: Some(header.into()) }
    }
}

impl<'a, T, R, F, const HEADED: bool> Format<'a, T> for Csv<F, HEADED>
where
    T: Deserialize<'a>,
    R: EventTime,
    F: Fn(&T) -> R + Send + Sync + 'static,
{
    const NAME: &'static str = "csv";

    fn framing() -> Framing {
        if HEADED { Framing::CsvWithHeader } else { Framing::Csv }
    }

    fn decode(
        &self,
        payload: &'a [u8],
        envelope: &'a dyn Envelope,
        scratch: &'a Scratch,
    ) -> Result<Option<T>, Undecoded> {
        let header = self.columns.as_deref().map(str::as_bytes).or_else(|| envelope.header(syntax::HEADER));
        let header = header.ok_or_else(|| {
            let advice = "CSV from anywhere but files has no header; name its columns with `csv(…).columns(\"a,b\")`";
            Undecoded::Stop(Error::Usage(advice.into()))
        })?;
        let mut layout = match scratch.layout.spare.take() {
            Some(layout) if layout.header == header => layout,
            _ => Box::new(Layout::new::<T>(header)?),
        };
        let has_event = layout.load(payload);
        let layout = scratch.layout.lend(layout)?;
        has_event?.then(|| layout.event()).transpose()
    }

    #[inline]
    fn time_of(&self, event: &T, record: Time) -> Result<Time, String> {
        resolve((self.time)(event), record)
    }
}

/// Keeps the last layout and its buffers from one record to the next.
#[derive(Default)]
pub(super) struct LastLayout {
    spare: Cell<Option<Box<Layout>>>,
    lent: OnceCell<Box<Layout>>,
}

impl LastLayout {
    fn lend(&self, layout: Box<Layout>) -> Result<&Layout, Undecoded> {
        if self.lent.get().is_some() {
            return Err(Undecoded::Stop(Error::Usage("a format decoded two CSV rows from one record".into())));
        }
        Ok(self.lent.get_or_init(|| layout))
    }

    #[inline]
    pub(super) fn take_back(&mut self) {
        if let Some(layout) = self.lent.take() {
            self.spare.set(Some(layout));
        }
    }
}
