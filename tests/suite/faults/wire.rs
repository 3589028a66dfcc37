//! Just enough of Cassandra's and Kafka's protocols to tell which step a request is.

use std::collections::HashMap;
use std::io;

use memchr::memmem;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};

/// A kind of request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// The driver's look at the cluster's keyspaces.
    ReadSchema,
    PutOutputs,
    SwapHead,
    /// Dead letters and boundaries.
    PutEntries,
    BeginEpoch,
    ListBatch,
    PutCells,
    EndEpoch,
    SweepOutputs,
    ReadCells,
    SwapManifest,
    DropCells,
    UnlistBatches,
    Fetch,
    Fence,
    Produce,
    EndTransaction,
}

pub(super) enum Wire {
    /// With the statements that have been prepared, by id.
    Cassandra { prepared: Mutex<HashMap<Vec<u8>, String>> },
    /// With the brokers' hosts.
    Kafka { hosts: Vec<String> },
}

const CQL_HEADER: usize = 9;
const PREPARE: u8 = 0x09;
const EXECUTE: u8 = 0x0a;
const BATCH: u8 = 0x0d;
const RESULT: u8 = 0x08;

impl Wire {
    pub(super) fn port(&self) -> u16 {
        if let Self::Cassandra { .. } = self { 9042 } else { 9092 }
    }

    /// Both protocols end a frame's header with the length of the rest.
    pub(super) async fn read(&self, from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
        let header = if let Self::Cassandra { .. } = self { CQL_HEADER } else { 4 };
        let mut frame = vec![0; header];
        from.read_exact(&mut frame).await?;
        frame.resize(header + u32::from_be_bytes(*frame.last_chunk().unwrap()) as usize, 0);
        from.read_exact(&mut frame[header..]).await?;
        Ok(frame)
    }

    /// What pairs a request with its reply.
    pub(super) fn tag(&self, frame: &[u8], is_reply: bool) -> Vec<u8> {
        match self {
            Self::Cassandra { .. } => frame[2..4].to_vec(),
            Self::Kafka { .. } => frame[if is_reply { 4..8 } else { 8..12 }].to_vec(),
        }
    }

    /// The statement that `request` asks to have prepared, if any.
    pub(super) fn preparing(&self, request: &[u8]) -> Option<String> {
        (matches!(self, Self::Cassandra { .. }) && request[4] == PREPARE)
            .then(|| String::from_utf8_lossy(&request[CQL_HEADER + 4..]).into())
    }

    /// Learns the id of a `statement`, and has brokers seem to listen on the proxy's `port`.
    pub(super) fn pass_reply(&self, reply: &mut [u8], statement: Option<String>, port: u16) {
        match self {
            Self::Cassandra { prepared } => {
                let statement = statement.filter(|_| reply[4] == RESULT);
                prepared.lock().extend(statement.map(|it| (short_bytes(&reply[CQL_HEADER + 4..]).to_vec(), it)));
            }
            Self::Kafka { hosts } => {
                for host in hosts {
                    let address = [host.as_bytes(), &u32::from(self.port()).to_be_bytes()].concat();
                    while let Some(at) = memmem::find(reply, &address) {
                        reply[at + address.len() - 2..][..2].copy_from_slice(&port.to_be_bytes());
                    }
                }
            }
        }
    }

    pub(super) fn step(&self, request: &[u8]) -> Option<Step> {
        let Self::Cassandra { prepared } = self else {
            let apis = [(0, Step::Produce), (1, Step::Fetch), (22, Step::Fence), (26, Step::EndTransaction)];
            return apis.into_iter().find(|(api, _)| request[4..6] == [0, *api]).map(|(_, step)| step);
        };
        let mentions = |value: &[u8]| memmem::find(request, value).is_some();
        let id = match request[4] {
            _ if mentions(b"system_schema.keyspaces") => return Some(Step::ReadSchema),
            EXECUTE => short_bytes(&request[CQL_HEADER..]),
            BATCH => short_bytes(&request[CQL_HEADER + 4..]),
            _ => return None,
        };
        let statement = prepared.lock().get(id)?.clone();
        let table = statement.split_once("\".")?.1.split_whitespace().next()?;
        Some(match (statement.split_once(' ')?.0, table) {
            ("UPDATE", "registers") if mentions(b"\0\0\0\x04head") => Step::SwapHead,
            ("UPDATE", "registers") if mentions(b"store/") => Step::SwapManifest,
            ("UPDATE", "shelves") if mentions(b"outputs/") => Step::PutOutputs,
            ("UPDATE", "shelves") => Step::PutEntries,
            ("DELETE", "shelves") if mentions(b"outputs/") => Step::SweepOutputs,
            ("UPDATE", "begun") => Step::BeginEpoch,
            ("INSERT", "batches") => Step::ListBatch,
            ("UPDATE", "batches") => Step::EndEpoch,
            ("DELETE", "batches") => Step::UnlistBatches,
            ("UPDATE", "cells") => Step::PutCells,
            ("SELECT", "cells") if !mentions(b"witness") => Step::ReadCells,
            ("DELETE", "cells") => Step::DropCells,
            _ => return None,
        })
    }
}

fn short_bytes(bytes: &[u8]) -> &[u8] {
    &bytes[2..][..u16::from_be_bytes([bytes[0], bytes[1]]).into()]
}

/// Cassandra's word that a compare-and-set has timed out, in place of `reply`.
pub(super) fn timed_out(reply: &[u8]) -> Vec<u8> {
    let (code, message, serial, received, required) =
        ([0, 0, 0x11, 0], b"\0\x09timed out", [0, 9], [0, 0, 0, 0], [0, 0, 0, 1]);
    let body = [&code[..], message, &serial, &received, &required, b"\0\x03CAS"].concat();
    [&[reply[0], 0, reply[2], reply[3], 0][..], &(body.len() as u32).to_be_bytes(), &body].concat()
}
