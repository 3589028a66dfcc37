//! Sending events to a beam from a program that runs no topology.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::Instant;

use crate::beam::{Feeder, Message, Receipt};
use crate::connectors::Plain;
use crate::connectors::druid::Druid;
use crate::error::{Error, Result};
use crate::plan::{Binding, Outbox, Outlet, check_size};
use crate::settings::{Place, Settings, check_name};
use crate::time::Time;

/// What an event costs in memory besides its bytes.
const OVERHEAD: usize = 256;

/// What became of an event.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fate {
    /// It has been written, once.
    Sent,
    /// Its sequence number is not above those already written, so it was not written again.
    Duplicate,
    /// It does not fit the beam, for this reason. It was not written.
    Rejected(String),
    /// The sender has failed. The event may or may not have been written.
    Failed(Error),
}

/// Resolves to an event's [`Fate`]. Dropping it does not take the event back.
#[derive(Debug)]
pub struct Delivery(oneshot::Receiver<Fate>);

impl Future for Delivery {
    type Output = Fate;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Fate> {
        Pin::new(&mut self.0).poll(context).map(|fate| fate.unwrap_or_else(|_| Fate::Failed(ended())))
    }
}

fn ended() -> Error {
    Error::worker("the sender has ended")
}

/// Sets a [`Sender`] up.
#[must_use]
pub struct SenderBuilder {
    name: String,
    outlet: Arc<dyn Outlet>,
    linger: Duration,
    batch_size: usize,
    memory: u32,
}

impl SenderBuilder {
    /// Makes the events rows of a Druid datasource.
    pub fn druid(self, datasource: Druid) -> Self {
        Self { outlet: Arc::new(datasource), ..self }
    }

    /// How long a batch waits to fill. The default is 50 ms.
    pub fn linger(self, linger: Duration) -> Self {
        Self { linger: linger.min(Duration::from_secs(u32::MAX.into())), ..self }
    }

    /// The most events in a batch. The default is 100,000.
    pub fn batch_size(self, batch_size: usize) -> Self {
        Self { batch_size: batch_size.max(1), ..self }
    }

    /// The bytes of unwritten events at which sending waits. The default is 64 MiB, and the least 1 MiB.
    pub fn memory(self, bytes: u32) -> Self {
        Self { memory: bytes.max(1 << 20), ..self }
    }

    /// Opens the beam at `url`, after any earlier sender of the same name. If that one still writes,
    /// whichever of the two writes second fails.
    ///
    /// # Errors
    /// If the URL or the datasource is wrong, or a server does not answer within 10 s.
    pub async fn open(self, url: &str) -> Result<Sender> {
        let (place, settings): (Place, _) = (url.parse()?, Settings::new("sender"));
        check_name(&self.name).and(self.outlet.problem(false).map_or(Ok(()), Err)).map_err(Error::Usage)?;
        let beam = Arc::clone(&self.outlet).open(&Binding {
            name: &self.name,
            place: Some(&place),
            settings: &settings,
            registers: None,
        })?;
        let feeder = Feeder::new(&self.name, beam, settings.connect_timeout).await?;
        let inherited = feeder.receipt(settings.connect_timeout).await?.flatten();
        feeder.begin(settings.connect_timeout).await?;
        let ((requests, queue), room) = (mpsc::unbounded_channel(), Arc::new(Semaphore::new(self.memory as usize)));
        let (outbox, last) = (Outbox::new(&self.name, &self.outlet), inherited.map_or(0, |receipt| receipt.epoch));
        let writer = Writer {
            feeder,
            inherited,
            id: crate::fresh_id(),
            last,
            numbered: inherited.map(|receipt| receipt.writer >= 0),
            outbox,
            waiting: Vec::new(),
            failure: None,
        };
        Ok(Sender {
            requests,
            room,
            resume_at: last,
            task: tokio::spawn(writer.run(queue, self.linger, self.batch_size)),
        })
    }
}

/// Batches events into a Kafka topic, a folder or Druid. While a server is down it waits, and so
/// does `send` once the memory is full.
///
/// An event whose fate is [`Sent`](Fate::Sent) is there exactly once. After a crash, one whose fate
/// was not yet known may or may not be; [`send_numbered`](Self::send_numbered) makes a resend safe.
///
/// ```
/// # #[tokio::main] async fn main() -> summerhouse::Result<()> {
/// # let folder = tempfile::tempdir().unwrap();
/// # let url = folder.path().to_str().unwrap();
/// use summerhouse::{Fate, Sender};
///
/// let sender = Sender::builder("checkout").open(url).await?;
/// let delivery = sender.send(&serde_json::json!({"item": "hat"})).await;
/// assert_eq!(delivery.await, Fate::Sent);
/// sender.close().await
/// # }
/// ```
pub struct Sender {
    requests: mpsc::UnboundedSender<Request>,
    room: Arc<Semaphore>,
    resume_at: u64,
    task: tokio::task::JoinHandle<Result<()>>,
}

enum Request {
    Event { sequence: Option<u64>, time: Time, json: Vec<u8>, reply: oneshot::Sender<Fate>, room: OwnedSemaphorePermit },
    Flush(oneshot::Sender<Result<()>>),
}

impl Sender {
    /// `name` tells this sender from others that write to the same place at the same time.
    pub fn builder(name: &str) -> SenderBuilder {
        SenderBuilder {
            name: name.into(),
            outlet: Arc::new(Plain),
            linger: Duration::from_millis(50),
            batch_size: 100_000,
            memory: 64 << 20,
        }
    }

