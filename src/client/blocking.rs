//! The client, for programs that are not async.

use std::borrow::Borrow;
use std::ops::RangeBounds;
use std::sync::Arc;

use futures::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::{Builder, Handle, Runtime};

use super::{Client, Total};
use crate::codec::Value;
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::time::Time;

/// [`Client`]'s blocking twin, with the same methods and errors. It may be shared between threads,
/// but not used in async code.
///
/// ```no_run
/// let counts = summerhouse::BlockingClient::<String, u64>::connect("summerhouse-data", "wordcount", "counts")?;
/// for total in counts.scan() {
///     println!("{:?}", total?);
/// }
/// # Ok::<(), summerhouse::Error>(())
/// ```
pub struct BlockingClient<K, V> {
    client: Client<K, V>,
    runtime: Arc<Runtime>,
}

impl<K, V> Clone for BlockingClient<K, V> {
    fn clone(&self) -> Self {
        Self { client: self.client.clone(), runtime: Arc::clone(&self.runtime) }
    }
}

impl<K: Serialize + DeserializeOwned, V: Value> BlockingClient<K, V> {
    /// See [`Client::connect`].
    pub fn connect(url: &str, deployment: &str, store: &str) -> Result<Self> {
        Self::start(Client::connect(url, deployment, store))
    }

    /// See [`Client::open`].
    pub fn open(settings: &Settings, store: &str) -> Result<Self> {
        Self::start(Client::open(settings, store))
    }

    fn start(open: impl Future<Output = Result<Client<K, V>>>) -> Result<Self> {
        if Handle::try_current().is_ok() {
            return Err(Error::Usage("a `BlockingClient` cannot be made in async code; use `Client`".into()));
        }
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().map_err(Error::worker)?;
        Ok(Self { client: runtime.block_on(open)?, runtime: runtime.into() })
    }

    /// See [`Client::get`].
    pub fn get<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<Option<V>>
    where
        K: Borrow<Q>,
    {
        self.runtime.block_on(self.client.get(key))
    }

    /// See [`Client::get_many`].
    pub fn get_many<'q, Q: Serialize + ?Sized + 'q>(
        &self,
        keys: impl IntoIterator<Item = &'q Q>,
    ) -> Vec<Result<Option<V>>>
    where
        K: Borrow<Q>,
    {
        self.runtime.block_on(self.client.get_many(keys))
    }

    /// See [`Client::windows`].
    pub fn windows<Q: Serialize + ?Sized>(&self, key: &Q, starts: impl RangeBounds<Time>) -> Result<Vec<(Time, V)>>
    where
        K: Borrow<Q>,
    {
        self.runtime.block_on(self.client.windows(key, starts))
    }

    /// See [`Client::scan`].
    pub fn scan(&self) -> impl Iterator<Item = Result<Total<K, V>>> {
        let mut totals = Box::pin(self.client.scan());
        std::iter::from_fn(move || self.runtime.block_on(totals.next()))
    }
}
