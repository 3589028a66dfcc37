//! A datasource, as the user declares it.

use std::collections::HashSet;
use std::time::Duration;

use super::sketch::{DruidSketch, SketchType};
use crate::plan::check_size;
use crate::time::Time;

/// How events become a Druid datasource. Its name comes from the beam's URL.
///
/// An event must serialise as a JSON object. By default its fields are all dimensions, its row is
/// timed by the event, and segments hold an hour.
///
/// ```
/// use summerhouse::druid::{Aggregator, Druid, Granularity};
///
/// let edits = Druid::new()
///     .dimensions(["channel", "namespace"])
///     .aggregators([Aggregator::count("edits"), Aggregator::long_sum("added", "added")])
///     .query_granularity(Granularity::Minute);
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Druid {
    pub(super) timestamp: Option<(String, TimeFormat)>,
    pub(super) dimensions: Vec<Dimension>,
    /// Present if every other field is a dimension too.
    pub(super) exclusions: Option<Vec<String>>,
    pub(super) spatial: Vec<(String, Vec<String>)>,
    pub(super) aggregators: Vec<Aggregator>,
    pub(super) query_granularity: Granularity,
    pub(super) segment_granularity: Granularity,
    pub(super) rollup: bool,
    pub(super) partitions: u16,
    pub(super) replicants: u16,
    pub(super) window_period: Option<Duration>,
    /// Fields to set in the supervisor's spec, each after its section.
    pub(super) tuning: Vec<(&'static str, String, serde_json::Value)>,
}

impl Default for Druid {
    fn default() -> Self {
        Self::new()
    }
}

fn names(names: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

impl Druid {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            timestamp: None,
            dimensions: Vec::new(),
            exclusions: Some(Vec::new()),
            spatial: Vec::new(),
            aggregators: Vec::new(),
            query_granularity: Granularity::None,
            segment_granularity: Granularity::Hour,
            rollup: true,
            partitions: 1,
            replicants: 1,
            window_period: None,
            tuning: Vec::new(),
        }
    }

    /// Times each row by `field`, and not by its event.
    pub fn timestamp(self, field: &str, format: TimeFormat) -> Self {
        Self { timestamp: Some((field.into(), format)), ..self }
    }

    /// Makes these the only dimensions. A bare name is a string dimension.
    pub fn dimensions(self, dimensions: impl IntoIterator<Item: Into<Dimension>>) -> Self {
        Self { dimensions: dimensions.into_iter().map(Into::into).collect(), exclusions: None, ..self }
    }

    /// Makes every field a dimension but for `exclusions`, the timestamp and the aggregators' own.
    pub fn schemaless(self, exclusions: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { exclusions: Some(names(exclusions)), ..self }
    }

    /// Adds a spatial dimension, whose coordinates are the given fields.
    pub fn spatial(mut self, name: &str, coordinates: impl IntoIterator<Item: Into<String>>) -> Self {
        self.spatial.push((name.into(), names(coordinates)));
        self
    }

    /// Sets the metrics.
    pub fn aggregators(self, aggregators: impl IntoIterator<Item = Aggregator>) -> Self {
        Self { aggregators: aggregators.into_iter().collect(), ..self }
    }

    /// Sets how finely rows are timed. Rows with the same time and dimensions roll up.
    pub fn query_granularity(self, query_granularity: Granularity) -> Self {
        Self { query_granularity, ..self }
    }

    /// Sets how much time a segment holds, which is also the unit of re-ingestion.
    pub fn segment_granularity(self, segment_granularity: Granularity) -> Self {
        Self { segment_granularity, ..self }
    }

    /// Keeps one row for each event.
    pub fn without_rollup(self) -> Self {
        Self { rollup: false, ..self }
    }

    /// Sets how many Kafka partitions, and Druid tasks, share the rows.
    pub fn partitions(self, partitions: u16) -> Self {
        Self { partitions, ..self }
    }

    /// Sets how many copies of each task run.
    pub fn replicants(self, replicants: u16) -> Self {
        Self { replicants, ..self }
    }

    /// Sends a row to the dead letters if it is this much older than the watermark, or this much
    /// ahead of the wall clock. Without it, every row is delivered.
    pub fn window_period(self, period: Duration) -> Self {
        Self { window_period: Some(period), ..self }
    }

    /// Sets a field of the supervisor's `tuningConfig`, such as `maxRowsInMemory`.
    pub fn tuning(self, field: &str, value: impl Into<serde_json::Value>) -> Self {
        self.setting("tuningConfig", field, value.into())
    }

    /// Sets how long a task reads before it publishes. Druid's default is an hour.
    pub fn task_duration(self, duration: Duration) -> Self {
        self.setting("ioConfig", "taskDuration", format!("PT{}S", duration.as_secs()).into())
    }

    fn setting(mut self, section: &'static str, field: &str, value: serde_json::Value) -> Self {
        self.tuning.push((section, field.into(), value));
        self
    }

    /// Whether rows can be combined before Druid sees them.
    pub(super) fn rolls_up_early(&self) -> bool {
        self.rollup && self.aggregators.iter().all(|aggregator| !matches!(aggregator.kind, Kind::Native(_)))
    }

    /// The most that the metrics take in a finished row, however many events it stands for.
    pub(super) fn metric_bytes(&self) -> usize {
        /// Room for a number, and for what surrounds a metric's name.
        const METRIC_BYTES: usize = 48;
        let sketch_bytes = |kind: &Kind| if let Kind::Sketch(sketch) = kind { sketch.most_bytes } else { 0 };
        self.aggregators.iter().map(|it| it.name.len() + METRIC_BYTES + sketch_bytes(&it.kind)).sum()
    }

    pub(super) fn find_problem(&self, deltas: bool) -> Option<String> {
        let dimensions = self.dimensions.iter().map(|it| &it.name).chain(self.spatial.iter().map(|(name, _)| name));
        let mut seen = HashSet::new();
        let mut columns = dimensions.chain(self.aggregators.iter().map(|it| &it.name));
        if let Some(name) = columns.find(|name| !seen.insert(*name) || name.is_empty() || *name == "__time") {
            return Some(format!("each Druid column needs a name of its own, which `{name}` is not"));
        }
        let rules = [
            (self.partitions == 0 || self.replicants == 0, "partitions and replicants must be at least 1"),
            (self.segment_granularity < Granularity::Minute, "a segment must hold at least a minute"),
            (
                self.query_granularity > self.segment_granularity,
                "the query granularity cannot be coarser than the segments'",
            ),
            (
                deltas && self.window_period.is_some(),
                "a delta has no record to fail with, so it cannot have a window period",
            ),
            (
                deltas
                    && self
                        .aggregators
                        .iter()
                        .any(|it| !matches!(it.kind, Kind::Number(_, Operation::Sum) | Kind::Sketch(_))),
                "deltas can only be added up in Druid, as sums or sketches; to count events, sum a field that counts them",
            ),
            (
                check_size(self.metric_bytes()).is_err(),
                "at their full size the sketches would not fit in one row; use smaller ones",
            ),
        ];
        rules.into_iter().find(|(broken, _)| *broken).map(|(_, rule)| rule.into())
    }
}

