//! The differential dataflow under a `top` view: the first few ranks of each group, kept up to date
//! as ranks come and go.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use differential_dataflow::input::{Input, InputSession};
use timely::WorkerConfig;
use timely::communication::Allocator;
use timely::dataflow::ProbeHandle;
use timely::worker::Worker;

use crate::codec::key;

/// A change reaches its group through this many parts, and then through their square root, so
/// that it never re-sorts all of a large group.
const PARTS: u16 = 1024;
const PARTS_AT_LAST: u16 = PARTS.isqrt();

/// An encoded key, and a window.
pub(super) type Group = (Vec<u8>, i64);

/// An encoded score, and what has it.
pub(crate) type Rank = (Reverse<Vec<u8>>, Vec<u8>);

type Ranked = ((Group, u16), Rank);

pub(super) struct Ranking {
    input: InputSession<u64, Ranked, isize>,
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
        let input = worker.dataflow(|scope| {
            let ((input, mut ranks), output) = (scope.new_collection::<Ranked, isize>(), Rc::clone(&output));
            for parts in [PARTS, PARTS_AT_LAST, 1] {
                let parted = ranks.map(move |((group, part), rank)| ((group, part % parts), rank));
                ranks = parted.reduce(move |_, ranks: &[(&Rank, isize)], first: &mut Vec<(Rank, isize)>| {
                    let each = ranks.iter().flat_map(|(rank, times)| (0..*times).map(|_| ((*rank).clone(), 1)));
                    first.extend(each.take(keep));
                });
            }
            ranks.inspect(move |(rank, _, times)| output.borrow_mut().push((rank.clone(), *times))).probe_with(&probe);
            input
        });
        Self { input, probe, output, leaders: BTreeMap::new(), worker }
    }

    /// Adds a rank so many `times`, which may be negative.
    pub(super) fn update(&mut self, (group, rank): (Group, Rank), times: isize) {
        self.input.update(((group, key::hash(&rank.1) as u16), rank), times);
    }

    /// Works off the updates, and returns the leaders of each group in which they have changed.
    pub(super) fn settle(&mut self) -> BTreeMap<Group, Vec<Rank>> {
        self.input.advance_to(self.input.time() + 1);
        self.input.flush();
        self.worker.step_while(|| self.probe.less_than(self.input.time()));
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
