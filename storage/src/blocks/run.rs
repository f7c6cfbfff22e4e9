//! Some consecutive messages, laid out in memory as they are in a block's record.
//!
//! Each is, in little-endian: its sequence (8 bytes), its time (8), the lengths of its subject, of
//! its headers and of its body (4 each), the subject, and the body. If the top bit of its headers'
//! length is set, its deadline (8) follows.

use std::sync::Arc;

use crate::{Stored, StreamSeq, Time};

const HEAD: usize = 28;
const DEADLINE: usize = 8;
/// In the length of the headers, so that a message without one pays nothing.
pub(super) const HAS_DEADLINE: u32 = 1 << 31;

#[derive(Default)]
pub(crate) struct Run {
    bytes: Vec<u8>,
    starts: Vec<u32>,
    first: u64,
    last: u64,
}

impl Run {
    /// `None` unless it is one or more messages, in order.
    pub fn parse(bytes: Vec<u8>) -> Option<Self> {
        let (mut starts, mut first, mut last, mut at) = (Vec::new(), 0, 0, 0);
        while at < bytes.len() {
            let follows = |message: &Stored| last < message.seq.0 && message.seq < StreamSeq::MAX;
            let message = decode(&bytes[at..]).filter(follows)?;
            last = message.seq.0;
            first = if at == 0 { last } else { first };
            starts.push(at.try_into().ok()?);
            at += length(&message);
        }
        (at > 0).then_some(Self { bytes, starts, first, last })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn count(&self) -> usize {
        self.starts.len()
    }

    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    pub fn first(&self) -> u64 {
        self.first
    }

    pub fn last(&self) -> u64 {
        self.last
    }

    pub fn memory(&self) -> usize {
        size_of::<Self>() + self.bytes.capacity() + self.starts.capacity() * size_of::<u32>()
    }

    #[inline]
    pub fn push(&mut self, message: &Stored) {
        if self.is_empty() {
            self.first = message.seq.0;
        }
        self.last = message.seq.0;
        let mut head = [0; HEAD];
        head[..8].copy_from_slice(&message.seq.0.to_le_bytes());
        head[8..16].copy_from_slice(&message.time.0.to_le_bytes());
        head[16..20].copy_from_slice(&(message.subject.len() as u32).to_le_bytes());
        head[20..24].copy_from_slice(&marked_headers_len(message).to_le_bytes());
        head[24..].copy_from_slice(&(message.body.len() as u32).to_le_bytes());
        self.starts.push(self.bytes.len() as u32);
        self.bytes.reserve(length(message));
        self.bytes.extend_from_slice(&head);
        self.bytes.extend_from_slice(message.subject);
        self.bytes.extend_from_slice(message.body);
        if let Some(deadline) = message.deadline {
            self.bytes.extend_from_slice(&deadline.0.to_le_bytes());
        }
    }

    #[inline]
    pub fn get(&self, seq: u64) -> Option<Stored<'_>> {
        let guess = self.starts.get(seq.wrapping_sub(self.first) as usize);
        if let Some(message) = guess.map(|&start| self.at(start)).filter(|at| at.seq.0 == seq) {
            return Some(message);
        }
        let place = self.starts.binary_search_by_key(&seq, |&start| self.at(start).seq.0).ok()?;
        Some(self.at(self.starts[place]))
    }

    pub fn messages(&self) -> impl Iterator<Item = Stored<'_>> {
        self.starts.iter().map(|&start| self.at(start))
    }

    #[inline]
    fn at(&self, start: u32) -> Stored<'_> {
        decode(&self.bytes[start as usize..]).expect("it was pushed or parsed")
    }
}

/// Runs in order, of which the last may still grow.
#[derive(Default)]
pub(crate) struct Runs {
    closed: Vec<Arc<Run>>,
    open: Run,
}

impl Runs {
    #[inline]
    pub fn push(&mut self, message: &Stored, run_bytes: usize) {
        if self.open.bytes.len() + length(message) > run_bytes && !self.open.is_empty() {
            let count = self.open.count();
            self.close();
            // Only a stream that has filled a run is given the room for a whole one.
            self.open.bytes.reserve_exact(run_bytes.max(length(message)));
            self.open.starts.reserve_exact(count + 1);
        }
        self.open.push(message);
    }

    /// Adds a whole run, without a copy.
    pub fn share(&mut self, run: Arc<Run>) {
        self.close();
        self.closed.push(run);
    }

    pub fn close(&mut self) {
        if !self.open.is_empty() {
            self.closed.push(Arc::new(std::mem::take(&mut self.open)));
        }
    }

    pub fn closed(&self) -> &[Arc<Run>] {
        &self.closed
    }

    pub fn take_closed(&mut self) -> Vec<Arc<Run>> {
        std::mem::take(&mut self.closed)
    }

    #[inline]
    pub fn get(&self, seq: u64) -> Option<Stored<'_>> {
        if !self.open.is_empty() && seq >= self.open.first {
            return self.open.get(seq);
        }
        self.closed.get(self.closed.partition_point(|run| run.last < seq))?.get(seq)
    }
}

#[inline]
fn length(message: &Stored) -> usize {
    length_of(message.subject.len(), message.body.len(), message.deadline)
}

#[inline]
pub(super) fn length_of(subject_len: usize, body_len: usize, deadline: Option<Time>) -> usize {
    HEAD + subject_len + body_len + deadline.map_or(0, |_| DEADLINE)
}

#[inline]
pub(super) fn marked_headers_len(message: &Stored) -> u32 {
    message.headers_len as u32 | message.deadline.map_or(0, |_| HAS_DEADLINE)
}

#[inline]
fn decode(bytes: &[u8]) -> Option<Stored<'_>> {
    let (head, rest) = bytes.split_first_chunk::<HEAD>()?;
    let long = |at: usize| u64::from_le_bytes(std::array::from_fn(|index| head[at + index]));
    let short = |at: usize| u32::from_le_bytes(std::array::from_fn(|index| head[at + index]));
    let (subject, rest) = rest.split_at_checked(short(16) as usize)?;
    let (body, rest) = rest.split_at_checked(short(24) as usize)?;
    let headers_len = (short(20) & !HAS_DEADLINE) as usize;
    let deadline = match short(20) & HAS_DEADLINE {
        0 => None,
        _ => Some(Time(i64::from_le_bytes(*rest.first_chunk()?))),
    };
    let (seq, time) = (StreamSeq(long(0)), Time(long(8) as i64));
    (headers_len <= body.len()).then_some(Stored {
        seq,
        time,
        subject,
        body,
        headers_len,
        deadline,
    })
}
