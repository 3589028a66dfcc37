//! Where records come from.

use std::fmt;
use std::str::FromStr;
use std::task::Waker;

use serde::{Deserialize, Serialize};

pub use crate::codec::{Envelope, Header};
use crate::error::Result;
use crate::time::Time;

/// One ordered run of records, and how far it has been read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// The topic or file. With `number`, it names the partition for good.
    pub source: String,
    /// Kafka's partition number, or the file's place in the order of discovery.
    pub number: u32,
    /// The offset of the next record.
    pub offset: u64,
    /// Where the input ended when last seen, if that is known.
    pub end: Option<u64>,
    /// What the spout needs to tell later that this is still the same input.
    #[serde(with = "serde_bytes")]
    pub identity: Vec<u8>,
}

impl Partition {
    /// Whether both are states of one partition.
    pub fn is(&self, other: &Partition) -> bool {
        self.number == other.number && self.source == other.source
    }

    /// How many offsets are known to be left.
    pub fn lag(&self) -> Option<u64> {
        self.end.map(|end| end.saturating_sub(self.offset))
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (partition {})", self.source, self.number)
    }
}

/// A record as a reader lends it.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// Which of the reader's partitions it is from, counted in the order of assignment.
    pub slot: usize,
    /// Its offset.
    pub offset: u64,
    /// Its own timestamp. Without one, it has the time of reading.
    pub time: Option<Time>,
    /// Its bytes.
    pub payload: &'a [u8],
    /// Why it cannot be an event, if the spout can already tell.
    pub flaw: Option<&'a str>,
    /// Its key and headers, which cost nothing until they are asked for.
    pub envelope: &'a dyn Envelope,
}

impl<'a> Record<'a> {
    /// A record that is only its bytes.
    pub fn plain(slot: usize, offset: u64, payload: &'a [u8]) -> Self {
        Self { slot, offset, time: None, payload, flaw: None, envelope: &() }
    }
}

/// A copy of an envelope.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct OwnedEnvelope {
    pub key: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl From<&dyn Envelope> for OwnedEnvelope {
    fn from(envelope: &dyn Envelope) -> Self {
        let headers = envelope.headers().into_iter().map(|(name, value)| (name.to_vec(), value.map(Into::into)));
        Self { key: envelope.key().map(Into::into), headers: headers.collect() }
    }
}

impl Envelope for OwnedEnvelope {
    fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    fn headers(&self) -> Vec<Header<'_>> {
        self.headers.iter().map(|(name, value)| (&name[..], value.as_deref())).collect()
    }
}

/// Where a first run begins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Start {
    /// At the oldest record.
    #[default]
    Earliest,
    /// After the newest record.
    Latest,
    /// At the first record whose own timestamp is this or later.
    At(Time),
}

impl FromStr for Start {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "earliest" => Ok(Self::Earliest),
            "latest" => Ok(Self::Latest),
            _ => text.parse().map(Self::At).map_err(|error| format!("{error}; or `earliest` or `latest`")),
        }
    }
}

impl TryFrom<String> for Start {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// How a partition's reading stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// Records are waiting, or may be.
    Behind,
    /// A few records are waiting, or some that cannot be read yet. The partition keeps its own clock,
    /// but epochs do not stretch for it.
    Trailing,
    /// The reader has seen the present end.
    CaughtUp,
    /// The reader has reached the end that it was given, or the input has ended for good.
    Finished,
}

impl Pace {
    pub(crate) fn has_backlog(self) -> bool {
        matches!(self, Self::Behind | Self::Trailing)
    }
}

