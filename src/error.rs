//! What can go wrong, and what to do about it.

use std::fmt::Display;

/// A result whose error is Summerhouse's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a command or a run stopped. No variant holds a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Error {
    /// The topology cannot run as written. Each problem starts with the line that caused it.
    #[error("{}", .0.join("\n"))]
    Plan(Vec<String>),

    /// A flag, a setting or an argument is wrong.
    #[error("{0}")]
    Usage(String),

    /// A server did not answer. This is the only error that a retry can cure.
    #[error("{place} is not answering (check its address, and that it is up): {cause}")]
    Unavailable {
        /// The server.
        place: String,
        /// What its client reported.
        cause: String,
    },

    /// A server or the file system refused a request.
    #[error("{place}: {cause}")]
    Refused {
        /// The server or file.
        place: String,
        /// What it reported.
        cause: String,
    },

    /// What is deployed does not fit this code or these places.
    #[error("{0}")]
    Mismatch(String),

    /// No run has created what a read asks for.
    #[error("{0}")]
    NotFound(String),

    /// A store was added after its input began, so its totals would be short.
    #[error(
        "store `{0}` is incomplete: it was added after input had been read. Fill it with `offline --rebuild`, or declare it with `.starting_now()`"
    )]
    Incomplete(String),

    /// Input that has not been counted is gone, or counted input has changed.
    #[error("{0}")]
    InputLost(String),

    /// Nearly every record of a spout failed.
    #[error(
        "{failed} of the last {records} records of spout `{spout}` failed; the first, at {first}. \
         Check the topic or file and its format, or pass --keep-going to send them to the dead letters"
    )]
    BadInput {
        /// The spout's name.
        spout: String,
        /// How many records failed.
        failed: u64,
        /// How many were read.
        records: u64,
        /// Where the first one was, and why it failed.
        first: String,
    },

    /// A total does not fit its type.
    #[error("the sum for key {key} in store `{store}` would overflow; give the value a wider type")]
    Overflow {
        /// The store's name.
        store: String,
        /// The key, as JSON.
        key: String,
    },

    /// A total has outgrown what a store takes.
    #[error(
        "the value for key {key} in store `{store}` would take {bytes} bytes, over the limit of 15 MiB; \
         spread it over more keys or windows, or use a sketch"
    )]
    TooLarge {
        /// The store's name.
        store: String,
        /// The key, as JSON.
        key: String,
        /// The value's stored size.
        bytes: usize,
    },

    /// An object does not fit its type. Nothing of it was written.
    #[error("{0}")]
    Misfit(String),

    /// Another instance took the deployment over.
    #[error("another instance has taken this deployment over, so this one has stopped writing")]
    Superseded,

    /// Another process of the cluster has gone. Runs start again by themselves once it is back.
    #[error("{0}")]
    PeerLost(String),

    /// Stored bytes cannot be read.
    #[error("stored data cannot be read: {0}")]
    Damaged(String),

    /// A worker failed outside any one record, for instance in a `Semigroup`.
    #[error("a worker failed: {0}")]
    Worker(String),
}

impl Error {
    pub(crate) fn unavailable(place: impl Display, cause: impl Display) -> Self {
        Self::Unavailable { place: place.to_string(), cause: cause.to_string() }
    }

    pub(crate) fn refused(place: impl Display, cause: impl Display) -> Self {
        Self::Refused { place: place.to_string(), cause: cause.to_string() }
    }

    pub(crate) fn damaged(cause: impl Display) -> Self {
        Self::Damaged(cause.to_string())
    }

    /// Says where the bytes lie that are damaged or do not fit.
    pub(crate) fn found_in(self, place: impl Display) -> Self {
        match self {
            Self::Damaged(cause) => Self::Damaged(format!("{place}: {cause}")),
            Self::Mismatch(cause) => Self::Mismatch(format!("{place}: {cause}")),
            other => other,
        }
    }

    pub(crate) fn worker(cause: impl Display) -> Self {
        Self::Worker(cause.to_string())
    }
}

/// Names for a message.
pub(crate) fn listed(names: impl IntoIterator<Item: Display>) -> String {
    let names: Vec<String> = names.into_iter().map(|name| format!("`{name}`")).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