/// How a timestamp field is spelled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimeFormat {
    /// RFC 3339, or epoch milliseconds.
    Auto,
    /// Epoch seconds.
    Posix,
    /// Epoch microseconds.
    Micro,
    /// Epoch nanoseconds.
    Nano,
    /// A `strptime` pattern such as `%d/%m/%Y %H:%M`, in UTC unless it has `%z`.
    Pattern(&'static str),
}

/// A length of time in UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[allow(missing_docs)]
pub enum Granularity {
    None,
    Second,
    Minute,
    FiveMinute,
    FifteenMinute,
    ThirtyMinute,
    Hour,
    SixHour,
    Day,
    Month,
    Year,
}

impl Granularity {
    /// The start of the period that holds `time`.
    pub(super) fn floor(self, time: Time) -> Time {
        let seconds = match self {
            Self::None => return time,
            Self::Second => 1,
            Self::Minute => 60,
            Self::FiveMinute => 300,
            Self::FifteenMinute => 900,
            Self::ThirtyMinute => 1800,
            Self::Hour => 3600,
            Self::SixHour => 6 * 3600,
            Self::Day | Self::Month | Self::Year => 24 * 3600,
        };
        let date = || jiff::tz::Offset::UTC.to_datetime(time.timestamp()).date();
        let days_back = match self {
            Self::Month => i64::from(date().day()) - 1,
            Self::Year => i64::from(date().day_of_year()) - 1,
            _ => 0,
        };
        let width = seconds * 1000;
        Time::saturating(time.millis() - time.millis().rem_euclid(width) - days_back * width)
    }
}

