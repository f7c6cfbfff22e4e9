//! `msgs/N.blk`: a stream's log of messages, and of some of their removals.
//!
//! A record is its length (4 bytes), a sequence (8), a time (8), the subject's length (2), the
//! subject, the headers' length (4) if it has any, the headers, the payload and a checksum (8).

use highway::{HighwayHash, HighwayHasher};
use midge_storage::{Stored, StreamSeq, Time};

use super::{Checksum, checksum, hasher};
use crate::jetstream::archive::Item;
use crate::jetstream::archive::cursor::Cursor;
use crate::jetstream::archive::flaw::{Flaw, require, within};

/// In the length.
const HAS_HEADERS: u32 = 1 << 31;
/// In the sequence: its message was erased, or never kept.
const VACANT: u64 = 1 << 63;
/// The same: an earlier message is removed. In a stream without any it marks the last sequence.
const TOMBSTONE: u64 = 1 << 62;
const EMPTY_LEN: usize = 30;

/// Reads all the blocks of one stream, in order.
pub struct Blocks {
    stream: String,
    hasher: HighwayHasher,
    last_message: StreamSeq,
    /// The highest sequence in any record.
    pub(super) reached: StreamSeq,
    /// The open block's number, and the checksum of its last record.
    pub(super) tip: (u32, Checksum),
}

impl Blocks {
    pub fn new(stream: &str) -> Self {
        let (last_message, reached, tip) = Default::default();
        Self { stream: stream.into(), hasher: hasher(stream), last_message, reached, tip }
    }

    pub fn stream(&self) -> &str {
        &self.stream
    }

    pub fn open(&mut self, number: u32) -> Result<(), Flaw> {
        require(number > self.tip.0, "the blocks are out of order")?;
        self.hasher = hasher(&format!("{}-{number}", self.stream));
        self.tip = (number, Checksum::default());
        Ok(())
    }

    /// After [`Flaw::Message`], `input` is at the next record, as far as this one's length was right.
    pub fn read<'a>(
        &mut self,
        input: &mut Cursor<'a>,
        body_max: usize,
    ) -> Result<Option<Item<'a>>, Flaw> {
        let length = u32::from_le_bytes(input.array()?);
        let (has_headers, length) = (length & HAS_HEADERS != 0, (length & !HAS_HEADERS) as usize);
        let stamp = input.take(16)?;
        let subject_len = usize::from(u16::from_le_bytes(input.array()?));
        let body_len = length.checked_sub(EMPTY_LEN + subject_len + 4 * usize::from(has_headers));
        let body_len = body_len.ok_or(Flaw::Malformed("a record is shorter than its parts"))?;
        within("a message", body_len as u64, body_max)?;
        let subject = input.take(subject_len)?;
        let headers_len = if has_headers { u32::from_le_bytes(input.array()?) as usize } else { 0 };
        let (body, sum) = (input.take(body_len)?, input.array()?);

        let mut fields = Cursor(stamp);
        let marked = u64::from_le_bytes(fields.array()?);
        let time = Time(i64::from_le_bytes(fields.array()?));
        let seq = StreamSeq(marked & !(VACANT | TOMBSTONE));
        let mut hasher = self.hasher.clone();
        [stamp, subject, body].iter().for_each(|part| hasher.append(part));
        if checksum(hasher) != sum || headers_len > body_len {
            return Err(Flaw::Message(seq, "does not match its checksum"));
        }
        (self.reached, self.tip.1) = (self.reached.max(seq), sum);
        Ok(if marked & TOMBSTONE != 0 && seq <= self.last_message {
            Some(Item::Removed(seq..=seq))
        } else if marked != seq.0 {
            Some(Item::Reached(seq, Some(time).filter(|time| time.0 != 0)))
        } else if seq > self.last_message {
            self.last_message = seq;
            Some(Item::Message(Stored { seq, time, subject, body, headers_len, deadline: None }))
        } else {
            // nats-server passes over these too.
            None
        })
    }
}
