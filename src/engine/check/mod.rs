//! Puts a plan through the checks that a run makes, one part at a time and without writing.

mod findings;

pub use findings::{Check, Finding, Part, Verdict};

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::BoxFuture;

use self::Verdict::{Compatible, Incompatible, Removed, Unchanged};
use super::offline::overdue_horizon;
use super::reading::Reading;
use super::{archiver, beams, spouts, stores};
use crate::beam::Feeder;
use crate::connectors::{Access, Databases};
use crate::error::{Error, Result};
use crate::ledger::{Head, Ledger, Outputs};
use crate::plan::{BeamPlan, Kind, Needs, Plan, StorePlan};
use crate::register::Certainty;
use crate::settings::Settings;
use crate::spout::{Partition, Start};
use crate::store::{Manifest, Schema, Store};
use crate::time::Time;

type Judgement = (Verdict, String);

struct Checker<'c> {
    plan: &'c Plan,
    settings: &'c Settings,
    databases: &'c Databases,
    ledger: Option<Arc<dyn Ledger>>,
    head: Head,
    /// Whether the settings are a run's, so that a place which they lack would be missed.
    has_all_places: bool,
}

pub(crate) fn check<'a>(
    plan: &'a Plan,
    settings: &'a Settings,
    databases: &'a Databases,
) -> BoxFuture<'a, Result<Check>> {
    Box::pin(async move {
        let place = plan.place_of_ledger(settings)?;
        let ledger =
            if_found(databases.open(&place, settings, Access::Existing).await)?.map(|database| database.ledger);
        let head = read_head(ledger.as_deref()).await?;
        let (deployed, head) = (head.is_some(), head.unwrap_or_else(Head::new));
        let has_all_places = settings.spouts.default.is_some()
            || settings.spouts.named.keys().any(|name| !plan.own.spouts.contains_key(name));
        let findings = Checker { plan, settings, databases, ledger, head, has_all_places }.findings().await?;
        Ok(Check { deployed, findings })
    })
}

