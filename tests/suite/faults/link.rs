//! One process's way to the servers: a proxy that can be cut or slowed, and can catch a chosen request.
//!
//! It listens on each node's own address, at another port. The Cassandra driver assumes that all
//! nodes share a port, and Kafka's replies are rewritten to say so.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::wire::{self, Step, Wire};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Weather {
    Clear,
    /// Connections are closed.
    Cut,
    /// Connections stay open, and nothing arrives.
    Silent,
    /// Each frame takes this long.
    Slow(Duration),
}

/// Whether a request is caught before the server has it, or once the server has answered.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Moment {
    Before,
    After,
}

/// What becomes of a frame that was caught.
pub(super) enum Fate {
    Pass,
    /// It is lost with its connection.
    Lose,
    /// The client loses the connection, and the server gets the request once this is ready.
    Straggle(BoxFuture<'static, ()>),
    /// The reply is replaced by a timeout.
    TimeOut,
}

/// A frame that holds up its connection until it has a fate. If this is dropped, it passes.
pub(super) struct Caught {
    /// The number of its link.
    pub link: usize,
    fate: oneshot::Sender<Fate>,
}

impl Caught {
    pub(super) fn meet(self, fate: Fate) {
        let _ = self.fate.send(fate);
    }
}

struct Armed {
    step: Step,
    moment: Moment,
    skip: usize,
    catcher: oneshot::Sender<Caught>,
}

impl Armed {
    async fn spring(self, link: usize) -> Fate {
        let (fate, decided) = oneshot::channel();
        let _ = self.catcher.send(Caught { link, fate });
        decided.await.unwrap_or(Fate::Pass)
    }
}

/// Catches one request, on whichever of its links that comes first.
#[derive(Clone, Default)]
pub(super) struct Trap(Arc<Mutex<Option<Armed>>>);

impl Trap {
    /// Lets `skip` requests of this step pass first.
    pub(super) fn arm(&self, moment: Moment, step: Step, skip: usize) -> oneshot::Receiver<Caught> {
        let (catcher, caught) = oneshot::channel();
        *self.0.lock() = Some(Armed { step, moment, skip, catcher });
        caught
    }

    fn take(&self, step: Step) -> Option<Armed> {
        self.0
            .lock()
            .take_if(|armed| armed.step == step && armed.skip.checked_sub(1).map(|left| armed.skip = left).is_none())
    }
}

/// The ports at which a process finds the servers.
#[derive(Clone, Copy)]
pub(super) struct Ports {
    pub cassandra: u16,
    pub kafka: u16,
}

impl Ports {
    pub(super) const DIRECT: Self = Self { cassandra: 9042, kafka: 9092 };
}

pub(super) struct Link {
    pub ports: Ports,
    weather: watch::Sender<Weather>,
    _listeners: JoinSet<()>,
}

impl Link {
    pub(super) async fn new(nodes: &[String], number: usize, trap: &Trap) -> Self {
        let (weather, mut tasks, mut ports) = (watch::Sender::new(Weather::Clear), JoinSet::new(), Vec::new());
        for wire in [Wire::Cassandra { prepared: Mutex::default() }, Wire::Kafka { hosts: nodes.to_vec() }] {
            let (port, listeners) = listen(nodes).await;
            let proxy = Arc::new(Proxy { wire, port, number, trap: trap.clone(), weather: weather.subscribe() });
            listeners.into_iter().for_each(|listener| _ = tasks.spawn(Arc::clone(&proxy).serve(listener)));
            ports.push(port);
        }
        Self { ports: Ports { cassandra: ports[0], kafka: ports[1] }, weather, _listeners: tasks }
    }

    pub(super) fn set(&self, weather: Weather) {
        self.weather.send_replace(weather);
    }
}

/// Finds a port that is free on every node.
async fn listen(nodes: &[String]) -> (u16, Vec<TcpListener>) {
    loop {
        let first = TcpListener::bind((&*nodes[0], 0)).await.unwrap();
        let port = first.local_addr().unwrap().port();
        let others = nodes[1..].iter().map(|node| TcpListener::bind((&**node, port)));
        if let Ok(others) = futures::future::try_join_all(others).await {
            return (port, others.into_iter().chain([first]).collect());
        }
    }
}

struct Proxy {
    wire: Wire,
    port: u16,
    number: usize,
    trap: Trap,
    weather: watch::Receiver<Weather>,
}

impl Proxy {
    async fn serve(self: Arc<Self>, listener: TcpListener) {
        loop {
            let (client, _) = listener.accept().await.unwrap();
            tokio::spawn(Arc::clone(&self).relay(client));
        }
    }

    async fn endure_weather(&self) -> io::Result<()> {
        let weather = self.weather.clone().wait_for(|it| *it != Weather::Silent).await.map(|it| *it);
        match weather {
            Ok(Weather::Cut) | Err(_) => return Err(io::ErrorKind::ConnectionReset.into()),
            Ok(Weather::Slow(delay)) => sleep(delay).await,
            Ok(_) => {}
        }
        Ok(())
    }

    async fn relay(self: Arc<Self>, mut client: TcpStream) -> io::Result<()> {
        let (wire, mut weather) = (&self.wire, self.weather.clone());
        let mut server = TcpStream::connect((client.local_addr()?.ip(), wire.port())).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let ((from_client, mut to_client), (from_server, mut to_server)) = (client.split(), server.split());
        let (mut from_client, mut from_server) = (BufReader::new(from_client), BufReader::new(from_server));
        // By tag.
        let (preparing, awaited) = (Mutex::new(HashMap::new()), Mutex::new(HashMap::new()));
        let requests = async {
            loop {
                let request = wire.read(&mut from_client).await?;
                self.endure_weather().await?;
                let tag = wire.tag(&request, false);
                preparing.lock().extend(wire.preparing(&request).map(|statement| (tag.clone(), statement)));
                match wire.step(&request).and_then(|step| self.trap.take(step)) {
                    Some(armed) if armed.moment == Moment::After => _ = awaited.lock().insert(tag, armed),
                    Some(armed) => match armed.spring(self.number).await {
                        Fate::Pass => {}
                        Fate::Straggle(delay) => return Ok(Some((request, delay))),
                        Fate::Lose | Fate::TimeOut => return Ok(None),
                    },
                    None => {}
                }
                to_server.write_all(&request).await?;
            }
        };
        let replies = async {
            loop {
                let mut reply = wire.read(&mut from_server).await?;
                self.endure_weather().await?;
                let tag = wire.tag(&reply, true);
                wire.pass_reply(&mut reply, preparing.lock().remove(&tag), self.port);
                let armed: Option<Armed> = awaited.lock().remove(&tag);
                if let Some(armed) = armed {
                    match armed.spring(self.number).await {
                        Fate::Pass => {}
                        Fate::TimeOut => reply = wire::timed_out(&reply),
                        Fate::Lose | Fate::Straggle(_) => return Ok(None),
                    }
                }
                to_client.write_all(&reply).await?;
            }
        };
        let straggler: io::Result<_> = tokio::select! {
            ended = requests => ended,
            ended = replies => ended,
            () = async { _ = weather.wait_for(|it| *it == Weather::Cut).await } => Ok(None),
        };
        drop(client);
        if let Some((request, delay)) = straggler? {
            delay.await;
            server.write_all(&request).await?;
            // A server may drop the requests of a client that has gone.
            sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }
}
