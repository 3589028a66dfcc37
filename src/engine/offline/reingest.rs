//! Re-ingestion: a Druid beam's rows for a range of time, recomputed with today's code.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::{Site, recompute, replay};
use crate::beam::Messages;
use crate::connectors::druid::{Cut, Replacer};
use crate::connectors::{Access, Databases};
use crate::engine::beams;
use crate::engine::crew::Epoch;
use crate::error::{Error, Result};
use crate::ledger::{Boundary, Head, Onset};
use crate::metrics::Metrics;
use crate::plan::{BeamPlan, Needs, Plan};
use crate::retry;
use crate::settings::Settings;
use crate::store::Mark;
use crate::time::{Time, Tumbling};

/// What a re-ingestion did.
#[derive(Debug, Clone, Copy, Serialize)]
#[non_exhaustive]
pub struct Replaced {
    /// How many records were read again.
    pub records: u64,
    /// How many rows replaced those that Druid had.
    pub rows: u64,
}

pub(crate) async fn replace_beam(
    plan: &Plan,
    settings: &Settings,
    metrics: &Metrics,
    name: &str,
    times: Range<Time>,
) -> Result<Replaced> {
    let index = plan.beam(name)?;
    let beam = &plan.beams[index];
    if !beam.takes_events {
        return Err(Error::Usage(format!(
            "beam `{name}` takes deltas, which a second run would not time alike; only events can be replaced"
        )));
    }
    if plan.needs(&beam.lookups) != Needs::Records {
        return Err(Error::Usage(format!(
            "beam `{name}` comes after a join or a lookup in a store, so its rows cannot be made again"
        )));
    }
    if times.is_empty() {
        return Err(Error::Usage("--from must be before --to".into()));
    }
    let site = Site::open(plan, settings, metrics, &Databases::default(), Access::Existing).await?;
    let replacer = Replacer::open(Arc::clone(&beam.outlet), &beams::binding(plan, beam, settings, site.ledger())?)?;
    retry::within(settings.connect_timeout, || replacer.check(&times)).await?;
    let (head, cut) = find_cut(&site, &replacer, name).await?;
    let marks = marks(&site, beam, &head, &times).await?;

    let spool = Arc::new(replacer.spool(times)?);
    let (input, ends) = replay::input(&site, &head, &marks).await?;
    let keep = |epoch: Epoch| {
        let kept = match epoch.report.dead_letters.first() {
            Some(letter) => Err(Error::Mismatch(format!(
                "this code fails on offset {} of {}, which the run counted, so replacing might lose it: {}",
                letter.offset, letter.source, letter.reason
            ))),
            None => Messages::all(&epoch.report.messages[index])
                .try_for_each(|row| row.and_then(|row| spool.add(row.millis, row.payload))),
        };
        std::future::ready(kept)
    };
    let (stores, beams) =
        (plan.stores.iter().map(|_| None).collect(), (0..plan.beams.len()).map(|other| other == index).collect());
    replay::check_whole(&recompute::pass(&site, input, stores, beams, keep).await?, &ends)?;
    replacer.replace(Arc::clone(&spool), cut).await?;
    Ok(Replaced { records: marks.iter().map(|(start, end)| end.records - start.records).sum(), rows: spool.rows() })
}

/// A head, and where in the beam's topic the rows of its epochs end.
async fn find_cut(site: &Site<'_>, replacer: &Replacer, beam: &str) -> Result<(Head, Cut)> {
    let tops = replacer.tops().await?;
    // In this order, the head's marker is the last one here or comes after it.
    let from = replacer.markers(None).await?.last().map_or(0, |(offset, ..)| *offset);
    let head = site.applied_head().await?;
    let never_bound = || Error::NotFound(format!("no run has had beam `{beam}` bound; `run` with it first"));
    let epoch = head.beams.get(beam).ok_or_else(never_bound)?.epoch;
    loop {
        let live = site.head().await?.has_live_owner();
        match replacer.markers(Some(from)).await?.into_iter().find(|(_, written, _)| *written == epoch) {
            Some((.., ends)) => return Ok((head, Cut { ends, tops })),
            None if epoch == 0 => return Ok((head, Cut { ends: BTreeMap::new(), tops })),
            None if live => tokio::time::sleep(Duration::from_millis(200)).await,
            None => {
                return Err(Error::Mismatch(format!(
                    "beam `{beam}` has committed rows waiting; `run` the topology first"
                )));
            }
        }
    }
}

/// The records among which are all that have made a row within `times`, or would have.
async fn marks(site: &Site<'_>, beam: &BeamPlan, head: &Head, times: &Range<Time>) -> Result<Vec<(Mark, Mark)>> {
    let onset = retry::forever(|| Onset::earliest(Arc::clone(site.ledger()), &beam.name, times)).await?;
    // Without a row to go by, or for times from before the beam began, all input is read.
    let predates = head.beams[&beam.name].began.is_some_and(|clock| times.start <= clock);
    let starts = onset.filter(|_| !predates).map(|onset| onset.marks).unwrap_or_default();
    let (hour, mut marks) = (Tumbling::hours(1).start_of(times.start), Vec::new());
    for (position, at) in head.positions.iter().enumerate() {
        // Events that the old code filtered out may come before its first row.
        let reached = retry::forever(|| Boundary::find(&**site.ledger(), Boundary::HOURS, position, hour)).await?;
        let start = reached.into_iter().fold(head.mark_among(&starts, position).min(at.mark()), Mark::min);
        marks.push((if beam.spouts.contains(&at.spout) { start } else { at.mark() }, at.mark()));
    }
    Ok(marks)
}
