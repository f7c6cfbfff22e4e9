//! What a consumer sends beside stored messages: statuses, and replies to acks.

use std::fmt;

use smallvec::SmallVec;

use super::state::Position;
use crate::accounts::AccountId;
use crate::jetstream::Want;
use crate::jetstream::context::World;
use crate::protocol::Message;
use crate::subject::{bare, is_literal, is_mapped};

/// A reply subject. Those of the usual clients need no allocation.
pub type Inbox = SmallVec<[u8; 64]>;

/// The reply subject, if it is one that can be published to.
#[inline]
pub fn inbox_of<'a>(message: &Message<'a>) -> Option<&'a [u8]> {
    Some(message.reply).filter(|reply| !reply.is_empty() && is_literal(reply))
}

/// What a pull had still to get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remainder {
    pub messages: i64,
    /// No limit unless positive.
    pub bytes: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status<'a> {
    /// `stalled` is the subject that an unanswered flow control request wants its answer on.
    Heartbeat {
        last: Position,
        stalled: Option<&'a str>,
    },
    FlowControl,
    BadRequest(&'static str),
    NoMessages,
    Timeout(Remainder),
    RequestsPending,
    BatchCompleted(Remainder),
    MessageTooLarge(Remainder),
    /// The name of a limit on requests, and its value.
    Exceeded(&'static str, String),
    TooManyWaiting,
    PushBased,
    Deleted,
    LeadershipChange,
    Shutdown(Remainder),
    LevelTooLow,
    /// Another client has the pin.
    PinMismatch,
    /// The pin has gone while the pull waited, or before it came.
    WrongPin(Remainder),
}

impl Status<'_> {
    /// For a pull that finds its consumer gone from this server. Clients give up at `Deleted`.
    pub fn absent(world: &World) -> Self {
        if world.cluster.is_on() { Self::LeadershipChange } else { Self::Deleted }
    }

    fn headers(&self) -> String {
        format!("NATS/1.0 {self}\r\n\r\n")
    }
}

impl fmt::Display for Status<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Heartbeat { last, stalled } => {
                write!(out, "100 Idle Heartbeat\r\nNats-Last-Consumer: {}", last.consumer.0)?;
                write!(out, "\r\nNats-Last-Stream: {}", last.stream)?;
                stalled.map_or(Ok(()), |reply| write!(out, "\r\nNats-Consumer-Stalled: {reply}"))
            }
            Self::FlowControl => out.write_str("100 FlowControl Request"),
            Self::BadRequest(reason) => write!(out, "400 Bad Request - {reason}"),
            Self::NoMessages => out.write_str("404 No Messages"),
            Self::Timeout(left) => write!(out, "408 Request Timeout\r\n{left}"),
            Self::RequestsPending => out.write_str("408 Requests Pending"),
            Self::BatchCompleted(left) => write!(out, "409 Batch Completed\r\n{left}"),
            Self::MessageTooLarge(left) => {
                write!(out, "409 Message Size Exceeds MaxBytes\r\n{left}")
            }
            Self::Exceeded(limit, value) => write!(out, "409 Exceeded {limit} of {value}"),
            Self::TooManyWaiting => out.write_str("409 Exceeded MaxWaiting"),
            Self::PushBased => out.write_str("409 Consumer is push based"),
            Self::Deleted => out.write_str("409 Consumer Deleted"),
            Self::LeadershipChange => out.write_str("409 Leadership Change"),
            Self::Shutdown(left) => write!(out, "409 Server Shutdown\r\n{left}"),
            Self::LevelTooLow => out.write_str("412 Required Api Level"),
            Self::PinMismatch => out.write_str("423 Nats-Pin-Id mismatch"),
            Self::WrongPin(left) => write!(out, "423 Nats-Wrong-Pin-Id\r\n{left}"),
        }
    }
}

impl fmt::Display for Remainder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { messages, bytes } = self;
        write!(out, "Nats-Pending-Messages: {messages}\r\nNats-Pending-Bytes: {bytes}")
    }
}

/// Speaks in the stream's account.
#[derive(Clone, Copy)]
pub struct Sender(pub AccountId);

impl Sender {
    pub fn status(self, to: &[u8], status: Status, world: &mut World) {
        let headers = status.headers();
        let (body, headers_len) = (headers.as_bytes(), headers.len());
        world
            .host
            .publish(self.0, &Message { subject: to, body, headers_len, ..Message::default() });
    }

    /// To a push consumer's own subject.
    pub fn push(self, subject: &[u8], reply: &[u8], status: Status, world: &mut World) {
        let headers = status.headers();
        let (body, headers_len) = (headers.as_bytes(), headers.len());
        let message = Message { subject, reply, body, headers_len, ..Message::default() };
        world.host.announce(self.0, &message);
    }

    pub fn confirm(self, subject: &[u8], world: &mut World) {
        world.host.publish(self.0, &Message { subject, ..Message::default() });
    }

    /// An inbox behind a gateway may have come with a prefix, which its subscription lacks.
    pub fn is_heard(self, inbox: &[u8], world: &mut World) -> bool {
        let mut is_wanted = |subject| world.host.has_interest(self.0, subject, Want::Any);
        is_wanted(inbox) || is_mapped(inbox) && is_wanted(bare(inbox))
    }
}