impl Checker<'_> {
    async fn findings(&self) -> Result<Vec<Finding>> {
        let (Self { plan, head, .. }, mut findings) = (self, Vec::new());
        let mut note = |part, name: &str, judged: Result<Judgement>| {
            let (verdict, advice) = match judged {
                Err(error @ Error::Unavailable { .. }) => return Err(error),
                judged => judged.unwrap_or_else(|refusal| (Incompatible, refusal.to_string())),
            };
            findings.push(Finding { part, name: name.into(), verdict, advice });
            Ok(())
        };
        let (waiting_stores, waiting_beams) = self.unapplied().await?;

        let mut surveys = vec![Vec::new(); plan.spouts.len()];
        for (index, spout) in plan.spouts.iter().enumerate() {
            note(Part::Spout, &spout.name, self.spout(index, &mut surveys).await)?;
        }
        for name in head.tallies.keys().filter(|name| plan.spout(name).is_err()) {
            note(Part::Spout, name, Ok((Removed, "what it delivered stays counted".into())))?;
        }
        let part_of = |schema: &Schema| if schema.is_view { Part::View } else { Part::Store };
        for store in plan.stores.iter() {
            note(part_of(&store.schema), &store.name, self.store(store).await)?;
        }
        for name in head.stores.keys().filter(|name| plan.store(name).is_err()) {
            let manifest = self.find_store(name).await?.map(|(_, manifest)| manifest);
            if manifest.as_ref().is_some_and(|manifest| manifest.deleted) {
                continue;
            }
            let part = manifest.map_or(Part::Store, |manifest| part_of(&manifest.schema));
            let advice = format!("it cannot be continued later, and keeps its data until `delete-store {name}`");
            note(part, name, Ok(removed(waiting_stores.contains(name), advice)))?;
        }
        for beam in plan.beams.iter() {
            note(Part::Beam, &beam.name, self.beam(beam).await)?;
        }
        for name in head.beams.keys().filter(|name| plan.beam(name).is_err()) {
            let advice = "what it wrote stays, but it cannot be continued later".into();
            note(Part::Beam, name, Ok(removed(waiting_beams.contains(name), advice)))?;
        }
        if self.settings.archive.is_some() || head.archive.is_some() && self.has_all_places {
            let judged = archiver::check(self.settings, head).await.map(|archive| match archive {
                Some(_) => (Unchanged, String::new()),
                None => (Compatible, "new; it gets the records that are read from now on".into()),
            });
            note(Part::Archive, &self.settings.deployment, judged)?;
        }
        Ok(findings)
    }

    /// `surveys` has the partitions of the spouts that have passed, and gains this one's.
    async fn spout(&self, index: usize, surveys: &mut [Vec<Partition>]) -> Result<Judgement> {
        let (Self { plan, settings, head, .. }, name) = (self, &self.plan.spouts[index].name);
        if self.has_all_places {
            let spout = spouts::open(plan, name, settings, &settings.spouts, settings.until_end).await?;
            let mut with_this = surveys.to_vec();
            with_this[index] = spouts::survey(&spout, head.partitions_of(name), Start::Earliest).await?;
            Reading::new(plan, settings, head.clone()).discover(with_this.clone())?;
            surveys.swap_with_slice(&mut with_this);
        }
        let replaces = head.tallies.keys().any(|old| plan.spout(old).is_err());
        Ok(match head.tallies.contains_key(name) {
            true => (Unchanged, String::new()),
            false if replaces && !self.has_all_places => {
                (Compatible, "new, unless it reads a removed spout's input; pass --spout to have that checked".into())
            }
            false => (Compatible, "new; it begins where --start says".into()),
        })
    }

    async fn store(&self, store: &StorePlan) -> Result<Judgement> {
        let (place, found) = (self.settings.place_of_store(&store.name), self.find_store(&store.name).await?);
        stores::check(store, &place, found.as_ref().map(|(_, manifest)| manifest), &self.head)?;
        let Some(((database, manifest), mark)) =
            found.filter(|(_, it)| !it.deleted).zip(self.head.stores.get(&store.name))
        else {
            return Ok((Compatible, format!("new; {}", self.start_of(store))));
        };
        let ahead = stores::check_not_ahead(store, &place, &*database, mark.table, self.head.epoch).await;
        // A live run leaves our copy of the head behind.
        if ahead.is_err() && read_head(self.ledger.as_deref()).await?.is_none_or(|now| now.epoch == self.head.epoch) {
            ahead?;
        }
        if mark.epoch <= self.head.settled_epoch() && database.written(mark.table).await?.epoch < mark.epoch {
            return Ok((Incompatible, "it has lost writes; restore it and the ledger from one backup".into()));
        }

        let mut changes = differences(&manifest.schema, &store.schema);
        let incomplete = manifest.incomplete.is_some() && store.kind == Kind::Sum;
        changes
            .extend((incomplete && store.starts_now).then(|| "it becomes readable, without its earlier input".into()));
        changes.extend(mark.left_at.map(|_| "it is back, and has missed nothing".into()));
        let expires = |horizon| format!("it deletes its windows before {} for good", Time::saturating(horizon));
        changes.extend(overdue_horizon(store, &self.head, &manifest).map(expires));
        let verdict = if changes.is_empty() { Unchanged } else { Compatible };
        changes.extend((incomplete && !store.starts_now).then(|| self.way_to_fill(store)));
        Ok((verdict, changes.join("; ")))
    }

    fn start_of(&self, store: &StorePlan) -> String {
        match store.kind {
            Kind::View => "the run fills it from its stores".into(),
            _ if store.spouts.iter().all(|spout| self.head.records_of(spout) == 0) => "it sees all of its input".into(),
            _ if !store.begins_short(|spout| self.head.records_of(spout)) => "it counts from now on".into(),
            _ => self.way_to_fill(store),
        }
    }

    fn way_to_fill(&self, store: &StorePlan) -> String {
        let fill = match self.plan.needs_of(store) {
            _ if store.schema.from_history => "fill it with `offline --history`, or ".into(),
            Needs::PastTotals => String::new(),
            _ => format!("fill it with `offline --rebuild {}`, or ", store.name),
        };
        format!("it lacks the earlier input, so reads fail until you {fill}declare it with `.starting_now()`")
    }

    /// Its receipt is not compared with the ledger, since reading that fences the beam's writer.
    async fn beam(&self, beam: &BeamPlan) -> Result<Judgement> {
        let bound = self.settings.beams.get(&beam.name).is_some() || !beam.outlet.needs_place();
        beams::check(beam, bound || !self.has_all_places, &self.head)?;
        if let Some(ledger) = self.ledger.as_ref().filter(|_| bound) {
            let binding = beams::binding(self.plan, beam, self.settings, ledger)?;
            Feeder::new(&beam.name, beam.open(&binding)?, self.settings.connect_timeout).await?;
        }
        Ok(match self.head.beams.get(&beam.name) {
            Some(mark) if mark.left_at.is_some() => (Compatible, "it is back, and has missed nothing".into()),
            Some(_) => (Unchanged, String::new()),
            None if beam.optional && !bound => (Unchanged, "optional, and not bound".into()),
            None if bound => (Compatible, "new; it gets what is read from now on".into()),
            None => (Compatible, format!("new; it needs --beam {}=URL, and gets what is read from now on", beam.name)),
        })
    }

    async fn find_store(&self, name: &str) -> Result<Option<(Arc<dyn Store>, Manifest)>> {
        let place = self.settings.place_of_store(name);
        let Some(store) = if_found(self.databases.open_store(&place, self.settings, Access::Existing).await)? else {
            return Ok(None);
        };
        Ok(Manifest::read_even_deleted(&*store, name, Certainty::Acknowledged)
            .await?
            .map(|manifest| (store, manifest.value)))
    }

    /// The stores and the beams for which a crashed run has left writes. A live one applies its own.
    async fn unapplied(&self) -> Result<(BTreeSet<String>, BTreeSet<String>)> {
        let (mut stores, mut beams) = (BTreeSet::new(), BTreeSet::new());
        if let Some(ledger) = self.ledger.as_deref().filter(|_| !self.head.has_live_owner()) {
            for attempt in &self.head.pending {
                let outputs = Outputs::read(ledger, *attempt).await?;
                stores.extend(outputs.cells.into_iter().map(|(name, _)| name));
                beams.extend(outputs.messages.into_iter().map(|(name, _)| name));
            }
        }
        Ok((stores, beams))
    }
}

fn removed(has_unapplied_writes: bool, advice: String) -> Judgement {
    match has_unapplied_writes {
        true => (
            Incompatible,
            "committed writes are waiting for it; run the deployed code once more, then remove it".into(),
        ),
        false => (Removed, advice),
    }
}

fn differences(old: &Schema, new: &Schema) -> Vec<String> {
    let changes = [
        (old.key != new.key).then(|| format!("its keys go from {} to {}", old.key, new.key)),
        (old.value != new.value).then(|| format!("its values go from {} to {}", old.value, new.value)),
        (old.batcher != new.batcher).then(|| format!("it goes from {} to {}", old.batcher, new.batcher)),
    ];
    changes.into_iter().flatten().collect()
}

async fn read_head(ledger: Option<&dyn Ledger>) -> Result<Option<Head>> {
    let Some(ledger) = ledger else { return Ok(None) };
    Ok(Head::read(ledger, Certainty::Acknowledged).await?.map(|head| head.value))
}

fn if_found<T>(opened: Result<T>) -> Result<Option<T>> {
    match opened {
        Err(Error::NotFound(_)) => Ok(None),
        opened => opened.map(Some),
    }
}
