//! The builder that users write against. Uses `objects`, `connectors`, `plan` and what lies below them.

mod announced;
mod beam;
mod deltas;
mod draft;
mod join;
mod lookup;
mod node;
mod pairs;
mod record;
mod score;
mod store;
mod stream;
mod view;

pub use announced::{Announced, Closed};
pub use beam::BeamSpec;
pub use deltas::Deltas;
pub use lookup::Lookup;
pub use record::Metadata;
pub use score::Score;
pub use store::{Comparable, StoreSpec, Summed, Windowed};
pub use stream::{Either, Stream};
pub use view::{Ranked, ViewSpec};

use std::cell::RefCell;
use std::marker::PhantomData;
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;

use self::draft::Draft;
use crate::codec::{Format, Scratch};
use crate::error::Result;
use crate::plan::graph::Role;
use crate::plan::{Feed, Plan, SpoutPlan, Wiring, lend};
use crate::settings::Place;
use crate::spout::Spout;
use crate::time::Batcher;

/// Ties a part of the builder to its topology's lifetime.
type Invariant<'a> = PhantomData<fn(&'a ()) -> &'a ()>;

/// Declares spouts, stores, views, lookups and beams.
///
/// The lifetime `'a` is the current record: events may borrow from it, and nothing can keep them.
pub struct Topology<'a> {
    draft: Rc<RefCell<Draft<'a>>>,
    invariant: Invariant<'a>,
}

impl<'a> Topology<'a> {
    /// The events of the spout `name`, which a flag or setting binds to a topic or to files.
    #[track_caller]
    pub fn spout<T: 'a, F: Format<'a, T>>(&self, name: &str, format: F) -> Stream<'a, T> {
        let step = self.draft.borrow_mut().add(Role::Spout, name, Vec::new());
        let stream = Stream::at(&self.draft, step);
        let (node, format) = (Arc::clone(&stream.node), Arc::new(format));
        let instantiate = move |wiring: &Wiring| -> Feed<'a> {
            let (mut push, format) = (node.instantiate(wiring), Arc::clone(&format));
            let mut scratch = Scratch::new(wiring.outside.schemas.clone());
            Box::new(move |context, record| lend::decode_and_push(&*format, record, &mut scratch, context, &mut push))
        };
        let draft = &mut *self.draft.borrow_mut();
        draft.steps[step].detail = F::NAME.into();
        draft.spouts.push(SpoutPlan { name: name.into(), framing: F::framing(), instantiate: Box::new(instantiate) });
        stream
    }

    /// Like [`spout`](Self::spout), from a [`Spout`] of your own, which needs no binding.
    #[track_caller]
    pub fn custom_spout<T: 'a>(
        &self,
        name: &str,
        spout: impl Spout + 'static,
        format: impl Format<'a, T>,
    ) -> Stream<'a, T> {
        self.draft.borrow_mut().own.spouts.insert(name.into(), Place::spout(spout));
        self.spout(name, format)
    }

    /// A store for [`Stream::sum_by_key`], which a flag or setting binds to Cassandra or to a folder.
    #[track_caller]
    pub fn store(&self, name: &str, batcher: Batcher) -> StoreSpec<'a> {
        StoreSpec::new(self.draft.borrow_mut().add(Role::Store, name, Vec::new()), batcher)
    }

    /// A view for [`Summed::top`] or [`Summed::join`]. It is bound and read like a store.
    #[track_caller]
    pub fn view(&self, name: &str) -> ViewSpec<'a> {
        ViewSpec::new(self.draft.borrow_mut().add(Role::View, name, Vec::new()))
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
        let topology = Topology { draft: Rc::default(), invariant: PhantomData };
        build(&topology);
        topology.draft.take().finish(Location::caller())
    }
}
