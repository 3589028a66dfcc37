//! What follows a summer: running totals, closed windows and views.
//!
//! Followers see each epoch once, after the one before has been applied and before it is decided.
//! What they make is part of its outputs, so it too happens exactly once.

mod changes;
mod closing;
mod join;
mod known;
mod panes;
mod ranking;
mod shortlist;
mod top;
mod view;

pub(crate) use join::Join;
pub(crate) use ranking::Rank;
pub(crate) use shortlist::Shortlist;
pub(crate) use top::Top;
pub use view::Viewed;
pub(crate) use view::{Recipe, ViewPlan};

use std::collections::BTreeMap;
use std::sync::Arc;

use self::closing::Closer;
use self::known::Known;
use self::panes::total;
use self::view::{Sources, View};
use super::{Context, Outside, Past, Pipeline, Plan, Rejection, Wiring};
use crate::beam::Messages;
use crate::codec::{Cell, Cells};
use crate::error::Result;
use crate::ledger::Closing;
use crate::time::Time;

/// A total on its way to the user's operators.
pub(crate) struct Announcement<'t> {
    pub total: Cell<'t>,
    /// For a closed window, its end and whether this corrects an earlier announcement.
    pub closed: Option<(Time, bool)>,
}

pub(crate) type Announce<'a> = Box<dyn FnMut(&mut Context, &Announcement<'_>) -> Result<(), Rejection> + 'a>;

/// The operators after a store's `totals()` or `closed()`.
pub(crate) struct AnnouncerPlan<'a> {
    pub store: usize,
    /// For closed windows, how many milliseconds the watermark must be past their end.
    pub grace: Option<i64>,
    pub instantiate: Box<dyn Fn(&Wiring) -> Announce<'a> + Send + Sync + 'a>,
}

/// An epoch as followers see it.
#[derive(Default)]
pub(crate) struct News {
    pub epoch: u64,
    /// By store.
    pub deltas: Vec<Vec<Cells>>,
    /// Before and after the epoch. Without them only views are brought up to date.
    pub watermarks: Option<(Time, Time)>,
    /// By store name, as of the epoch before.
    pub closing: BTreeMap<String, Closing>,
}

#[derive(Default)]
pub(crate) struct Followed {
    /// By beam.
    pub messages: Vec<Messages>,
    /// The changed cells of views, each with its view's place among the stores.
    pub cells: Vec<(usize, Cells)>,
    /// The views that these cells make whole.
    pub filled: Vec<usize>,
    pub closing: BTreeMap<String, Closing>,
    /// Whether more windows have closed than one epoch announces.
    pub backlog: bool,
}

pub(crate) struct Followers {
    plan: Plan,
    past: Arc<dyn Past>,
    pipeline: Pipeline,
    known: Sources,
    views: Vec<View>,
}

impl Followers {
    /// `cache_size` bounds the totals that are remembered, and `view_size` each view.
    pub(crate) fn new(plan: &Plan, outside: &Outside, beams: &[bool], cache_size: usize, view_size: usize) -> Self {
        let mut pipeline = Pipeline::new(plan, outside);
        beams.iter().enumerate().for_each(|(beam, active)| pipeline.set_active(beam, *active));
        let followed: Vec<usize> = (0..plan.stores.len()).filter(|store| plan.is_followed(*store)).collect();
        let known =
            |&store: &usize| (store, Known::new(plan, store, &outside.past, cache_size / followed.len(), view_size));
        Self {
            plan: plan.clone(),
            past: Arc::clone(&outside.past),
            pipeline,
            known: followed.iter().map(known).collect(),
            views: (0..plan.views.len()).map(|view| View::new(plan, view, view_size)).collect(),
        }
    }

    pub(crate) fn step(&mut self, News { epoch, deltas, watermarks, mut closing }: News) -> Result<Followed> {
        let (Self { plan, past, pipeline, known, views }, mut followed) = (self, Followed::default());
        pipeline.begin_announcing(epoch);
        known.values_mut().try_for_each(Known::check_lineage)?;
        views.iter_mut().for_each(|view| view.start_anew_if_stale(known));
        for (&store, known) in known.iter_mut() {
            let announcers = || plan.announcers.iter().filter(|it| it.store == store && watermarks.is_some());
            // Short totals are not announced, so a new store is silent until it has been filled.
            let Some(lineage) = known.lineage() else { continue };
            let changes = known.advance(deltas.get(store).map_or(&[], Vec::as_slice))?;
            views.iter_mut().try_for_each(|view| view.take(store, &changes))?;
            if announcers().any(|it| it.grace.is_none()) {
                changes.each(|change| {
                    change
                        .after()
                        .map_or(Ok(()), |total| pipeline.announce(store, &Announcement { total, closed: None }))
                })?;
            }
            if let Some((grace, (before, now))) = announcers().find_map(|it| it.grace).zip(watermarks) {
                let name = &plan.stores[store].name;
                let since = (before.millis() - grace, lineage);
                let mut closer = Closer::resume(plan, store, &**past, closing.remove(name), since)?;
                let mut announce = |announcement: Announcement<'_>| pipeline.announce(store, &announcement);
                followed.backlog |= closer.close(&changes, now.millis() - grace, known, &mut announce)?;
                followed.closing.insert(name.clone(), closer.mark);
            }
        }
        views.iter_mut().try_for_each(|view| view.show(known, past, &mut followed))?;
        followed.messages =
            (0..plan.beams.len()).map(|beam| Ok(pipeline.drain_beam(beam)?.0)).collect::<Result<_>>()?;
        Ok(followed)
    }
}
