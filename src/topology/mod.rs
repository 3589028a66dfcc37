//! The builder that users write against. Uses `objects`, `connectors`, `plan` and what lies below them.

mod beam;
mod node;
mod store;
mod stream;

pub use beam::{BeamSpec, Deltas, Summed};
pub use store::{StoreSpec, Windowed};
pub use stream::Stream;

use std::cell::RefCell;
use std::marker::PhantomData;
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;

use crate::codec::Format;
use crate::error::Result;
use crate::plan::graph::{self, Role, Step};
use crate::plan::{BeamPlan, Context, Plan, Rejection, SpoutPlan, StorePlan, Wiring, lend};
use crate::time::Batcher;

/// A [`Feed`](crate::plan::Feed) while its topology is being built.
type Feed<'a> = Box<dyn FnMut(&mut Context, &crate::spout::Record<'_>) -> Result<(), Rejection> + 'a>;
type MakeFeed<'a> = Box<dyn Fn(&Wiring) -> Feed<'a> + Send + Sync + 'a>;

/// What has been declared so far.
#[derive(Default)]
struct Draft {
    steps: Vec<Step>,
    stores: Vec<StorePlan>,
    beams: Vec<BeamPlan>,
}

impl Draft {
    #[track_caller]
    fn add(&mut self, role: Role, name: &str, inputs: Vec<usize>) -> usize {
        let line = Location::caller();
        self.steps.push(Step { role, name: name.into(), detail: String::new(), inputs, line, problem: None });
        self.steps.len() - 1
    }
}

/// Declares spouts, stores and beams.
///
/// The lifetime `'a` is the current record: events may borrow from it, and nothing can keep them.
pub struct Topology<'a> {
    draft: Rc<RefCell<Draft>>,
    spouts: RefCell<Vec<(String, crate::codec::Framing, MakeFeed<'a>)>>,
    invariant: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl<'a> Topology<'a> {
    /// The events of the spout `name`, which a flag or setting binds to a topic or to files.
    #[track_caller]
    pub fn spout<T: 'a, F: Format<'a, T>>(&self, name: &str, format: F) -> Stream<'a, T> {
        let step = self.draft.borrow_mut().add(Role::Spout, name, Vec::new());
        self.draft.borrow_mut().steps[step].detail = F::NAME.into();
        let stream = Stream::at(&self.draft, step);
        let (node, format) = (Arc::clone(&stream.node), Arc::new(format));
        let instantiate = move |wiring: &Wiring| -> Feed<'a> {
            let (mut push, format) = (node.instantiate(wiring), Arc::clone(&format));
            let mut scratch = crate::codec::Scratch::new(wiring.outside.schemas.clone());
            Box::new(move |context, record| lend::decode_and_push(&*format, record, &mut scratch, context, &mut push))
        };
        self.spouts.borrow_mut().push((name.into(), F::FRAMING, Box::new(instantiate)));
        stream
    }

    /// A store for [`Stream::sum_by_key`], which a flag or setting binds to Cassandra or to a folder.
    #[track_caller]
    pub fn store(&self, name: &str, batcher: Batcher) -> StoreSpec<'a> {
        let step = self.draft.borrow_mut().add(Role::Store, name, Vec::new());
        StoreSpec::new(step, batcher)
    }

    /// A beam for [`Stream::write`], which a flag or setting binds to Kafka, Druid or a folder.
    #[track_caller]
    pub fn beam<T>(&self, name: &str) -> BeamSpec<'a, T> {
        BeamSpec::new(self.draft.borrow_mut().add(Role::Beam, name, Vec::new()))
    }
}

impl Plan {
    /// Builds a topology and checks it.
    ///
    /// # Errors
    /// [`Error::Plan`](crate::Error::Plan), with the line of each problem.
    #[track_caller]
    pub fn new(build: impl for<'a> FnOnce(&Topology<'a>)) -> Result<Plan> {
        let topology = Topology { draft: Rc::default(), spouts: RefCell::default(), invariant: PhantomData };
        build(&topology);
        let Draft { steps, stores, beams } = topology.draft.take();
        graph::check(&steps, Location::caller())?;
        let spouts = topology.spouts.take().into_iter().map(|(name, framing, instantiate)| SpoutPlan {
            name,
            framing,
            instantiate,
        });
        Ok(Plan { steps: steps.into(), spouts: spouts.collect(), stores: stores.into(), beams: beams.into() })
    }
}
