//! One crew on several processes.
//!
//! Process 0 leads: it alone owns the head and commits. For each job it opens a **session** with
//! the other processes, its **hands**, which keep nothing from one session to the next. Orders go
//! over a wire to each hand, and timely's own traffic over a link between each two processes.
//! Whatever breaks ends the session, and the leader starts again from the ledger.

mod door;
mod hand;
mod leader;
mod link;
mod wire;

pub(super) use hand::serve;
pub(super) use leader::{dismiss, gather};

use std::any::Any;

use serde::{Deserialize, Serialize};
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{AllocatorBuilder, Hooks};
use tokio::net::TcpStream;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use self::door::{Door, Purpose};
use self::link::{Link, Severs};
use super::crew::{Order, Reach, Task};
use crate::error::{Error, Result};
use crate::spout::Partition;

/// What a process was started to do. Only the end of the same kind of command dismisses a hand.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Command {
    Run,
    Offline,
}

/// What a hand needs to do its part of a job.
#[derive(Clone, Serialize, Deserialize)]
struct Brief {
    ledger: i64,
    task: Task,
    /// Each source, and the partitions that the leader has found there.
    sources: Vec<(Reach, Vec<Partition>)>,
}

/// What goes over a wire.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Message {
    /// From a hand that can do its part.
    Ready,
    /// From the leader, once all can.
    Link,
    Order(Order),
    Failed(Error),
}

/// One process's connections in a session. Dropping this cuts them.
pub(super) struct Team {
    pub process: usize,
    /// The leader's wires.
    pub hands: Vec<UnboundedSender<Message>>,
    /// Tells of a peer that has failed or is lost.
    pub failures: Option<UnboundedReceiver<Error>>,
    failed: UnboundedSender<Error>,
    /// By process.
    links: Vec<Option<Link>>,
    severs: Vec<Severs>,
}

impl Team {
    /// Links up with every other process. Those with lower numbers call, and arrive through `callers`.
    async fn link(door: &Door, session: i64, callers: &mut UnboundedReceiver<(usize, TcpStream)>) -> Result<Self> {
        let ((failed, failures), (process, count)) =
            (mpsc::unbounded_channel(), (door.cluster.process, door.cluster.addresses.len()));
        let links = (0..count).map(|_| None).collect();
        let mut team = Self { process, hands: Vec::new(), failures: Some(failures), failed, links, severs: Vec::new() };
        for peer in process + 1..count {
            team.add(door, peer, door.call(peer, &Purpose::Link { session, from: process }).await.map_err(lost)?)?;
        }
        for _ in 0..process {
            let caller = tokio::time::timeout(2 * wire::SILENCE, callers.recv()).await.ok().flatten();
            let (peer, socket) =
                caller.ok_or_else(|| lost(format!("a peer has not called {}", door.cluster.name_of(process))))?;
            team.add(door, peer, socket)?;
        }
        Ok(team)
    }

    fn add(&mut self, door: &Door, peer: usize, socket: TcpStream) -> Result<()> {
        let (link, severs) =
            Link::open(socket, door.cluster.name_of(peer), self.failed.clone()).map_err(Error::worker)?;
        self.links[peer] = Some(link);
        self.severs.push(severs);
        Ok(())
    }

    pub(super) fn processes(&self) -> usize {
        self.severs.len() + 1
    }

    /// Hands the links over to timely. The guard waits for its network threads.
    pub(super) fn allocators(&mut self, threads: usize) -> Result<(Vec<AllocatorBuilder>, Box<dyn Any + Send>)> {
        let hooks = Hooks::default();
        let local = ProcessBuilder::new_typed_vector(threads, hooks.refill.clone(), hooks.spill.clone());
        let (builders, guard) =
            initialize_networking_from_sockets(local, std::mem::take(&mut self.links), self.process, threads, hooks)
                .map_err(Error::worker)?;
        Ok((builders.into_iter().map(AllocatorBuilder::Tcp).collect(), Box::new(guard)))
    }
}

fn lost(cause: impl ToString) -> Error {
    Error::PeerLost(cause.to_string())
}
