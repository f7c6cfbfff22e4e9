//! What MQTT keeps in JetStream.
//!
//! Stored messages come in order, so "nothing else was sent" is shown by a later message coming next.

mod clients;
mod cluster;
mod exchanges;
mod lifetimes;
mod retained;
mod rights;
mod stored;
mod subscriptions;

use serde_json::{Value, json};

use super::device::Device;
use super::packets::Version::{V3, V5};
use super::packets::*;
use super::{MIDGE, config, on_midge};
use crate::support::{Server, eventually, links, on_each};

const FOR_EVER: u32 = u32::MAX;

/// For a session that outlasts its connection.
fn lasting(version: Version, id: &str) -> Hello {
    expiring(version, id, FOR_EVER)
}

fn expiring(version: Version, id: &str, seconds: u32) -> Hello {
    Hello { is_clean: false, ..Hello::new(version, id) }.with(property::session_expiry(seconds))
}

#[track_caller]
fn resume(server: &Server, hello: &Hello) -> Device {
    let device = server.device(hello);
    assert_eq!(device.welcome[0], 1, "the session of {} is present", hello.id);
    device
}

#[track_caller]
fn begin(server: &Server, hello: &Hello) -> Device {
    let device = server.device(hello);
    assert_eq!(device.welcome[0], 0, "the session of {} is new", hello.id);
    device
}

#[track_caller]
fn subscriber(server: &Server, hello: &Hello, filter: &str, qos: u8) -> Device {
    let mut device = begin(server, hello);
    assert_eq!(device.subscribe(filter, qos), qos);
    device
}

fn publisher(server: &Server, version: Version) -> Device {
    server.device(&Hello::new(version, ""))
}

impl Device {
    /// Goes through the whole exchange.
    #[track_caller]
    fn hand_over(&mut self, publish: &Publish) -> &mut Self {
        let id = publish.id;
        match publish.qos {
            0 => self.publish(publish).sync(),
            1 => self.publish(publish).expect_ack(PUBACK, id),
            _ => {
                self.publish(publish).expect_ack(PUBREC, id).ack(PUBREL, id).expect_ack(PUBCOMP, id)
            }
        }
    }

    #[track_caller]
    fn tell(&mut self, topic: &str, payload: impl AsRef<[u8]>, qos: u8) -> &mut Self {
        self.hand_over(&Publish::new(topic, payload).at(qos, 9))
    }

    #[track_caller]
    fn finish(&mut self, message: &Publish) -> &mut Self {
        let id = message.id;
        match message.qos {
            0 => self,
            1 => self.ack(PUBACK, id),
            _ => self.ack(PUBREC, id).expect_ack(PUBREL, id).ack(PUBCOMP, id),
        }
    }

    /// The next message has this payload, and is acknowledged.
    #[track_caller]
    fn take(&mut self, payload: &str) -> Publish {
        let message = self.message();
        assert_eq!(message.payload.escape_ascii().to_string(), payload, "in {message:?}");
        self.finish(&message);
        message
    }

    /// The next packet is this message again.
    #[track_caller]
    fn expect_again(&mut self, message: &Publish) -> &mut Self {
        assert_eq!(self.message(), Publish { is_duplicate: true, ..message.clone() });
        self
    }

    /// In MQTT 5 it may also say that the exchange was over already.
    #[track_caller]
    fn expect_completion(&mut self, id: u16) -> &mut Self {
        let body = self.body_of(PUBCOMP);
        assert!(body[..2] == id.to_be_bytes() && matches!(body[2..], [] | [0x92, ..]), "{body:?}");
        self
    }
}

fn crash(server: Server) -> Server {
    server.replace(libc::SIGKILL, MIDGE)
}

/// Publishes as a NATS client, and returns the answer.
#[track_caller]
fn request(server: &Server, subject: &str, headers: &str, payload: &str) -> Value {
    let headers = format!("NATS/1.0\r\n{headers}\r\n");
    let (before, all) = (headers.len(), headers.len() + payload.len());
    let mut client = server.client();
    client.send(format!("SUB answer 1\r\nHPUB {subject} answer {before} {all}\r\n"));
    serde_json::from_slice(&client.send(format!("{headers}{payload}\r\n")).message().payload)
        .unwrap()
}

/// `verb` follows `$JS.API.`.
#[track_caller]
fn call(server: &Server, verb: &str, body: Value) -> Value {
    let payload = if body.is_null() { String::new() } else { body.to_string() };
    request(server, &format!("$JS.API.{verb}"), "", &payload)
}

/// Waits for a stream to have so many messages and consumers.
#[track_caller]
fn expect_stored(server: &Server, stream: &str, messages: u64, consumers: u64) {
    eventually(&format!("{stream} to have {messages} messages and {consumers} consumers"), || {
        let state = &call(server, &format!("STREAM.INFO.{stream}"), Value::Null)["state"];
        state["messages"] == messages && state["consumer_count"] == consumers
    });
}
