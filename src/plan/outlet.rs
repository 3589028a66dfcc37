//! A beam's side of the plan: what kind it is, and one worker's messages for it.

use std::any::Any;
use std::sync::Arc;

use super::context::MOST_FAN_OUT;
use super::{Context, Rejection};
use crate::beam::{Beam, LARGEST_MESSAGE, Message, Messages, Origin};
use crate::error::Result;
use crate::register::Registers;
use crate::settings::{Place, Settings};
use crate::time::Time;

/// Messages are first rolled up at this many bytes, and then whenever they have doubled.
const ROLL_UP_AT: usize = 1 << 20;

/// What a beam is opened with.
pub(crate) struct Binding<'b> {
    pub name: &'b str,
    pub place: Option<&'b Place>,
    pub settings: &'b Settings,
    /// The ledger's, for a topology's beam.
    pub registers: Option<Arc<dyn Registers>>,
}

/// A kind of beam.
pub(crate) trait Outlet: Any + Send + Sync {
    fn describe(&self) -> String;

    /// What is wrong with its declaration, given whether it is to take deltas.
    fn problem(&self, _deltas: bool) -> Option<String> {
        None
    }

    /// Whether it must be bound to a place.
    fn needs_place(&self) -> bool {
        true
    }

    /// Turns an event's message into the outlet's own, or gives the reason for a dead letter.
    /// Without a `watermark` the event is not live.
    fn shape(&self, message: &Message<'_>, _watermark: Option<Time>, out: &mut Messages) -> Result<(), String> {
        check_size(message.size()).map(|()| out.push(message))
    }

    /// Like `shape`, for a delta in the form that `get` prints.
    fn shape_delta(&self, message: &Message<'_>, out: &mut Messages) -> Result<(), String> {
        self.shape(message, None, out)
    }

    /// Combines shaped messages where that changes nothing at the destination.
    fn roll_up(&self, messages: Messages) -> Result<Messages> {
        Ok(messages)
    }

    /// Gives shaped messages their final form.
    fn finish(&self, messages: Messages) -> Result<Messages> {
        Ok(messages)
    }

    /// Whether time ranges of it can be replaced, for which the ledger must know where they began.
    fn is_replaceable(&self) -> bool {
        false
    }

    /// Makes the beam, without contacting anything.
    fn open(self: Arc<Self>, binding: &Binding<'_>) -> Result<Box<dyn Beam>>;
}

pub(crate) fn check_size(size: usize) -> Result<(), String> {
    if size <= LARGEST_MESSAGE {
        Ok(())
    } else {
        Err(format!("a message of {size} bytes is over the limit of {LARGEST_MESSAGE}"))
    }
}

pub(crate) struct BeamPlan {
    pub name: String,
    pub outlet: Arc<dyn Outlet>,
    pub optional: bool,
    /// The store whose combined deltas it takes.
    pub deltas_of: Option<usize>,
    /// Whether it takes events, which can be made again.
    pub takes_events: bool,
    /// The names of the spouts that feed it.
    pub spouts: Vec<String>,
    /// The lookups on the way from them.
    pub lookups: Vec<usize>,
}

/// What a place of the program's own holds for a beam. It stands in for a beam of any kind.
pub(crate) type OpenBeam = Arc<dyn Fn() -> Box<dyn Beam> + Send + Sync>;

impl BeamPlan {
    pub(crate) fn open(&self, binding: &Binding<'_>) -> Result<Box<dyn Beam>> {
        match binding.place {
            Some(Place::Own(own)) => Ok(own.get::<OpenBeam>("a beam")?()),
            _ => Arc::clone(&self.outlet).open(binding),
        }
    }
}

/// One worker's messages for one beam in the open epoch.
pub(crate) struct Outbox {
    name: String,
    outlet: Arc<dyn Outlet>,
    /// Whether the beam is being written.
    pub active: bool,
    messages: Messages,
    /// The last record that made a message, how many it has made, and where they start.
    record: (u64, u32, (usize, usize)),
    /// How many messages have been rolled into others.
    rolled_up: usize,
    roll_up_at: usize,
}

impl Outbox {
    pub(crate) fn new(name: &str, outlet: &Arc<dyn Outlet>) -> Self {
        let (name, outlet, messages) = (name.into(), Arc::clone(outlet), Messages::default());
        Self { name, outlet, active: true, messages, record: (0, 0, (0, 0)), rolled_up: 0, roll_up_at: ROLL_UP_AT }
    }

    /// Adds an event's message, to which it gives its time and origin.
    #[inline]
    pub(crate) fn stage(&mut self, context: &Context, message: Message<'_>) -> Result<(), Rejection> {
        let message = Message { millis: context.time.millis(), origin: self.next_origin(context)?, ..message };
        let watermark = context.others.map(|others| others.min(context.clock));
        self.outlet.shape(&message, watermark, &mut self.messages).map_err(|reason| self.reject(reason))
    }

    /// Adds the message of a delta that one record has made.
    pub(crate) fn stage_delta(&mut self, context: &Context, message: Message<'_>) -> Result<(), Rejection> {
        let message = Message { origin: self.next_origin(context)?, ..message };
        self.add(&message, true).map_err(|reason| self.reject(reason))
    }

    #[inline]
    fn next_origin(&mut self, context: &Context) -> Result<Origin, Rejection> {
        if self.record.0 != context.serial {
            self.record = (context.serial, 0, self.messages.end());
        } else if self.messages.bytes() > self.record.2.0 + MOST_FAN_OUT {
            context.refuse_fan_out("beam", &self.name)?;
        } else if self.messages.bytes() > self.record.2.0 + MOST_FAN_OUT / 8 {
            // Doubling could overshoot the limit by as much again.
            self.messages.make_room(self.record.2.0 + MOST_FAN_OUT + 2 * LARGEST_MESSAGE);
        }
        self.record.1 += 1;
        Ok(Origin { position: context.origin.0, offset: context.origin.1, index: self.record.1 - 1 })
    }

    #[cold]
    pub(crate) fn reject(&self, reason: impl std::fmt::Display) -> Rejection {
        format!("beam `{}`: {reason}", self.name).into()
    }

    /// Adds a message that has no record to fail with.
    pub(crate) fn add(&mut self, message: &Message<'_>, is_delta: bool) -> Result<(), String> {
        if is_delta {
            self.outlet.shape_delta(message, &mut self.messages)
        } else {
            self.outlet.shape(message, Some(Time::now()), &mut self.messages)
        }
    }

    pub(super) fn undo(&mut self, serial: u64) {
        if self.record.0 == serial {
            self.messages.truncate(self.record.2);
        }
    }

    /// Returns the bytes held. Call it only between records.
    pub(crate) fn combine(&mut self) -> Result<usize> {
        if self.messages.bytes() >= self.roll_up_at {
            self.roll_up()?;
            self.roll_up_at = ROLL_UP_AT.max(2 * self.messages.bytes());
        }
        Ok(self.messages.bytes())
    }

    fn roll_up(&mut self) -> Result<()> {
        let before = self.messages.len();
        self.messages = self.outlet.roll_up(std::mem::take(&mut self.messages))?;
        self.rolled_up += before - self.messages.len();
        Ok(())
    }

    /// Takes the finished messages, and says how many more were rolled into them.
    pub(crate) fn drain(&mut self) -> Result<(Messages, usize)> {
        self.roll_up()?;
        self.roll_up_at = ROLL_UP_AT;
        Ok((self.outlet.finish(std::mem::take(&mut self.messages))?, std::mem::take(&mut self.rolled_up)))
    }
}
