//! Message tracing: what a server did with one message, told in one event.
//!
//! A traced message is routed like any other, so it may go on to other shards and wait for a
//! stream's turn. Each such [`Leg`] holds the [`Trace`], and whichever ends last reports it. That
//! takes no round trip, and its lock is met by traced messages alone.

mod event;
mod request;

use std::sync::{Arc, Mutex, MutexGuard};

use jiff::Timestamp;
use serde_json::value::RawValue;

use crate::accounts::{AccountId, Letter};
use crate::protocol::Message;
use crate::system::{Encoding, ServerInfo};
pub use event::{Kind, Party, Step, reasons};
pub use request::{DESTINATION, HOP, Request, destinations, disabled, is_asked};

/// From this level of the protocol on, a linked server traces. One below would deliver a message
/// that is only to be traced.
pub const PROTOCOL_LEVEL: i64 = 3;
/// Deliveries past this much are only counted, since a subject can have millions of subscribers.
const STEPS_BYTES_MAX: usize = 256 * 1024;
/// A peer names the hop, and each onward link repeats it in the event.
const HOP_LEN_MAX: usize = 256;

pub struct Trace {
    /// Where the message came in, and where the event goes.
    pub account: AccountId,
    pub destination: Vec<u8>,
    /// Nobody is to get the message.
    pub is_only: bool,
    /// Names the link that it came by, from its first server on. Empty on that one.
    hop: String,
    encoding: Encoding,
    request: event::Request,
    record: Mutex<Record>,
}

struct Record {
    ingress: event::Ingress,
    steps: Vec<Box<RawValue>>,
    bytes: usize,
    omitted: u64,
    /// The hops that have been named, and those of them that were taken.
    hops_named: u32,
    hops: u32,
}

/// A traced message on its way through one account, on one shard.
#[derive(Clone)]
pub struct Leg {
    pub trace: Arc<Trace>,
    pub import: Import,
}

/// Whether a leg is in an account that imports the message as a stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Import {
    None,
    Open,
    /// The importer does not let traces see its subscribers.
    Closed,
}

/// The trace of the message that a shard is routing.
pub struct Trail {
    pub trace: Arc<Trace>,
    /// The account in which it is traced by now, and where events go there. `None` beyond a
    /// service that does not allow it.
    pub scope: Option<(AccountId, Vec<u8>)>,
    /// Other servers may get the message, and will send their events later.
    pub is_linked: bool,
    pub is_wanted: bool,
    pub time: Timestamp,
}

impl Trace {
    pub fn new(
        (account, account_name): (AccountId, &str),
        message: &Message,
        request: &Request,
        from: Party,
        time: Timestamp,
    ) -> Self {
        let hop = if from.kind == Kind::Client { &[] } else { request.hop };
        let ingress = event::Ingress::new(from, account_name, message.subject, time);
        let record =
            Record { ingress, steps: Vec::new(), bytes: 0, omitted: 0, hops_named: 0, hops: 0 };
        Self {
            account,
            destination: request.destination.into(),
            is_only: request.is_only,
            hop: String::from_utf8_lossy(&hop[..hop.len().min(HOP_LEN_MAX)]).into(),
            encoding: Encoding::accepted_by(message),
            request: event::Request::of(message),
            record: Mutex::new(record),
        }
    }

    pub fn note(&self, step: &Step, time: Timestamp) {
        let mut record = self.record();
        // Whoever joins the servers' events needs every hop. There is at most one for each link.
        let is_hop = matches!(step, Step::Egress { hop, .. } if !hop.is_empty());
        record.hops += u32::from(is_hop);
        if record.bytes > STEPS_BYTES_MAX && !is_hop {
            record.omitted += 1;
        } else {
            let step = step.at(time);
            record.bytes += step.get().len();
            record.steps.push(step);
        }
    }

    /// The message was not let in.
    pub fn refuse(&self, error: String) {
        self.record().ingress.error = error;
    }

    pub fn name_hop(&self) -> String {
        let mut record = self.record();
        record.hops_named += 1;
        let dot = if self.hop.is_empty() { "" } else { "." };
        format!("{}{dot}{}", self.hop, record.hops_named)
    }

    pub fn into_event(self, server: ServerInfo) -> Letter {
        let Record { ingress, steps, omitted, hops, .. } =
            self.record.into_inner().expect("a panic ends the process");
        let events = [ingress.into_step()].into_iter().chain(steps).collect();
        let event = event::Event { server, request: self.request, hops, events, omitted };
        let json = serde_json::to_vec(&event).expect("it is plain data");
        let (body, headers_len) = self.encoding.apply(json);
        Letter { headers_len, ..Letter::plain(self.account, self.destination, body) }
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().expect("a panic ends the process")
    }
}

impl Trail {
    #[cold]
    pub fn note_mapping(&self, from: &[u8], to: &[u8]) {
        if from != to {
            self.trace.note(&Step::Mapping { to: String::from_utf8_lossy(to) }, self.time);
        }
    }

    pub fn is_in(&self, account: AccountId) -> bool {
        self.scope.as_ref().is_some_and(|(traced, _)| *traced == account)
    }
}
