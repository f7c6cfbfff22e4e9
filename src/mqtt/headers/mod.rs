//! What a PUBLISH says besides its topic and payload, as NATS headers, and the way back.
//!
//! A user property is a header of the same name, if that would neither break a line nor pass for
//! the server's word. All else is in headers that start with `Nmqtt-`, percent-encoded.

use std::borrow::Cow;

use jiff::Timestamp;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

use super::packet::Publish;
use super::packet::properties::{self, Value, put};
use super::{Qos, topic};
use crate::protocol::{Message, headers};

const VERSION: &[u8] = b"NATS/1.0\r\n";
/// All that a PUBLISH at QoS 0 gets, if it is not retained and has no properties.
pub const PLAIN: &[u8] = b"NATS/1.0\r\nNmqtt-Pub:0\r\n\r\n";

const OURS: &[u8] = b"Nmqtt-";
const QOS: &[u8] = b"Nmqtt-Pub";
const RETAIN: &[u8] = b"Nmqtt-Retain";
const FORMAT: &[u8] = b"Nmqtt-Format";
/// In milliseconds since 1970.
const EXPIRES: &[u8] = b"Nmqtt-Expires";
const CONTENT_TYPE: &[u8] = b"Nmqtt-Content-Type";
const CORRELATION: &[u8] = b"Nmqtt-Correlation";
/// `name=value`, for a user property that cannot be a header.
const PROPERTY: &[u8] = b"Nmqtt-Property";
/// On the shelf, the reply subject.
const REPLY: &[u8] = b"Nmqtt-Reply";
/// On the shelf, what comes before the name of a header that a stream would obey.
const KEPT: &[u8] = b"Nmqtt-Kept-";
const OBEYED: &[u8] = b"Nats-";
/// The next server would trust these, and report to a subject that nobody has checked.
const TRACING: &[u8] = b"Nats-Trace-";

const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
const ESCAPED_IN_NAMES: &AsciiSet = &ESCAPED.add(b'=');

/// What decides whether, and how, a message is delivered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub qos: Qos,
    pub retain: bool,
    /// In milliseconds since 1970.
    pub expires: Option<i64>,
}

impl Marks {
    #[inline(always)]
    pub fn of(message: &Message) -> Self {
        if are_plain(message) { Self::default() } else { Self::read(message) }
    }

    fn read(message: &Message) -> Self {
        let mut marks = Self::default();
        for field in headers::fields(message) {
            match field {
                (QOS, [b'1', ..]) => marks.qos = Qos::AtLeastOnce,
                (QOS, [b'2', ..]) => marks.qos = Qos::ExactlyOnce,
                (RETAIN, b"1") => marks.retain = true,
                (EXPIRES, time) => {
                    marks.expires = str::from_utf8(time).ok().and_then(|it| it.parse().ok());
                }
                _ => {}
            }
        }
        marks
    }
}

#[inline(always)]
fn are_plain(message: &Message) -> bool {
    message.headers_len == 0 || message.body[..message.headers_len] == *PLAIN
}

/// A NATS client's message at QoS 0 and not retained, or `None` if it claims nothing else. A service
/// may echo a request's headers, and a subscription would wait for the store's copy of its answer.
#[inline]
pub fn unmarked<'a>(message: &Message<'a>, room: &'a mut Vec<u8>) -> Option<Message<'a>> {
    // Few other headers hold the letter.
    let block = &message.body[..message.headers_len];
    let has_ours = !block.is_empty()
        && memchr::memchr_iter(b'q', block).any(|at| block[at..].starts_with(b"qtt-"));
    // What is published to the store's own subjects is stored.
    if !has_ours || topic::is_reserved(message.subject) {
        return None;
    }
    room.clear();
    for field in headers::fields(message) {
        if let (QOS, value @ [b'1' | b'2', ..]) | (RETAIN, value @ b"1") = field {
            if room.is_empty() {
                room.extend_from_slice(message.body);
            }
            room[value.as_ptr().addr() - block.as_ptr().addr()] = b'0';
        }
    }
    (!room.is_empty()).then_some(Message { body: room, owner: None, ..*message })
}

/// Replaces what `body` holds with the headers and the payload, and returns the former's length.
/// `now` is in milliseconds since 1970.
pub fn write_body(publish: &Publish, now: i64, body: &mut Vec<u8>) -> usize {
    body.clear();
    body.extend_from_slice(VERSION);
    line(body, QOS, &[b'0' + publish.qos as u8]);
    if publish.retain {
        line(body, RETAIN, b"1");
    }
    let encoded = |bytes, set| Cow::from(percent_encode(bytes, set));
    for property in publish.properties.iter() {
        match property {
            (properties::PAYLOAD_FORMAT, Value::Number(format)) => {
                line(body, FORMAT, &[b'0' + format as u8]);
            }
            (properties::MESSAGE_EXPIRY, Value::Number(seconds)) => {
                let expires = now + i64::from(seconds) * 1000;
                line(body, EXPIRES, itoa::Buffer::new().format(expires).as_bytes());
            }
            (properties::CONTENT_TYPE, Value::Bytes(text)) => {
                line(body, CONTENT_TYPE, encoded(text, ESCAPED).as_bytes());
            }
            (properties::CORRELATION_DATA, Value::Bytes(data)) => {
                line(body, CORRELATION, encoded(data, ESCAPED).as_bytes());
            }
            (_, Value::Pair(name, value)) if can_be_header(name, value) => {
                line(body, name.as_bytes(), value.as_bytes());
            }
            (_, Value::Pair(name, value)) => {
                let name = encoded(name.as_bytes(), ESCAPED_IN_NAMES);
                let pair = format!("{name}={}", encoded(value.as_bytes(), ESCAPED));
                line(body, PROPERTY, pair.as_bytes());
            }
            _ => {}
        }
    }
    finish(body, publish.payload)
}

