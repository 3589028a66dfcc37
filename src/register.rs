//! Named values that change only by compare-and-set. A ledger keeps its head in one, and a store
//! each manifest.

use async_trait::async_trait;
use serde::de::DeserializeOwned;

use crate::codec::stored;
use crate::error::{Error, Result};
use crate::retry;

/// A register's value, and how many times it has been set.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Versioned<T = Vec<u8>> {
    /// 1 after the first swap. An absent register has version 0.
    pub version: u64,
    /// The value.
    pub value: T,
}

/// How far a read must go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Certainty {
    /// It sees every swap that has been acknowledged.
    Acknowledged,
    /// It also settles swaps whose outcome is open.
    Settled,
}

/// A place that has registers.
#[async_trait]
pub trait Registers: Send + Sync {
    /// Reads a register.
    async fn get(&self, name: &str, certainty: Certainty) -> Result<Option<Versioned>>;

    /// Sets a register if its version is `expected`, and says whether it did. After an error the
    /// swap may have happened.
    async fn swap(&self, name: &str, expected: u64, value: &[u8]) -> Result<bool>;
}

pub(crate) async fn read<T: DeserializeOwned>(
    place: &dyn Registers,
    name: &str,
    certainty: Certainty,
) -> Result<Option<Versioned<T>>> {
    place.get(name, certainty).await?.map(|found| decode(name, &found)).transpose()
}

pub(crate) fn decode<T: DeserializeOwned>(name: &str, found: &Versioned) -> Result<Versioned<T>> {
    let value = stored::decode(&found.value).map_err(|error| error.found_in(format_args!("the record `{name}`")))?;
    Ok(Versioned { version: found.version, value })
}

/// Swaps, and finds out what became of a swap whose reply was lost.
///
/// `false` means that the register holds someone else's value. The swap may still have won
/// before that, so the caller must not undo what it prepared.
pub(crate) async fn swap_surely(place: &dyn Registers, name: &str, expected: u64, value: &[u8]) -> Result<bool> {
    retry::forever(|| async {
        let doubt = match place.swap(name, expected, value).await {
            Ok(true) => return Ok(true),
            // An earlier try may have won in the meantime.
            Ok(false) => None,
            Err(error @ Error::Unavailable { .. }) => Some(error),
            Err(error) => return Err(error),
        };
        let now = place.get(name, Certainty::Settled).await?;
        let version = now.as_ref().map_or(0, |now| now.version);
        match doubt {
            Some(error) if version == expected => Err(error),
            _ => Ok(version == expected + 1 && now.is_some_and(|now| now.value == value)),
        }
    })
    .await
}
