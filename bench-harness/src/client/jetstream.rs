//! Checks what JetStream sends. Its numbers vary in length, so these frames have to be parsed.

use std::fmt::{self, Display, Formatter};

use anyhow::{Context, Result, ensure};
use memchr::memmem::Finder;

use super::{Frames, Verify};

pub const STREAM: &str = "BENCH";

pub struct Parsed<'a> {
    /// The control line, without the payload's size.
    pub control: &'a [u8],
    pub payload: &'a [u8],
    /// Of the whole frame.
    pub length: usize,
}

impl<'a> Parsed<'a> {
    /// `None` if it is incomplete.
    pub fn first_of(input: &'a [u8]) -> Result<Option<Self>> {
        let Some(end) = memchr::memchr(b'\n', input) else { return Ok(None) };
        let line = &input[..end];
        let space = line.iter().rposition(|&byte| byte == b' ').unwrap_or(0);
        let size = line.get(space + 1..).and_then(|size| number(size, b'\r'));
        let (size, _) = size.with_context(|| format!("\"{}\" has no size", line.escape_ascii()))?;
        let Some(body) = input[end + 1..].get(..size as usize + 2) else { return Ok(None) };
        let payload = body.strip_suffix(b"\r\n").context("a message does not end in CRLF")?;
        Ok(Some(Self { control: &line[..space], payload, length: end + 1 + body.len() }))
    }
}

impl Display for Parsed<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "\"{}\" with \"{}\"", self.control.escape_ascii(), self.payload.escape_ascii())
    }
}

/// The number that `text` begins with, and what follows the `end` after it.
fn number(text: &[u8], end: u8) -> Option<(u64, &[u8])> {
    let mut value = 0;
    for (index, &byte) in text.iter().enumerate().take(19) {
        if !byte.is_ascii_digit() {
            return (byte == end && index > 0).then(|| (value, &text[index + 1..]));
        }
        value = 10 * value + u64::from(byte - b'0');
    }
    None
}

/// The sequences that a stream has given out, to all publishers.
#[derive(Default)]
pub struct Sequences {
    pub published: u64,
    pub acknowledged: u64,
    is_taken: Vec<bool>,
}

impl Sequences {
    fn take(&mut self, sequence: u64) -> Result<()> {
        ensure!((1..=self.published).contains(&sequence), "sequence {sequence} was skipped to");
        if self.is_taken.len() <= sequence as usize {
            self.is_taken.resize(2 * sequence as usize, false);
        }
        let was_taken = std::mem::replace(&mut self.is_taken[sequence as usize], true);
        ensure!(!was_taken, "sequence {sequence} was given out twice");
        self.acknowledged += 1;
        Ok(())
    }
}

/// One publisher's acks, which must come in order, each to its own reply subject.
pub struct Acks {
    /// Up to the five digits that tell the reply subjects apart.
    control: String,
    opening: String,
    pub received: u64,
    last_sequence: u64,
}

impl Acks {
    /// The reply subjects are `inbox`, then `{item}{group}`.
    pub fn new(inbox: &str) -> Self {
        let opening = format!("{{\"stream\":\"{STREAM}\",\"seq\":");
        Self { control: format!("MSG {inbox}"), opening, received: 0, last_sequence: 0 }
    }

    pub fn among<'a>(&'a mut self, sequences: &'a mut Sequences) -> impl Verify {
        (self, sequences)
    }

    fn sequence_in(&self, ack: &Parsed) -> Option<u64> {
        let reply = number(ack.control.strip_prefix(self.control.as_bytes())?, b' ')?;
        let (sequence, rest) = number(ack.payload.strip_prefix(self.opening.as_bytes())?, b'}')?;
        (reply == (self.received % 100_000, b"1") && rest.is_empty()).then_some(sequence)
    }
}

impl Verify for (&mut Acks, &mut Sequences) {
    fn verify(&mut self, input: &[u8]) -> Result<usize> {
        let (acks, sequences) = self;
        let Some(ack) = Parsed::first_of(input)? else { return Ok(0) };
        let sequence = acks.sequence_in(&ack).filter(|&it| it > acks.last_sequence);
        let due = acks.received;
        acks.last_sequence = sequence.with_context(|| format!("{ack} came for publish {due}"))?;
        sequences.take(acks.last_sequence)?;
        acks.received += 1;
        Ok(ack.length)
    }
}

