//! The messages of an atomic batch, until it is committed.

use crate::jetstream::stream::error::StreamError;
use crate::jetstream::totals::{Claim, Total};
use crate::protocol::{Message, headers};

/// For one batch, which becomes a single write that all else on its shard waits behind.
const BYTES_MAX: usize = 64 << 20;
/// For the memory that all of the server's batches take.
const TOTAL_BYTES_MAX: usize = 1 << 30;

pub struct Staged {
    places: Vec<Place>,
    /// Each one's subject, then its body.
    bytes: Vec<u8>,
    memory: Claim,
}

#[derive(Clone, Copy)]
struct Place {
    start: usize,
    subject_len: usize,
    headers_len: usize,
    end: usize,
}

impl Staged {
    pub fn new(staged_bytes: &Total) -> Self {
        Self { places: Vec::new(), bytes: Vec::new(), memory: staged_bytes.empty_claim() }
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// After an error the batch is to be dropped.
    pub fn push(&mut self, message: &Message) -> Result<(), StreamError> {
        let (start, subject_len) = (self.bytes.len(), message.subject.len());
        let end = start + subject_len + message.body.len();
        if end > BYTES_MAX {
            return Err(StreamError::AtomicTooManyBytes(BYTES_MAX));
        }
        self.places.push(Place { start, subject_len, headers_len: message.headers_len, end });
        self.bytes.reserve(end - start);
        self.bytes.extend_from_slice(message.subject);
        self.bytes.extend_from_slice(message.body);
        // By capacity, so that the shards seldom touch the total.
        let memory = self.bytes.capacity() + self.places.capacity() * size_of::<Place>();
        super::require(self.memory.grow_to(memory, TOTAL_BYTES_MAX), StreamError::AtomicTooMany)
    }

    /// Gives the last message the header by which readers know the end of a batch.
    pub fn mark_last(&mut self) -> Result<(), StreamError> {
        let place = self.places.pop().expect("a batch has a message before its end");
        let (last, mut room) = (self.bytes.split_off(place.start), Vec::new());
        let last = Place { start: 0, end: last.len(), ..place }.open(&last);
        self.push(&headers::with(&last, "Nats-Batch-Commit", b"1", &mut room))
    }

    pub fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        self.places.iter().map(|place| place.open(&self.bytes))
    }
}

impl Place {
    fn open(self, bytes: &[u8]) -> Message<'_> {
        let (subject, body) = bytes[self.start..self.end].split_at(self.subject_len);
        Message { subject, body, headers_len: self.headers_len, ..Message::default() }
    }
}
