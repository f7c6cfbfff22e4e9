//! Consumers. Unless a test says otherwise the stream is `S` on `s.>`, and the consumer `C`.

mod acks;
mod calls;
mod cluster;
mod feeding;
mod pause;
mod priority;
mod pull;
mod push;
mod reset;
mod restart;
mod retention;
mod start;

use std::time::Duration;

use serde_json::{Value, json};

use super::{Api, assert_error, everywhere, on_midge};
use crate::support::{Connection, Message, Server, assert_fields, poll};

/// Where pulls ask for their messages, and push consumers send them.
const INBOX: &str = "inbox";
const SHORT: Duration = Duration::from_millis(200);
/// Outlast any test.
const FAR_OFF: &str = "2100-01-01T00:00:00Z";
const LONG: Duration = Duration::from_secs(600);

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}

/// `base`, with the fields of `more`.
fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// One connection for calls, and one that listens on [`INBOX`].
struct Client {
    api: Api,
    inbox: Connection,
}

/// A stored message, with what its reply subject says.
#[derive(Debug)]
struct Delivery {
    message: Message,
    count: u64,
    seq: u64,
    consumer_seq: u64,
    pending: u64,
}

impl Delivery {
    #[track_caller]
    fn of(message: Message) -> Self {
        let reply = message.reply.as_deref().filter(|reply| reply.starts_with("$JS.ACK."));
        let tokens: Vec<_> = reply.unwrap_or_else(|| panic!("{message:?}")).split('.').collect();
        let [count, seq, consumer_seq, _, pending] =
            [4, 5, 6, 7, 8].map(|at| tokens[at].parse().unwrap());
        Self { message, count, seq, consumer_seq, pending }
    }

    fn reply(&self) -> &str {
        self.message.reply.as_deref().unwrap()
    }
}

fn seqs(deliveries: &[Delivery]) -> Vec<u64> {
    deliveries.iter().map(|delivery| delivery.seq).collect()
}

impl Client {
    #[track_caller]
    fn of(server: &Server) -> Self {
        Self { api: Api::of(server), inbox: listen(server, INBOX) }
    }

    /// Adds the stream, with a message on each of `subjects`.
    #[track_caller]
    fn with_stream(server: &Server, config: Value, subjects: &[&str]) -> Self {
        let mut client = Self::of(server);
        client.api.add_stream(stream_config(config));
        client.store(subjects);
        client
    }

    /// Adds a plain stream with `count` messages, and the consumer.
    #[track_caller]
    fn with_consumer(server: &Server, count: usize, config: Value) -> Self {
        let mut client = Self::with_stream(server, json!({}), &vec!["s.a"; count]);
        client.add("C", config);
        client
    }

    #[track_caller]
    fn store(&mut self, subjects: &[&str]) {
        self.store_with(subjects, b"body");
    }

    #[track_caller]
    fn store_with(&mut self, subjects: &[impl AsRef<str>], payload: &[u8]) {
        for chunk in subjects.chunks(500) {
            for subject in chunk {
                self.api.send(subject.as_ref(), &[], payload);
            }
            for _ in chunk {
                let ack = self.api.json();
                assert!(ack.get("error").is_none(), "{ack}");
            }
        }
    }

    /// A durable with explicit acks, but for what `config` says.
    #[track_caller]
    fn try_add(&mut self, name: &str, config: Value) -> Value {
        self.api.call(&format!("CONSUMER.CREATE.S.{name}"), create_request(name, config))
    }

    #[track_caller]
    fn add(&mut self, name: &str, config: Value) -> Value {
        self.api.ok(&format!("CONSUMER.CREATE.S.{name}"), create_request(name, config))
    }

    #[track_caller]
    fn delete(&mut self, name: &str) {
        assert_eq!(self.api.ok(&format!("CONSUMER.DELETE.S.{name}"), Value::Null)["success"], true);
    }

    #[track_caller]
    fn info(&mut self) -> Value {
        self.api.ok("CONSUMER.INFO.S.C", Value::Null)
    }