fn can_be_header(name: &str, value: &str) -> bool {
    let is_in_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    !name.is_empty()
        && name.bytes().all(is_in_token)
        && !starts_with(name.as_bytes(), OURS)
        && !starts_with(name.as_bytes(), TRACING)
        && !name.eq_ignore_ascii_case(headers::REQUEST_INFO)
        && !value.contains(char::is_control)
        && value.trim() == value
}

fn starts_with(name: &[u8], prefix: &[u8]) -> bool {
    name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

fn line(body: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    for part in [name, b":", value, b"\r\n"] {
        body.extend_from_slice(part);
    }
}

fn finish(body: &mut Vec<u8>, payload: &[u8]) -> usize {
    body.extend_from_slice(b"\r\n");
    let headers_len = body.len();
    body.extend_from_slice(payload);
    headers_len
}

/// Adds what a message's reply subject and headers say to a list of properties. Whatever MQTT
/// cannot carry is left out, as a NATS client may send any bytes.
#[inline]
pub fn write_properties(message: &Message, marks: Marks, now: Timestamp, list: &mut Vec<u8>) {
    if !message.reply.is_empty() || !are_plain(message) {
        write_all_properties(message, marks, now.as_millisecond(), list);
    }
}

fn write_all_properties(message: &Message, marks: Marks, now: i64, list: &mut Vec<u8>) {
    let mut topic = Vec::new();
    if topic::from_subject(message.reply, &mut topic).is_some() {
        put(list, properties::RESPONSE_TOPIC, Value::Bytes(&topic));
    }
    if let Some(expires) = marks.expires {
        let left = u64::try_from(expires.saturating_sub(now)).unwrap_or(0).div_ceil(1000);
        put(list, properties::MESSAGE_EXPIRY, Value::Number(left.try_into().unwrap_or(u32::MAX)));
    }
    let decoded = |bytes| Cow::from(percent_decode(bytes));
    // A client must close on a packet that has one of these twice.
    let mut seen = 0_u64;
    let mut once = |list: &mut Vec<u8>, id: u8, value: Value| {
        if seen & (1 << id) == 0 {
            put(list, id, value);
        }
        seen |= 1 << id;
    };
    let pair = |list: &mut Vec<u8>, name: &[u8], value: &[u8]| {
        if let (Ok(name), Ok(value)) = (str::from_utf8(name), str::from_utf8(value)) {
            put(list, properties::USER, Value::Pair(name, value));
        }
    };
    for field in headers::fields(message) {
        match field {
            (FORMAT, &[digit @ (b'0' | b'1')]) => {
                once(list, properties::PAYLOAD_FORMAT, Value::Number((digit - b'0').into()));
            }
            (CONTENT_TYPE, text) => {
                once(list, properties::CONTENT_TYPE, Value::Bytes(&decoded(text)));
            }
            (CORRELATION, data) => {
                once(list, properties::CORRELATION_DATA, Value::Bytes(&decoded(data)));
            }
            (PROPERTY, both) => {
                if let Some(at) = memchr::memchr(b'=', both) {
                    pair(list, &decoded(&both[..at]), &decoded(&both[at + 1..]));
                }
            }
            (name, _) if starts_with(name, OURS) => {}
            (name, value) => pair(list, name, value),
        }
    }
}

/// The same message, fit to be stored for others. A stream keeps no reply subject, and would obey a
/// header such as `Nats-Rollup` at the cost of every session in it.
pub fn shelve<'a>(message: &Message<'a>, room: &'a mut Vec<u8>) -> Message<'a> {
    room.clear();
    room.extend_from_slice(VERSION);
    for (name, value) in headers::fields(message) {
        if starts_with(name, OBEYED) {
            room.extend_from_slice(KEPT);
        }
        line(room, name, value);
    }
    if !message.reply.is_empty() {
        line(room, REPLY, message.reply);
    }
    let headers_len = finish(room, &message.body[message.headers_len..]);
    Message { subject: message.subject, body: room, headers_len, ..Message::default() }
}

/// Undoes [`shelve`], and drops what storing has added.
pub fn unshelve<'a>(message: &Message<'a>, room: &'a mut Vec<u8>) -> Message<'a> {
    room.clear();
    room.extend_from_slice(VERSION);
    let mut reply = &[][..];
    for (name, value) in headers::fields(message) {
        match name {
            REPLY if value.iter().all(|&byte| byte > b' ') => reply = value,
            _ if starts_with(name, OBEYED) => {}
            _ => line(room, name.strip_prefix(KEPT).unwrap_or(name), value),
        }
    }
    let headers_len = finish(room, &message.body[message.headers_len..]);
    Message { subject: message.subject, reply, body: room, headers_len, ..Message::default() }
}

#[cfg(test)]
mod tests;
