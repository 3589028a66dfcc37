//! How peers meet. Each proves that it holds the secret, and then that it runs the same plan.

use std::io;

use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::wire::{self, SILENCE};
use super::{Brief, Command};
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::settings::{Cluster, Settings};

type Proof = [u8; 32];

/// Why a peer calls.
#[derive(Serialize, Deserialize)]
pub(super) enum Purpose {
    /// The connection becomes the session's wire.
    Brief {
        session: i64,
        brief: Box<Brief>,
    },
    Link {
        session: i64,
        from: usize,
    },
    /// The leader's command has ended.
    Dismiss {
        command: Command,
        failure: Option<Error>,
    },
}

pub(super) struct Door {
    pub cluster: Cluster,
    /// Of all that peers must agree on.
    digest: Proof,
}

impl Door {
    pub(super) fn new(plan: &Plan, settings: &Settings, cluster: &Cluster) -> Self {
        let agreed =
            format!("{} {} {}\n{plan}", env!("CARGO_PKG_VERSION"), settings.deployment, cluster.addresses.len());
        Self { cluster: cluster.clone(), digest: openssl::sha::sha256(agreed.as_bytes()) }
    }

    /// Calls a process. Any failure may pass, as it does while a new version is being rolled out.
    pub(super) async fn call(&self, process: usize, purpose: &Purpose) -> Result<TcpStream> {
        let call = async {
            let (mut socket, ours) = (TcpStream::connect(&self.cluster.addresses[process]).await?, nonce()?);
            socket.set_nodelay(true)?;
            let nonces = [read(&mut socket).await?, ours];
            socket.write_all([ours, self.prove("call", process, &nonces)?].as_flattened()).await?;
            let refused = |_| io::Error::other("it does not have our secret, or has another --process number");
            self.verify(&mut socket, "answer", process, &nonces).await.map_err(refused)?;
            self.agree(&mut socket).await?;
            wire::send(&mut socket, purpose).await.map(|()| socket)
        };
        in_time(call).await.map_err(|cause| Error::unavailable(self.cluster.name_of(process), cause))
    }

    /// Answers a caller. Until it has proved itself, it gets only random bytes, and can send only a few.
    pub(super) async fn answer(&self, mut socket: TcpStream) -> io::Result<(Purpose, TcpStream)> {
        let answer = async {
            let (ours, process) = (nonce()?, self.cluster.process);
            socket.set_nodelay(true)?;
            socket.write_all(&ours).await?;
            let nonces = [ours, read(&mut socket).await?];
            self.verify(&mut socket, "call", process, &nonces).await?;
            socket.write_all(&self.prove("answer", process, &nonces)?).await?;
            self.agree(&mut socket).await?;
            wire::receive(&mut socket).await
        };
        in_time(answer).await.map(|purpose| (purpose, socket))
    }

    /// It names the role and the process that is called, so that it cannot be used anywhere else.
    fn prove(&self, role: &str, called: usize, nonces: &[Proof; 2]) -> io::Result<Proof> {
        let (key, mut proof) = (PKey::hmac(self.cluster.secret.as_bytes())?, Proof::default());
        let statement = [format!("summerhouse {role} {called} ").as_bytes(), nonces.as_flattened()].concat();
        Signer::new(MessageDigest::sha256(), &key)?.sign_oneshot(&mut proof, &statement)?;
        Ok(proof)
    }

    async fn verify(&self, socket: &mut TcpStream, role: &str, called: usize, nonces: &[Proof; 2]) -> io::Result<()> {
        let holds = openssl::memcmp::eq(&read(socket).await?, &self.prove(role, called, nonces)?);
        holds.then_some(()).ok_or_else(|| io::Error::other("it does not have our secret"))
    }

    async fn agree(&self, socket: &mut TcpStream) -> io::Result<()> {
        socket.write_all(&self.digest).await?;
        let differs = || io::Error::other("it has another plan, version, deployment or number of processes");
        (read(socket).await? == self.digest).then_some(()).ok_or_else(differs)
    }
}

fn nonce() -> io::Result<Proof> {
    let mut nonce = Proof::default();
    Ok(openssl::rand::rand_bytes(&mut nonce).map(|()| nonce)?)
}

async fn read(socket: &mut TcpStream) -> io::Result<Proof> {
    let mut bytes = Proof::default();
    socket.read_exact(&mut bytes).await.map(|_| bytes)
}

async fn in_time<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(SILENCE, work).await?
}
