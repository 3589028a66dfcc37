//! A type of object as a beam. Storing an event again changes nothing, so it needs no receipt.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Event, Keyspace, Objects};
use crate::beam::{Beam, Message, Messages, Receipt};
use crate::connectors::Access;
use crate::error::{Error, Result};
use crate::plan::{Binding, Outlet};
use crate::settings::{Place, Settings};
use crate::time::Time;

/// How many events are held as JSON values at a time.
const EVENTS_PER_CALL: usize = 20_000;

pub(crate) struct ObjectsOutlet {
    pub keyspace: Keyspace,
    pub kind: String,
}

impl Outlet for ObjectsOutlet {
    fn describe(&self) -> String {
        format!("objects of type {}", self.kind)
    }

    fn problem(&self, deltas: bool) -> Option<String> {
        match self.keyspace.check_event(&self.kind, Time::now(), &serde_json::json!({})) {
            Err(Error::Usage(problem)) => Some(problem),
            _ => deltas.then(|| "a delta has no position to make an object's id from; write the events".into()),
        }
    }

    fn shape(&self, message: &Message<'_>, _: Option<Time>, out: &mut Messages) -> Result<(), String> {
        let object = serde_json::from_slice(message.payload).map_err(|error| error.to_string())?;
        self.keyspace
            .check_event(&self.kind, Time::saturating(message.millis), &object)
            .map_err(|error| error.to_string())?;
        out.push(message);
        Ok(())
    }

    fn open(self: Arc<Self>, binding: &Binding<'_>) -> Result<Box<dyn Beam>> {
        match binding.place {
            Some(place @ (Place::Path(_) | Place::Cassandra(_))) => Ok(Box::new(ObjectsBeam {
                outlet: self,
                place: place.clone(),
                settings: binding.settings.clone(),
                objects: Default::default(),
            })),
            _ => Err(Error::Usage(format!("beam `{}` must be bound to a folder or to cassandra://", binding.name))),
        }
    }
}

struct ObjectsBeam {
    outlet: Arc<ObjectsOutlet>,
    place: Place,
    settings: Settings,
    objects: tokio::sync::OnceCell<Objects>,
}

impl ObjectsBeam {
    async fn objects(&self) -> Result<&Objects> {
        let keyspace = &self.outlet.keyspace;
        let connect = |access| Objects::connect(&self.place, &self.settings, keyspace, access);
        let open = || async {
            match connect(Access::Existing).await {
                Ok(objects) => objects.check_takes(keyspace).await.map(|()| objects),
                Err(Error::NotFound(_)) => connect(Access::Create).await,
                failed => failed,
            }
        };
        self.objects.get_or_try_init(open).await
    }
}

#[async_trait]
impl Beam for ObjectsBeam {
    async fn check(&self) -> Result<()> {
        self.objects().await.map(drop)
    }

    async fn open(&mut self) -> Result<Option<Receipt>> {
        Ok(None)
    }

    async fn write(&mut self, batch: Arc<[Messages]>, receipt: Receipt) -> Result<()> {
        let event = |message: &Message<'_>| {
            // With the ledger's id, two deployments that share a keyspace cannot make the same id.
            let origin = [
                receipt.writer as u64,
                message.origin.position as u64,
                message.origin.offset,
                message.origin.index.into(),
            ];
            let position = xxhash_rust::xxh3::xxh3_128(origin.map(u64::to_le_bytes).as_flattened());
            Ok(Event {
                time: Time::saturating(message.millis),
                position,
                object: serde_json::from_slice(message.payload).map_err(Error::damaged)?,
            })
        };
        let messages = Messages::all(&batch).collect::<Result<Vec<_>>>()?;
        for messages in messages.chunks(EVENTS_PER_CALL) {
            let events = messages.iter().map(event).collect::<Result<Vec<_>>>()?;
            self.objects().await?.store_once(&self.outlet.kind, &events).await?;
        }
        Ok(())
    }

    fn is_idempotent(&self) -> bool {
        true
    }
}
