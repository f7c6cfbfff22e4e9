//! Topics as subjects, and subjects as topics, as nats-server maps them.
//!
//! A level is a token. Since no level holds a `/`, that character is free to escape with: `//` is a
//! dot, `/` alone is an empty level, and `/*` and `/>` are the levels that NATS would take for
//! wildcards.

use super::packet::properties::RESPONSE_TOPIC;
use super::packet::{Properties, text};
use super::{Fault, Reason};

pub const SHARED: &str = "$share/";
/// The store's own subjects, which no device may name.
const RESERVED: &[u8] = b"$MQTT.";

/// The bytes that mean the same in a topic and in a subject, wherever they stand.
const IS_PLAIN: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], b'!');
    while byte <= b'~' {
        table[byte as usize] = !matches!(byte, b'/' | b'.' | b'+' | b'#' | b'*' | b'>');
        byte += 1;
    }
    table
};

/// The short way, for a name whose separators are all that change. Returns whether it was one.
#[inline(always)]
fn swap_separators(name: &[u8], from: u8, to: u8, out: &mut Vec<u8>) -> bool {
    let (mut is_plain, mut was_separator) = (true, true);
    out.clear();
    out.extend(name.iter().map(|&byte| {
        let is_separator = byte == from;
        is_plain &= IS_PLAIN[usize::from(byte)] | (is_separator & !was_separator);
        was_separator = is_separator;
        if is_separator { to } else { byte }
    }));
    is_plain && !was_separator
}

/// Replaces what `subject` holds. The result is literal, and safe in a line of protocol.
#[inline]
pub fn to_subject(topic: &[u8], subject: &mut Vec<u8>) -> Result<(), Fault> {
    if swap_separators(topic, b'/', b'.', subject) { Ok(()) } else { escape(topic, subject) }
}

/// The same for the response topic, if there is one.
pub fn to_reply(properties: Properties, reply: &mut Vec<u8>) -> Result<(), Fault> {
    reply.clear();
    properties.bytes(RESPONSE_TOPIC).map_or(Ok(()), |topic| to_subject(topic, reply))
}

fn escape(topic: &[u8], subject: &mut Vec<u8>) -> Result<(), Fault> {
    let topic = text(topic)?;
    if topic.is_empty() {
        return Err(Fault::protocol("a topic is empty"));
    }
    if topic.contains(['+', '#']) {
        return Err(Fault::protocol("a topic holds a wildcard"));
    }
    if has_blank(topic) {
        let cause = "a topic holds a space or a control character";
        return Err(Fault::new(Reason::TOPIC_INVALID, cause));
    }
    join_levels(topic, subject);
    Ok(())
}

fn has_blank(name: &str) -> bool {
    name.contains(|character: char| character == ' ' || character.is_ascii_control())
}

fn join_levels(name: &str, subject: &mut Vec<u8>) {
    subject.clear();
    for level in name.split('/') {
        match level {
            "+" => subject.push(b'*'),
            "#" => subject.push(b'>'),
            "" | "*" | ">" => subject.extend([b'/'].into_iter().chain(level.bytes())),
            _ => level.bytes().for_each(|byte| match byte {
                b'.' => subject.extend_from_slice(b"//"),
                _ => subject.push(byte),
            }),
        }
        subject.push(b'.');
    }
    subject.pop();
}

/// Replaces what `topic` holds, unless no topic may be what the subject would give.
#[inline]
pub fn from_subject(subject: &[u8], topic: &mut Vec<u8>) -> Option<()> {
    let is_valid = swap_separators(subject, b'.', b'/', topic) || unescape(subject, topic);
    (is_valid && topic.len() <= u16::MAX.into()).then_some(())
}

fn unescape(mut subject: &[u8], topic: &mut Vec<u8>) -> bool {
    topic.clear();
    loop {
        let (byte, rest) = match subject {
            [b'/', b'/', rest @ ..] => (Some(b'.'), rest),
            [b'/', rest @ ..] => (None, rest),
            [b'.', rest @ ..] => (Some(b'/'), rest),
            [byte, rest @ ..] => (Some(*byte), rest),
            [] => break,
        };
        topic.extend(byte);
        subject = rest;
    }
    text(topic).is_ok_and(|it| !it.is_empty() && !it.contains(['+', '#']) && !has_blank(it))
}

pub fn is_reserved(subject: &[u8]) -> bool {
    subject.starts_with(RESERVED)
}

/// What a subscription asks for, in NATS's terms.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    pub pattern: Vec<u8>,
    /// The name of a shared subscription.
    pub queue: Option<Vec<u8>>,
}

impl Filter {
    pub fn parse(filter: &str) -> Result<Self, Fault> {
        let invalid = |cause| Err(Fault::new(Reason::FILTER_INVALID, cause));
        if has_blank(filter) {
            return invalid("it holds a space or a control character");
        }
        let (queue, filter) = match filter.strip_prefix(SHARED).map(|it| it.split_once('/')) {
            None => (None, filter),
            Some(Some((name, filter))) if !name.is_empty() && !name.contains(['+', '#']) => {
                (Some(name.into()), filter)
            }
            Some(_) => return invalid("it is not of the form $share/name/filter"),
        };
        let fixed = if filter == "#" { "" } else { filter.strip_suffix("/#").unwrap_or(filter) };
        if filter.is_empty() {
            return invalid("it is empty");
        }
        if fixed.split('/').any(|level| level != "+" && level.contains(['+', '#'])) {
            return invalid("a wildcard must be a whole level, and # the last");
        }
        let mut pattern = Vec::new();
        join_levels(filter, &mut pattern);
        Ok(Self { pattern, queue })
    }

    /// `a/#` takes two, since it matches `a` as well.
    pub fn patterns(&self) -> impl Iterator<Item = &[u8]> {
        [Some(&self.pattern[..]), self.pattern.strip_suffix(b".>")].into_iter().flatten()
    }

    pub fn starts_with_wildcard(&self) -> bool {
        matches!(self.pattern[..], [b'*' | b'>'] | [b'*', b'.', ..])
    }

    /// A wildcard never matches a first level that starts with `$`.
    pub fn hides(&self, subject: &[u8]) -> bool {
        self.starts_with_wildcard() && subject.starts_with(b"$")
    }
}

#[cfg(test)]
mod tests;
