//! What the coordinator knows of the input, which is ahead of the committed head.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::crew::{Assignment, LeastClocks, Progress, Report};
use super::guard::Guards;
use crate::error::{Error, Result};
use crate::ledger::{Gap, Head, Position};
use crate::plan::Plan;
use crate::settings::Settings;
use crate::spout::Partition;
use crate::time::Time;

/// The years 2001 to 2096 in epoch seconds, which as milliseconds are five weeks of 1970.
const LIKE_SECONDS: std::ops::Range<i64> = 1_000_000_000..4_000_000_000;

pub(super) struct Reading<'r> {
    plan: &'r Plan,
    until_end: bool,
    accept_loss: bool,
    /// The head as the next commit is to leave it, as far as input goes.
    head: Head,
    /// Whether each position that is being read has a backlog.
    behind: BTreeMap<usize, bool>,
    guards: Guards,
    told_of_seconds: bool,
}

impl<'r> Reading<'r> {
    pub(super) fn new(plan: &'r Plan, settings: &Settings, head: Head) -> Self {
        Self {
            plan,
            until_end: settings.until_end,
            accept_loss: settings.accept_loss,
            guards: Guards::new(plan, settings, &head.tallies),
            head,
            behind: BTreeMap::new(),
            told_of_seconds: false,
        }
    }

    /// Takes note of each spout's partitions, and returns those that nobody is reading yet.
    pub(super) fn discover(&mut self, survey: Vec<Vec<Partition>>) -> Result<Vec<Assignment>> {
        self.check_not_renamed(&survey)?;
        let (head, mut assignments) = (&mut self.head, Vec::new());
        let name_of =
            |spout: &str, partition: &Partition| (spout.to_owned(), partition.source.clone(), partition.number);
        let numbers: BTreeMap<_, usize> =
            head.positions.iter().map(|at| name_of(&at.spout, &at.partition)).zip(0..).collect();
        for (spout, (plan, partitions)) in self.plan.spouts.iter().zip(survey).enumerate() {
            head.tallies.entry(plan.name.clone()).or_default();
            for partition in partitions {
                let position = numbers.get(&name_of(&plan.name, &partition)).copied().unwrap_or_else(|| {
                    head.positions.push(Position::new(&plan.name, partition.clone()));
                    head.positions.len() - 1
                });
                let known = &mut head.positions[position].partition;
                known.end = partition.end;
                if self.accept_loss && known.offset < partition.offset && !self.behind.contains_key(&position) {
                    let skipped = Partition { end: Some(partition.offset), ..known.clone() };
                    note_gap(head, &plan.name, skipped);
                }
                if let Entry::Vacant(unread) = self.behind.entry(position) {
                    unread.insert(true);
                    let until = self.until_end.then(|| partition.end.unwrap_or(u64::MAX));
                    let (Position { records, clock, partition: Partition { offset: committed, .. }, .. }, floor) =
                        (head.positions[position].clone(), head.watermark);
                    assignments.push(Assignment {
                        position,
                        spout,
                        source: if head.positions[position].is_internal() { self.plan.spouts.len() } else { spout },
                        partition,
                        committed,
                        records,
                        until,
                        clock,
                        floor,
                        skip: Vec::new(),
                    });
                }
            }
        }
        for store in self.plan.stores.iter().filter(|store| store.ordered) {
            let partitions = head.positions.iter().filter(|at| store.spouts.contains(&at.spout)).count();
            store.check_order(partitions, "read a single one, or sum a value that has a time, such as `Last`")?;
        }
        Ok(assignments)
    }

    pub(super) fn note_loss(&mut self, spout: &str, lost: Partition) {
        note_gap(&mut self.head, spout, lost);
    }