    /// Queues an event as JSON. Its time is now, unless a Druid datasource names a timestamp field.
    pub async fn send(&self, event: &impl Serialize) -> Delivery {
        self.queue(None, sonic_rs::to_vec(event)).await
    }

    /// Like [`send`](Self::send), with a number that rises from each event to the next. An event
    /// that is sent again with its number counts once, also after a restart.
    pub async fn send_numbered(&self, sequence: u64, event: &impl Serialize) -> Delivery {
        self.queue(Some(sequence), sonic_rs::to_vec(event)).await
    }

    /// The first sequence number that had not been written when this sender was opened.
    pub fn resume_at(&self) -> u64 {
        self.resume_at
    }

    async fn queue(&self, sequence: Option<u64>, json: sonic_rs::Result<Vec<u8>>) -> Delivery {
        let (reply, fate) = oneshot::channel();
        match json.map_err(|error| error.to_string()).and_then(|json| check_size(json.len()).map(|()| json)) {
            Err(reason) => _ = reply.send(Fate::Rejected(reason)),
            Ok(json) => {
                let size = json.len() + OVERHEAD;
                if self.room.available_permits() < size {
                    // The open batch holds the memory, so it must not linger.
                    let _ = self.requests.send(Request::Flush(oneshot::channel().0));
                }
                if let Ok(room) = Arc::clone(&self.room).acquire_many_owned(size as u32).await {
                    let _ = self.requests.send(Request::Event { sequence, time: Time::now(), json, reply, room });
                }
            }
        }
        Delivery(fate)
    }

    /// Waits until every event that has been queued has its fate.
    ///
    /// # Errors
    /// If the sender has failed.
    pub async fn flush(&self) -> Result<()> {
        let (reply, outcome) = oneshot::channel();
        let _ = self.requests.send(Request::Flush(reply));
        outcome.await.unwrap_or_else(|_| Err(ended()))
    }

    /// Flushes, and waits until Druid has read everything.
    ///
    /// # Errors
    /// If the sender has failed.
    pub async fn close(self) -> Result<()> {
        drop(self.requests);
        self.task.await.map_err(Error::worker)?
    }
}

/// The task behind a sender. A batch's epoch is the first sequence number after it.
struct Writer {
    feeder: Feeder,
    inherited: Option<Receipt>,
    id: i64,
    /// The epoch that the open batch has reached.
    last: u64,
    /// Whether events come with numbers, once the first has come. The sign of a receipt's writer says so too.
    numbered: Option<bool>,
    outbox: Outbox,
    waiting: Vec<(oneshot::Sender<Fate>, Fate, OwnedSemaphorePermit)>,
    failure: Option<Error>,
}

impl Writer {
    async fn run(
        mut self,
        mut queue: mpsc::UnboundedReceiver<Request>,
        linger: Duration,
        batch_size: usize,
    ) -> Result<()> {
        const TEND_EVERY: Duration = Duration::from_secs(5);
        let mut due = Instant::now() + TEND_EVERY;
        loop {
            let request = match queue.try_recv() {
                Ok(request) => Ok(Some(request)),
                Err(_) => tokio::time::timeout_at(due, queue.recv()).await,
            };
            match request {
                Ok(Some(Request::Event { sequence, time, json, reply, room })) => {
                    if self.waiting.is_empty() {
                        due = Instant::now() + linger;
                    }
                    let fate = self.take(sequence, time, &json);
                    self.waiting.push((reply, fate, room));
                    if self.waiting.len() < batch_size && (queue.is_empty() || Instant::now() < due) {
                        continue;
                    }
                    let _ = self.write().await;
                }
                Ok(Some(Request::Flush(reply))) => _ = reply.send(self.write().await),
                Ok(None) => return self.write().await.and(self.feeder.close(self.failure.is_none()).await),
                Err(_) if self.waiting.is_empty() => {
                    self.failure = self.failure.take().or(self.feeder.tend().await.err())
                }
                Err(_) => _ = self.write().await,
            }
            due = Instant::now() + TEND_EVERY;
        }
    }

    /// The fate that the event has once its batch is written.
    fn take(&mut self, sequence: Option<u64>, time: Time, json: &[u8]) -> Fate {
        if *self.numbered.get_or_insert(sequence.is_some()) != sequence.is_some() {
            return Fate::Rejected("the events of one sender name must all be numbered, or none".into());
        }
        match sequence.unwrap_or(self.last).checked_add(1) {
            None => Fate::Rejected("the sequence number is too large".into()),
            Some(next) if next <= self.last => Fate::Duplicate,
            Some(next) => {
                match self.outbox.add(&Message { millis: time.millis(), payload: json, ..Message::default() }, false) {
                    Ok(()) => {
                        self.last = next;
                        Fate::Sent
                    }
                    Err(reason) => Fate::Rejected(reason),
                }
            }
        }
    }

    async fn write(&mut self) -> Result<()> {
        let outcome = match (self.failure.clone(), self.outbox.drain()) {
            (Some(error), _) | (_, Err(error)) => Err(error),
            (None, Ok((messages, _))) if messages.is_empty() => Ok(()),
            (None, Ok((messages, _))) => {
                self.feeder
                    .write(
                        &[messages].into(),
                        Receipt {
                            writer: if self.numbered == Some(true) { self.id } else { !self.id },
                            epoch: self.last,
                        },
                        self.inherited,
                    )
                    .await
            }
        };
        self.failure = outcome.clone().err();
        for (reply, fate, _room) in self.waiting.drain(..) {
            let failed = self.failure.clone().filter(|_| !matches!(fate, Fate::Rejected(_)));
            let _ = reply.send(failed.map_or(fate, Fate::Failed));
        }
        outcome
    }
}
