//! The connection between the leader and a hand: messages in order, and a beat while there are none.

use std::io;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::timeout;

use super::Message;
use crate::codec::stored;

pub(super) const BEAT: Duration = Duration::from_millis(500);
/// A peer that has sent nothing for this long is lost.
pub(super) const SILENCE: Duration = Duration::from_secs(4);

pub(super) async fn send(socket: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    let bytes = stored::encode(message).map_err(io::Error::other)?;
    socket.write_all(&[&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat()).await
}

pub(super) async fn receive<T: DeserializeOwned>(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let (size, mut bytes) = (socket.read_u32().await?, Vec::new());
    socket.take(size.into()).read_to_end(&mut bytes).await?;
    stored::decode(&bytes).map_err(io::Error::other)
}

/// The receiver ends when the peer is lost. Dropping every sender hangs up.
pub(super) fn open(socket: TcpStream) -> (UnboundedSender<Message>, UnboundedReceiver<Message>) {
    let ((mut from_peer, mut to_peer), (sender, mut outbox)) = (socket.into_split(), mpsc::unbounded_channel());
    let (inbox, receiver) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        loop {
            let message: Option<Message> = match timeout(BEAT, outbox.recv()).await {
                Ok(None) => break,
                message => message.ok().flatten(),
            };
            if !matches!(timeout(SILENCE, send(&mut to_peer, &message)).await, Ok(Ok(()))) {
                break;
            }
        }
    });
    tokio::spawn(async move {
        while let Ok(Ok(message)) = timeout(SILENCE, receive::<Option<Message>>(&mut from_peer)).await {
            message.into_iter().for_each(|message| _ = inbox.send(message));
        }
    });
    (sender, receiver)
}