/// A column that rows are grouped and filtered by.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Dimension {
    pub(super) name: String,
    /// `None` for strings.
    pub(super) number: Option<Number>,
}

impl Dimension {
    /// A dimension of whole numbers.
    pub fn long(name: &str) -> Self {
        Self { name: name.into(), number: Some(Number::Long) }
    }

    /// A dimension of floating-point numbers.
    pub fn double(name: &str) -> Self {
        Self { name: name.into(), number: Some(Number::Double) }
    }
}

impl From<&str> for Dimension {
    fn from(name: &str) -> Self {
        Self { name: name.into(), number: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Number {
    Long,
    Double,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Sum,
    Min,
    Max,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Kind {
    Count,
    Number(Number, Operation),
    Sketch(SketchType),
    Native(serde_json::Value),
}

/// A metric: a column `name` that is computed from a `field` of the events.
#[derive(Debug, Clone, PartialEq)]
pub struct Aggregator {
    pub(super) name: String,
    pub(super) field: String,
    pub(super) kind: Kind,
}

macro_rules! aggregators {
    ($($method:ident: $number:ident $operation:ident;)*) => {$(
        #[doc = concat!("Druid's ", stringify!($number), stringify!($operation), ".")]
        pub fn $method(name: &str, field: &str) -> Self {
            Self { name: name.into(), field: field.into(), kind: Kind::Number(Number::$number, Operation::$operation) }
        }
    )*};
}

impl Aggregator {
    /// The number of events. Query it with `SUM`: `COUNT(*)` counts rolled-up rows.
    pub fn count(name: &str) -> Self {
        Self { name: name.into(), field: String::new(), kind: Kind::Count }
    }

    aggregators! {
        long_sum: Long Sum;
        long_min: Long Min;
        long_max: Long Max;
        double_sum: Double Sum;
        double_min: Double Min;
        double_max: Double Max;
    }

    /// Merges the sketches in `field`, each of which must be an `S` or null.
    ///
    /// ```
    /// use summerhouse::algebra::{Distinct, Quantiles};
    /// use summerhouse::druid::Aggregator;
    ///
    /// let users = Aggregator::sketch::<Distinct>("users", "user");
    /// let latency = Aggregator::sketch::<Quantiles<256>>("latency", "millis");
    /// ```
    pub fn sketch<S: DruidSketch>(name: &str, field: &str) -> Self {
        Self { name: name.into(), field: field.into(), kind: Kind::Sketch(SketchType::of::<S>()) }
    }

    /// Any of Druid's aggregators, in Druid's own JSON. Events then reach Druid whole, and only
    /// Druid rolls them up.
    pub fn native(spec: serde_json::Value) -> Self {
        let text = |field: &str| spec[field].as_str().or(spec["aggregator"][field].as_str()).unwrap_or_default().into();
        Self { name: text("name"), field: text("fieldName"), kind: Kind::Native(spec) }
    }
}
