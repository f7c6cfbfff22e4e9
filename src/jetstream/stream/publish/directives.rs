//! The headers by which a publisher instructs a stream.
//!
//! As in nats-server, names match in their exact case, the first of a name counts, and an empty
//! value is as good as none.

use midge_storage::{Rollup, Stored, StreamSeq};

use super::ttl::Ttl;
use crate::jetstream::stream::error::StreamError;
use crate::protocol::{Message, headers};
use crate::subject::is_literal;

const VERSION: &[u8] = b"NATS/1.0";
const NO_HEADERS: &[u8] = b"NATS/1.0\r\n\r\n";

#[derive(Default)]
pub struct Directives<'a> {
    pub id: &'a [u8],
    pub expected_stream: &'a [u8],
    pub expected_last_id: &'a [u8],
    pub expected_subject: &'a [u8],
    expected_last_seq: &'a [u8],
    expected_subject_seq: &'a [u8],
    pub rollup: &'a [u8],
    pub batch_id: &'a [u8],
    pub batch_seq: &'a [u8],
    pub batch_commit: &'a [u8],
    pub required_level: &'a [u8],
    pub increment: &'a [u8],
    ttl: &'a [u8],
    pub schedule: &'a [u8],
    pub schedule_next: &'a [u8],
    pub scheduler: &'a [u8],
    pub request_info: &'a [u8],
}

impl<'a> Directives<'a> {
    pub fn read(message: &Message<'a>) -> Self {
        let mut found = Self::default();
        let headers = &message.body[..message.headers_len];
        let mut end = headers.len();
        // Backwards, so that the first of a name is the one that stays.
        for newline in memchr::memrchr_iter(b'\n', headers) {
            if headers[..newline].ends_with(b"\r") {
                found.note(&headers[newline + 1..end]);
                end = newline - 1;
            }
        }
        found
    }

    pub fn of_stored(&Stored { body, headers_len, .. }: &Stored<'a>) -> Self {
        Self::read(&Message { body, headers_len, ..Message::default() })
    }

    fn note(&mut self, line: &'a [u8]) {
        let Some(line) = line.strip_prefix(b"Nats-") else { return };
        let Some(colon) = line.iter().position(|&byte| byte == b':') else { return };
        let field = match &line[..colon] {
            b"Msg-Id" => &mut self.id,
            b"Expected-Stream" => &mut self.expected_stream,
            b"Expected-Last-Msg-Id" => &mut self.expected_last_id,
            b"Expected-Last-Sequence" => &mut self.expected_last_seq,
            b"Expected-Last-Subject-Sequence" => &mut self.expected_subject_seq,
            b"Expected-Last-Subject-Sequence-Subject" => &mut self.expected_subject,
            b"Rollup" => &mut self.rollup,
            b"Batch-Id" => &mut self.batch_id,
            b"Batch-Sequence" => &mut self.batch_seq,
            b"Batch-Commit" => &mut self.batch_commit,
            b"Required-Api-Level" => &mut self.required_level,
            b"Incr" => &mut self.increment,
            b"TTL" => &mut self.ttl,
            b"Schedule" => &mut self.schedule,
            b"Schedule-Next" => &mut self.schedule_next,
            b"Scheduler" => &mut self.scheduler,
            b"Request-Info" => &mut self.request_info,
            _ => return,
        };
        *field = unindented(&line[colon + 1..]);
    }

    /// The message as it is stored: without a status, which a consumer would take for the server's,
    /// and without the identity that an import added.
    pub fn strip<'b>(&self, message: &Message<'b>, room: &'b mut Vec<u8>) -> Message<'b> {
        let headers = &message.body[..message.headers_len];
        let status_len = headers.strip_prefix(VERSION).and_then(|it| memchr::memchr(b'\r', it));
        let mut status_len = status_len.unwrap_or(0);
        if status_len == 0 && self.request_info.is_empty() {
            return *message;
        }
        let mut headers_len = message.headers_len;
        match headers::without(message, headers::REQUEST_INFO, room) {
            Some(rest) => {
                headers_len = rest.headers_len;
                status_len = memchr::memchr(b'\r', &room[VERSION.len()..]).unwrap_or(0);
            }
            None => message.body.clone_into(room),
        }
        if status_len > 0 {
            room.drain(VERSION.len()..VERSION.len() + status_len);
            headers_len -= status_len;
        }
        let skipped = if &room[..headers_len] == NO_HEADERS { headers_len } else { 0 };
        let (body, headers_len) = (&room[skipped..], headers_len - skipped);
        Message { body, headers_len, owner: None, ..*message }
    }

    pub fn expected_last_seq(&self) -> Option<StreamSeq> {
        expected_seq(self.expected_last_seq)
    }

    pub fn expected_subject_seq(&self) -> Option<StreamSeq> {
        expected_seq(self.expected_subject_seq)
    }

    pub fn rollup(&self) -> Result<Rollup, StreamError> {
        match self.rollup {
            [] => Ok(Rollup::None),
            value if value.eq_ignore_ascii_case(b"sub") => Ok(Rollup::Subject),
            value if value.eq_ignore_ascii_case(b"all") => Ok(Rollup::All),
            value => Err(StreamError::RollupUnknown(String::from_utf8_lossy(value).to_lowercase())),
        }
    }

