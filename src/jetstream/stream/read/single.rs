//! Reads of one message, and their answers.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use midge_storage::{Read, Stored};
use serde::Serialize;

use super::request::Lookup;
use super::{NOT_FOUND, send_status};
use crate::jetstream::api::{Call, Moment};
use crate::jetstream::context::{Context, World};
use crate::jetstream::stream::Facts;
use crate::jetstream::stream::error::StreamError;
use crate::jetstream::stream::stamp::Stamp;
use crate::protocol::Message;

/// The message has to come from the disk.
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

/// Also returns the world, which the message would otherwise keep borrowed.
pub fn fetch<'a, 'w>(
    lookup: &Lookup,
    stream: &Facts,
    cx: &'a mut Context<'w>,
) -> Result<(Option<Stored<'a>>, &'a mut World<'w>), Pending> {
    let seq = lookup.find(cx.storage.index(stream.key));
    match seq.map(|seq| cx.storage.read(stream.key, seq)) {
        Some(Read::Ready(stored)) => Ok((Some(stored), &mut cx.world)),
        Some(Read::Pending) => Err(Pending),
        Some(Read::Gone) | None => Ok((None, &mut cx.world)),
    }
}

pub fn answer_call(call: Call, found: Option<Stored>, is_bare: bool, world: &mut World) {
    let Some(stored) = found else { return call.refuse(world, StreamError::NoMessage.into()) };
    let (headers, payload) = stored.body.split_at(stored.headers_len);
    let message = Shown {
        subject: String::from_utf8_lossy(stored.subject).into(),
        seq: stored.seq.0,
        hdrs: if is_bare { String::new() } else { BASE64_STANDARD.encode(headers) },
        data: BASE64_STANDARD.encode(payload),
        time: stored.time.into(),
    };
    call.answer(world, Ok(Answer { message }));
}

pub fn answer_directly(
    reply: &[u8],
    found: Option<Stored>,
    is_bare: bool,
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
    world.host.publish(stream.account, &message);
}
