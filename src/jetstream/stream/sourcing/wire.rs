//! Reads what an origin sends: the answer to our call, deliveries, and the statuses between them.

use midge_storage::{StreamSeq, Time};
use serde::Deserialize;

use super::ledger::Position;
use crate::accounts::REPLY_PREFIX;
use crate::jetstream::api::ApiError;
use crate::jetstream::stream::publish::{decimal, is_subject};
use crate::protocol::{Message, headers};
use crate::subject::{bare, tokens};

const FLOW_PREFIX: &[u8] = b"$JS.FC.";

/// As much of a consumer's info as we go by.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub error: Option<ApiError>,
    pub name: String,
    pub config: AnsweredConfig,
    pub delivered: Delivered,
    pub num_pending: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AnsweredConfig {
    pub ack_policy: String,
    pub opt_start_seq: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Delivered {
    pub consumer_seq: u64,
    pub stream_seq: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Sent<'a> {
    Delivery(Delivery<'a>),
    /// Asks to be told, on this subject, once all before it is stored.
    FlowRequest(&'a [u8]),
    Heartbeat {
        consumer_seq: u64,
        /// The subject of a request that is still unanswered.
        stalled: Option<&'a [u8]>,
    },
    /// The consumer has gone, or has a new leader.
    End,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Delivery<'a> {
    pub stream: &'a [u8],
    pub consumer: &'a [u8],
    pub consumer_seq: u64,
    pub at: Position,
    /// How many are left after it.
    pub pending: u64,
}

impl<'a> Sent<'a> {
    /// `None` for what no consumer sends. No client may use the reply subjects that count here.
    #[inline]
    pub fn read(message: &Message<'a>) -> Option<Self> {
        if let Some(fields) = bare(message.reply).strip_prefix(b"$JS.ACK.") {
            return Delivery::read(fields).map(Self::Delivery);
        }
        let status = message.body[..message.headers_len].strip_prefix(b"NATS/1.0 ")?;
        if status.starts_with(b"409") {
            return Some(Self::End);
        } else if !status.starts_with(b"100") {
            return None;
        } else if !message.reply.is_empty() {
            // An import puts a subject of its own in place of the origin's.
            let is_answerable =
                is_flow_subject(message.reply) || bare(message.reply).starts_with(REPLY_PREFIX);
            return is_answerable.then_some(Self::FlowRequest(message.reply));
        }
        let field = |name: &[u8]| Some(headers::fields(message).find(|it| it.0 == name)?.1);
        Some(Self::Heartbeat {
            consumer_seq: decimal(field(b"Nats-Last-Consumer")?)?,
            stalled: field(b"Nats-Consumer-Stalled")
                .filter(|subject| subject.starts_with(FLOW_PREFIX) && is_flow_subject(subject)),
        })
    }
}

impl<'a> Delivery<'a> {
    /// The longer form starts with a domain and an account, and may end with more.
    #[inline]
    fn read(fields: &'a [u8]) -> Option<Self> {
        let skipped = match memchr::memchr_iter(b'.', fields).count() {
            6 => 0,
            8.. => 2,
            _ => return None,
        };
        let mut fields = tokens(fields).skip(skipped);
        let (stream, consumer) = (fields.next()?, fields.next()?);
        let mut numbers = fields.skip(1).map(decimal);
        let (seq, consumer_seq) = (StreamSeq(numbers.next()??), numbers.next()??);
        let at = Position { seq, time: Time(numbers.next()??.try_into().ok()?) };
        Some(Self { stream, consumer, consumer_seq, at, pending: numbers.next()?? })
    }
}

fn is_flow_subject(subject: &[u8]) -> bool {
    bare(subject).starts_with(FLOW_PREFIX) && is_subject(subject)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read<'a>(reply: &'a str, headers: &'a str) -> Option<Sent<'a>> {
        let (reply, body) = (reply.as_bytes(), headers.as_bytes());
        Sent::read(&Message { reply, body, headers_len: body.len(), ..Message::default() })
    }

    #[test]
    fn a_delivery_is_known_by_its_reply_in_either_form() {
        let at = Position { seq: StreamSeq(7), time: Time(99) };
        for reply in ["S.C.1.7.2.99.3", "_.hash.S.C.1.7.2.99.3", "edge.hash.S.C.1.7.2.99.3.more"] {
            let delivery =
                Delivery { stream: b"S", consumer: b"C", consumer_seq: 2, at, pending: 3 };
            let reply = format!("$JS.ACK.{reply}");
            assert_eq!(read(&reply, "NATS/1.0 409\r\n\r\n"), Some(Sent::Delivery(delivery)));
        }
        for reply in ["S.C.1.7.2.99", "x.S.C.1.7.2.99.3", "S.C.1..2.99.3", "S.C.1.7.2.-1.3"] {
            assert_eq!(read(&format!("$JS.ACK.{reply}"), ""), None, "{reply}");
        }
    }

    #[test]
    fn a_status_cannot_have_us_publish_where_it_likes() {
        let request = "NATS/1.0 100 FlowControl Request\r\n\r\n";
        assert_eq!(read("$JS.FC.S.C.x", request), Some(Sent::FlowRequest(b"$JS.FC.S.C.x")));
        assert_eq!(read("orders.new", request), None);
        for (subject, is_taken) in [("$JS.FC.x", true), ("orders", false), ("$JS.FC.x y", false)] {
            let heartbeat = format!(
                "NATS/1.0 100\r\nNats-Last-Consumer: 4\r\nNats-Consumer-Stalled: {subject}\r\n\r\n"
            );
            let stalled = is_taken.then_some(subject.as_bytes());
            assert_eq!(read("", &heartbeat), Some(Sent::Heartbeat { consumer_seq: 4, stalled }));
        }
    }
}
