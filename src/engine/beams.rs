//! A plan's beams, opened at their places and matched with the ledger.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::beam::{Feeder, Messages, Receipt};
use crate::error::{Error, Result};
use crate::ledger::{BeamMark, Head, Ledger, Onset};
use crate::plan::{BeamPlan, Binding, Plan};
use crate::settings::{Place, Settings};

/// The place of `beam`. With one beam to bind, it need not be named.
pub(crate) fn binding<'b>(
    plan: &Plan,
    beam: &'b BeamPlan,
    settings: &'b Settings,
    ledger: &Arc<dyn Ledger>,
) -> Result<Binding<'b>> {
    let unnamed =
        plan.beams.iter().filter(|beam| beam.outlet.needs_place() && !settings.beams.named.contains_key(&beam.name));
    if settings.beams.default.is_some() && unnamed.count() > 1 {
        return Err(Error::Usage(format!(
            "the topology has several beams; bind each by name, as in --beam {}=URL",
            beam.name
        )));
    }
    let place: Option<&Place> = settings.beams.get(&beam.name);
    Ok(Binding { name: &beam.name, place, settings, registers: Some(Arc::clone(ledger) as _) })
}

/// In the plan's order. An optional beam may be absent.
#[derive(Default)]
pub(super) struct Beams {
    feeders: Vec<Option<Feeder>>,
    /// The hours in which this run has written rows, for each beam that can be replaced.
    hours: Mutex<HashSet<(usize, i64)>>,
}

impl Beams {
    /// Checks each beam, but leaves its present writer alone.
    pub(super) async fn open(plan: &Plan, settings: &Settings, ledger: &Arc<dyn Ledger>, head: &Head) -> Result<Self> {
        let mut feeders = Vec::new();
        for beam in plan.beams.iter() {
            let binding = binding(plan, beam, settings, ledger)?;
            let bound = binding.place.is_some() || !beam.outlet.needs_place();
            check(beam, bound, head)?;
            feeders.push(match bound {
                true => Some(Feeder::new(&beam.name, beam.open(&binding)?, settings.connect_timeout).await?),
                false => None,
            });
        }
        Ok(Self { feeders, hours: Mutex::default() })
    }

    pub(super) fn active(&self) -> Vec<bool> {
        self.feeders.iter().map(Option::is_some).collect()
    }

    fn all(&self) -> impl Iterator<Item = &Feeder> {
        self.feeders.iter().flatten()
    }

    pub(super) fn any(&self) -> bool {
        self.all().next().is_some()
    }

    /// Takes each beam over, and notes it in `head`. Only the owner may.
    pub(super) async fn adopt(&self, plan: &Plan, head: &mut Head) -> Result<()> {
        for (beam, feeder) in plan.beams.iter().zip(&self.feeders) {
            check(beam, feeder.is_some(), head)?;
            let Some(feeder) = feeder else { continue };
            match feeder.receipt(Duration::MAX).await?.flatten() {
                Some(last) if last.writer != head.ledger => return Err(feeder.taken()),
                Some(last) if last.epoch > head.epoch => {
                    return Err(out_of_step(&beam.name, last.epoch, "ahead of", head.epoch));
                }
                _ => {}
            }
            let began = (head.records() > 0).then(|| head.greatest_clock());
            head.beams.entry(beam.name.clone()).or_insert(BeamMark { epoch: 0, began, left_at: None }).left_at = None;
        }
        let records = head.records();
        for (_, mark) in head.beams.iter_mut().filter(|(name, _)| plan.beams.iter().all(|beam| beam.name != **name)) {
            mark.left_at.get_or_insert(records);
        }
        Ok(())
    }

    /// Ends recovery, and refuses a beam that lacks what was written to it.
    pub(super) async fn begin(&self, head: &Head) -> Result<()> {
        for feeder in self.all() {
            let (written, due) = (
                feeder.receipt(Duration::MAX).await?.map(|last| last.map_or(0, |last| last.epoch)),
                head.beams[&feeder.name].epoch,
            );
            if let Some(written) = written.filter(|written| *written < due) {
                return Err(out_of_step(&feeder.name, written, "behind", due));
            }
            feeder.begin(Duration::MAX).await?;
        }
        Ok(())
    }

    pub(super) async fn apply(&self, receipt: Receipt, batches: &[(String, Arc<[Messages]>)]) -> Result<()> {
        let mut writes = Vec::new();
        for (name, batch) in batches {
            let waiting = || {
                Error::Mismatch(format!(
                    "beam `{name}` has committed messages waiting; `run` the topology with it once more"
                ))
            };
            writes
                .push(self.all().find(|feeder| feeder.name == *name).ok_or_else(waiting)?.write(batch, receipt, None));
        }
        futures::future::try_join_all(writes).await.map(drop)
    }

    /// The hours that an epoch's messages are the first of this run to fall in. `head` is as before it.
    pub(super) fn onsets(&self, plan: &Plan, batches: &[Vec<Messages>], epoch: u64, head: &Head) -> Result<Vec<Onset>> {
        let (mut seen, mut onsets) = (self.hours.lock(), Vec::new());
        for (index, (beam, batch)) in
            plan.beams.iter().zip(batches).enumerate().filter(|(_, (beam, _))| beam.outlet.is_replaceable())
        {
            for message in Messages::all(batch) {
                let hour = Onset::hour_of(message?.millis);
                if seen.insert((index, hour)) {
                    onsets.push(Onset { beam: beam.name.clone(), hour, epoch, marks: head.marks() });
                }
            }
        }
        Ok(onsets)
    }

    pub(super) async fn tend(&self) -> Result<()> {
        futures::future::try_join_all(self.all().map(Feeder::tend)).await.map(drop)
    }

    pub(super) async fn close(&self, drain: bool) -> Result<()> {
        futures::future::try_join_all(self.all().map(|feeder| feeder.close(drain))).await.map(drop)
    }
}

pub(super) fn check(beam: &BeamPlan, bound: bool, head: &Head) -> Result<()> {
    let name = &beam.name;
    match head.beams.get(name) {
        Some(_) if !bound => Err(Error::Usage(format!(
            "beam `{name}` has been written to, so it would miss events; pass --beam {name}=URL"
        ))),
        None if !bound && !beam.optional => {
            Err(Error::Usage(format!("beam `{name}` is not bound; pass --beam {name}=URL")))
        }
        Some(mark) if mark.left_at.is_some_and(|records| records != head.records()) => Err(Error::Mismatch(format!(
            "beam `{name}` missed records while it was left out of the topology; give it a new name"
        ))),
        _ => Ok(()),
    }
}

fn out_of_step(beam: &str, epoch: u64, relation: &str, due: u64) -> Error {
    Error::Mismatch(format!(
        "beam `{beam}` is at epoch {epoch}, {relation} the ledger's {due}: it is bound to another place than before, or one of \
         the two has lost writes. Bind it as before, or give the beam a new name"
    ))
}
