//! Keeps from a view's ranking the totals that are too far behind to lead their group.
//!
//! A crowded group has a **bar**: the best rank that has been turned away. Its leaders are right
//! as long as they are all ahead of that, which they stay unless scores fall.

use hashbrown::{Equivalent, HashMap};
use serde::Serialize;

use super::ranking::{Group, Rank};
use crate::codec::key;

/// Candidates are first thinned out at this many, and then whenever they have doubled.
const THIN_AT: usize = 1024;

/// A [`Group`] to look up.
#[derive(Hash)]
pub(super) struct At<'k>(pub &'k [u8], pub i64);

impl Equivalent<Group> for At<'_> {
    fn equivalent(&self, (key, window): &Group) -> bool {
        (self.0, self.1) == (key, *window)
    }
}

pub(super) struct Candidate {
    pub group: Group,
    pub rank: Rank,
    /// The key of the total that it comes from.
    pub source: Vec<u8>,
}

pub(crate) struct Shortlist {
    /// How many of a group's candidates are admitted at a time.
    room: usize,
    bars: HashMap<Group, Rank>,
    candidates: Vec<Candidate>,
    thin_at: usize,
    scratch: Vec<u8>,
}

impl Shortlist {
    pub(super) fn new(room: usize) -> Self {
        Self { room, bars: HashMap::new(), candidates: Vec::new(), thin_at: THIN_AT, scratch: Vec::new() }
    }

    /// Whether a score of this `order` is below its group's bar, so that it need not be offered.
    #[inline]
    pub(crate) fn bars(&mut self, group: &impl Serialize, window: i64, order: &impl Serialize) -> bool {
        let Self { bars, scratch, .. } = self;
        scratch.clear();
        let bar = key::encode(group, scratch).ok().and_then(|()| bars.get(&At(scratch, window)));
        scratch.clear();
        bar.is_some_and(|(least, _)| key::encode(order, scratch).is_ok() && *scratch < least.0)
    }

    pub(super) fn offer(&mut self, candidate: Candidate) {
        if self.bars.get(&candidate.group).is_none_or(|bar| candidate.rank < *bar) {
            self.candidates.push(candidate);
        }
        if self.candidates.len() >= self.thin_at {
            self.thin_out();
            self.thin_at = THIN_AT.max(2 * self.candidates.len());
        }
    }

    /// Takes the candidates that there is room for.
    pub(super) fn admit(&mut self) -> Vec<Candidate> {
        self.thin_out();
        self.thin_at = THIN_AT;
        std::mem::take(&mut self.candidates)
    }

    /// Whether no rank that was turned away belongs among the `keep` that are to lead a group.
    pub(super) fn vouches_for(&self, group: &Group, leaders: &[Rank], keep: usize) -> bool {
        self.bars.get(group).is_none_or(|bar| leaders.get(keep - 1).is_some_and(|last| last <= bar))
    }

    fn thin_out(&mut self) {
        self.candidates.sort_by(|a, b| (&a.group, &a.rank).cmp(&(&b.group, &b.rank)));
        let (mut kept, mut place) = (Vec::<Candidate>::new(), 0);
        for candidate in self.candidates.drain(..) {
            place = if kept.last().is_some_and(|last| last.group == candidate.group) { place + 1 } else { 0 };
            if place < self.room {
                kept.push(candidate);
            } else if place == self.room {
                self.bars.insert(candidate.group, candidate.rank);
            }
        }
        self.candidates = kept;
    }
}