    /// Under a new name, a spout would count its input again.
    fn check_not_renamed(&self, survey: &[Vec<Partition>]) -> Result<()> {
        let dropped = self
            .head
            .positions
            .iter()
            .filter(|at| at.records > 0 && !at.is_internal() && self.plan.spout(&at.spout).is_err());
        let dropped: BTreeMap<_, _> = dropped.map(|at| (&at.partition.source, &at.spout)).collect();
        let new = self.plan.spouts.iter().zip(survey).filter(|(spout, _)| !self.head.tallies.contains_key(&spout.name));
        for (spout, partitions) in new {
            if let Some((source, old)) =
                partitions.iter().find_map(|partition| dropped.get_key_value(&partition.source))
            {
                return Err(Error::Mismatch(format!(
                    "spout `{}` would count {source} again, which was read as spout `{old}`; keep that name, or use another --deployment",
                    spout.name
                )));
            }
        }
        Ok(())
    }

    /// Moves the positions past an epoch, and returns by how many offsets.
    pub(super) fn take_in(&mut self, report: &Report) -> Result<u64> {
        self.guards.check(report)?;
        let (head, mut advance) = (&mut self.head, 0);
        for (spout, tally) in self.plan.spouts.iter().zip(&report.tallies) {
            *head.tallies.entry(spout.name.clone()).or_default() += *tally;
        }
        for (name, count) in self.plan.counters.iter().zip(&report.counts) {
            let sum = head.counters.entry(name.clone()).or_default();
            *sum = sum.saturating_add(*count);
        }
        for Progress { position, partition, records, clock, backlog } in &report.progress {
            let at = &mut head.positions[*position];
            advance += partition.offset.saturating_sub(at.partition.offset);
            at.partition =
                Partition { end: at.partition.end.map(|end| end.max(partition.offset)), ..partition.clone() };
            (at.records, at.clock) = (*records, *clock);
            self.behind.insert(*position, *backlog);
            if LIKE_SECONDS.contains(&clock.millis()) && !std::mem::replace(&mut self.told_of_seconds, true) {
                let spout = &at.spout;
                tracing::warn!("spout `{spout}` has times such as {clock}; if they are seconds, multiply them by 1000");
            }
        }
        let least = self.behind.keys().map(|position| head.positions[*position].clock).min();
        head.watermark = head.watermark.max(least.unwrap_or(Time::MIN));
        Ok(advance)
    }

    /// Whether this knows of a spout, partition or gap that `head` lacks.
    pub(super) fn is_wider_than(&self, head: &Head) -> bool {
        (self.head.positions.len(), self.head.tallies.len()) != (head.positions.len(), head.tallies.len())
            || self.head.gaps != head.gaps
    }

    pub(super) fn head(&self) -> &Head {
        &self.head
    }

    pub(super) fn least_clocks(&self) -> LeastClocks {
        LeastClocks::of(
            self.behind
                .keys()
                .map(|position| (self.head.positions[*position].clock.max(self.head.watermark), *position)),
        )
    }

    pub(super) fn copy_to(&self, head: &mut Head) {
        head.positions.clone_from(&self.head.positions);
        head.tallies.clone_from(&self.head.tallies);
        head.gaps.clone_from(&self.head.gaps);
        head.counters.clone_from(&self.head.counters);
        head.watermark = self.head.watermark;
    }

    /// The clock that partitions without a backlog follow.
    pub(super) fn lead(&self) -> Time {
        let behind = self.behind.iter().filter(|(_, behind)| **behind);
        behind
            .map(|(position, _)| self.head.positions[*position].clock)
            .min()
            .unwrap_or_else(|| self.head.greatest_clock())
    }

    /// `None` while a partition of unknown length, such as a compressed file, has a backlog.
    pub(super) fn lag(&self) -> Option<u64> {
        let lag = |(position, behind): (&usize, &bool)| {
            self.head.positions[*position].partition.lag().or((!behind).then_some(0))
        };
        self.behind.iter().map(lag).sum()
    }
}

/// Records that `lost` is gone from its offset to its end.
fn note_gap(head: &mut Head, spout: &str, lost: Partition) {
    let Partition { source, number: partition, offset: from, end: to, .. } = lost;
    head.gaps.retain(|gap| (&*gap.spout, &gap.source, gap.partition, gap.from) != (spout, &source, partition, from));
    head.gaps.push(Gap { spout: spout.into(), source, partition, from, to, accepted: Time::now() });
}