/// A consumer that must get a stream's messages once each, in order. It answers each with an ack.
pub struct Deliveries {
    frames: Frames,
    /// What precedes the subject to acknowledge on.
    control: String,
    /// Within that subject, what precedes the sequences of a first delivery.
    names: Finder<'static>,
    pub received: u64,
    /// To be sent.
    pub acks: Vec<u8>,
    pub last_ack_subject: Vec<u8>,
}

impl Deliveries {
    /// The stream's message 1 has the payload of frame 0.
    pub fn new(subject: &str, consumer: &str, frames: Frames) -> Self {
        Self {
            frames,
            control: format!("MSG {subject} 1 "),
            names: Finder::new(&format!(".{STREAM}.{consumer}.1.")).into_owned(),
            received: 0,
            acks: Vec::new(),
            last_ack_subject: Vec::new(),
        }
    }

    fn ack_subject_of<'a>(&mut self, message: &Parsed<'a>) -> Option<&'a [u8]> {
        let subject = message.control.strip_prefix(self.control.as_bytes())?;
        let numbers = &subject[self.names.find(subject)? + self.names.needle().len()..];
        let (in_stream, rest) = number(numbers, b'.')?;
        let is_next = [in_stream, number(rest, b'.')?.0] == [self.received + 1; 2];
        (is_next && message.payload == self.frames.payload(self.received)).then_some(subject)
    }
}

impl Verify for Deliveries {
    fn verify(&mut self, input: &[u8]) -> Result<usize> {
        let Some(message) = Parsed::first_of(input)? else { return Ok(0) };
        let (subject, due) = (self.ack_subject_of(&message), self.received + 1);
        let subject = subject.with_context(|| format!("{message} came for message {due}"))?;
        for part in [b"PUB ", subject, b" 4\r\n+ACK\r\n"] {
            self.acks.extend_from_slice(part);
        }
        subject.clone_into(&mut self.last_ack_subject);
        self.received = due;
        Ok(message.length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives two publishers, of three messages in all, each `(publisher, reply, sequence)` in turn.
    fn acknowledge(acks: &[(usize, u64, &str)]) -> Result<u64> {
        let mut publishers = [Acks::new("in."), Acks::new("in.")];
        let mut sequences = Sequences { published: 3, ..Sequences::default() };
        for (publisher, reply, sequence) in acks {
            let ack = format!("{{\"stream\":\"BENCH\",\"seq\":{sequence}}}");
            let frame = format!("MSG in.{reply:05} 1 {}\r\n{ack}\r\n", ack.len()).into_bytes();
            let mut verifier = publishers[*publisher].among(&mut sequences);
            assert_eq!(verifier.verify(&frame[..frame.len() - 1])?, 0);
            assert_eq!(verifier.verify(&frame)?, frame.len());
        }
        Ok(sequences.acknowledged)
    }

    #[test]
    fn acks_come_in_order_and_share_no_sequence() {
        assert_eq!(acknowledge(&[(0, 0, "2"), (1, 0, "1"), (0, 1, "3")]).unwrap(), 3);
        for (acks, expected) in [
            ([(0, 0, "1"), (1, 0, "1")], "given out twice"),
            ([(0, 0, "1"), (0, 1, "4")], "skipped to"),
            ([(0, 0, "2"), (0, 1, "1")], "came for publish 1"),
            ([(0, 0, "1"), (0, 2, "2")], "came for publish 1"),
            ([(0, 0, "1"), (0, 1, "2,\"duplicate\":true")], "came for publish 1"),
        ] {
            let error = acknowledge(&acks).unwrap_err().to_string();
            assert!(error.contains(expected), "{acks:?}: {error}");
        }
    }

    #[test]
    fn only_the_next_message_is_acknowledged_and_only_the_first_time() {
        let deliver = |numbers: &str, payload| {
            let control = format!("MSG a 1 $JS.ACK.BENCH.c.{numbers}.99.0");
            let mut consumer = Deliveries::new("a", "c", Frames::new("PUB a", 16));
            consumer.verify(Frames::new(&control, 16).one(payload)).ok().map(|_| consumer.acks)
        };
        assert_eq!(deliver("1.1.1", 0).unwrap(), b"PUB $JS.ACK.BENCH.c.1.1.1.99.0 4\r\n+ACK\r\n");
        for (numbers, payload) in [("2.1.1", 0), ("1.2.1", 0), ("1.1.2", 0), ("1.1.1", 1)] {
            assert_eq!(deliver(numbers, payload), None, "{numbers}");
        }
    }
}
