//! The socket that timely is given for a peer.
//!
//! Timely panics when a socket fails, and never notices one that hangs. So its bytes travel in
//! frames, with empty ones as a beat, and it is handed only whole messages. A link that breaks is
//! reported to the session, and looks to timely like a peer that has said goodbye.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;
use timely::communication::allocator::zero_copy::stream::Stream;
use timely::communication::networking::MessageHeader;
use tokio::sync::mpsc::UnboundedSender;

use super::wire::{BEAT, SILENCE};
use crate::error::Error;

const LARGEST_FRAME: usize = 1 << 20;

struct Connection {
    socket: TcpStream,
    writing: Mutex<()>,
    peer: String,
    failed: UnboundedSender<Error>,
}

impl Connection {
    fn write_frame(&self, bytes: &[u8]) -> io::Result<()> {
        let _turn = self.writing.lock();
        (&self.socket).write_all(&[&(bytes.len() as u32).to_be_bytes(), bytes].concat())
    }

    fn report(&self, cause: &io::Error) {
        let cause = if cause.kind() == io::ErrorKind::WouldBlock { "it is silent".into() } else { cause.to_string() };
        let _ = self.failed.send(super::lost(format!("the link to {} broke: {cause}", self.peer)));
    }
}

/// Dropping this cuts a link, which frees the threads that wait on it.
pub(super) struct Severs(Arc<Connection>);

impl Drop for Severs {
    fn drop(&mut self) {
        let _ = self.0.socket.shutdown(Shutdown::Both);
    }
}

pub(super) struct Link {
    connection: Arc<Connection>,
    frames: BufReader<TcpStream>,
    received: Vec<u8>,
    /// What is left to hand over of the message at the front of `received`.
    message: std::ops::Range<usize>,
    is_last: bool,
}

impl Link {
    pub(super) fn open(
        socket: tokio::net::TcpStream,
        peer: String,
        failed: UnboundedSender<Error>,
    ) -> io::Result<(Self, Severs)> {
        let socket = socket.into_std()?;
        socket.set_nonblocking(false).and_then(|()| socket.set_read_timeout(Some(SILENCE)))?;
        let connection = Arc::new(Connection { socket, writing: Mutex::default(), peer, failed });
        let (severs, beating) = (Severs(Arc::clone(&connection)), Arc::clone(&connection));
        std::thread::Builder::new().name("beat".into()).spawn(move || {
            while beating.write_frame(&[]).is_ok() {
                std::thread::sleep(BEAT);
            }
        })?;
        Ok((Self::on(connection)?, severs))
    }

    fn on(connection: Arc<Connection>) -> io::Result<Self> {
        let frames = BufReader::new(connection.socket.try_clone()?);
        Ok(Self { connection, frames, received: Vec::new(), message: 0..0, is_last: false })
    }

    fn read_frame(&mut self) -> io::Result<()> {
        let (mut size, start) = ([0; 4], self.received.len());
        self.frames.read_exact(&mut size)?;
        self.received.resize(start + LARGEST_FRAME.min(u32::from_be_bytes(size) as usize), 0);
        self.frames.read_exact(&mut self.received[start..])
    }

    fn await_message(&mut self) -> io::Result<()> {
        loop {
            if let Some(header) = MessageHeader::try_read(&self.received[self.message.end..]) {
                (self.message.end, self.is_last) = (self.message.end + header.required_bytes(), header.length == 0);
                return Ok(());
            }
            self.received.drain(..std::mem::take(&mut self.message).end);
            if let Err(cause) = self.read_frame() {
                self.connection.report(&cause);
                self.received.clear();
                let goodbye =
                    MessageHeader { channel: 0, source: 0, target_lower: 0, target_upper: 0, length: 0, seqno: 0 };
                goodbye.write_to(&mut self.received)?;
            }
        }
    }
}

impl Read for Link {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.message.is_empty() && !self.is_last {
            self.await_message()?;
        }
        let count = (&self.received[self.message.clone()]).read(out)?;
        self.message.start += count;
        Ok(count)
    }
}

impl Write for Link {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let frame = &bytes[..bytes.len().min(LARGEST_FRAME)];
        self.connection.write_frame(frame).unwrap_or_else(|cause| self.connection.report(&cause));
        Ok(frame.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for Link {
    fn try_clone(&self) -> io::Result<Self> {
        Self::on(Arc::clone(&self.connection))
    }

    fn set_nonblocking(&self, _: bool) -> io::Result<()> {
        Ok(())
    }

    fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.connection.socket.shutdown(how).or(Ok(()))
    }
}
