//! A plan's spouts, opened at their places.

use std::sync::Arc;

use super::crew::{Reach, Source};
use super::retried;
use super::site::Site;
use crate::codec::Framing;
use crate::connectors;
use crate::error::{Error, Result};
use crate::ledger::{Head, Retries};
use crate::plan::Plan;
use crate::retry;
use crate::settings::{Bindings, Place, Settings};
use crate::spout::{Partition, Spout, Start};

/// Opens the spout `name` at its place among `places`, and checks that it is there. `once` says
/// that it is read to its present end.
pub(super) async fn open(
    plan: &Plan,
    name: &str,
    settings: &Settings,
    places: &Bindings,
    once: bool,
) -> Result<Arc<dyn Spout>> {
    let place = place_of("spout", name, plan.spouts.iter().map(|spout| spout.name.as_str()), places)?;
    connect(place, settings, plan.spouts[plan.spout(name)?].framing, once).await
}

/// The place of a spout or table. If it is the only one of `all` that is not named, the default is its.
pub(super) fn place_of<'p, 'n>(
    kind: &str,
    name: &str,
    all: impl Iterator<Item = &'n str> + Clone,
    places: &'p Bindings,
) -> Result<&'p Place> {
    let unnamed = all.clone().filter(|name| !places.named.contains_key(*name)).count();
    places.named.get(name).or(places.default.as_ref().filter(|_| unnamed == 1)).ok_or_else(|| {
        let several = if all.count() > 1 { " by its name, as each of several must be" } else { "" };
        Error::Usage(format!(
            "{kind} `{name}` is not bound{several}; pass --{kind} {name}=PATH or --{kind} {name}=kafka://HOST:PORT/TOPIC"
        ))
    })
}

pub(super) async fn connect(
    place: &Place,
    settings: &Settings,
    framing: Framing,
    once: bool,
) -> Result<Arc<dyn Spout>> {
    let spout = connectors::open_spout(place, settings, framing, once)?;
    let check = || {
        let spout = Arc::clone(&spout);
        retry::blocking(move || spout.check())
    };
    retry::within(settings.connect_timeout, check).await?;
    Ok(spout)
}

pub(super) async fn survey(spout: &Arc<dyn Spout>, known: Vec<Partition>, start: Start) -> Result<Vec<Partition>> {
    let survey = || {
        let (spout, known) = (Arc::clone(spout), known.clone());
        retry::blocking(move || spout.survey(&known, start))
    };
    retry::forever(survey).await
}

pub(super) fn source(spout: &Arc<dyn Spout>, reach: Reach) -> Source {
    let spout = Arc::clone(spout);
    Source { open: Box::new(move |waker| spout.reader(waker)), reach }
}

/// Only a topic is sure to be the same from every machine.
pub(super) fn reach(plan: &Plan, settings: &Settings, spout: usize) -> Reach {
    if matches!(settings.spouts.get(&plan.spouts[spout].name), Some(Place::Kafka(_))) {
        Reach::Spout(spout)
    } else {
        Reach::Leader
    }
}

/// In the plan's order, each with its name.
pub(super) struct Spouts(Vec<(String, Arc<dyn Spout>)>);

impl Spouts {
    pub(super) async fn open(plan: &Plan, settings: &Settings) -> Result<Self> {
        let mut spouts = Vec::new();
        for spout in plan.spouts.iter() {
            spouts.push((
                spout.name.clone(),
                open(plan, &spout.name, settings, &settings.spouts, settings.until_end).await?,
            ));
        }
        if let Some((name, _)) = spouts.iter().find(|(_, spout)| spout.is_finite() && settings.cluster.is_some()) {
            return Err(Error::Usage(format!(
                "spout `{name}` is a pipe, which a cluster cannot read again after a lost peer; use a file or Kafka"
            )));
        }
        Ok(Self(spouts))
    }

    /// Each spout, and then all internal partitions.
    pub(super) fn sources(&self, site: &Site<'_>) -> Vec<Source> {
        let own =
            self.0.iter().enumerate().map(|(index, (_, spout))| source(spout, reach(site.plan, site.settings, index)));
        own.chain([retried::source(site.ledger(), site.settings.until_end || self.are_finite())]).collect()
    }

    /// Each spout's partitions. `--start` holds only for a spout that `head` has never seen.
    pub(super) async fn survey(&self, site: &Site<'_>, head: &Head) -> Result<Vec<Vec<Partition>>> {
        let (mut surveys, retries) = (Vec::new(), Retries::read_finished(&**site.ledger()).await?);
        for (name, spout) in &self.0 {
            let start = if head.tallies.contains_key(name) { Start::Earliest } else { site.settings.start };
            surveys
                .push_mut(survey(spout, head.partitions_of(name), start).await?)
                .extend(retried::partition(&retries, head, name));
        }
        Ok(surveys)
    }

    pub(super) async fn acknowledge(&self, head: &Head, last: bool) {
        for (name, spout) in &self.0 {
            let (spout, committed) = (Arc::clone(spout), head.partitions_of(name));
            // A spout that cannot reach its server must not hold up the end of a run.
            let acknowledge = tokio::task::spawn_blocking(move || spout.acknowledge(&committed, last));
            let _ = tokio::time::timeout(std::time::Duration::from_secs(2), acknowledge).await;
        }
    }

    /// Each spout's name with what `--accept-loss` has passed over in it.
    pub(super) fn losses(&self) -> impl Iterator<Item = (&str, Partition)> {
        self.0.iter().flat_map(|(name, spout)| spout.lost().into_iter().map(move |lost| (name.as_str(), lost)))
    }

    pub(super) fn are_finite(&self) -> bool {
        self.0.iter().all(|(_, spout)| spout.is_finite())
    }
}