    pub fn refuse_counters(&self) -> Result<(), StreamError> {
        match self.increment {
            [] => Ok(()),
            text if is_integer(text) => Err(StreamError::CountersDisabled),
            _ => Err(StreamError::IncrementInvalid),
        }
    }

    /// Whether it has a condition or a rollup, neither of which goes with an increment.
    pub fn depends_on_order(&self) -> bool {
        let on_subject = [self.expected_subject, self.expected_subject_seq, self.rollup];
        let on_stream = [self.expected_stream, self.expected_last_id, self.expected_last_seq];
        on_subject.iter().chain(&on_stream).any(|value| !value.is_empty())
    }

    pub fn ttl(&self) -> Result<Option<Ttl>, StreamError> {
        Ttl::parse(self.ttl)
    }

    pub fn refuse_schedules(&self, subject: &[u8]) -> Result<(), StreamError> {
        let names_another = !self.scheduler.is_empty() && self.scheduler != subject;
        match (self.schedule, self.schedule_next, self.scheduler) {
            ([], [], []) => Ok(()),
            ([], next, _) if next != b"purge" || !names_another => {
                Err(StreamError::SchedulerInvalid)
            }
            _ => Err(StreamError::SchedulesDisabled),
        }
    }
}

/// For a header that few messages are asked for. Unlike a directive, it can be there and be empty.
pub fn header<'a>(headers: &'a [u8], name: &str) -> Option<&'a [u8]> {
    header_lines(headers)
        .find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":"))
        .map(unindented)
}

/// Those after the version, without their endings.
pub fn header_lines(headers: &[u8]) -> impl Iterator<Item = &[u8]> {
    let ends = memchr::memmem::find_iter(headers, b"\r\n").chain([headers.len()]);
    let mut start = 0;
    let lines = ends.map(move |end| &headers[std::mem::replace(&mut start, end + 2)..end]);
    lines.skip(1).filter(|line| !line.is_empty())
}

#[inline]
fn unindented(mut value: &[u8]) -> &[u8] {
    while let [b' ', rest @ ..] = value {
        value = rest;
    }
    value
}

pub fn is_integer(text: &[u8]) -> bool {
    let ([b'+' | b'-', digits @ ..] | digits) = text;
    !digits.is_empty() && digits.iter().all(u8::is_ascii_digit)
}

/// Digits alone, without a sign.
#[inline]
pub fn decimal(digits: &[u8]) -> Option<u64> {
    let add_digit = |number: u64, byte: &u8| {
        number.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into())
    };
    digits.iter().try_fold(0, add_digit).filter(|_| !digits.is_empty())
}

/// What is no number is a sequence that no message has.
fn expected_seq(text: &[u8]) -> Option<StreamSeq> {
    (!text.is_empty()).then(|| decimal(text).map_or(StreamSeq::MAX, StreamSeq))
}

/// A header can hold what no `PUB` could name.
pub fn is_subject(text: &[u8]) -> bool {
    is_literal(text) && !text.iter().any(|byte| *byte == b' ' || byte.is_ascii_control())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `body` ends in a payload of two bytes.
    fn message(body: &str) -> Message<'_> {
        Message { body: body.as_bytes(), headers_len: body.len() - 2, ..Message::default() }
    }

    #[test]
    fn the_first_header_of_the_exact_name_counts() {
        for (body, id) in [
            ("NATS/1.0\r\nNats-Msg-Id:  a \r\nNats-Msg-Id: b\r\n\r\nhi", "a "),
            ("NATS/1.0\r\nnats-msg-id: a\r\nNats-Msg-Ids: b\r\n\r\nhi", ""),
            ("NATS/1.0\r\nA: b\nNats-Msg-Id: a\r\n\r\nhi", ""),
            ("\nNats-Msg-Id: a\r\nhi", ""),
            ("\r\nNats-Msg-Id:ahi", "a"),
        ] {
            assert_eq!(Directives::read(&message(body)).id, id.as_bytes(), "{body:?}");
        }
    }

    #[test]
    fn a_status_and_an_identity_are_not_stored() {
        for (body, stored) in [
            ("NATS/1.0 100 Idle\r\n\r\nhi", "hi"),
            ("NATS/1.0 100\r\nA: b\r\n\r\nhi", "NATS/1.0\r\nA: b\r\n\r\nhi"),
            ("NATS/1.0\r\nNats-Request-Info: {}\r\n\r\nhi", "hi"),
            ("NATS/1.0 1\r\nNats-Request-Info: {}\r\nA: b\r\n\r\nhi", "NATS/1.0\r\nA: b\r\n\r\nhi"),
            ("?\r\nNats-Request-Info: {}hi", "NATS/1.0\r\n?\r\n\r\nhi"),
            ("NATS/1.0\r\n\r\nhi", "NATS/1.0\r\n\r\nhi"),
        ] {
            let (sent, room) = (message(body), &mut Vec::new());
            assert_eq!(Directives::read(&sent).strip(&sent, room), message(stored), "{body:?}");
        }
    }
}
