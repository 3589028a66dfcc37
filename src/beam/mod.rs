//! Where messages are written, exactly once. Uses `spout`, `time` and `error`.
//!
//! A [`Beam`] only has to write a batch of messages and a [`Receipt`] together. Skipping what has
//! been written, retrying and checking are done for it.

pub mod conformance;
mod feeder;
mod messages;

pub(crate) use feeder::Feeder;
pub use messages::{Message, Messages, Origin};

use std::sync::Arc;

pub use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::error::Result;

/// The most that a message's payload, key and headers may hold, in bytes. Kafka's default allows a
/// little more.
pub const LARGEST_MESSAGE: usize = 960 << 10;

/// Says which batch a beam wrote last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// The id of the ledger, or of the sender, that it came from.
    pub writer: i64,
    /// The batch's epoch. Epochs rise, though not by one.
    pub epoch: u64,
}

/// A destination that takes each message exactly once. [`conformance::check`] tests one.
///
/// Return [`Error::Unavailable`](crate::Error::Unavailable) for a failure that a retry may cure.
///
/// ```
/// use std::sync::{Arc, Mutex};
/// use summerhouse::beam::{Beam, Messages, Receipt, async_trait};
/// use summerhouse::{Error, Result};
///
/// /// Stands for a database, with its transactions.
/// #[derive(Default)]
/// struct Database { rows: Vec<Vec<u8>>, receipt: Option<Receipt> }
///
/// struct Table { database: Arc<Mutex<Database>>, seen: Option<Receipt> }
///
/// #[async_trait]
/// impl Beam for Table {
///     async fn open(&mut self) -> Result<Option<Receipt>> {
///         self.seen = self.database.lock().unwrap().receipt;
///         Ok(self.seen)
///     }
///
///     async fn write(&mut self, batch: Arc<[Messages]>, receipt: Receipt) -> Result<()> {
///         let rows = Messages::all(&batch).map(|message| Ok(message?.payload.to_vec())).collect::<Result<Vec<_>>>()?;
///         let mut database = self.database.lock().unwrap();
///         if database.receipt != self.seen {
///             return Err(Error::Unavailable { place: "the table".into(), cause: "another instance wrote".into() });
///         }
///         database.rows.extend(rows);
///         (database.receipt, self.seen) = (Some(receipt), Some(receipt));
///         Ok(())
///     }
/// }
///
/// # #[tokio::main] async fn main() {
/// let database = Arc::new(Mutex::new(Database::default()));
/// let open = || Ok(Box::new(Table { database: database.clone(), seen: None }) as Box<dyn Beam>);
/// summerhouse::beam::conformance::check(open, async || database.lock().unwrap().rows.clone()).await;
/// # }
/// ```
#[async_trait]
pub trait Beam: Send + Sync {
    /// Checks that the destination is there and fits, without disturbing whoever writes to it.
    async fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Gets ready to write, and returns the last receipt that was written. It is called first, and
    /// again after each failure.
    async fn open(&mut self) -> Result<Option<Receipt>>;

    /// Called once all that earlier code committed has been written, before anything new is.
    async fn begin(&mut self) -> Result<()> {
        Ok(())
    }

    /// Writes the messages and the receipt, all or nothing. It must fail if any other instance has
    /// written since this one's `open`.
    async fn write(&mut self, batch: Arc<[Messages]>, receipt: Receipt) -> Result<()>;

    /// Whether writing a message again changes nothing. Such a beam need keep no receipt.
    fn is_idempotent(&self) -> bool {
        false
    }

    /// Called every few seconds between writes, for chores that are due by the clock.
    async fn tend(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called after the last write. `drain` asks it to wait until all can be read at the destination.
    async fn close(&mut self, _drain: bool) -> Result<()> {
        Ok(())
    }

    /// What `status` shows of the destination. It may be called without `open`.
    async fn status(&self) -> Result<serde_json::Map<String, serde_json::Value>> {
        Ok(serde_json::Map::new())
    }
}
