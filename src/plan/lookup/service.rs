//! Lookups against the user's async service.

use std::cell::RefCell;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cache::{Cache, Key};
use super::{Finder, LookupPlan, Source};
use crate::codec::key;
use crate::error::{Error, Result};
use crate::plan::lend;
use crate::retry;

/// How hard each worker may use a service.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ServiceLimits {
    /// The most keys in one call. By default 256.
    pub keys_per_call: usize,
    /// The most calls at a time. By default 4.
    pub calls_at_once: usize,
    /// A call that takes longer is dropped and repeated. By default 30 s.
    pub timeout: Duration,
    /// Roughly how many answers are kept, "not found" among them. By default 100,000.
    pub cached_keys: usize,
    /// How long an answer is kept. By default a minute.
    pub cached_for: Duration,
}

impl Default for ServiceLimits {
    fn default() -> Self {
        Self {
            keys_per_call: 256,
            calls_at_once: 4,
            timeout: Duration::from_secs(30),
            cached_keys: 100_000,
            cached_for: Duration::from_secs(60),
        }
    }
}

pub(crate) fn service<'a, K, W, I, E, F>(
    name: &str,
    limits: ServiceLimits,
    ask: impl Fn(Vec<K>) -> F + Send + Sync + 'static,
) -> LookupPlan<'a>
where
    K: Serialize + DeserializeOwned + Send + 'static,
    W: Send + 'static,
    I: IntoIterator<Item = (K, W)> + 'static,
    E: Display + 'static,
    F: Future<Output = Result<I, E>> + Send + 'static,
{
    let (place, ask): (Arc<str>, _) = (format!("service `{name}`").into(), Arc::new(ask));
    let once = move |keys: Arc<[Key]>| {
        let (place, ask) = (Arc::clone(&place), Arc::clone(&ask));
        async move {
            let misfit = |cause: &dyn Display| Error::Mismatch(format!("{place} gave a bad key: {cause}"));
            // A key that is none of the service's type, as -1 is no u64, is not found.
            let keys: Vec<K> = keys.iter().filter_map(|key| lend::key(key, |key| key).ok()).collect();
            if keys.is_empty() {
                return Ok(Vec::new());
            }
            let found = match tokio::time::timeout(limits.timeout, ask(keys)).await {
                Ok(found) => found.map_err(|error| Error::unavailable(&place, format_args!("{error:#}")))?,
                Err(_) => return Err(Error::unavailable(&place, "it took too long")),
            };
            let encoded =
                |(key, value): (K, W)| Ok((key::to_vec(&key).map_err(|cause| misfit(&cause))?[..].into(), value));
            found.into_iter().map(encoded).collect::<Result<Vec<(Key, W)>>>()
        }
    };
    LookupPlan::new(name, Source::Service { key: key::shape_of::<K>() }, move |_, wiring, _| {
        let (waiter, once) = (wiring.outside.waiter.clone(), once.clone());
        let fetch = move |keys: &hashbrown::HashSet<Key>| {
            let call = |keys: &[Key]| {
                let (once, keys) = (once.clone(), Arc::<[Key]>::from(keys));
                retry::forever(move || once(Arc::clone(&keys)))
            };
            let calls: Vec<_> =
                Vec::from_iter(keys.iter().cloned()).chunks(limits.keys_per_call.max(1)).map(call).collect();
            waiter.wait(stream::iter(calls).buffer_unordered(limits.calls_at_once.max(1)).try_concat())
        };
        Some(Finder::Service(RefCell::new(Cache::new(Box::new(fetch), limits.cached_keys, limits.cached_for))))
    })
}
