//! Writing events and deltas to beams.

use std::marker::PhantomData;

use std::sync::Arc;

use serde::Serialize;

use super::{Invariant, Stream};
use crate::beam::{Beam, Message};
use crate::connectors::druid::Druid;
use crate::connectors::{Custom, Plain};
use crate::error::Result;
use crate::objects::{Keyspace, ObjectsOutlet};
use crate::plan::{BeamPlan, Outlet, graph};

/// Appends something of an event to a buffer.
type Part<'a, T> = Arc<dyn Fn(&T, &mut Vec<u8>) + Send + Sync + 'a>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Takes {
    Events,
    /// With the store, if they are its own.
    Deltas(Option<usize>),
    Totals,
}

/// A declared beam, waiting for the stream of `T` that is written to it.
///
/// By default each event is written as JSON, to the Kafka topic or the folder that the beam is bound to.
///
/// ```
/// # use summerhouse::*;
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Click<'a> { user: &'a str, page: &'a str, at: Time }
///
/// Plan::new(|t| {
///     let checkouts = t.spout("clicks", json(|click: &Click| click.at)).filter(|click| click.page == "checkout");
///     checkouts.write(t.beam("checkouts").key(|click: &Click| click.user).header("source", |_| "web"));
/// })?;
/// # Ok::<(), Error>(())
/// ```
#[must_use = "pass the beam to `write`"]
pub struct BeamSpec<'a, T> {
    step: usize,
    outlet: Arc<dyn Outlet>,
    optional: bool,
    key: Option<Part<'a, T>>,
    headers: Vec<(String, Part<'a, T>)>,
    payload: Option<Part<'a, T>>,
    /// Whether the destination adds its messages up.
    adds_up: bool,
    topology: Invariant<'a>,
}

fn part<'a, T, B: AsRef<[u8]>>(of: impl Fn(&T) -> B + Send + Sync + 'static) -> Part<'a, T> {
    Arc::new(move |event, out| out.extend_from_slice(of(event).as_ref()))
}

impl<'a, T> BeamSpec<'a, T> {
    pub(super) fn new(step: usize) -> Self {
        Self {
            step,
            outlet: Arc::new(Plain),
            optional: false,
            adds_up: false,
            key: None,
            headers: Vec::new(),
            payload: None,
            topology: PhantomData,
        }
    }

    /// Lets the topology run with the beam unbound, as long as it has never been bound.
    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    /// Gives each message a key. On Kafka it chooses the partition that Java's client would.
    pub fn key<B: AsRef<[u8]>>(self, key: impl Fn(&T) -> B + Send + Sync + 'static) -> Self {
        Self { key: Some(part(key)), ..self }
    }

    /// Gives each message a header.
    pub fn header<B: AsRef<[u8]>>(mut self, name: &str, value: impl Fn(&T) -> B + Send + Sync + 'static) -> Self {
        self.headers.push((name.into(), part(value)));
        self
    }

    /// Writes these bytes in place of the event's JSON.
    pub fn payload<B: AsRef<[u8]>>(self, payload: impl Fn(&T) -> B + Send + Sync + 'static) -> Self {
        Self { payload: Some(part(payload)), ..self }
    }

    /// Makes the events rows of a Druid datasource.
    pub fn druid(self, datasource: Druid) -> Self {
        Self { adds_up: true, ..self.through(datasource) }
    }

    /// Stores each event as an object of the type `kind`, under an id made from its time and
    /// position. A replay undoes no later update or delete.
    pub fn objects(self, keyspace: Keyspace, kind: &str) -> Self {
        self.through(ObjectsOutlet { keyspace, kind: kind.into() })
    }

    /// Writes to a [`Beam`] of your own, which needs no binding.
    pub fn custom<B: Beam + 'static>(self, open: impl Fn() -> Result<B> + Send + Sync + 'static) -> Self {
        self.through(Custom(Box::new(move || Ok(Box::new(open()?)))))
    }

    fn through(self, outlet: impl Outlet) -> Self {
        Self { outlet: Arc::new(outlet), ..self }
    }

    /// Adds the beam to the plan, after `input`, and returns its place there.
    pub(super) fn declare<U>(&self, input: &Stream<'a, U>, takes: Takes) -> usize {
        let (draft, deltas) = (&mut *input.draft.borrow_mut(), matches!(takes, Takes::Deltas(_)));
        let (graph::Upstream { spouts, lookups }, step) =
            (graph::upstream(&draft.steps, input.step), &mut draft.steps[self.step]);
        step.inputs.push(input.step);
        let notes =
            [(deltas, ", deltas"), (self.optional, ", optional")].map(|(holds, note)| if holds { note } else { "" });
        step.detail = self.outlet.describe() + &notes.concat();
        step.problem = self.outlet.problem(deltas);
        if deltas && (self.key.is_some() || self.payload.is_some() || !self.headers.is_empty()) {
            step.problem = Some("deltas have their own key and payload, and no headers".into());
        }
        if takes == Takes::Totals && self.adds_up {
            step.problem =
                Some("Druid adds rows up, so totals would count events again; write `deltas()` to it".into());
        }
        draft.beams.push(BeamPlan {
            name: step.name.clone(),
            outlet: Arc::clone(&self.outlet),
            optional: self.optional,
            deltas_of: if let Takes::Deltas(store) = takes { store } else { None },
            takes_events: takes == Takes::Events,
            spouts,
            lookups,
        });
        draft.beams.len() - 1
    }
}

impl<'a, T: Serialize + 'a> Stream<'a, T> {
    /// Writes each event to `beam`, exactly once.
    pub fn write(self, beam: BeamSpec<'a, T>) {
        self.write_as(beam, Takes::Events);
    }

    pub(super) fn write_as(self, beam: BeamSpec<'a, T>, takes: Takes) {
        let index = beam.declare(&self, takes);
        let beam = Arc::new(beam);
        self.node.connect(move |wiring| {
            let (outbox, beam, mut buffers) =
                (wiring.outbox(index), Arc::clone(&beam), vec![Vec::new(); 2 + beam.headers.len()]);
            Box::new(move |context, event| {
                let outbox = &mut *outbox.borrow_mut();
                let ([key, payload, values @ ..], true) = (&mut buffers[..], outbox.active) else { return Ok(()) };
                let fill = |part: Option<&Part<'a, T>>, buffer: &mut Vec<u8>| {
                    buffer.clear();
                    part.inspect(|part| part(&event, buffer)).is_some()
                };
                if !fill(beam.payload.as_ref(), payload) {
                    sonic_rs::to_writer(&mut *payload, &event).map_err(|error| outbox.reject(error))?;
                }
                let key = fill(beam.key.as_ref(), key).then_some(&key[..]);
                let headers = beam
                    .headers
                    .iter()
                    .zip(values)
                    .map(|((name, part), value)| (name.as_bytes(), fill(Some(part), value).then_some(&value[..])));
                outbox.stage(context, Message { key, headers: headers.collect(), payload, ..Message::default() })
            })
        });
    }
}
