//! What is known of a stream's messages without reading them.
//!
//! It is in memory for streams that are not, so it is packed: the [`log`] goes from a sequence to
//! its message's subject, time and size, and [`subjects`] from a subject to its sequences.

mod block;
mod chunk;
mod deadlines;
mod directory;
mod filter;
mod log;
mod name;
mod packing;
mod pattern;
mod search;
mod seqs;
mod sorted;
mod subjects;
mod tally;
mod tree;
mod walk;

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering};

use self::chunk::Row;
use self::deadlines::Deadlines;
use self::log::Log;
use self::subjects::Subjects;
use self::walk::Walk;
use crate::{StreamSeq, Time};

pub use filter::Filter;
pub use search::Unfinished;
pub use tally::Tally;

/// The messages on one subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    pub count: u64,
    pub first: StreamSeq,
    pub last: StreamSeq,
}

/// Sizes are as [`Durability::size`](crate::Durability::size) counts them.
pub struct Index {
    log: Log,
    subjects: Subjects,
    deadlines: Deadlines,
    messages: u64,
    bytes: u64,
    /// Meaningless while there is no message.
    first_seq: StreamSeq,
    last_seq: StreamSeq,
    last_time: Option<Time>,
    /// Tells a filter whether what it remembers is about this index.
    identity: u64,
}

impl Default for Index {
    fn default() -> Self {
        static IDENTITIES: AtomicU64 = AtomicU64::new(1);
        Self {
            log: Log::default(),
            subjects: Subjects::default(),
            deadlines: Deadlines::default(),
            messages: 0,
            bytes: 0,
            first_seq: StreamSeq::ZERO,
            last_seq: StreamSeq::ZERO,
            last_time: None,
            identity: IDENTITIES.fetch_add(1, Ordering::Relaxed),
        }
    }
}

impl Index {
    #[inline]
    pub fn messages(&self) -> u64 {
        self.messages
    }

    #[inline]
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Of an empty stream, the next that it will use.
    #[inline]
    pub fn first_seq(&self) -> StreamSeq {
        if self.messages == 0 { self.last_seq.next() } else { self.first_seq }
    }

    /// The last that was used, whether or not its message is still there.
    #[inline]
    pub fn last_seq(&self) -> StreamSeq {
        self.last_seq
    }

    /// That of `last_seq`, if there ever was a message.
    #[inline]
    pub fn last_time(&self) -> Option<Time> {
        self.last_time
    }

    #[inline]
    pub fn contains(&self, seq: StreamSeq) -> bool {
        self.log.get(seq.0).is_some()
    }

    #[inline]
    pub fn subject(&self, seq: StreamSeq) -> Option<&[u8]> {
        Some(&self.subjects.get(self.log.get(seq.0)?.subject()).name)
    }

    #[inline]
    pub fn time(&self, seq: StreamSeq) -> Option<Time> {
        Some(self.log.get(seq.0)?.time())
    }

    #[inline]
    pub fn size(&self, seq: StreamSeq) -> Option<u64> {
        Some(self.log.get(seq.0)?.size().into())
    }

    /// The gaps between the first message and `last_seq`, from `from` on.
    pub fn gaps(&self, from: StreamSeq) -> impl Iterator<Item = RangeInclusive<StreamSeq>> {
        let (first, end) = (self.first_seq(), self.last_seq.next().0);
        let mut expected = if end - first.0 == self.messages { end } else { from.max(first).0 };
        self.log.spans(expected).chain([end..=end]).filter_map(move |span| {
            let start = std::mem::replace(&mut expected, span.end().saturating_add(1));
            (start < *span.start()).then(|| StreamSeq(start)..=StreamSeq(span.start() - 1))
        })
    }

    /// The first message no older than `time`, or else the one after `last_seq`.
    pub fn seq_at(&self, time: Time) -> StreamSeq {
        let mut found = self.last_seq.next().0;
        let (mut low, mut high) = (self.first_seq().0, found);
        while low < high {
            let middle = low.midpoint(high);
            match self.log.onward(middle).next() {
                Some(entry) if entry.time() < time => low = entry.seq() + 1,
                Some(entry) => (found, high) = (entry.seq(), middle),
                None => high = middle,
            }
        }
        StreamSeq(found)
    }

