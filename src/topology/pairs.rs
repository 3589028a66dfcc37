//! The key and value forms of the operators.

use super::Stream;

/// ```
/// # use summerhouse::*;
/// let plan = Plan::new(|t| {
///     let pairs = t.spout("lines", text()).filter_map(|line| line.split_once('='));
///     let sizes = pairs
///         .filter_keys(|path| !path.is_empty())
///         .flat_map_keys(|path| path.split('/'))
///         .map_keys(str::trim)
///         .flat_map_values(|sizes| sizes.split(','))
///         .map_values(str::len)
///         .filter_values(|size| *size > 0);
///     sizes.clone().keys().count(t.store("keys", Batcher::hours(1)));
///     sizes.clone().swap().values().key_by(|key| key.len()).keys().count(t.store("lengths", Batcher::hours(1)));
///     sizes.sum_by_key(t.store("sizes", Batcher::hours(1)));
/// })?;
/// let mut reference = Reference::new(&plan);
/// reference.feed("lines", "a/ b=xx,,y")?;
/// assert_eq!(reference.totals("sizes")?[1].to_string(), r#"{"key":"b","value":3}"#);
/// assert_eq!(reference.totals("lengths")?[0].to_string(), r#"{"key":1,"value":4}"#);
/// # Ok::<(), Error>(())
/// ```
impl<'a, K: 'a, V: 'a> Stream<'a, (K, V)> {
    /// Replaces each key with `f(key)`.
    #[track_caller]
    pub fn map_keys<J: 'a>(self, f: impl Fn(K) -> J + Send + Sync + 'static) -> Stream<'a, (J, V)> {
        self.map(move |(key, value)| (f(key), value)).called("map_keys")
    }

    /// Replaces each value with `f(value)`.
    #[track_caller]
    pub fn map_values<W: 'a>(self, f: impl Fn(V) -> W + Send + Sync + 'static) -> Stream<'a, (K, W)> {
        self.map(move |(key, value)| (key, f(value))).called("map_values")
    }

    /// Keeps the pairs for whose key `keep` is true.
    #[track_caller]
    pub fn filter_keys(self, keep: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        self.filter(move |(key, _)| keep(key)).called("filter_keys")
    }

    /// Keeps the pairs for whose value `keep` is true.
    #[track_caller]
    pub fn filter_values(self, keep: impl Fn(&V) -> bool + Send + Sync + 'static) -> Self {
        self.filter(move |(_, value)| keep(value)).called("filter_values")
    }

    /// Gives the value to each key of `f(key)`.
    #[track_caller]
    pub fn flat_map_keys<I>(self, f: impl Fn(K) -> I + Send + Sync + 'static) -> Stream<'a, (I::Item, V)>
    where
        I: IntoIterator<Item: 'a>,
        V: Clone,
    {
        self.flat_map(move |(key, value)| f(key).into_iter().map(move |key| (key, value.clone())))
            .called("flat_map_keys")
    }

    /// Gives the key each value of `f(value)`.
    #[track_caller]
    pub fn flat_map_values<I>(self, f: impl Fn(V) -> I + Send + Sync + 'static) -> Stream<'a, (K, I::Item)>
    where
        I: IntoIterator<Item: 'a>,
        K: Clone,
    {
        self.flat_map(move |(key, value)| f(value).into_iter().map(move |value| (key.clone(), value)))
            .called("flat_map_values")
    }

    /// Drops the values.
    #[track_caller]
    pub fn keys(self) -> Stream<'a, K> {
        self.map(|(key, _)| key).called("keys")
    }

    /// Drops the keys.
    #[track_caller]
    pub fn values(self) -> Stream<'a, V> {
        self.map(|(_, value)| value).called("values")
    }

    /// Makes each value the key, and each key the value.
    #[track_caller]
    pub fn swap(self) -> Stream<'a, (V, K)> {
        self.map(|(key, value)| (value, key)).called("swap")
    }
}

impl<'a, T: 'a> Stream<'a, T> {
    /// Pairs each event with the key `f(&event)`.
    #[track_caller]
    pub fn key_by<K: 'a>(self, f: impl Fn(&T) -> K + Send + Sync + 'static) -> Stream<'a, (K, T)> {
        self.map(move |event| (f(&event), event)).called("key_by")
    }
}
