//! Where generated text goes.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use crate::cli::output::finish_writing;
use crate::connectors::kafka::TopicWriter;
use crate::error::{Error, Result};
use crate::settings::Place;

/// Why writing ended early.
pub(super) enum Interrupted {
    Lines(io::Error),
    Topic(Error),
}

pub(super) enum Outlet {
    Lines(BufWriter<Box<dyn Write>>, Place),
    Topic(Box<TopicWriter>),
}

impl Outlet {
    /// A topic that is missing gets `partitions` and `config`.
    pub(super) async fn open(place: &Place, partitions: u16, config: &'static [(&str, &str)]) -> Result<Self> {
        let lines = |out: Box<dyn Write>| Self::Lines(BufWriter::with_capacity(1 << 16, out), place.clone());
        Ok(match place {
            Place::Path(path) if path == Path::new("-") => lines(Box::new(io::stdout())),
            Place::Path(path) => lines(Box::new(File::create(path).map_err(|error| Error::refused(place, error))?)),
            Place::Kafka(remote) => Self::Topic(Box::new(TopicWriter::open(remote, partitions, config).await?)),
            other => return Err(Error::Usage(format!("events cannot be written to {other}; use a file or kafka://"))),
        })
    }

    /// Only a topic keeps the `key`. With `at_once`, a line does not wait in the buffer.
    pub(super) fn send(&mut self, key: Option<&[u8]>, text: &[u8], at_once: bool) -> Result<(), Interrupted> {
        match self {
            Self::Lines(out, _) => {
                let written = out.write_all(text).and_then(|()| out.write_all(b"\n"));
                written.and_then(|()| if at_once { out.flush() } else { Ok(()) }).map_err(Interrupted::Lines)
            }
            Self::Topic(topic) => topic.send(key, text).map_err(Interrupted::Topic),
        }
    }

    /// Takes the outcome of sending. A pipe whose reader has had enough is no failure.
    pub(super) fn finish(self, sent: Result<(), Interrupted>) -> Result<()> {
        match (self, sent) {
            (_, Err(Interrupted::Topic(error))) => Err(error),
            (Self::Lines(_, place), Err(Interrupted::Lines(error))) => finish_writing(place, Err(error)),
            (Self::Lines(mut out, place), Ok(())) => finish_writing(place, out.flush()),
            (Self::Topic(topic), _) => topic.flush(),
        }
    }
}