    /// The last message on `subject`, which is taken literally, at `up_to` or earlier.
    pub fn last_on(&self, subject: &[u8], up_to: StreamSeq) -> Option<StreamSeq> {
        self.subjects.find(subject)?.last_up_to(up_to.0).map(StreamSeq)
    }

    pub fn subject_count(&self) -> usize {
        self.subjects.len()
    }

    /// `subject` is taken literally.
    #[inline]
    pub fn summary(&self, subject: &[u8]) -> Option<Summary> {
        Some(self.subjects.find(subject)?.summary())
    }

    /// The subjects that match, in byte order, and with no summary those that it looks at in vain,
    /// so that it can be cut short. A long listing goes on `after` the last it saw.
    pub fn steps<'a>(
        &'a self,
        filter: &'a Filter,
        after: Option<&[u8]>,
    ) -> impl Iterator<Item = (&'a [u8], Option<Summary>)> + use<'a> {
        Walk::new(&self.subjects, filter, after)
            .map(|(subject, is_match)| (&*subject.name, is_match.then(|| subject.seqs.summary())))
    }

    /// The messages in `range`, in order.
    #[inline]
    pub(crate) fn live(&self, range: RangeInclusive<StreamSeq>) -> impl Iterator<Item = StreamSeq> {
        let (from, to) = range.into_inner();
        self.log
            .onward(from.0)
            .map(|entry| StreamSeq(entry.seq()))
            .take_while(move |seq| *seq <= to)
    }

    /// How many messages there are at `from` or later.
    pub(crate) fn count_from(&self, from: StreamSeq) -> u64 {
        if from <= self.first_seq() { self.messages } else { self.log.count_from(from.0) }
    }

    /// Says that messages on these few subjects are about to be pushed. It only saves time.
    pub(crate) fn warm(&self, subjects: &[&[u8]]) {
        self.subjects.warm(subjects);
    }

    /// Adds a message above `last_seq`. Returns the last before it on its subject, or zero, and how
    /// many that has now.
    #[inline]
    pub(crate) fn push(
        &mut self,
        seq: StreamSeq,
        time: Time,
        subject: &[u8],
        size: u64,
    ) -> (StreamSeq, u64) {
        debug_assert!(self.last_seq < seq && seq < StreamSeq::MAX && self.last_time <= Some(time));
        let size = size.try_into().unwrap_or(u32::MAX);
        let (subject, previous, on_subject) = self.subjects.push(subject, seq.0);
        self.log.push(Row { seq: seq.0, time, subject, size });
        if self.messages == 0 {
            self.first_seq = seq;
        }
        self.messages += 1;
        self.bytes += u64::from(size);
        (self.last_seq, self.last_time) = (seq, Some(time));
        (StreamSeq(previous), on_subject)
    }

    /// Spends the sequences up to `seq`. Neither it nor the time ever goes back.
    pub(crate) fn advance(&mut self, seq: StreamSeq, time: Option<Time>) {
        self.last_seq = self.last_seq.max(seq);
        self.last_time = self.last_time.max(time);
    }

    /// If the message is there, shows `farewell` its subject and size, and removes it.
    #[inline]
    pub(crate) fn remove(&mut self, seq: StreamSeq, farewell: impl FnOnce(&[u8], u64)) -> bool {
        let Some((subject, size)) = self.log.remove(seq.0) else { return false };
        farewell(&self.subjects.get(subject).name, size.into());
        self.subjects.remove(subject, seq.0);
        self.deadlines.forget(seq);
        self.messages -= 1;
        self.bytes -= u64::from(size);
        if seq == self.first_seq
            && let Some(first) = self.log.onward(seq.0).next()
        {
            self.first_seq = StreamSeq(first.seq());
        }
        true
    }
}
