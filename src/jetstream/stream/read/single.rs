//! Reads of one message, and their answers.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use midge_storage::{Read, Stored};
use serde::Serialize;

use super::request::Lookup;
use super::{NOT_FOUND, send_status};
use crate::jetstream::api::{Call, Moment};
use crate::jetstream::context::{Context, World};
use crate::jetstream::stream::error::StreamError;
use crate::jetstream::stream::stamp::Stamp;
use crate::jetstream::stream::{Facts, part};
use crate::protocol::Message;

/// A larger body waits for room, or a few bytes of requests could fill the memory in one turn.
const AT_ONCE_MAX: usize = 4096;

/// The message has to come from the disk, or to wait for room.
pub struct Pending;

#[derive(Serialize)]
struct Answer {
    message: Shown,
}

#[derive(Serialize)]
struct Shown {
    subject: String,
    seq: u64,
    #[serde(skip_serializing_if = "String::is_empty")]
    hdrs: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    data: String,
    time: Moment,
}

/// How an answer goes out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// As its request is taken, like any reply.
    AtOnce,
    /// Like a delivery, it uses up the turn's room.
    InTurn,
}

impl Way {
    fn send(self, message: &Message, stream: &Facts, world: &mut World) {
        match self {
            Self::AtOnce => world.host.publish(stream.account, message),
            Self::InTurn => world.host.deliver(stream.inlet(part::DIRECT), stream.account, message),
        };
    }
}

/// Also returns the world, which the message would otherwise keep borrowed.
pub fn fetch<'a, 'w>(
    lookup: &Lookup,
    way: Way,
    stream: &Facts,
    cx: &'a mut Context<'w>,
) -> Result<(Option<Stored<'a>>, &'a mut World<'w>), Pending> {
    let seq = lookup.find(cx.storage.index(stream.key));
    match seq.map(|seq| cx.storage.read(stream.key, seq)) {
        Some(Read::Ready(stored)) if way == Way::InTurn || stored.body.len() <= AT_ONCE_MAX => {
            Ok((Some(stored), &mut cx.world))
        }
        Some(Read::Ready(_) | Read::Pending) => Err(Pending),
        Some(Read::Gone) | None => Ok((None, &mut cx.world)),
    }
}

pub fn answer_call(
    call: Call,
    found: Option<Stored>,
    is_bare: bool,
    way: Way,
    stream: &Facts,
    world: &mut World,
) {
    let Some(stored) = found else { return call.refuse(world, StreamError::NoMessage.into()) };
    let (headers, payload) = stored.body.split_at(stored.headers_len);
    let message = Shown {
        subject: String::from_utf8_lossy(stored.subject).into(),
        seq: stored.seq.0,
        hdrs: if is_bare { String::new() } else { BASE64_STANDARD.encode(headers) },
        data: BASE64_STANDARD.encode(payload),
        time: stored.time.into(),
    };
    // An audit would show the message to whoever may see advisories.
    let send =
        |answer: &crate::protocol::Message, world: &mut World| way.send(answer, stream, world);
    call.answer_off_the_record(world, Answer { message }, send);
}

pub fn answer_directly(
    reply: &[u8],
    found: Option<Stored>,
    is_bare: bool,
    way: Way,
    stream: &Facts,
    room: &mut Vec<u8>,
    world: &mut World,
) {
    let Some(stored) = found else { return send_status(reply, NOT_FOUND, stream, room, world) };
    let payload = &stored.body[stored.headers_len..];
    let message = if is_bare {
        Message { subject: reply, body: payload, ..Message::default() }
    } else {
        Stamp::new(&stream.charter.config.name, &stored, room).message(reply, payload)
    };
    way.send(&message, stream, world);
}
