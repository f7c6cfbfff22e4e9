//! The deadlines of the messages that have one. A stream without any pays one test for each removal.

use std::collections::{BTreeMap, BTreeSet};

use super::Index;
use crate::{StreamSeq, Time};

#[derive(Default)]
pub struct Deadlines {
    by_seq: BTreeMap<StreamSeq, Time>,
    /// Without those that never come.
    by_time: BTreeSet<(Time, StreamSeq)>,
    /// Every message before this is known to be kept for ever, so ageing looks at each only once.
    ageing_from: StreamSeq,
}

impl Deadlines {
    #[inline]
    pub fn forget(&mut self, seq: StreamSeq) {
        if !self.by_seq.is_empty()
            && let Some(deadline) = self.by_seq.remove(&seq)
        {
            self.by_time.remove(&(deadline, seq));
        }
    }
}

impl Index {
    /// As [`Append::deadline`](crate::Append::deadline), while the message is there.
    #[inline]
    pub fn deadline(&self, seq: StreamSeq) -> Option<Time> {
        let by_seq = &self.deadlines.by_seq;
        if by_seq.is_empty() { None } else { by_seq.get(&seq).copied() }
    }

    /// For a message that has just been pushed.
    #[inline]
    pub(crate) fn set_deadline(&mut self, seq: StreamSeq, deadline: Option<Time>) {
        if let Some(deadline) = deadline {
            self.deadlines.by_seq.insert(seq, deadline);
            if deadline != Time::NEVER {
                self.deadlines.by_time.insert((deadline, seq));
            }
        }
    }

    #[inline]
    pub(crate) fn earliest_deadline(&self) -> Option<(Time, StreamSeq)> {
        self.deadlines.by_time.first().copied()
    }

    /// The oldest message that has not been spared, and its time.
    #[inline]
    pub(crate) fn next_to_age(&self) -> Option<(Time, StreamSeq)> {
        let seq = match self.deadlines.ageing_from {
            from if from <= self.first_seq() => self.first_seq(),
            from => self.live(from..=StreamSeq::MAX).next()?,
        };
        Some((self.time(seq)?, seq))
    }

    /// Says that the next to age is kept for ever.
    pub(crate) fn spare(&mut self, seq: StreamSeq) {
        self.deadlines.ageing_from = seq.next();
    }
}
