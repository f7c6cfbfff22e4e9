//! The reply subject of a delivery, which clients read its metadata from and send its ack to:
//! `$JS.ACK.<stream>.<consumer>.<deliveries>.<stream seq>.<consumer seq>.<time>.<pending>`.
//! With `js_ack_fc_v2`, `<domain>.<account hash>.` comes before the stream.

use midge_storage::{StreamSeq, Time};

use super::events::Attempt;
use super::state::{ConsumerSeq, Position};
use crate::jetstream::config::short_hash;
use crate::jetstream::context::World;

/// Five numbers, and the dots between them.
const NUMBERS_LEN_MAX: usize = 5 * 21;

pub struct AckSubject {
    /// The prefix, then the numbers that were last written.
    bytes: Vec<u8>,
    prefix_len: usize,
}

impl AckSubject {
    pub fn new(stream: &str, consumer: &str) -> Self {
        let mut bytes = format!("$JS.ACK.{stream}.{consumer}.").into_bytes();
        bytes.reserve_exact(NUMBERS_LEN_MAX);
        Self { prefix_len: bytes.len(), bytes }
    }

    pub fn pattern(&self) -> Vec<u8> {
        [&self.bytes[..self.prefix_len], b"*.*.*.*.*"].concat()
    }

    #[inline]
    pub fn write(&mut self, attempt: Attempt, stored: Time, pending: u64) -> &[u8] {
        let Attempt { at, count } = attempt;
        let mut digits = itoa::Buffer::new();
        self.bytes.truncate(self.prefix_len);
        for number in [count, at.stream.0, at.consumer.0, stored.0.max(0) as u64] {
            self.bytes.extend_from_slice(digits.format(number).as_bytes());
            self.bytes.push(b'.');
        }
        self.bytes.extend_from_slice(digits.format(pending).as_bytes());
        &self.bytes
    }

    /// `None` if it is another consumer's, or lacks its numbers.
    #[inline]
    pub fn read(&self, subject: &[u8]) -> Option<Attempt> {
        let mut rest = subject.strip_prefix(&self.bytes[..self.prefix_len])?;
        let count = take_number(&mut rest)?;
        let stream = StreamSeq(take_number(&mut rest)?);
        let consumer = ConsumerSeq(take_number(&mut rest)?);
        Some(Attempt { at: Position { stream, consumer }, count })
    }
}

/// A stream as the subjects for acks and flow control name it.
pub fn qualified(stream: &str, account: &str, world: &World) -> String {
    if !world.policy.options.has_long_ack_subjects {
        return stream.into();
    }
    let domain = if world.domain.is_empty() { "_" } else { world.domain };
    format!("{domain}.{}.{stream}", short_hash(account))
}

/// Of the subjects on which requests for flow control are answered. One token follows it.
pub fn flow_prefix(qualified: &str, consumer: &str) -> String {
    format!("$JS.FC.{qualified}.{consumer}.")
}

/// Takes the dot after it too.
#[inline]
fn take_number(rest: &mut &[u8]) -> Option<u64> {
    let mut number = 0_u64;
    for (place, &byte) in rest.iter().enumerate() {
        match byte {
            b'0'..=b'9' => number = number.checked_mul(10)?.checked_add(u64::from(byte - b'0'))?,
            b'.' if place > 0 => {
                *rest = &rest[place + 1..];
                return Some(number);
            }
            _ => break,
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_is_read_back() {
        let mut subject = AckSubject::new("S", "C");
        let at = Position { stream: StreamSeq::MAX, consumer: ConsumerSeq(7) };
        let written = subject.write(Attempt { at, count: 2 }, Time(99), 0).to_vec();
        assert_eq!(written, b"$JS.ACK.S.C.2.18446744073709551615.7.99.0");
        assert_eq!(subject.read(&written), Some(Attempt { at, count: 2 }));
    }

    #[test]
    fn only_its_own_subjects_with_numbers_are_read() {
        let subject = AckSubject::new("S", "C");
        for rest in ["D.1.1.1.1.1", "C.1.x.1.1.1", "C.1.-1.1.1.1", "C.1..1.1.1", "C.1.1.1", "C"] {
            assert_eq!(subject.read(format!("$JS.ACK.S.{rest}").as_bytes()), None, "{rest}");
        }
        assert_eq!(subject.read(b"$JS.ACK.S.C.1.18446744073709551616.1.1.1"), None);
    }
}
