//! Reads the records between two boundaries again: from the archive where it has them, and
//! otherwise from the spouts.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use futures::{TryStreamExt, future};

use super::Site;
use super::attempt::Attempt;
use super::recompute::{self, Input, Read};
use crate::connectors::archive::ArchiveReader;
use crate::engine::crew::{Assignment, Reach};
use crate::engine::{archiver, spouts};
use crate::error::{Error, Result};
use crate::ledger::{Head, Letters};
use crate::retry;
use crate::settings::Place;
use crate::spout::{Partition, Spout, Start};
use crate::store::Mark;
use crate::time::Time;

pub(super) async fn recompute(site: &Site<'_>, head: &Head, attempts: &[Attempt<'_>]) -> Result<()> {
    let Some(attempt) = attempts.first() else { return Ok(()) };
    let (input, ends) = input(site, head, &attempt.range.marks).await?;
    check_whole(&recompute::run(site, attempts, input, |_| true).await?, &ends)
}

/// Refuses a pass that did not find the records that were first read.
pub(super) fn check_whole(read: &Read, ends: &[(Partition, Mark)]) -> Result<()> {
    ends.iter().enumerate().try_for_each(|(piece, (partition, end))| {
        let reached = read.progress.get(&piece).map(|at| Mark { offset: at.partition.offset, records: at.records });
        if reached == Some(*end) {
            return Ok(());
        }
        Err(Error::InputLost(format!(
            "{partition} no longer has the records that were counted before offset {}: it was compacted or changed. \
             Read an --archive, or use --fold",
            end.offset
        )))
    })
}

/// The pieces that cover `marks`, and where each must end.
pub(super) async fn input(
    site: &Site<'_>,
    head: &Head,
    marks: &[(Mark, Mark)],
) -> Result<(Input, Vec<(Partition, Mark)>)> {
    let mut input = Input { sources: Vec::new(), assignments: Vec::new(), history: None };
    let archive = archiver::existing(site.settings, head).await?.zip(head.archive.as_ref());
    if let Some((archive, _)) = archive.clone() {
        let reach = if matches!(site.settings.archive, Some(Place::S3(_))) { Reach::Archive } else { Reach::Leader };
        input.sources.push(archiver::source(archive, Arc::clone(site.ledger()), reach));
    }
    let (mut opened, mut ends) = (BTreeMap::<usize, (usize, Arc<dyn Spout>)>::new(), Vec::new());
    for (position, (at, &(start, end))) in
        head.positions.iter().zip(marks).enumerate().filter(|(_, (_, (start, end)))| start.records < end.records)
    {
        let spout = site.plan.spout(&at.spout)?;
        let archived =
            archive.as_ref().map_or(end, |(_, mark)| head.mark_among(&mark.began, position).clamp(start, end));
        let mut pieces = vec![(0, ArchiveReader::partition(position, &at.partition, archived.offset), archived, end)];
        if start.records < archived.records {
            let (source, reader) = match opened.entry(spout) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(new) => {
                    let reader = open_spout(site, head, spout).await?;
                    input.sources.push(spouts::source(&reader, spouts::reach(site.plan, site.settings, spout)));
                    new.insert((input.sources.len() - 1, reader)).clone()
                }
            };
            let partition = at.partition.clone();
            pieces.push((
                source,
                retry::blocking(move || reader.rewind(&partition, start.offset)).await?,
                start,
                archived,
            ));
        }
        for (source, partition, start, end) in pieces.into_iter().filter(|(.., start, end)| start.records < end.records)
        {
            let skip = retry::forever(|| dead_offsets(site, position, start.offset, end.offset)).await?;
            let (position, records, until, clock) = (ends.len(), start.records, Some(end.offset), Time::MIN);
            ends.push((partition.clone(), end));
            input.assignments.push(Assignment {
                position,
                spout,
                source,
                partition,
                committed: start.offset,
                records,
                until,
                clock,
                floor: clock,
                skip,
            });
        }
    }
    Ok((input, ends))
}

/// Opens a spout, and checks that it still has the partitions that were read.
async fn open_spout(site: &Site<'_>, head: &Head, spout: usize) -> Result<Arc<dyn Spout>> {
    let name = &site.plan.spouts[spout].name;
    let spout = spouts::open(site.plan, name, site.settings, &site.settings.spouts, true).await?;
    spouts::survey(&spout, head.partitions_of(name), Start::Earliest).await?;
    Ok(spout)
}

/// A dead letter counts in no store, whatever today's code would make of it.
async fn dead_offsets(site: &Site<'_>, position: usize, from: u64, to: u64) -> Result<Vec<u64>> {
    let offsets = Letters::Online(position)
        .read(Arc::clone(site.ledger()), from)
        .try_filter(|letter| future::ready(letter.store.is_none()))
        .map_ok(|letter| letter.offset);
    offsets.try_take_while(|offset| future::ready(Ok(*offset < to))).try_collect().await
}
