//! Measures requests to a service, and publishes the results in the account that exports it.

use std::time::Duration;

use jiff::Timestamp;
use midge_shards::Instant;
use serde::Serialize;

use super::pending::Entry;
use super::sampling::Trace;
use super::{Fabric, Switch, secrets};
use crate::accounts::spec::Latency;
use crate::accounts::{AccountId, Accounts};
use crate::protocol::{ClientInfo, Message};

/// The switch hears of no UNSUB, so it looks whether the requester still listens: this often at
/// first, and less often as the request ages.
const CHECK_INTERVAL_MIN: Duration = Duration::from_millis(50);

pub struct Measurement {
    /// Where the result goes.
    subject: String,
    requester: ClientInfo,
    responder: Option<ClientInfo>,
    trace: Trace,
    began: Instant,
    began_at: Timestamp,
    /// Whether anyone listened for the reply when the request was made.
    pub is_awaited: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Answered,
    NoReplySubject,
    RequesterLeft,
    NoResponders,
    TimedOut,
}

/// Durations are in nanoseconds.
#[derive(Serialize)]
struct Event<'a> {
    r#type: &'static str,
    id: &'a str,
    timestamp: String,
    status: u16,
    #[serde(skip_serializing_if = "str::is_empty")]
    description: &'static str,
    requestor: &'a ClientInfo,
    #[serde(skip_serializing_if = "Option::is_none")]
    responder: Option<&'a ClientInfo>,
    #[serde(skip_serializing_if = "Trace::is_empty")]
    header: &'a Trace,
    start: String,
    service: u64,
    system: u64,
    total: u64,
}

impl Measurement {
    pub fn begin(
        latency: &Latency,
        requester: ClientInfo,
        trace: Trace,
        is_awaited: bool,
        fabric: &impl Fabric,
    ) -> Self {
        let (subject, began, began_at) =
            (latency.subject.clone(), fabric.now(), fabric.wall_clock());
        Self { subject, requester, responder: None, trace, began, began_at, is_awaited }
    }

    pub fn next_check(&self, now: Instant) -> Instant {
        let interval = CHECK_INTERVAL_MIN.max((now - self.began) / 4);
        if self.is_awaited { now + interval } else { Instant::NEVER }
    }

    /// Roughly the memory that it holds.
    pub fn bytes(&self) -> usize {
        let client = |info: &ClientInfo| {
            let texts = [&info.user, &info.name, &info.lang, &info.ver, &info.jwt];
            texts.into_iter().chain(&info.tags).map(String::len).sum::<usize>()
        };
        let values = self.trace.iter().flat_map(|(name, values)| values.iter().chain([name]));
        size_of::<Self>()
            + self.subject.len()
            + client(&self.requester)
            + self.responder.as_ref().map_or(0, client)
            + values.map(|text| size_of::<String>() + text.len()).sum::<usize>()
    }
}

/// Tells the requester's shard who is about to reply on `subject`.
#[cold]
pub fn introduce_responder(account: AccountId, subject: &[u8], fabric: &mut impl Fabric) {
    let note = (account.index(), fabric.publisher(true));
    let body = &serde_json::to_vec(&note).expect("it is plain data");
    fabric.route(AccountId::SWITCHES, &Message { subject, body, ..Message::default() });
}

impl Switch {
    /// Takes in what [`introduce_responder`] sent.
    pub(super) fn meet_responder(&mut self, id: u64, note: &[u8]) {
        let Ok((account, mut responder)) = serde_json::from_slice::<(usize, ClientInfo)>(note)
        else {
            return;
        };
        let is_expected =
            self.pending.get(id).is_some_and(|entry| entry.responder.index() == account);
        let mut next = is_expected.then_some(id);
        while let Some(mut entry) = next.and_then(|id| self.pending.remove(id)) {
            // Accounts further back in a chain are not the responder's own, and learn less.
            let outline =
                ClientInfo { acc: responder.acc.clone(), rtt: responder.rtt, ..Default::default() };
            let known = std::mem::replace(&mut responder, outline);
            if let Some(measurement) = &mut entry.measurement {
                measurement.responder = Some(known);
            }
            next = self.id_in(&entry.reply);
            self.pending.insert(entry);
        }
    }

    /// Reports how a request ended, if it was being measured.
    pub(super) fn conclude(
        &mut self,
        accounts: &Accounts,
        entry: &Entry,
        outcome: Outcome,
        fabric: &mut impl Fabric,
    ) {
        if let Some(measurement) = &entry.measurement {
            self.report(accounts, entry.responder, measurement, outcome, fabric);
        }
    }

    pub(super) fn report(
        &mut self,
        accounts: &Accounts,
        exporter: AccountId,
        measurement: &Measurement,
        outcome: Outcome,
        fabric: &mut impl Fabric,
    ) {
        let Some(home) = accounts.get(exporter) else { return };
        let (status, description) = match outcome {
            Outcome::Answered => (200, ""),
            Outcome::NoReplySubject => (400, "Bad Request"),
            Outcome::RequesterLeft => (408, "Request Timeout"),
            Outcome::NoResponders => (503, "Service Unavailable"),
            Outcome::TimedOut => (504, "Service Timeout"),
        };
        let Measurement { requester, began, began_at, .. } = measurement;
        let (mut responder, mut service, mut total) = (None, 0, 0);
        if outcome == Outcome::Answered {
            let elapsed = (fabric.now() - *began).as_nanos() as u64;
            responder = measurement.responder.as_ref();
            service = elapsed.saturating_sub(responder.map_or(0, |responder| responder.rtt));
            total = elapsed.saturating_add(requester.rtt);
        }
        let start = began_at.checked_sub(Duration::from_nanos(requester.rtt)).unwrap_or(*began_at);
        let id = [self.secrets.draw(), self.secrets.draw()].map(secrets::spell);
        let event = Event {
            r#type: "io.nats.server.metric.v1.service_latency",
            id: &String::from_utf8_lossy(id.as_flattened()),
            timestamp: fabric.wall_clock().to_string(),
            status,
            description,
            requestor: requester,
            responder,
            header: &measurement.trace,
            start: start.to_string(),
            service,
            // The time between servers.
            system: 0,
            total,
        };
        let body = &serde_json::to_vec(&event).expect("it is plain data");
        let event = Message { subject: measurement.subject.as_bytes(), body, ..Message::default() };
        // Or a responder that has turned echo off would miss it.
        fabric.as_server(|fabric| {
            self.route_and_feed(home, exporter, &event, fabric);
        });
    }
}
