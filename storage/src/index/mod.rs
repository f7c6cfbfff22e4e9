//! What is known of a stream's messages without reading them.

use std::ops::RangeInclusive;

use crate::{StreamSeq, Time};

/// Any of some valid patterns. With none, every subject matches.
#[derive(Clone, Debug, Default)]
pub struct Filter {}

impl Filter {
    pub fn new(patterns: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        todo!()
    }

    pub fn matches(&self, subject: &[u8]) -> bool {
        todo!()
    }
}

/// The messages on one subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    pub count: u64,
    pub first: StreamSeq,
    pub last: StreamSeq,
}

/// Sizes are as [`Durability::size`](crate::Durability::size) counts them.
pub struct Index {}

impl Index {
    pub fn messages(&self) -> u64 {
        todo!()
    }

    pub fn bytes(&self) -> u64 {
        todo!()
    }

    /// Of an empty stream, the next that it will use.
    pub fn first_seq(&self) -> StreamSeq {
        todo!()
    }

    /// The last that was used, whether or not its message is still there.
    pub fn last_seq(&self) -> StreamSeq {
        todo!()
    }

    /// That of `last_seq`, if there ever was a message.
    pub fn last_time(&self) -> Option<Time> {
        todo!()
    }

    pub fn contains(&self, seq: StreamSeq) -> bool {
        todo!()
    }

    pub fn subject(&self, seq: StreamSeq) -> Option<&[u8]> {
        todo!()
    }

    pub fn time(&self, seq: StreamSeq) -> Option<Time> {
        todo!()
    }

    pub fn size(&self, seq: StreamSeq) -> Option<u64> {
        todo!()
    }

    /// The gaps between the first message and `last_seq`, from `from` on.
    pub fn gaps(&self, from: StreamSeq) -> impl Iterator<Item = RangeInclusive<StreamSeq>> {
        std::iter::from_fn(|| todo!())
    }

    /// The first message no older than `time`, or else the one after `last_seq`.
    pub fn seq_at(&self, time: Time) -> StreamSeq {
        todo!()
    }

    /// The first message that matches, at `from` or later.
    pub fn next(&self, filter: &Filter, from: StreamSeq) -> Option<StreamSeq> {
        todo!()
    }

    /// The last message that matches, at `up_to` or earlier.
    pub fn last(&self, filter: &Filter, up_to: StreamSeq) -> Option<StreamSeq> {
        todo!()
    }

    /// The same for one subject, which is taken literally.
    pub fn last_on(&self, subject: &[u8], up_to: StreamSeq) -> Option<StreamSeq> {
        todo!()
    }

    /// How many messages match, at `from` or later.
    pub fn count(&self, filter: &Filter, from: StreamSeq) -> u64 {
        todo!()
    }

    pub fn subject_count(&self) -> usize {
        todo!()
    }

    /// `subject` is taken literally.
    pub fn summary(&self, subject: &[u8]) -> Option<Summary> {
        todo!()
    }

    /// The subjects that match, in byte order. A long listing goes on `after` the last it saw.
    pub fn subjects<'a>(
        &'a self,
        filter: &'a Filter,
        after: Option<&[u8]>,
    ) -> impl Iterator<Item = (&'a [u8], Summary)> + use<'a> {
        std::iter::from_fn(|| todo!())
    }
}