/// A source of partitioned records. Its methods may block.
///
/// It must be able to give a partition's records again from any offset, since a crash may undo
/// what was read. This one has one partition, with the squares of the numbers below ten:
///
/// ```
/// use std::task::Waker;
/// use summerhouse::spout::{Pace, Partition, Reader, Record, Spout};
/// use summerhouse::*;
///
/// struct Squares;
///
/// impl Spout for Squares {
///     fn survey(&self, known: &[Partition], _: Start) -> Result<Vec<Partition>> {
///         let offset = known.first().map_or(0, |partition| partition.offset);
///         Ok(vec![Partition { source: "squares".into(), number: 0, offset, end: Some(10), identity: Vec::new() }])
///     }
///
///     fn reader(&self, _: Waker) -> Result<Box<dyn Reader>> {
///         Ok(Box::new(Counting(Vec::new())))
///     }
/// }
///
/// /// Each partition, with the offset at which it is to end.
/// struct Counting(Vec<(Partition, u64)>);
///
/// impl Reader for Counting {
///     fn assign(&mut self, partition: Partition, until: Option<u64>) -> Result<()> {
///         Ok(self.0.push((partition, until.unwrap_or(10))))
///     }
///
///     fn poll(&mut self, each: &mut dyn FnMut(Record<'_>)) -> Result<bool> {
///         let Some((partition, _)) = self.0.iter_mut().find(|(it, until)| it.offset < *until) else { return Ok(false) };
///         each(Record::plain(0, partition.offset, partition.offset.pow(2).to_string().as_bytes()));
///         partition.offset += 1;
///         Ok(true)
///     }
///
///     fn position(&self, slot: usize) -> (&Partition, Pace) {
///         let (partition, until) = &self.0[slot];
///         (partition, if partition.offset < *until { Pace::Behind } else { Pace::Finished })
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<()> {
/// let plan = Plan::new(|t| {
///     let squares = t.custom_spout("squares", Squares, json(untimed::<u64>()));
///     squares.map(|square| ("all", square)).sum_by_key(t.store("sum", Batcher::hours(1)));
/// })?;
/// # let (mut settings, folder) = (Settings::new("squares"), tempfile::tempdir().unwrap());
/// # (settings.stores.default, settings.until_end) = (Some(Place::Path(folder.path().into())), true);
/// let deployment = Deployment::new(plan, settings)?;
/// deployment.run(std::future::pending()).await?;
/// assert_eq!(deployment.get("sum", "all", ..).await?[0].value, "285");
/// # Ok(()) }
/// ```
pub trait Spout: Send + Sync {
    /// Checks that the source is there, before a run creates or claims anything.
    ///
    /// # Errors
    /// If the address, name or credentials are wrong.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// The partitions that can be read now, each with its present end.
    ///
    /// One that is among the `known` keeps that offset; a new one begins at `start`. The engine
    /// calls this again every second or so, to find new partitions.
    ///
    /// # Errors
    /// [`InputLost`](crate::Error::InputLost) if a known partition cannot be continued.
    fn survey(&self, known: &[Partition], start: Start) -> Result<Vec<Partition>>;

    /// A reader for one worker. It calls `waker` when records arrive, or else is polled on a timer.
    ///
    /// # Errors
    /// If the source's client cannot be made.
    fn reader(&self, waker: Waker) -> Result<Box<dyn Reader>>;

    /// `partition` as it was at an earlier `offset`, for an offline run to read again. A survey
    /// comes first.
    ///
    /// # Errors
    /// [`InputLost`](crate::Error::InputLost) if it cannot be read again.
    fn rewind(&self, partition: &Partition, offset: u64) -> Result<Partition> {
        Ok(Partition { offset, ..partition.clone() })
    }

    /// Hears of committed offsets, to show them to other tools. `last` marks a run's final call.
    fn acknowledge(&self, _committed: &[Partition], _last: bool) {}

    /// The partitions that the first survey found gone before their ends, and went on without.
    fn lost(&self) -> Vec<Partition> {
        Vec::new()
    }

    /// Whether the input ends by itself, as a pipe does.
    fn is_finite(&self) -> bool {
        false
    }
}

/// One worker's share of a spout. No method may wait for input.
pub trait Reader {
    /// Adds a partition in the next slot, to be read from its offset and up to `until`, if given.
    /// `u64::MAX` stands for the end of input whose length is not known beforehand.
    ///
    /// # Errors
    /// If the source's client refuses the partition.
    fn assign(&mut self, partition: Partition, until: Option<u64>) -> Result<()>;

    /// Lends `each` the next few records, in the order of their offsets within each partition.
    /// Returns whether anything happened, so that more may be waiting.
    ///
    /// # Errors
    /// If reading cannot go on. A server that is down is not an error: the reader waits for it.
    fn poll(&mut self, each: &mut dyn FnMut(Record<'_>)) -> Result<bool>;

    /// Asked once the run is stopping. A reader that holds input which cannot be read again says
    /// no until it has been polled for it.
    fn may_stop(&mut self) -> bool {
        true
    }

    /// Whether each poll's records share one slot and one envelope. Idle workers can then be given
    /// copies of them.
    fn can_be_shared(&self) -> bool {
        false
    }

    /// The partition in `slot`, with its offset past every record lent so far.
    fn position(&self, slot: usize) -> (&Partition, Pace);
}
