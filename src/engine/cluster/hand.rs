//! A process other than 0: it listens, and lends its workers to whichever leader calls.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::door::{Door, Purpose};
use super::{Brief, Command, Message, Team, lost, wire};
use crate::connectors::{Access, Databases};
use crate::engine::crew::{Crew, Job, Reach, Source};
use crate::engine::site::Site;
use crate::engine::tables::Tables;
use crate::engine::{archiver, spouts};
use crate::error::{Error, Result};
use crate::metrics::{Metrics, Phase};
use crate::plan::Plan;
use crate::retry;
use crate::settings::{Cluster, Settings};
use crate::spout::Start;

struct Hand<'h> {
    plan: &'h Plan,
    settings: &'h Settings,
    metrics: &'h Metrics,
    door: Door,
    tables: Tables,
    databases: Databases,
    /// Where each session's callers go.
    sessions: Mutex<BTreeMap<i64, UnboundedSender<(usize, TcpStream)>>>,
}

/// Serves sessions for ever, or until the leader's `command` has ended.
pub(in crate::engine) async fn serve(
    plan: &Plan,
    settings: &Settings,
    metrics: &Metrics,
    cluster: &Cluster,
    command: Option<Command>,
) -> Result<()> {
    let (tables, address) = (Tables::load(plan, settings, &[], true).await?, &cluster.addresses[cluster.process]);
    // A new machine's own name may take a moment to resolve.
    let bind = || async {
        TcpListener::bind(address)
            .await
            .map_err(|cause| Error::unavailable(format!("our own address {address}"), cause))
    };
    let listener = retry::within(settings.connect_timeout, bind).await?;
    let (door, databases) = (Door::new(plan, settings, cluster), Databases::default());
    let hand = Hand { plan, settings, metrics, door, tables, databases, sessions: Mutex::default() };
    metrics.detail.lock().phase = Phase::Standby;
    tracing::info!("process {} awaits process 0 at {address}", cluster.process);
    let mut calls = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => calls.push(hand.answer(socket)),
                // Strangers may have used up our sockets for a moment.
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            },
            Some(dismissal) = calls.next() => {
                if let Some((_, outcome)) = dismissal.filter(|(ended, _)| Some(*ended) == command) {
                    return outcome;
                }
            }
            failure = hand.tables.failure() => return Err(failure),
        }
    }
}

impl Hand<'_> {
    /// Returns how the leader's command has ended, if that is what the call is about.
    async fn answer(&self, socket: TcpStream) -> Option<(Command, Result<()>)> {
        let caller = socket.peer_addr().ok()?;
        match self
            .door
            .answer(socket)
            .await
            .inspect_err(|cause| tracing::debug!("turned {caller} away: {cause}"))
            .ok()?
        {
            (Purpose::Dismiss { command, failure }, _) => {
                return Some((
                    command,
                    failure.map_or(Ok(()), |error| Err(Error::worker(format!("process 0 says: {error}")))),
                ));
            }
            (Purpose::Link { session, from }, socket) if from < self.door.cluster.process => {
                _ = self.sessions.lock().get(&session)?.send((from, socket))
            }
            (Purpose::Link { .. }, _) => {}
            (Purpose::Brief { session, brief }, socket) => {
                let ((to_leader, mut from_leader), (admit, callers)) = (wire::open(socket), mpsc::unbounded_channel());
                self.sessions.lock().insert(session, admit);
                // It is kept until the leader hangs up, so that no broken link gets there ahead of a failure.
                let mut crew = None;
                if let Err(error) =
                    self.work((session, *brief, callers), (&to_leader, &mut from_leader), &mut crew).await
                {
                    tracing::warn!("{error}");
                    let _ = to_leader.send(Message::Failed(error));
                }
                while from_leader.recv().await.is_some() {}
                self.sessions.lock().remove(&session);
            }
        }
        None
    }

    async fn work(
        &self,
        (session, brief, mut callers): (i64, Brief, UnboundedReceiver<(usize, TcpStream)>),
        (to_leader, from_leader): (&UnboundedSender<Message>, &mut UnboundedReceiver<Message>),
        crew: &mut Option<Crew>,
    ) -> Result<()> {
        let gone = || lost("process 0 is gone or silent");
        let job = tokio::select! {
            job = self.job(brief) => job?,
            _ = from_leader.recv() => return Err(gone()),
        };
        let _ = to_leader.send(Message::Ready);
        from_leader.recv().await.ok_or_else(gone)?;
        let team = Team::link(&self.door, session, &mut callers).await?;
        let Crew { control, epochs, .. } = crew.insert(Crew::start(job, self.settings, Some(team))?);
        loop {
            tokio::select! {
                biased;
                ended = epochs.recv() => return ended.transpose().map(drop),
                message = from_leader.recv() => match message {
                    Some(Message::Order(order)) => control.obey(order),
                    _ if control.is_stopping() => return Ok(()),
                    _ => return Err(gone()),
                },
            }
        }
    }

    /// Opens our own ways to the leader's places, and makes sure that they are the same.
    async fn job(&self, Brief { ledger, task, sources: reaches }: Brief) -> Result<Job> {
        let Self { plan, settings, .. } = *self;
        let site = Site::open(plan, settings, self.metrics, &self.databases, Access::Existing).await?;
        let head = site.find_head().await?.filter(|head| head.ledger == ledger);
        let head = head.ok_or_else(|| Error::Mismatch("its --store or --ledger is not that of process 0".into()))?;
        let mut sources = Vec::new();
        for (reach, found) in reaches {
            sources.push(match reach {
                Reach::Leader => {
                    Source { reach, open: Box::new(|_| Err(Error::worker("only process 0 can read this input"))) }
                }
                Reach::Spout(spout) => {
                    let opened =
                        spouts::open(plan, &plan.spouts[spout].name, settings, &settings.spouts, task.bounded).await?;
                    let here = spouts::survey(&opened, found.clone(), Start::Earliest).await?;
                    if let Some(missing) = found.iter().find(|partition| !here.iter().any(|it| it.is(partition))) {
                        return Err(Error::Mismatch(format!("its --spout lacks {missing}, which process 0 reads")));
                    }
                    spouts::source(&opened, reach)
                }
                Reach::Archive => {
                    let archive = archiver::existing(settings, &head).await?;
                    archiver::source(
                        archive.ok_or_else(|| Error::Usage("it needs the --archive too".into()))?,
                        Arc::clone(site.ledger()),
                        reach,
                    )
                }
            });
        }
        site.job(task, sources, &self.tables).await
    }
}
