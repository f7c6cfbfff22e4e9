//! The deadlines of the messages that have one. A stream without any pays one test for each removal.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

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

    /// What [`Change::Expire`](crate::Change::Expire) does as time goes on, in order: when it next
    /// has work, and the message that goes then. Some work removes none.
    pub fn expiries(
        &self,
        max_age: Option<Duration>,
    ) -> impl Iterator<Item = (Time, Option<StreamSeq>)> {
        let aged_at = move |seq| Some(self.time(seq)?.after(max_age?));
        let ageing = self.live(self.deadlines.ageing_from.max(self.first_seq())..=StreamSeq::MAX);
        let aged = ageing.map_while(move |seq| {
            let due = aged_at(seq)?;
            let goes = self.deadline(seq).is_none_or(|own| due < own && own != Time::NEVER);
            Some((due, goes.then_some(seq)))
        });
        let own = self.deadlines.by_time.iter().map(move |&(due, seq)| {
            (due, aged_at(seq).is_none_or(|aged| due <= aged).then_some(seq))
        });
        let (mut aged, mut own) = (aged.peekable(), own.peekable());
        std::iter::from_fn(move || {
            let next_own = own.peek().map_or(Time::NEVER, |(due, _)| *due);
            aged.next_if(|(due, _)| *due <= next_own).or_else(|| own.next())
        })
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
