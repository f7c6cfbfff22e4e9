//! What servers tell each other on the system account, in nats-server's forms.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::super::Now;
use super::super::claims::capture;
use super::super::events::event_id;
use super::super::outbox::Outbox;
use super::are_possible;
use super::census::Headcount;
use crate::accounts::AccountId;
use crate::accounts::spec::AccountSpec;
use crate::auth::exchange::Letter;
use crate::options::Options;
use crate::subject::bare;
use crate::system::{AccountUsage, hide_jetstream_limits};

const HEARTBEAT: &str = "$SYS.SERVER.*.STATSZ";
const SHUTDOWN: &str = "$SYS.SERVER.*.SHUTDOWN";
const LAME_DUCK: &str = "$SYS.SERVER.*.LAMEDUCK";
/// Servers listen to this one, and tools to another.
const COUNT: &str = "$SYS.SERVER.ACCOUNT.*.CONNS";
const COUNT_REQUEST: &str = "$SYS.REQ.ACCOUNT.*.CONNS";
const COUNT_REPLY: &str = "$SYS._INBOX_.*";
const COUNT_TYPE: &str = "io.nats.server.advisory.v1.account_connections";

pub fn subjects(own_id: &str, options: &Options) -> Vec<String> {
    let mut subjects = vec![COUNT_REQUEST.into()];
    if are_possible(options) {
        subjects.extend([HEARTBEAT, SHUTDOWN, LAME_DUCK, COUNT].map(String::from));
        subjects.push(COUNT_REPLY.replace('*', own_id));
    }
    subjects
}

/// Whether a request for a count, which has this reply subject, is another server's.
pub fn is_from_server(reply: &[u8]) -> bool {
    bare(reply).starts_with(COUNT_REPLY.trim_end_matches('*').as_bytes())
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
    /// It goes even without `stats`, as peers wait for the answers to a lookup of those they know.
    pub fn heartbeat(&mut self, stats: Option<Value>, start: Timestamp, active_servers: usize) {
        let mut stats = stats.unwrap_or_else(|| json!({"start": start.to_string()}));
        stats["active_servers"] = active_servers.into();
        if are_possible(&self.outbox.options) {
            hide_jetstream_limits(&mut stats);
        }
        let subject = HEARTBEAT.replace('*', &self.outbox.identity.id);
        self.report_to_servers(subject.as_bytes(), json!({"statsz": stats}));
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
        self.tell_server(COUNT.replace('*', &account.name).as_bytes(), account, count);
    }

    pub fn tell_server(&mut self, subject: &[u8], account: &AccountSpec, count: Headcount) {
        self.report_to_servers(subject, self.count(account, count));
    }

    pub fn tell_tool(
        &mut self,
        subject: &[u8],
        account: &AccountSpec,
        count: Headcount,
        figures: Option<&AccountUsage>,
    ) {
        let mut event = self.count(account, count);
        if let Some(figures) = figures {
            event["num_subscriptions"] = figures.subscriptions.into();
            event["sent"] = figures.sent.clone();
            event["received"] = figures.received.clone();
            event["slow_consumers"] = figures.slow_consumers.into();
        }
        self.outbox.report(self.system, subject, event, self.now);
    }

    /// nats-server counts each server that claims JetStream towards the quorum of its own.
    fn report_to_servers(&mut self, subject: &[u8], mut content: Value) {
        let server = self.outbox.server(self.now);
        content["server"] = match are_possible(&self.outbox.options) {
            true => json!(server.without_jetstream()),
            false => json!(server),
        };
        self.outbox.publish(self.system, subject, content.to_string().into());
    }

    fn count(&self, account: &AccountSpec, count: Headcount) -> Value {
        json!({
            "type": COUNT_TYPE,
            "id": event_id(),
            "timestamp": self.now.wall.to_string(),
            "acc": account.name,
            "name": account.shown_name(),
            "conns": count.clients,
            "leafnodes": count.leaves,
            "total_conns": count.total(),
        })
    }

    pub fn inquire(&mut self, account: &str) {
        let body = self.outbox.stamp(json!({"acc": account}), self.now);
        self.outbox.post(Letter {
            reply: COUNT_REPLY.replace('*', &self.outbox.identity.id).into(),
            ..Letter::plain(self.system, COUNT_REQUEST.replace('*', account), body)
        });
    }
}
