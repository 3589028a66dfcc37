//! The client for programs that run no topology.

use std::borrow::Borrow;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Totals, no_windows};
use crate::codec::value::{self, ValueType};
use crate::codec::{Cell, Cells, Value, key};
use crate::connectors::{Access, Databases};
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::time::Time;

/// How many keys of one `get_many` are read at a time.
const KEYS_AT_ONCE: usize = 32;

/// Reads one store: its snapshot and its online batches, merged. A read returns a whole value or
/// an error, never a part. Clones share a connection.
///
/// `K` and `V` are owned forms of the topology's key and value types.
///
/// ```no_run
/// # async fn example() -> summerhouse::Result<()> {
/// use summerhouse::Client;
///
/// let counts = Client::<String, u64>::connect("cassandra://localhost/stats", "wordcount", "counts").await?;
/// println!("{}", counts.get("be").await?.unwrap_or(0));
/// # Ok(()) }
/// ```
pub struct Client<K, V> {
    totals: Arc<Totals>,
    store: Arc<str>,
    types: PhantomData<fn() -> (K, V)>,
}

/// A key's total in one window.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
pub struct Total<K, V> {
    /// The key.
    pub key: K,
    /// The window's start, in a store that has windows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<Time>,
    /// The value.
    pub value: V,
}

impl<K, V> Clone for Client<K, V> {
    fn clone(&self) -> Self {
        Self { totals: Arc::clone(&self.totals), store: Arc::clone(&self.store), types: PhantomData }
    }
}

impl<K: Serialize + DeserializeOwned, V: Value> Client<K, V> {
    /// Opens `store` of `deployment`, in the folder or keyspace that `url` names.
    ///
    /// # Errors
    /// If the place cannot be reached, has no such store, or holds other types.
    pub async fn connect(url: &str, deployment: &str, store: &str) -> Result<Self> {
        let mut settings = Settings::new(deployment);
        settings.stores.default = Some(url.parse()?);
        Self::open(&settings, store).await
    }

    /// Like [`connect`](Self::connect), at the place that `settings` give the store.
    ///
    /// # Errors
    /// As for `connect`.
    pub async fn open(settings: &Settings, store: &str) -> Result<Self> {
        settings.check()?;
        let place =
            Databases::default().open_store(&settings.place_of_store(store), settings, Access::Existing).await?;
        let totals = Totals::open(place, store, key::shape_of::<K>(), ValueType::of::<V>()).await?;
        Ok(Self { totals: totals.into(), store: store.into(), types: PhantomData })
    }

    /// The total of `key`, in a store without windows.
    ///
    /// # Errors
    /// If any part of it cannot be read.
    pub async fn get<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<Option<V>>
    where
        K: Borrow<Q>,
    {
        if self.has_windows() {
            return Err(Error::Usage(format!("store `{}` has windows; read it with `windows`", self.store)));
        }
        self.read(key, ..).await?.iter().next().map(|total| value::decode(total?.value)).transpose()
    }

    /// [`get`](Self::get) for each key, concurrently. A failure fails only its own key.
    pub async fn get_many<'q, Q: Serialize + ?Sized + 'q>(
        &self,
        keys: impl IntoIterator<Item = &'q Q>,
    ) -> Vec<Result<Option<V>>>
    where
        K: Borrow<Q>,
    {
        let reads: Vec<_> = keys.into_iter().map(|key| self.get(key)).collect();
        stream::iter(reads).buffered(KEYS_AT_ONCE).collect().await
    }

    /// The totals of `key` in the windows that start within `starts`, oldest first.
    ///
    /// # Errors
    /// If any part of them cannot be read.
    pub async fn windows<Q: Serialize + ?Sized>(
        &self,
        key: &Q,
        starts: impl RangeBounds<Time>,
    ) -> Result<Vec<(Time, V)>>
    where
        K: Borrow<Q>,
    {
        if !self.has_windows() {
            return Err(no_windows(&self.store));
        }
        let window = |total: Cell| Ok((Time::saturating(total.window), value::decode(total.value)?));
        self.read(key, starts).await?.iter().map(|total| window(total?)).collect()
    }

    /// Every total, in bounded memory. A key's windows come together and in order.
    pub fn scan(&self) -> impl Stream<Item = Result<Total<K, V>>> + use<K, V> {
        let has_windows = self.has_windows();
        let typed = move |total: Cell| {
            let key = serde_json::from_str(&key::to_json(total.key)?).map_err(Error::damaged)?;
            Ok(Total {
                key,
                window: has_windows.then(|| Time::saturating(total.window)),
                value: value::decode(total.value)?,
            })
        };
        let pages = Arc::clone(&self.totals).scan();
        pages.map_ok(move |page| stream::iter(page.iter().map(|total| typed(total?)).collect::<Vec<_>>())).try_flatten()
    }

    fn has_windows(&self) -> bool {
        self.totals.manifest().schema.window.is_some()
    }

    async fn read<Q: Serialize + ?Sized>(&self, key: &Q, windows: impl RangeBounds<Time>) -> Result<Cells> {
        self.totals.get(&key::to_vec(key).map_err(|error| Error::Usage(error.to_string()))?, windows).await
    }
}
