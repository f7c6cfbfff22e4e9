//! Requests and events in the system account, and the tools that use them.

mod cli;
mod events;
mod linked;
mod requests;
mod tenants;
mod terminal;

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Connection, Message, Server, poll};

/// Each user's password is its name. The ping interval keeps clients that never read connected.
const ACCOUNTS: &str = "
    accounts {
        SYS {users: [{user: sys, password: sys}]}
        A {jetstream: enabled, users: [{user: ann, password: ann}]}
        B {users: [{user: bob, password: bob}]}
    }
    system_account: SYS
    authorization {timeout: 600}
    ping_interval: 1h
";

/// A client that is named after its user.
fn log_in(server: &Server, user: &str) -> Connection {
    server.client_with(json!({"user": user, "pass": user, "name": user}))
}

fn id_of(server: &Server) -> String {
    server.varz()["server_id"].as_str().unwrap().into()
}

#[track_caller]
fn body(message: &Message) -> Value {
    serde_json::from_slice(&message.payload).unwrap_or_else(|error| panic!("{error}: {message:?}"))
}

/// One field of each item in a list, sorted.
#[track_caller]
fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    let items = list.as_array().map_or(&[][..], Vec::as_slice).iter();
    let mut values = Vec::from_iter(items.map(|item| item[field].as_str().unwrap_or_default()));
    values.sort_unstable();
    values
}

/// For between the attempts of a wait that each cause work.
fn pause() {
    thread::sleep(Duration::from_millis(100));
}

/// Sends requests. Their subjects follow `$SYS.REQ.`.
struct Asker {
    client: Connection,
    /// Starts its reply subjects. It is its own, so that it gets no late reply to another.
    inbox: String,
    asked: usize,
}

impl Asker {
    fn new(server: &Server, user: &str) -> Self {
        let mut client = log_in(server, user);
        let inbox = format!("_INBOX.{}-{}.", server.address.port(), client.info["client_id"]);
        client.send(format!("SUB {inbox}* 1\r\n")).sync();
        Self { client, inbox, asked: 0 }
    }

    /// Returns the reply subject.
    fn send(&mut self, subject: &str, headers: &str, body: &str) -> String {
        self.asked += 1;
        let (inbox, headers) =
            (format!("{}{}", self.inbox, self.asked), format!("NATS/1.0\r\n{headers}\r\n"));
        let sizes = format!("{} {}", headers.len(), headers.len() + body.len());
        self.client.send(format!("HPUB $SYS.REQ.{subject} {inbox} {sizes}\r\n{headers}{body}\r\n"));
        inbox
    }

    /// The next message must be the reply.
    #[track_caller]
    fn reply(&mut self, subject: &str, headers: &str, body: &str) -> Message {
        let (inbox, reply) = (self.send(subject, headers, body), self.client.message());
        assert_eq!(reply.subject, inbox, "{subject} {body}: {}", reply.payload.escape_ascii());
        reply
    }

    #[track_caller]
    fn ask(&mut self, subject: &str, request: Value) -> Value {
        body(&self.reply(subject, "", &request.to_string()))
    }

    /// Asks until this many servers have replied, and returns the replies by their names.
    #[track_caller]
    fn ask_all(&mut self, subject: &str, request: Value, count: usize) -> BTreeMap<String, Value> {
        let (first, mut replies) = (self.asked + 1, BTreeMap::new());
        poll(&format!("{count} replies to {subject}"), || {
            self.send(subject, "", &request.to_string());
            pause();
            for message in self.client.messages().iter().filter(|it| !it.is_no_responders()) {
                if message.subject[self.inbox.len()..].parse::<usize>().unwrap() >= first {
                    let reply = body(message);
                    replies.insert(reply["server"]["name"].as_str().unwrap().to_owned(), reply);
                }
            }
            (replies.len() >= count).then(|| replies.clone())
        })
    }
}
