//! What has been declared so far, and the checks that need all of it.

use std::panic::Location;
use std::sync::Arc;

use crate::codec::Shape;
use crate::error::Result;
use crate::plan::follow::{AnnouncerPlan, ViewPlan};
use crate::plan::graph::{self, Line, Role, Step};
use crate::plan::lookup::{LookupPlan, Source};
use crate::plan::{BeamPlan, Kind, OwnPlaces, Parts, Plan, SpoutPlan, StorePlan};
use crate::time::Batcher;

#[derive(Default)]
pub(super) struct Draft<'a> {
    pub steps: Vec<Step>,
    pub spouts: Vec<SpoutPlan<'a>>,
    pub stores: Vec<StorePlan>,
    pub beams: Vec<BeamPlan>,
    pub lookups: Vec<LookupPlan<'a>>,
    pub announcers: Vec<AnnouncerPlan<'a>>,
    pub views: Vec<ViewPlan<'a>>,
    pub counters: Vec<String>,
    pub own: OwnPlaces,
    /// Each step that looks keys up, and their shape.
    pub sought: Vec<(usize, Shape)>,
}

impl Draft<'_> {
    #[track_caller]
    pub(super) fn add(&mut self, role: Role, name: &str, inputs: Vec<usize>) -> usize {
        let (line, detail) = (Location::caller(), String::new());
        self.steps.push(Step { role, name: name.into(), detail, inputs, line, lookup: None, problem: None });
        self.steps.len() - 1
    }

    /// Notes what is wrong with a step, if anything is.
    pub(super) fn fault(&mut self, step: usize, problem: Option<impl Into<String>>) {
        self.steps[step].problem = self.steps[step].problem.take().or(problem.map(Into::into));
    }

    fn lookup_problem(&self, lookup: &LookupPlan<'_>, sought: &Shape) -> Option<String> {
        let name = &lookup.name;
        let key = match &lookup.source {
            Source::Table { key, .. } | Source::Service { key } => key,
            Source::Store { value } => {
                let Some(store) = self.stores.iter().find(|store| store.name == *name && !store.schema.is_view) else {
                    return Some(format!("the topology has no store `{name}` to look up"));
                };
                if store.value_id != *value {
                    return Some(format!("store `{name}` has another value type: {}", store.schema.value));
                }
                if store.schema.window.as_ref().is_some_and(|it| it.overlap().is_some() || it.gap().is_some()) {
                    return Some(format!("store `{name}` has hopping windows or sessions, so it cannot be looked up"));
                }
                &store.schema.key
            }
        };
        let fits = key.holds(sought, false)
            || sought.holds(key, false)
            || matches!((key, sought), (Shape::Integer { .. }, Shape::Integer { .. }));
        (!fits).then(|| format!("`{name}` has keys of {key}, so keys of {sought} would never be found"))
    }

    fn store_problem(&self, store: &StorePlan) -> Option<&'static str> {
        let reads_stores = store.lookups.iter().any(|lookup| self.lookups[*lookup].is_store());
        let expires = store.schema.window.as_ref().is_some_and(|it| it.gap().is_none())
            && store.schema.batcher != Batcher::unit();
        if store.kind == Kind::Buffer && (store.schema.batcher == Batcher::unit() || store.schema.from_history) {
            return Some("a join's store needs a batcher that is not `unit`, and can have no file history");
        }
        if store.retain.is_some() && !expires {
            return Some("`retain` needs windows that are not sessions, and a batcher that is not `unit`");
        }
        if store.ordered && (store.spouts.len() > 1 || store.schema.from_history) {
            return Some(
                "this sum depends on order, which several spouts or file history do not have; use `First` or `Last`",
            );
        }
        (reads_stores && store.schema.from_history)
            .then_some("a store with file history cannot come after a join or a lookup in a store")
    }
}

impl Draft<'static> {
    /// Checks the topology that was declared at `line`.
    pub(super) fn finish(mut self, line: Line) -> Result<Plan> {
        for (step, sought) in std::mem::take(&mut self.sought) {
            let problem =
                self.steps[step].lookup.and_then(|lookup| self.lookup_problem(&self.lookups[lookup], &sought));
            self.fault(step, problem);
        }
        for step in 0..self.steps.len() {
            let Step { role, name, .. } = &self.steps[step];
            let store = self.stores.iter().find(|store| *role == Role::Store && store.name == *name);
            self.fault(step, store.and_then(|store| self.store_problem(store)));
        }
        for store in self.stores.iter_mut().filter(|store| store.kind == Kind::Sum) {
            store.looked_up = self.lookups.iter().any(|lookup| lookup.is_store() && lookup.name == store.name);
        }
        graph::check(&self.steps, line)?;
        let Self { steps, spouts, stores, beams, lookups, announcers, views, counters, own, .. } = self;
        Ok(Plan(Arc::new(Parts { steps, spouts, stores, beams, lookups, announcers, views, counters, own })))
    }
}
