//! The keys that a store has forgotten, so that a rebuild leaves their earlier records out.

use std::sync::Arc;

use futures::Stream;
use serde::{Deserialize, Serialize};

use super::{Entry, Ledger, records};
use crate::codec::stored;
use crate::error::Result;
use crate::store::{Mark, Table};

/// The key itself is not kept.
pub(crate) type Digest = [u8; 32];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Forgotten {
    pub key: Digest,
    /// Its records before these are forgotten, by position number.
    pub marks: Vec<Mark>,
}

impl Forgotten {
    pub(crate) fn digest(key: &[u8]) -> Digest {
        openssl::sha::sha256(key)
    }

    /// `online` is the store's table.
    pub(crate) fn shelf(online: Table) -> String {
        format!("forgotten/{}", online.id)
    }

    /// A key may be forgotten again, and no entry replaces another.
    pub(crate) fn entry(&self, online: Table) -> Result<Entry> {
        let key = [&self.key[..], &crate::fresh_id().to_be_bytes()].concat();
        Ok(Entry { shelf: Self::shelf(online), key, value: stored::encode(self)? })
    }

    pub(crate) fn read(ledger: Arc<dyn Ledger>, online: Table) -> impl Stream<Item = Result<Self>> {
        records(ledger, Self::shelf(online), Vec::new())
    }
}
