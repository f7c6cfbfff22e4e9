//! JetStream, through raw connections.

mod archive;
mod at_rest;
mod batches;
mod borders;
mod cluster;
mod configs;
mod consumers;
mod crashes;
mod differential;
mod directory;
mod disguise;
mod domains;
mod faults;
mod formats;
mod monitoring;
mod origins;
mod setup;
mod streams;

use serde_json::Value;

use crate::support::replicated::{also_replicated, replicas};
use crate::support::{Connection, Kind, Message, Server, on_each, on_every_server};

/// The store lies in the server's own folder.
const ENABLED: &str = "jetstream { store_dir: store }\n";
/// Of the subscription that answers come to.
const ANSWERS: &str = "answers";

/// Runs `test` with JetStream on, on nats-server and on midge with one shard and with several,
/// and perhaps [replicated](also_replicated).
fn everywhere(test: impl Fn(&mut Server)) {
    also_replicated(test, |test| standalone(test));
}

/// The same, for what is true only of a server that is in no cluster.
fn standalone(test: impl Fn(&mut Server)) {
    on_every_server(ENABLED, test);
}

/// For where midge does better, and for what only it has.
fn on_midge(test: impl Fn(&mut Server)) {
    also_replicated(test, |test| on_standalone_midge(test));
}

fn on_standalone_midge(test: impl Fn(&mut Server)) {
    on_each([Kind::Midge(1), Kind::Midge(4)], ENABLED, test);
}

/// A connection that makes one request at a time.
struct Api {
    connection: Connection,
    inbox: String,
    /// Its streams have three replicas, and seem to have one.
    is_disguised: bool,
}

impl Api {
    #[track_caller]
    fn of(server: &Server) -> Self {
        Self::over(server.client())
    }

    #[track_caller]
    fn over(mut connection: Connection) -> Self {
        let server = connection.info["server_id"].as_str().unwrap();
        let inbox = format!("_INBOX.{server}{}", connection.info["client_id"]);
        connection.send(format!("SUB {inbox} {ANSWERS}\r\n")).sync();
        Self { connection, inbox, is_disguised: replicas() > 1 }
    }

    /// `headers` are lines such as `Nats-Msg-Id: 1`.
    #[track_caller]
    fn send(&mut self, subject: &str, headers: &[&str], payload: impl AsRef<[u8]>) -> &mut Self {
        let (inbox, payload) = (&self.inbox, payload.as_ref());
        let changed = self.is_disguised.then(|| disguise::request(subject, payload)).flatten();
        let payload = changed.as_deref().unwrap_or(payload);
        let head = if headers.is_empty() {
            format!("PUB {subject} {inbox} {}\r\n", payload.len())
        } else {
            let headers = format!("NATS/1.0\r\n{}\r\n\r\n", headers.join("\r\n"));
            let total = headers.len() + payload.len();
            format!("HPUB {subject} {inbox} {} {total}\r\n{headers}", headers.len())
        };
        self.connection.send([head.as_bytes(), payload, b"\r\n"].concat());
        self
    }

    #[track_caller]
    fn answer(&mut self) -> Message {
        let message = self.connection.message();
        assert_eq!(message.sid, ANSWERS, "{message:?}");
        self.disguised(message)
    }

    fn disguised(&self, mut message: Message) -> Message {
        let server = &self.connection.info["server_name"];
        let changed = self.is_disguised.then(|| disguise::answer(&message.payload, server));
        message.payload = changed.flatten().unwrap_or(message.payload);
        message
    }

    #[track_caller]
    fn json(&mut self) -> Value {
        let answer = self.answer();
        serde_json::from_slice(&answer.payload).unwrap_or_else(|_| panic!("no JSON: {answer:?}"))
    }

    /// `verb` follows `$JS.API.`. A null `request` is sent as an empty one.
    #[track_caller]
    fn call(&mut self, verb: &str, request: Value) -> Value {
        let payload = if request.is_null() { String::new() } else { request.to_string() };
        self.send(&format!("$JS.API.{verb}"), &[], payload).json()
    }

    /// For a call that must succeed.
    #[track_caller]
    fn ok(&mut self, verb: &str, request: Value) -> Value {
        let answer = self.call(verb, request);
        assert!(answer.get("error").is_none(), "{verb}: {answer}");
        answer
    }

    #[track_caller]
    fn add_stream(&mut self, config: Value) -> Value {
        let name = config["name"].as_str().unwrap().to_owned();
        let answer = self.ok(&format!("STREAM.CREATE.{name}"), config);
        if self.is_disguised && answer["config"]["persist_mode"] != "async" {
            self.banish(&name);
        }
        answer
    }

    #[track_caller]
    fn state(&mut self, stream: &str) -> Value {
        self.ok(&format!("STREAM.INFO.{stream}"), Value::Null)["state"].take()
    }

    /// Returns the acknowledgement, or the refusal.
    #[track_caller]
    fn publish(&mut self, subject: &str, headers: &[&str], payload: impl AsRef<[u8]>) -> Value {
        self.send(subject, headers, payload).json()
    }
}

#[track_caller]
fn assert_error(answer: &Value, err_code: u16) {
    assert_eq!(answer["error"]["err_code"], err_code, "{answer}");
}