    /// `verb` is `PAUSE`, `RESET` or `UNPIN`.
    #[track_caller]
    fn order(&mut self, verb: &str, request: Value) -> Value {
        self.api.call(&format!("CONSUMER.{verb}.S.C"), request)
    }

    /// Waits until the info has these fields. A position is given as `[consumer, stream]`.
    #[track_caller]
    fn expect_info(&mut self, fields: Value) {
        let mut last = Value::Null;
        poll(&format!("an info with {fields}"), || {
            let mut info = self.info();
            for name in ["delivered", "ack_floor"] {
                info[name] = json!([info[name]["consumer_seq"], info[name]["stream_seq"]]);
            }
            let names = fields.as_object().unwrap().keys();
            let seen: Value = names.map(|name| (name, info[name].clone())).collect();
            if seen != fields && seen != last {
                eprintln!("so far: {seen}");
            }
            last = seen;
            (last == fields).then_some(())
        });
    }

    /// Waits until the stream has just so many.
    #[track_caller]
    fn expect_stored(&mut self, count: u64) {
        let what = format!("{count} stored messages");
        poll(&what, || (self.api.state("S")["messages"] == count).then_some(()));
    }

    #[track_caller]
    fn pull_from(&mut self, name: &str, reply: &str, request: impl ToString) -> &mut Self {
        let request = request.to_string();
        let head = format!("PUB $JS.API.CONSUMER.MSG.NEXT.S.{name} {reply} {}", request.len());
        self.inbox.send(format!("{head}\r\n{request}\r\n"));
        self
    }

    #[track_caller]
    fn pull(&mut self, request: impl ToString) -> &mut Self {
        self.pull_from("C", INBOX, request)
    }

    #[track_caller]
    fn next(&mut self) -> Delivery {
        Delivery::of(self.inbox.message())
    }

    #[track_caller]
    fn take(&mut self, count: usize) -> Vec<Delivery> {
        (0..count).map(|_| self.next()).collect()
    }

    #[track_caller]
    fn fetch(&mut self, count: usize) -> Vec<Delivery> {
        self.fetch_from("C", count)
    }

    #[track_caller]
    fn fetch_from(&mut self, name: &str, count: usize) -> Vec<Delivery> {
        self.pull_from(name, INBOX, count).take(count)
    }

    /// `status` has the lines between the version and the blank one.
    #[track_caller]
    fn expect_status(&mut self, status: &str) -> &mut Self {
        let message = self.inbox.message();
        assert_eq!(message.headers, format!("NATS/1.0 {status}\r\n\r\n"), "{message:?}");
        self
    }

    /// Waits for the server to confirm it.
    #[track_caller]
    fn say(&mut self, delivery: &Delivery, ack: &str) {
        let answer = self.api.send(delivery.reply(), &[], ack).answer();
        assert!(answer.payload.is_empty() && answer.headers.is_empty(), "{answer:?}");
    }

    #[track_caller]
    fn ack<'a>(&mut self, deliveries: impl IntoIterator<Item = &'a Delivery>) {
        for delivery in deliveries {
            self.say(delivery, "+ACK");
        }
    }
}

fn stream_config(config: Value) -> Value {
    with(json!({"name": "S", "subjects": ["s.>"]}), config)
}

fn create_request(name: &str, config: Value) -> Value {
    let base = json!({"durable_name": name, "ack_policy": "explicit"});
    json!({"stream_name": "S", "config": with(base, config)})
}

/// `subject` may be followed by a queue.
#[track_caller]
fn listen(server: &Server, subject: &str) -> Connection {
    let mut connection = server.client();
    connection.send(format!("SUB {subject} 1\r\n")).sync();
    connection
}

/// The next advisory is about `C`, and has these fields.
#[track_caller]
fn expect_event(events: &mut Connection, kind: &str, fields: Value) -> Value {
    let event: Value = serde_json::from_slice(&events.message().payload).unwrap();
    let names =
        json!({"type": format!("io.nats.jetstream.{kind}"), "stream": "S", "consumer": "C"});
    assert_fields(&event, with(names, fields));
    event
}
