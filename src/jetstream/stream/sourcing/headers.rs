//! The headers that a message loses and gains on its way from an origin.

use midge_storage::StreamSeq;

use crate::protocol::Message;

pub const SOURCE: &[u8] = b"Nats-Stream-Source";
const VERSION: &[u8] = b"NATS/1.0\r\n";
/// They were instructions to the stream that first took the message.
const SPENT: [&[u8]; 2] = [b"Nats-Expected-", b"Nats-Batch-"];

/// The message as a mirror stores it.
#[inline]
pub fn mirrored<'a>(message: &Message<'a>, room: &'a mut Vec<u8>) -> Message<'a> {
    if message.headers_len == 0 || !lines(message).any(is_spent) {
        return *message;
    }
    copy(message, |line| !is_spent(line), room);
    if room.len() == VERSION.len() {
        room.clear();
    } else {
        room.extend_from_slice(b"\r\n");
    }
    finish(message, room)
}

/// The message as it is stored from the source with this identity, where it had `seq`.
#[inline]
pub fn sourced<'a>(
    message: &Message<'a>,
    identity: &str,
    seq: StreamSeq,
    room: &'a mut Vec<u8>,
) -> Message<'a> {
    let is_source = |line: &[u8]| line.strip_prefix(SOURCE).is_some_and(|it| it.starts_with(b":"));
    copy(message, |line| !is_spent(line) && !is_source(line), room);
    let (origin, filters) = identity.split_once(' ').expect("an identity has three parts");
    let mut digits = itoa::Buffer::new();
    room.extend_from_slice(SOURCE);
    for part in [": ", origin, " ", digits.format(seq.0), " ", filters, " "] {
        room.extend_from_slice(part.as_bytes());
    }
    room.extend_from_slice(message.subject);
    room.extend_from_slice(b"\r\n\r\n");
    finish(message, room)
}

fn is_spent(line: &[u8]) -> bool {
    SPENT.iter().any(|prefix| line.starts_with(prefix))
}

/// Those after the first that are not blank, without their endings.
fn lines<'a>(message: &Message<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let lines = message.body[..message.headers_len].split(|&byte| byte == b'\n').skip(1);
    lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line)).filter(|line| !line.is_empty())
}

#[inline]
fn copy(message: &Message, is_kept: impl Fn(&[u8]) -> bool, room: &mut Vec<u8>) {
    room.clear();
    room.extend_from_slice(VERSION);
    for line in lines(message).filter(|line| is_kept(line)) {
        room.extend_from_slice(line);
        room.extend_from_slice(b"\r\n");
    }
}

#[inline]
fn finish<'a>(message: &Message<'a>, room: &'a mut Vec<u8>) -> Message<'a> {
    let headers_len = room.len();
    room.extend_from_slice(&message.body[message.headers_len..]);
    Message { body: room, headers_len, owner: None, ..*message }
}
