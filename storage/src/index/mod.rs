//! What is known of a stream's messages without reading them.

mod filter;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, RangeInclusive};

use crate::{StreamSeq, Time};

pub use filter::Filter;

/// The messages on one subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    pub count: u64,
    pub first: StreamSeq,
    pub last: StreamSeq,
}

/// Sizes are as [`Durability::size`](crate::Durability::size) counts them.
#[derive(Default)]
pub struct Index {
    messages: BTreeMap<StreamSeq, (Time, Box<[u8]>, u64)>,
    subjects: BTreeMap<Box<[u8]>, BTreeSet<StreamSeq>>,
    bytes: u64,
    last_seq: StreamSeq,
    last_time: Option<Time>,
}

fn summarize(seqs: &BTreeSet<StreamSeq>) -> Option<Summary> {
    Some(Summary { count: seqs.len() as u64, first: *seqs.first()?, last: *seqs.last()? })
}

impl Index {
    /// Adds a message above `last_seq`. Returns the last before it on its subject, or zero, and how
    /// many that has now.
    pub(crate) fn push(
        &mut self,
        seq: StreamSeq,
        time: Time,
        subject: &[u8],
        size: u64,
    ) -> (StreamSeq, u64) {
        self.advance(seq, Some(time));
        self.bytes += size;
        self.messages.insert(seq, (time, subject.into(), size));
        let seqs = self.subjects.entry(subject.into()).or_default();
        let previous = seqs.last().copied().unwrap_or_default();
        seqs.insert(seq);
        (previous, seqs.len() as u64)
    }

    /// Spends the sequences up to `seq`. Neither it nor the time ever goes back.
    pub(crate) fn advance(&mut self, seq: StreamSeq, time: Option<Time>) {
        self.last_seq = self.last_seq.max(seq);
        self.last_time = self.last_time.max(time);
    }

    /// If the message is there, shows `farewell` its subject and size, and removes it.
    pub(crate) fn remove(&mut self, seq: StreamSeq, farewell: impl FnOnce(&[u8], u64)) -> bool {
        let Some((_, subject, size)) = self.messages.remove(&seq) else { return false };
        farewell(&subject, size);
        self.bytes -= size;
        let seqs = self.subjects.get_mut(&subject).expect("a message's subject is listed");
        seqs.remove(&seq);
        if seqs.is_empty() {
            self.subjects.remove(&subject);
        }
        true
    }

    /// The messages in `range`, in order.
    pub(crate) fn live(&self, range: RangeInclusive<StreamSeq>) -> impl Iterator<Item = StreamSeq> {
        let (from, to) = range.into_inner();
        self.messages.range(from..).map(|(seq, _)| *seq).take_while(move |seq| *seq <= to)
    }
}

impl Index {
    pub fn messages(&self) -> u64 {
        self.messages.len() as u64
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Of an empty stream, the next that it will use.
    pub fn first_seq(&self) -> StreamSeq {
        self.messages.keys().next().copied().unwrap_or(self.last_seq.next())
    }

    /// The last that was used, whether or not its message is still there.
    pub fn last_seq(&self) -> StreamSeq {
        self.last_seq
    }

    /// That of `last_seq`, if there ever was a message.
    pub fn last_time(&self) -> Option<Time> {
        self.last_time
    }

    pub fn contains(&self, seq: StreamSeq) -> bool {
        self.messages.contains_key(&seq)
    }

    pub fn subject(&self, seq: StreamSeq) -> Option<&[u8]> {
        self.messages.get(&seq).map(|message| &*message.1)
    }

    pub fn time(&self, seq: StreamSeq) -> Option<Time> {
        self.messages.get(&seq).map(|message| message.0)
    }

    pub fn size(&self, seq: StreamSeq) -> Option<u64> {
        self.messages.get(&seq).map(|message| message.2)
    }

    /// The gaps between the first message and `last_seq`, from `from` on.
    pub fn gaps(&self, from: StreamSeq) -> impl Iterator<Item = RangeInclusive<StreamSeq>> {
        let mut expected = from.max(self.first_seq());
        self.live(expected..=StreamSeq::MAX).chain([self.last_seq.next()]).filter_map(move |seq| {
            let start = std::mem::replace(&mut expected, seq.next());
            (start < seq).then(|| start..=seq.previous())
        })
    }

    /// The first message no older than `time`, or else the one after `last_seq`.
    pub fn seq_at(&self, time: Time) -> StreamSeq {
        self.messages
            .iter()
            .find(|(_, message)| message.0 >= time)
            .map_or(self.last_seq.next(), |(seq, _)| *seq)
    }

    /// The first message that matches, at `from` or later.
    pub fn next(&self, filter: &Filter, from: StreamSeq) -> Option<StreamSeq> {
        self.messages
            .range(from..)
            .find(|(_, message)| filter.matches(&message.1))
            .map(|(seq, _)| *seq)
    }

    /// The last message that matches, at `up_to` or earlier.
    pub fn last(&self, filter: &Filter, up_to: StreamSeq) -> Option<StreamSeq> {
        self.messages
            .range(..=up_to)
            .rfind(|(_, message)| filter.matches(&message.1))
            .map(|(seq, _)| *seq)
    }

    /// The same for one subject, which is taken literally.
    pub fn last_on(&self, subject: &[u8], up_to: StreamSeq) -> Option<StreamSeq> {
        self.subjects.get(subject)?.range(..=up_to).next_back().copied()
    }

    /// How many messages match, at `from` or later.
    pub fn count(&self, filter: &Filter, from: StreamSeq) -> u64 {
        self.messages.range(from..).filter(|(_, message)| filter.matches(&message.1)).count() as u64
    }

    pub fn subject_count(&self) -> usize {
        self.subjects.len()
    }

    /// `subject` is taken literally.
    pub fn summary(&self, subject: &[u8]) -> Option<Summary> {
        summarize(self.subjects.get(subject)?)
    }

    /// The subjects that match, in byte order. A long listing goes on `after` the last it saw.
    pub fn subjects<'a>(
        &'a self,
        filter: &'a Filter,
        after: Option<&[u8]>,
    ) -> impl Iterator<Item = (&'a [u8], Summary)> + use<'a> {
        self.subjects
            .range::<[u8], _>((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
            .filter(|(subject, _)| filter.matches(subject))
            .filter_map(|(subject, seqs)| Some((&**subject, summarize(seqs)?)))
    }
}
