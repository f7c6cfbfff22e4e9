//! What servers tell each other on the system account, in nats-server's forms.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::super::Now;
use super::super::claims::capture;
use super::super::events::event_id;
use super::super::outbox::Outbox;
use super::census::Headcount;
use crate::accounts::AccountId;
use crate::accounts::spec::AccountSpec;
use crate::auth::exchange::Letter;

const HEARTBEAT: &str = "$SYS.SERVER.*.STATSZ";
const SHUTDOWN: &str = "$SYS.SERVER.*.SHUTDOWN";
const LAME_DUCK: &str = "$SYS.SERVER.*.LAMEDUCK";
/// Servers listen to this one, and tools to the next.
const COUNT: &str = "$SYS.SERVER.ACCOUNT.*.CONNS";
const COUNT_EVENT: &str = "$SYS.ACCOUNT.*.SERVER.CONNS";
const COUNT_REQUEST: &str = "$SYS.REQ.ACCOUNT.*.CONNS";
const COUNT_REPLY: &str = "$SYS._INBOX_.*";
const COUNT_TYPE: &str = "io.nats.server.advisory.v1.account_connections";

pub fn subjects(own_id: &str) -> impl Iterator<Item = String> + use<> {
    let shared = [HEARTBEAT, SHUTDOWN, LAME_DUCK, COUNT, COUNT_REQUEST].map(String::from);
    shared.into_iter().chain([COUNT_REPLY.replace('*', own_id)])
}

/// Servers go by their ids.
pub enum News {
    Alive(String),
    Gone(String),
    Count {
        server: String,
        account: String,
        count: Headcount,
    },
    /// For this account's count.
    Request(String),
}

#[derive(Deserialize)]
struct Report {
    server: Sender,
    #[serde(default)]
    acc: String,
    #[serde(default)]
    conns: u32,
    #[serde(default)]
    leafnodes: u32,
}

#[derive(Deserialize)]
struct Sender {
    id: String,
}

impl News {
    /// `None` if it is about something else.
    pub fn read(letter: &Letter) -> Option<serde_json::Result<Self>> {
        let subject = str::from_utf8(&letter.subject).ok()?;
        let token = |pattern| capture(pattern, subject).flatten().map(String::from);
        let report = || serde_json::from_slice::<Report>(&letter.body[letter.headers_len..]);
        if token(COUNT).or_else(|| token(COUNT_REPLY)).is_some() {
            Some(report().map(|Report { server, acc, conns, leafnodes }| Self::Count {
                server: server.id,
                account: acc,
                count: Headcount { clients: conns as usize, leaves: leafnodes as usize },
            }))
        } else if token(HEARTBEAT).is_some() {
            Some(report().map(|report| Self::Alive(report.server.id)))
        } else {
            let gone = token(SHUTDOWN).or_else(|| token(LAME_DUCK)).map(Self::Gone);
            gone.or_else(|| token(COUNT_REQUEST).map(Self::Request)).map(Ok)
        }
    }
}

/// Speaks for this server.
pub struct Crier<'a> {
    pub outbox: &'a mut Outbox,
    pub system: AccountId,
    pub now: Now,
}

impl Crier<'_> {
    /// Peers read only who sent it, but they wait for the answers to a lookup of those they know.
    pub fn heartbeat(&mut self, start: Timestamp, active_servers: usize) {
        let stats = json!({"start": start.to_string(), "active_servers": active_servers});
        let subject = HEARTBEAT.replace('*', &self.outbox.identity.id);
        self.outbox.report(self.system, subject.as_bytes(), json!({"statsz": stats}), self.now);
    }

    pub fn lame_duck(&mut self) {
        self.take_leave(LAME_DUCK);
    }

    pub fn shutdown(&mut self) {
        self.take_leave(SHUTDOWN);
    }

    fn take_leave(&mut self, event: &str) {
        let body = serde_json::to_vec(&self.outbox.server(self.now)).expect("keys are strings");
        let subject = event.replace('*', &self.outbox.identity.id);
        self.outbox.publish(self.system, subject.as_bytes(), body);
    }

    pub fn announce(&mut self, account: &AccountSpec, count: Headcount) {
        for subject in [COUNT, COUNT_EVENT] {
            self.count(subject.replace('*', &account.name).as_bytes(), account, count);
        }
    }

    pub fn count(&mut self, subject: &[u8], account: &AccountSpec, count: Headcount) {
        let event = json!({
            "type": COUNT_TYPE,
            "id": event_id(),
            "timestamp": self.now.wall.to_string(),
            "acc": account.name,
            "name": account.shown_name(),
            "conns": count.clients,
            "leafnodes": count.leaves,
            "total_conns": count.total(),
        });
        self.outbox.report(self.system, subject, event, self.now);
    }

    pub fn inquire(&mut self, account: &str) {
        let body = self.outbox.stamp(json!({"acc": account}), self.now);
        self.outbox.post(Letter {
            reply: COUNT_REPLY.replace('*', &self.outbox.identity.id).into(),
            ..Letter::plain(self.system, COUNT_REQUEST.replace('*', account), body)
        });
    }
}
