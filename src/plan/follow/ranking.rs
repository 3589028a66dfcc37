//! The differential dataflow under a `top` view: the first few ranks of each group, kept up to date
//! as ranks come and go.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use differential_dataflow::VecCollection;
use differential_dataflow::input::{Input, InputSession};
use hashbrown::HashMap;
use timely::WorkerConfig;
use timely::communication::Allocator;
use timely::dataflow::ProbeHandle;
use timely::worker::Worker;

use crate::codec::key;

/// A change reaches its group through this many parts, and then through their square root, so
/// that it never re-sorts all of a large group.
const PARTS: u16 = 1024;
const PARTS_AT_LAST: u16 = PARTS.isqrt();
/// So many of a group's ranks go straight to the last step, since most groups have no more.
const MOST_DIRECT: usize = 64;

/// An encoded key, and a window.
pub(super) type Group = (Vec<u8>, i64);

/// An encoded score, and what has it.
pub(crate) type Rank = (Reverse<Vec<u8>>, Vec<u8>);

type Ranked = ((Group, u16), Rank);

/// A rank that has been entered, and by which way.
pub(super) struct Ticket {
    pub group: Group,
    pub rank: Rank,
    is_direct: bool,
}

pub(super) struct Ranking {
    by_parts: InputSession<u64, Ranked, isize>,
    direct: InputSession<u64, Ranked, isize>,
    direct_counts: HashMap<Group, usize>,
    probe: ProbeHandle<u64>,
    output: Rc<RefCell<Vec<(Ranked, isize)>>>,
    /// The ranks that lead each group, and how many times each is there.
    leaders: BTreeMap<Group, BTreeMap<Rank, isize>>,
    worker: Worker,
}

impl Ranking {
    /// Keeps `keep` ranks of each group.
    pub(super) fn new(keep: usize) -> Self {
        let mut worker = Worker::new(WorkerConfig::default(), Allocator::Thread(Default::default()), None);
        let (probe, output) = (ProbeHandle::new(), Rc::new(RefCell::new(Vec::new())));
        let (by_parts, direct) = worker.dataflow(|scope| {
            let ((by_parts, many), (direct, few)) = (scope.new_collection(), scope.new_collection());
            let ranks = first_of_each(first_of_each(many, PARTS, keep), PARTS_AT_LAST, keep).concat(few);
            let (leaders, output) = (first_of_each(ranks, 1, keep), Rc::clone(&output));
            leaders
                .inspect(move |(rank, _, times)| output.borrow_mut().push((rank.clone(), *times)))
                .probe_with(&probe);
            (by_parts, direct)
        });
        Self { by_parts, direct, direct_counts: HashMap::new(), probe, output, leaders: BTreeMap::new(), worker }
    }

    pub(super) fn enter(&mut self, group: Group, rank: Rank) -> Ticket {
        let count = self.direct_counts.entry_ref(&group).or_default();
        let is_direct = *count < MOST_DIRECT;
        *count += usize::from(is_direct);
        self.update(Ticket { group: group.clone(), rank: rank.clone(), is_direct }, 1);
        Ticket { group, rank, is_direct }
    }

    pub(super) fn withdraw(&mut self, ticket: Ticket) {
        if let Some(count) = self.direct_counts.get_mut(&ticket.group).filter(|_| ticket.is_direct) {
            *count -= 1;
            if *count == 0 {
                self.direct_counts.remove(&ticket.group);
            }
        }
        self.update(ticket, -1);
    }

    fn update(&mut self, Ticket { group, rank, is_direct }: Ticket, times: isize) {
        let input = if is_direct { &mut self.direct } else { &mut self.by_parts };
        input.update(((group, key::hash(&rank.1) as u16), rank), times);
    }

    /// Works off the updates, and returns the leaders of each group in which they have changed.
    pub(super) fn settle(&mut self) -> BTreeMap<Group, Vec<Rank>> {
        let next = self.direct.time() + 1;
        for input in [&mut self.by_parts, &mut self.direct] {
            input.advance_to(next);
            input.flush();
        }
        self.worker.step_while(|| self.probe.less_than(&next));
        let mut changed = BTreeMap::<Group, Vec<Rank>>::new();
        for (((group, _), rank), times) in self.output.take() {
            *self.leaders.entry(group.clone()).or_default().entry(rank).or_default() += times;
            changed.entry(group).or_default();
        }
        for (group, ranks) in &mut changed {
            let mut leaders = self.leaders.remove(group).unwrap_or_default();
            leaders.retain(|_, times| *times > 0);
            ranks.extend(leaders.iter().flat_map(|(rank, times)| (0..*times).map(|_| rank.clone())));
            self.leaders.extend((!leaders.is_empty()).then(|| (group.clone(), leaders)));
        }
        changed
    }
}

/// Divides each group into so many `parts`, and passes on the first `keep` ranks of each.
fn first_of_each(ranks: VecCollection<'_, u64, Ranked>, parts: u16, keep: usize) -> VecCollection<'_, u64, Ranked> {
    let parted = ranks.map(move |((group, part), rank)| ((group, part % parts), rank));
    parted.reduce(move |_, ranks: &[(&Rank, isize)], first: &mut Vec<(Rank, isize)>| {
        let each = ranks.iter().flat_map(|(rank, times)| (0..*times).map(|_| ((*rank).clone(), 1)));
        first.extend(each.take(keep));
    })
}
