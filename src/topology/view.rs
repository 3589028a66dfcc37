//! Views: what is derived from whole totals, and so may have to be taken back.

use std::cmp::Reverse;
use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Invariant, Score, Summed};
use crate::codec::{Cell, Value, key, value};
use crate::error::{Error, Result};
use crate::plan::follow::{Rank, Shortlist, ViewInput, ViewPlan, Viewed};
use crate::plan::{Declared, Kind, StorePlan, graph, lend};
use crate::time::{Batcher, Window};

/// The scores that order a join's two sides.
const LEFT: u8 = 1;
const RIGHT: u8 = 0;

/// A declared view, waiting for what it is to show.
#[must_use = "pass the view to `top` or `join`"]
pub struct ViewSpec<'a> {
    step: usize,
    topology: Invariant<'a>,
}

impl ViewSpec<'_> {
    pub(super) fn new(step: usize) -> Self {
        Self { step, topology: PhantomData }
    }
}

/// An item of a list that [`Summed::top`] makes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ranked<K, S> {
    /// The item.
    pub key: K,
    /// Its score.
    pub value: S,
}

fn encode(part: &impl Serialize) -> Result<Vec<u8>> {
    key::to_vec(part).map_err(|cause| Error::worker(format!("a view cannot rank a total: {cause}")))
}

fn json<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(Error::damaged)
}

impl<'a, K: Serialize + Deserialize<'a> + 'a, V: Value> Summed<'a, K, V> {
    /// Keeps in `view` each group's `count` items with the greatest scores, for each window. It is
    /// exact, also when scores fall.
    ///
    /// `rank` gives a key and its total a group, an item and a score. A group's value is a list of
    /// [`Ranked`], greatest first, and in the order of the items where scores are equal.
    ///
    /// ```
    /// # use summerhouse::*;
    /// let plan = Plan::new(|t| {
    ///     let votes = t.spout("votes", json(untimed::<((&str, &str), i64)>()));
    ///     let songs = votes.sum_by_key(t.store("songs", Batcher::hours(1)));
    ///     songs.top(1, |(genre, song), votes| (genre, song, votes), t.view("charts"));
    /// })?;
    /// let mut reference = Reference::new(&plan);
    /// for vote in [r#"[["jazz","a"],5]"#, r#"[["jazz","b"],3]"#, r#"[["jazz","a"],-4]"#] {
    ///     reference.feed("votes", vote)?;
    /// }
    /// assert_eq!(reference.totals("charts")?[0].value, r#"[{"key":"b","value":3}]"#);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn top<G: Serialize + Deserialize<'a>, I: Serialize, S: Score>(
        &self,
        count: usize,
        rank: impl Fn(K, V) -> (G, I, S) + Send + Sync + 'static,
        view: ViewSpec<'a>,
    ) {
        let rank_of = move |total: Cell<'_>, shortlist: &mut Shortlist| {
            lend::key(total.key, |key| {
                let (group, item, score) = rank(key, value::decode(total.value)?);
                let order = score.order().filter(|order| !shortlist.bars(&group, total.window, order));
                let Some(order) = order else { return Ok(None) };
                let shown = (item, serde_json::to_string(&score).map_err(Error::worker)?);
                Ok(Some((encode(&group)?, (Reverse(encode(&order)?), encode(&shown)?))))
            })?
        };
        let show = |ranks: &[Rank]| {
            let ranked = |(_, shown): &Rank| {
                let (key, score): (serde_json::Value, String) = json(&key::to_json(shown)?)?;
                Ok(Ranked { key, value: json::<serde_json::Value>(&score)? })
            };
            let ranked = ranks.iter().map(ranked).collect::<Result<Vec<_>>>()?;
            serde_json::to_value(ranked).map(Some).map_err(Error::worker)
        };
        self.pairs
            .draft
            .borrow_mut()
            .fault(view.step, (count == 0).then_some("`top` must keep at least one item").or(Self::unreadable_key()));
        let inputs = vec![(self.pairs.step, ViewInput { store: self.store, rank_of: Box::new(rank_of) })];
        self.add_view::<G>(view, format!("top {count}"), inputs, count, show);
    }

    /// Keeps in `view`, for each key and window of this store, `f` of its total and of `other`'s.
    ///
    /// ```
    /// # use summerhouse::*;
    /// let plan = Plan::new(|t| {
    ///     let shown = t.spout("impressions", text()).count(t.store("shown", Batcher::hours(1)));
    ///     let clicked = t.spout("clicks", text()).count(t.store("clicked", Batcher::hours(1)));
    ///     shown.join(&clicked, |shown, clicked| clicked.unwrap_or(0) as f64 / shown as f64, t.view("rate"));
    /// })?;
    /// let mut reference = Reference::new(&plan);
    /// ["impressions", "clicks", "impressions"].iter().try_for_each(|spout| reference.feed(spout, "ad"))?;
    /// assert_eq!(reference.totals("rate")?[0].to_string(), r#"{"key":"ad","value":0.5}"#);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn join<W: Value, R: Serialize>(
        &self,
        other: &Summed<'a, K, W>,
        f: impl Fn(V, Option<W>) -> R + Send + Sync + 'static,
        view: ViewSpec<'a>,
    ) {
        let side = |store, side| {
            let rank_of = move |total: Cell<'_>, _: &mut Shortlist| {
                Ok(Some((total.key.to_vec(), (Reverse(vec![side]), total.value.to_vec()))))
            };
            ViewInput { store, rank_of: Box::new(rank_of) }
        };
        let show = move |ranks: &[Rank]| {
            let total = |side| ranks.iter().find(|(score, _)| score.0 == [side]).map(|(_, total)| &total[..]);
            let Some(left) = total(LEFT) else { return Ok(None) };
            let shown = f(value::decode(left)?, total(RIGHT).map(value::decode).transpose()?);
            serde_json::to_value(shown).map(Some).map_err(Error::worker)
        };
        let differ = (self.window != other.window).then_some("the two stores of a join must have the same windows");
        self.pairs.draft.borrow_mut().fault(view.step, differ);
        let inputs = vec![(self.pairs.step, side(self.store, LEFT)), (other.pairs.step, side(other.store, RIGHT))];
        self.add_view::<K>(view, "join".into(), inputs, 2, show);
    }

    /// Each input comes with its store's step.
    fn add_view<G: Serialize + Deserialize<'a>>(
        &self,
        ViewSpec { step, .. }: ViewSpec<'a>,
        detail: String,
        inputs: Vec<(usize, ViewInput<'a>)>,
        keep: usize,
        show: impl Fn(&[Rank]) -> Result<Option<serde_json::Value>> + Send + Sync + 'static,
    ) {
        let (draft, (steps, inputs)) = (&mut *self.pairs.draft.borrow_mut(), inputs.into_iter().unzip());
        (draft.steps[step].inputs, draft.steps[step].detail) = (steps, detail);
        draft.views.push(ViewPlan { store: draft.stores.len(), inputs, keep, show: Box::new(show) });
        draft.stores.push(StorePlan::of::<G, Viewed<serde_json::Value>>(
            draft.steps[step].name.clone(),
            Declared::new(Kind::View, Batcher::unit()),
            self.window.as_ref().map(|_| Window::GIVEN),
            graph::upstream(&draft.steps, step),
        ));
    }
}
