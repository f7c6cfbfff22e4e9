//! What [`Storage`] and its owner say to each other.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

#[cfg(doc)]
use crate::Storage;
use crate::{StreamSeq, Time};

/// Names a stream on its shard until its deletion is settled. Small and dense, and then reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamKey(pub u32);

/// Names an annex: a log of opaque entries that belongs to a stream, such as a consumer's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AnnexKey(pub u32);

/// When an entry counts as committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// At once. It is never written.
    Memory,
    /// For an append or a removal at once, and it is written soon after. For the rest as `File`.
    Deferred,
    /// Once the journal has it.
    File,
}

impl Durability {
    /// What a message counts for in limits and states. It is what nats-server would count.
    #[inline]
    pub fn size(self, subject_len: usize, headers_len: usize, body_len: usize) -> u64 {
        let overhead = match (self, headers_len) {
            (Self::Memory, _) => 16,
            (_, 0) => 30,
            _ => 34,
        };
        (subject_len + body_len + overhead) as u64
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// `None` flushes each commit. Otherwise a commit has only to outlive the process.
    pub sync_interval: Option<Duration>,
    /// For blocks that have been read.
    pub cache_bytes: usize,
}

/// A message, as it was appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored<'a> {
    pub seq: StreamSeq,
    pub time: Time,
    pub subject: &'a [u8],
    /// The headers, then the payload.
    pub body: &'a [u8],
    pub headers_len: usize,
    /// As [`Append::deadline`](crate::Append::deadline).
    pub deadline: Option<Time>,
}

pub enum Read<'a> {
    Ready(Stored<'a>),
    /// Ask again after [`Observer::readable`], and before the next poll.
    Pending,
    /// It was removed, or never there. If it has just been found damaged, the index still has it
    /// until the next poll.
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal<'a> {
    One {
        seq: StreamSeq,
        subject: &'a [u8],
    },
    /// Every message before this sequence, too many to name.
    Below(StreamSeq),
}

/// Why an entry was not committed. Every entry after it that was waiting for the disk fails too.
///
/// It is not applied. Should the server stop before anything else is committed, it may still be
/// there at the next start.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failure(pub Arc<io::Error>);

impl Failure {
    /// Whether it is for want of room on the disk.
    pub fn is_full(&self) -> bool {
        crate::files::is_full(&self.0)
    }
}

/// Acknowledged messages that damage has cost a stream. It outlives a restart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lost {
    pub seqs: Vec<RangeInclusive<StreamSeq>>,
    pub bytes: u64,
}

impl Lost {
    /// Keeps the ranges in order, and joins those that touch.
    pub(crate) fn add(&mut self, seqs: RangeInclusive<StreamSeq>, bytes: u64) {
        let (mut first, mut last) = seqs.into_inner();
        let start = self.seqs.partition_point(|range| range.end().next() < first);
        let end = self.seqs.partition_point(|range| *range.start() <= last.next());
        for range in self.seqs.drain(start..end.max(start)) {
            (first, last) = (first.min(*range.start()), last.max(*range.end()));
        }
        self.seqs.insert(start, first..=last);
        self.bytes = self.bytes.saturating_add(bytes);
    }
}

/// Hears what [`Storage::poll`] brings about. A stream's or an annex's entries come in order.
pub trait Observer {
    /// `previous` is the last on its subject before it, or zero. What it displaces is removed next.
    /// An unwanted message is not reported.
    fn stored(&mut self, stream: StreamKey, message: &Stored, previous: StreamSeq);
    fn removed(&mut self, stream: StreamKey, removal: Removal);
    /// Once for each proposal, after its effects, with the number of messages that it removed.
    fn settled(&mut self, stream: StreamKey, outcome: Result<u64, Failure>);
    /// Once for each write to an annex, and for its deletion.
    fn annex_settled(&mut self, stream: StreamKey, annex: AnnexKey, outcome: Result<(), Failure>);
    /// A read that was pending is worth another try.
    fn readable(&mut self, stream: StreamKey);

    /// A replica has applied a [`Change::Describe`](crate::Change::Describe), whoever proposed it.
    fn described(&mut self, _stream: StreamKey) {}
    /// One of a replica's annexes has been replaced, extended or deleted, whoever proposed that.
    fn annex_changed(&mut self, _stream: StreamKey, _annex: AnnexKey) {}
    /// A replica has installed a snapshot, or was salvaged, reset or found broken. Anything in it may
    /// have changed.
    fn replaced(&mut self, _stream: StreamKey) {}
    /// A replica has gone for good, and its key is free.
    fn discarded(&mut self, _stream: StreamKey) {}
}

/// For whoever need not hear of anything.
pub struct Nobody;

impl Observer for Nobody {
    fn stored(&mut self, _: StreamKey, _: &Stored, _: StreamSeq) {}
    fn removed(&mut self, _: StreamKey, _: Removal) {}
    fn settled(&mut self, _: StreamKey, _: Result<u64, Failure>) {}
    fn annex_settled(&mut self, _: StreamKey, _: AnnexKey, _: Result<(), Failure>) {}
    fn readable(&mut self, _: StreamKey) {}
}
