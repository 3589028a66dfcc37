//! A checked topology, and what runs it on one worker. Uses `spout`, `store` and what lies below.
//!
//! Everything that depends on the user's types ends here: the engine above sees only bytes.

mod cache;
mod context;
mod describe;
pub(crate) mod follow;
pub(crate) mod graph;
pub(crate) mod lend;
pub(crate) mod lookup;
mod outlet;
mod outside;
mod partial;
mod pipeline;
mod reference;
mod store;
mod table;

pub(crate) use cache::{Cache, Uncached};
pub(crate) use context::{Context, Push, Rejection, panic_message};
pub(crate) use outlet::{BeamPlan, Binding, OpenBeam, Outbox, Outlet, check_size};
pub(crate) use outside::{Idle, Outside, Past};
pub(crate) use partial::{PartialSums, Purpose};
pub(crate) use pipeline::{Baton, Feed, Pipeline, Wiring};
pub use reference::Reference;
pub use store::Row;
pub(crate) use store::{Declared, Kind, StorePlan};

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use self::follow::{AnnouncerPlan, ViewPlan};
use self::lookup::LookupPlan;
use crate::codec::Framing;
use crate::error::{Error, Result, listed};
use crate::settings::{Place, Settings};

/// A topology that has been built and checked, ready to run on any number of workers.
///
/// It prints as the graph that the `plan` command shows.
#[derive(Clone)]
pub struct Plan(pub(crate) Arc<Parts>);

/// What a [`Plan`] holds.
#[doc(hidden)]
pub struct Parts {
    pub(crate) steps: Vec<graph::Step>,
    pub(crate) spouts: Vec<SpoutPlan<'static>>,
    /// Views and joins' buffers are stores too.
    pub(crate) stores: Vec<StorePlan>,
    pub(crate) beams: Vec<BeamPlan>,
    pub(crate) lookups: Vec<LookupPlan<'static>>,
    pub(crate) announcers: Vec<AnnouncerPlan<'static>>,
    pub(crate) views: Vec<ViewPlan<'static>>,
    pub(crate) counters: Vec<String>,
    pub(crate) own: OwnPlaces,
}

#[doc(hidden)]
impl Deref for Plan {
    type Target = Parts;

    #[inline]
    fn deref(&self) -> &Parts {
        &self.0
    }
}

/// The spouts and stores that the topology itself has bound, by name.
#[derive(Default)]
pub(crate) struct OwnPlaces {
    pub spouts: BTreeMap<String, Place>,
    pub stores: BTreeMap<String, Place>,
}

/// What it takes to make a store's totals again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Needs {
    /// The records of the batches that are to be covered.
    Records,
    /// All records, since each may be joined with any other.
    AllRecords,
    /// Other totals as they were when each record was read, which are gone.
    PastTotals,
}

impl Plan {
    pub(crate) fn spout(&self, name: &str) -> Result<usize> {
        find("spout", name, self.spouts.iter().map(|spout| spout.name.as_str()))
    }

    pub(crate) fn beam(&self, name: &str) -> Result<usize> {
        find("beam", name, self.beams.iter().map(|beam| beam.name.as_str()))
    }

    pub(crate) fn store(&self, name: &str) -> Result<usize> {
        find("store", name, self.stores.iter().map(|store| store.name.as_str()))
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = &str> + Clone {
        self.lookups.iter().filter(|lookup| lookup.is_table()).map(|table| table.name.as_str())
    }

    pub(crate) fn table(&self, name: &str) -> Result<usize> {
        find("table", name, self.tables())
    }

    pub(crate) fn place_of_ledger(&self, settings: &Settings) -> Result<Place> {
        settings.place_of_ledger(self.stores.iter().map(|store| store.name.as_str()))
    }

    /// Whether a lookup that is not idle reads a store.
    pub(crate) fn reads_stores(&self, idle: &Idle) -> bool {
        self.lookups.iter().enumerate().any(|(index, lookup)| lookup.is_store() && !idle.lookups.contains(&index))
    }

    /// The stores that `lookups` read.
    pub(crate) fn looked_up(&self, lookups: &[usize]) -> impl Iterator<Item = usize> {
        let lookups = lookups.iter().map(|lookup| &self.lookups[*lookup]).filter(|lookup| lookup.is_store());
        lookups.filter_map(|lookup| self.store(&lookup.name).ok())
    }

    /// For what comes after `lookups`.
    pub(crate) fn needs(&self, lookups: &[usize]) -> Needs {
        let needs =
            |store: usize| if self.stores[store].kind == Kind::Buffer { Needs::AllRecords } else { Needs::PastTotals };
        self.looked_up(lookups).map(needs).max().unwrap_or(Needs::Records)
    }

    /// For one store. One that started late after a join holds pairs whose earlier halves it never read.
    pub(crate) fn needs_of(&self, store: &StorePlan) -> Needs {
        match self.needs(&store.lookups) {
            Needs::AllRecords if store.starts_now => Needs::PastTotals,
            needs => needs,
        }
    }

    /// Whether a spout leads to a join, all of whose input one worker must read.
    pub(crate) fn is_joined(&self, spout: usize) -> bool {
        self.stores.iter().any(|store| store.kind == Kind::Buffer && store.spouts.contains(&self.spouts[spout].name))
    }

    pub(crate) fn is_viewed(&self, store: usize) -> bool {
        self.views.iter().any(|view| view.sources().contains(&store))
    }

    /// Whether anything needs a store's merged totals as they change.
    pub(crate) fn is_followed(&self, store: usize) -> bool {
        self.is_viewed(store) || self.announcers.iter().any(|announcer| announcer.store == store)
    }

    pub(crate) fn has_followers(&self) -> bool {
        !self.views.is_empty() || !self.announcers.is_empty()
    }
}

fn find<'n>(kind: &str, name: &str, names: impl Iterator<Item = &'n str> + Clone) -> Result<usize> {
    let unknown = || Error::Usage(format!("the topology has no {kind} `{name}`; it has {}", listed(names.clone())));
    names.clone().position(|known| known == name).ok_or_else(unknown)
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(crate) struct SpoutPlan<'a> {
    pub name: String,
    pub framing: Framing,
    /// Makes one worker's copy of everything downstream.
    pub instantiate: Box<dyn Fn(&Wiring) -> Feed<'a> + Send + Sync + 'a>,
}
