//! A view of each group's leaders: its source's totals pass a shortlist, and then a ranking.

use std::sync::Arc;

use hashbrown::HashMap;

use super::changes::Changes;
use super::known::{Known, too_large};
use super::ranking::{Group, Rank, Ranking, Ticket};
use super::shortlist::{At, Candidate, Shortlist};
use super::view::{Derivation, Show, Sources, call};
use crate::codec::Cell;
use crate::error::Result;

/// A rank is held this many times over: here, and before and after each step of the ranking.
const COPIES: usize = 5;
const OVERHEAD: usize = 128;
/// A group's shortlist begins with room for only its leaders, which is enough while scores rise. When they
/// fall too far, the ranking is made anew with this many spare places, and then with this many times more.
const SPARE: usize = 16;

/// Gives a total its group and rank, unless it is to be left out, or the shortlist bars it.
type RankOf<'a> = Box<dyn Fn(Cell<'_>, &mut Shortlist) -> Result<Option<(Vec<u8>, Rank)>> + Send + Sync + 'a>;

pub(crate) struct Top<'a> {
    pub source: usize,
    pub keep: usize,
    pub rank_of: RankOf<'a>,
    /// Makes the value of a group from its leading ranks.
    pub list: fn(&[Rank]) -> Result<serde_json::Value>,
}

pub(super) struct Contest {
    top: Arc<Top<'static>>,
    view: String,
    spare: usize,
    limit: usize,
    /// Once the source has been loaded.
    field: Option<Field>,
}

/// The totals that compete.
struct Field {
    shortlist: Shortlist,
    ranking: Ranking,
    /// What each total has put into the ranking.
    ranked: HashMap<Group, Ticket>,
    bytes: usize,
}

impl Field {
    fn weight(Ticket { group: (group, _), rank: (score, item), .. }: &Ticket) -> usize {
        COPIES * (OVERHEAD + group.len() + score.0.len() + item.len())
    }

    fn withdraw(&mut self, total: Cell<'_>) {
        if let Some(old) = self.ranked.remove(&At(total.key, total.window)) {
            self.bytes -= Self::weight(&old);
            self.ranking.withdraw(old);
        }
    }

    fn offer(&mut self, total: Cell<'_>, top: &Top<'_>, view: &str) -> Result<()> {
        if let Some((group, rank)) = call(view, total.key, || (top.rank_of)(total, &mut self.shortlist))? {
            self.shortlist.offer(Candidate { group: (group, total.window), rank, source: total.key.to_vec() });
        }
        Ok(())
    }

    /// Ranks those that were offered and are on the shortlist. Returns whether they fit in `limit`.
    fn admit(&mut self, limit: usize) -> bool {
        self.shortlist.admit().into_iter().all(|Candidate { group, rank, source }| {
            let (source, new) = ((source, group.1), self.ranking.enter(group, rank));
            self.bytes += Self::weight(&new);
            self.ranked.insert(source, new);
            self.bytes <= limit
        })
    }
}

impl Contest {
    pub(super) fn new(top: &Arc<Top<'static>>, view: &str, limit: usize) -> Self {
        Self { top: Arc::clone(top), view: view.into(), spare: 0, limit, field: None }
    }

    fn load(&self, source: &Known) -> Result<Field> {
        let (shortlist, ranking) =
            (Shortlist::new(self.top.keep.saturating_add(self.spare)), Ranking::new(self.top.keep));
        let mut field = Field { shortlist, ranking, ranked: HashMap::new(), bytes: 0 };
        source.each_total(|total| field.offer(total, &self.top, &self.view)).map(|()| field)
    }
}

impl Derivation for Contest {
    fn take(&mut self, _: usize, changes: &Changes) -> Result<()> {
        let Some(field) = &mut self.field else { return Ok(()) };
        changes.each(|change| {
            change.before().into_iter().for_each(|total| field.withdraw(total));
            change.after().map_or(Ok(()), |total| field.offer(total, &self.top, &self.view))
        })
    }

    fn settle(&mut self, sources: &Sources, show: Show<'_>) -> Result<bool> {
        let source = &sources[&self.top.source];
        loop {
            let is_whole = self.field.is_none();
            let mut field = self.field.take().map_or_else(|| self.load(source), Ok)?;
            if !field.admit(self.limit) {
                return Err(too_large(source.name()));
            }
            let changed = field.ranking.settle();
            if changed.iter().all(|(group, leaders)| field.shortlist.vouches_for(group, leaders, self.top.keep)) {
                self.field = Some(field);
                for ((key, window), leaders) in changed {
                    show(&key, window, (!leaders.is_empty()).then(|| (self.top.list)(&leaders)).transpose()?)?;
                }
                return Ok(is_whole);
            }
            self.spare = self.spare.max(1).saturating_mul(SPARE);
        }
    }
}
