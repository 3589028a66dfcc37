//! Process 0's side of a session.

use tokio::sync::mpsc;

use super::door::{Door, Purpose};
use super::{Brief, Command, Message, Team, lost, wire};
use crate::engine::crew::{Assignment, Job};
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::retry;
use crate::settings::{Cluster, Settings};

/// Briefs every hand on `job`, waiting for those that are away, and links up with them.
pub(in crate::engine) async fn gather(
    settings: &Settings,
    cluster: &Cluster,
    ledger: i64,
    job: &Job,
    assignments: &[Assignment],
) -> Result<Team> {
    let (door, session) = (Door::new(&job.plan, settings, cluster), crate::fresh_id());
    let found = |source| assignments.iter().filter(|it| it.source == source).map(|it| it.partition.clone()).collect();
    let sources = job.sources.iter().enumerate().map(|(index, source)| (source.reach, found(index))).collect();
    let purpose = Purpose::Brief { session, brief: Box::new(Brief { ledger, task: job.task.clone(), sources }) };
    let mut wires = Vec::new();
    for hand in 1..cluster.addresses.len() {
        wires.push((cluster.name_of(hand), wire::open(retry::forever(|| door.call(hand, &purpose)).await?)));
    }
    for (name, (_, from_hand)) in &mut wires {
        match from_hand.recv().await {
            Some(Message::Ready) => {}
            other => return Err(failure(name, other)),
        }
    }
    wires.iter().for_each(|(_, (to_hand, _))| _ = to_hand.send(Message::Link));
    let mut team = Team::link(&door, session, &mut mpsc::unbounded_channel().1).await?;
    for (name, (to_hand, mut from_hand)) in wires {
        let failed = team.failed.clone();
        tokio::spawn(async move { failed.send(failure(&name, from_hand.recv().await)).is_ok() });
        team.hands.push(to_hand);
    }
    tracing::info!("all {} processes are at work", cluster.addresses.len());
    Ok(team)
}

fn failure(hand: &str, message: Option<Message>) -> Error {
    match message {
        Some(Message::Failed(error @ Error::PeerLost(_))) => error,
        Some(Message::Failed(error @ Error::Unavailable { .. })) => lost(format!("{hand} says: {error}")),
        Some(Message::Failed(error)) => Error::Worker(format!("{hand} says: {error}")),
        _ => lost(format!("{hand} is gone or silent")),
    }
}

/// Tells the hands how `command` has ended, and passes that on.
pub(in crate::engine) async fn dismiss<T>(
    plan: &Plan,
    settings: &Settings,
    command: Command,
    outcome: Result<T>,
) -> Result<T> {
    let Some(cluster) = &settings.cluster else { return outcome };
    let (door, purpose) =
        (Door::new(plan, settings, cluster), Purpose::Dismiss { command, failure: outcome.as_ref().err().cloned() });
    let (door, purpose) = (&door, &purpose);
    let calls = (1..cluster.addresses.len())
        .map(|hand| retry::within(settings.connect_timeout, move || door.call(hand, purpose)));
    futures::future::join_all(calls).await;
    outcome
}
