//! The headers that ask for a trace.

use std::str;

use crate::protocol::{Message, headers};

pub const DESTINATION: &str = "Nats-Trace-Dest";
pub const HOP: &str = "Nats-Trace-Hop";
const ONLY: &str = "Nats-Trace-Only";
/// nats-server 2.11 sets it when the destination is in another account than the message.
const ORIGIN_ACCOUNT: &str = "Nats-Trace-Origin-Account";
/// W3C Trace Context's, in any case.
const PARENT: &[u8] = b"traceparent";
/// The destination of a message that no later server is to trace.
const DISABLED: &[u8] = b"trace disabled";
/// What that adds to a message that had no destination.
const MARK_LEN: usize = DESTINATION.len() + ": \r\n".len() + DISABLED.len();
/// A message with a status is never traced.
const FIRST_LINE: &[u8] = b"NATS/1.0\r\n";

pub struct Request<'a> {
    /// Empty if it is the account's to say.
    pub destination: &'a [u8],
    pub is_only: bool,
    pub hop: &'a [u8],
    /// The destination is not in this account.
    pub is_astray: bool,
}

/// Whether the headers may ask for a trace. This one pass is all that other messages pay.
#[inline]
pub fn is_asked(message: &Message, heeds_parents: impl Fn() -> bool) -> bool {
    let headers = &message.body[..message.headers_len];
    memchr::memchr_iter(b':', headers).any(|colon| {
        let (name, rest) = headers.split_at(colon);
        let is_parent = || {
            // Only at the start of a line, or a line full of them would be read once for each.
            let start = name.len().saturating_sub(PARENT.len());
            name[start..].eq_ignore_ascii_case(PARENT) && name[..start].ends_with(b"\n")
        };
        let value = || rest[1..].split(|&byte| byte == b'\n').next().unwrap_or_default();
        matches!(name.last(), Some(b't' | b'T'))
            && (name.ends_with(DESTINATION.as_bytes())
                || is_parent() && heeds_parents() && is_sampled(value().trim_ascii()))
    })
}

impl<'a> Request<'a> {
    pub fn read(message: &Message<'a>) -> Option<Self> {
        let fields = || headers::fields(message).filter(|(_, value)| !value.is_empty());
        let first = |wanted: &str| {
            fields().find(|(name, _)| *name == wanted.as_bytes()).map_or(&[][..], |it| it.1)
        };
        let has_parent =
            || fields().any(|(name, value)| name.eq_ignore_ascii_case(PARENT) && is_sampled(value));
        let destination = first(DESTINATION);
        if !message.body.starts_with(FIRST_LINE)
            || destination == DISABLED
            || destination.is_empty() && !has_parent()
        {
            return None;
        }
        let only = first(ONLY);
        let is_on = ["1", "true", "on"].iter().any(|on| only.eq_ignore_ascii_case(on.as_bytes()));
        Some(Self {
            destination,
            is_only: is_on && !destination.is_empty(),
            hop: first(HOP),
            is_astray: !first(ORIGIN_ACCOUNT).is_empty(),
        })
    }
}

/// Every subject that some server could take for the destination. Malformed headers are read in
/// more than one way, and put right by whatever adds one, so the first is not enough.
pub fn destinations<'a>(message: &Message<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let lines = message.body[..message.headers_len].split(|&byte| byte == b'\n');
    // A lone CR ends a line for some, and is white space for others.
    let lines = lines.flat_map(|line| line.split(|&byte| byte == b'\r').chain([line]));
    let values = lines.filter_map(|it| it.strip_prefix(DESTINATION.as_bytes())?.strip_prefix(b":"));
    values.map(<[u8]>::trim_ascii).filter(|&value| !value.is_empty() && value != DISABLED)
}

/// The same message, which no server will trace. One with no room for the mark only loses its
/// destination, since a leaf closes its link for a message that is too large.
pub fn disabled<'a>(
    message: &Message<'a>,
    max_payload: usize,
    room: &'a mut Vec<u8>,
) -> Message<'a> {
    if message.body.len() + MARK_LEN <= max_payload {
        headers::with(message, DESTINATION, DISABLED, room)
    } else {
        headers::without(message, DESTINATION, room).unwrap_or(*message)
    }
}

/// Of `version-trace-parent-flags`, the last bit.
fn is_sampled(parent: &[u8]) -> bool {
    let mut parts = parent.split(|&byte| byte == b'-');
    let flags = parts.nth(3).filter(|flags| flags.len() == 2 && parts.next().is_none());
    let flags = flags.and_then(|flags| u8::from_str_radix(str::from_utf8(flags).ok()?, 16).ok());
    flags.is_some_and(|flags| flags & 1 == 1)
}
