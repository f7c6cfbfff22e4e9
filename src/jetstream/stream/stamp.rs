//! A stored message with headers that say where it is from, as a direct get or a republish has it.

use std::fmt::Display;
use std::io::Write;

use midge_storage::Stored;

use crate::jetstream::api::Moment;
use crate::protocol::Message;

pub struct Stamp<'a>(&'a mut Vec<u8>);

impl<'a> Stamp<'a> {
    /// The message's own headers come first.
    pub fn new(stream: &str, stored: &Stored, room: &'a mut Vec<u8>) -> Self {
        room.clear();
        room.extend_from_slice(match stored.headers_len {
            0..=2 => b"NATS/1.0\r\n",
            length => &stored.body[..length - 2],
        });
        Self(room)
            .text("Nats-Stream", stream.as_bytes())
            .text("Nats-Subject", stored.subject)
            .number("Nats-Sequence", stored.seq.0)
            .shown("Nats-Time-Stamp", Moment::from(stored.time).0)
    }

    /// For headers that belong to no message.
    pub fn status(status: &str, room: &'a mut Vec<u8>) -> Self {
        room.clear();
        for part in ["NATS/1.0 ", status, "\r\n"] {
            room.extend_from_slice(part.as_bytes());
        }
        Self(room)
    }

    pub fn number(self, name: &str, value: u64) -> Self {
        self.text(name, itoa::Buffer::new().format(value).as_bytes())
    }

    fn text(self, name: &str, value: &[u8]) -> Self {
        for part in [name.as_bytes(), b": ", value, b"\r\n"] {
            self.0.extend_from_slice(part);
        }
        self
    }

    fn shown(self, name: &str, value: impl Display) -> Self {
        write!(self.0, "{name}: {value}\r\n").expect("a vector takes everything");
        self
    }

    pub fn message(self, subject: &'a [u8], payload: &[u8]) -> Message<'a> {
        self.0.extend_from_slice(b"\r\n");
        let headers_len = self.0.len();
        self.0.extend_from_slice(payload);
        Message { subject, body: self.0, headers_len, ..Message::default() }
    }
}
