//! What a stream's entries add up to, and the one place where they take effect.
//!
//! It holds no bodies. Whoever applies an entry hears its [`Effects`], and keeps those.

mod expiring;
mod removing;
mod table;
#[cfg(test)]
mod tests;
mod window;

use std::ops::RangeInclusive;

use smallvec::SmallVec;

use self::removing::{Paused, Progress, Remover};
use self::window::Window;
use crate::{
    Append, Change, Durability, Filter, Index, Limits, Removal, Rollup, Stored, StreamSeq, Time,
};

/// What applying an entry brings about.
pub(crate) trait Effects {
    /// As [`Observer::stored`](crate::Observer::stored).
    fn stored(&mut self, _message: &Stored, _previous: StreamSeq) {}
    /// Once for every message that goes, however that is announced, so that its space can be freed.
    fn released(&mut self, _seq: StreamSeq, _size: u64) {}
    /// As [`Observer::removed`](crate::Observer::removed). Not called as a stream is deleted.
    fn removed(&mut self, _removal: Removal) {}
    /// Before the message is stored, and for an unwanted one too.
    fn remembered(&mut self, _id: &[u8], _seq: StreamSeq, _time: Time) {}
}

impl Effects for () {}

/// How much long work may still be done, counted in messages removed or looked at.
///
/// An entry's first few removals are free, so that ordinary appends never wait for the next slice.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget(u64);

impl Budget {
    pub const UNLIMITED: Self = Self(u64::MAX);

    /// For one poll: 100 to 200 µs.
    pub fn slice() -> Self {
        Self(2048)
    }

    /// Pays for work that has been done. Returns whether more may be.
    #[inline]
    pub fn spend(&mut self, work: u64) -> bool {
        self.0 = self.0.saturating_sub(work);
        self.0 > 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(crate) enum Applied {
    /// With the number of messages that it removed, in all its slices.
    Done(u64),
    /// The budget ran out. The same entry must be applied again, before any other.
    Paused,
}

pub(crate) struct State {
    durability: Durability,
    description: Option<Box<[u8]>>,
    limits: Limits,
    index: Index,
    window: Window,
    /// Of the entry that is paused.
    progress: Option<Box<Progress>>,
    is_deleted: bool,
}

impl State {
    /// `durability` decides only what a message counts for.
    pub fn new(durability: Durability) -> Self {
        Self {
            durability,
            description: None,
            limits: Limits::default(),
            index: Index::default(),
            window: Window::default(),
            progress: None,
            is_deleted: false,
        }
    }

    pub fn durability(&self) -> Durability {
        self.durability
    }

    pub fn is_described(&self) -> bool {
        self.description.is_some()
    }

    /// Empty until it is described.
    pub fn description(&self) -> &[u8] {
        self.description.as_deref().unwrap_or_default()
    }

    /// The entry that would give another stream this one's description and limits.
    pub fn describe(&self) -> Change<'_> {
        let (description, limits) = (self.description(), self.limits);
        Change::Describe { description, limits, first_seq: StreamSeq::ZERO }
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    /// An entry is half applied, so this is no state to record.
    pub fn is_paused(&self) -> bool {
        self.progress.is_some()
    }

    /// [`Change::Delete`] is done. That empties it first, so dropping it now is quick.
    pub fn is_deleted(&self) -> bool {
        self.is_deleted
    }

    #[inline]
    pub fn duplicate(&self, id: &[u8], now: Time) -> Option<StreamSeq> {
        let (seq, time) = self.window.find(id)?;
        (time.after(self.limits.duplicate_window) > now).then_some(seq)
    }

    /// The ids that are remembered, oldest first.
    pub fn ids(&self) -> impl Iterator<Item = (&[u8], StreamSeq, Time)> {
        self.ids_from(StreamSeq::ZERO)
    }

    pub fn ids_from(&self, seq: StreamSeq) -> impl Iterator<Item = (&[u8], StreamSeq, Time)> {
        self.window.onward(seq)
    }

    /// Never late for messages. For ids it is a whole second, since one that is kept too long is only
    /// a waste of memory.
    pub fn next_expiry(&self) -> Option<Time> {
        const SECOND: i64 = 1_000_000_000;
        let message = expiring::next_due(&self.index, self.limits.max_age);
        let id = self.window.oldest().map(|time| {
            let due = time.after(self.limits.duplicate_window).0;
            Time(due.saturating_add(SECOND - due.rem_euclid(SECOND)))
        });
        message.into_iter().chain(id).min()
    }

    /// Does as much of `change` as `budget` allows. An entry that makes no sense does nothing.
    #[inline]
    pub fn apply(
        &mut self,
        change: &Change,
        budget: &mut Budget,
        effects: &mut impl Effects,
    ) -> Applied {
        let mut progress = match self.progress.take() {
            Some(progress) => *progress,
            None if self.begin(change, effects) => Progress::default(),
            None => return Applied::Done(0),
        };
        match self.finish(change, &mut progress, budget, effects) {
            Ok(()) => Applied::Done(progress.removed),
            Err(Paused) => {
                self.progress = Some(Box::new(progress));
                Applied::Paused
            }
        }
    }

    /// The part that is done once. Returns whether there may be something to remove.
    #[inline]
    fn begin(&mut self, change: &Change, effects: &mut impl Effects) -> bool {
        match change {
            _ if self.is_deleted => false,
            Change::Append(append) => self.append(append, effects),
            Change::Describe { description, limits, first_seq } => {
                if self.description.replace((*description).into()).is_none() {
                    self.index.advance(first_seq.previous(), None);
                }
                let is_tighter = |limit: fn(&Limits) -> Option<u64>| {
                    limit(limits).unwrap_or(u64::MAX) < limit(&self.limits).unwrap_or(u64::MAX)
                };
                let is_tighter = is_tighter(|limits| limits.max_messages)
                    || is_tighter(|limits| limits.max_bytes)
                    || is_tighter(|limits| limits.max_per_subject);
                self.limits = *limits;
                is_tighter
            }
            _ => true,
        }
    }

    #[inline]
    fn append(&mut self, append: &Append, effects: &mut impl Effects) -> bool {
        if !self.follows(append.seq) || append.headers_len > append.body.len() {
            return false;
        }
        let time = self.in_order(append.time);
        // Two for one, so that the window shrinks under load as well.
        for _ in 0..2 {
            self.window.forget_one(time, self.limits.duplicate_window);
        }
        let has_id = !append.id.is_empty() && !self.limits.duplicate_window.is_zero();
        self.keep(append, time, has_id, effects).is_some_and(|on_subject| {
            append.rollup != Rollup::None
                || self.limits.max_per_subject.is_some_and(|most| on_subject > most)
                || removing::is_over(&self.index, &self.limits)
        })
    }

    /// Returns how many messages its subject has now, unless it is unwanted.
    #[inline]
    fn keep(
        &mut self,
        append: &Append,
        time: Time,
        has_id: bool,
        effects: &mut impl Effects,
    ) -> Option<u64> {
        let &Append { seq, subject, body, headers_len, id, deadline, .. } = append;
        if has_id {
            self.window.remember(id, seq, time);
            effects.remembered(id, seq, time);
        }
        if append.is_unwanted {
            self.index.advance(seq, Some(time));
            return None;
        }
        let size = self.durability.size(subject.len(), headers_len, body.len());
        let (previous, on_subject) = self.index.push(seq, time, subject, size);
        self.index.set_deadline(seq, deadline);
        effects.stored(&Stored { seq, time, subject, body, headers_len, deadline }, previous);
        Some(on_subject)
    }

    /// The part that is done in slices. Each step finds its own place again after a pause.
    fn finish(
        &mut self,
        change: &Change,
        progress: &mut Progress,
        budget: &mut Budget,
        effects: &mut impl Effects,
    ) -> Result<(), Paused> {
        let limits = &self.limits;
        let mut remover = Remover { index: &mut self.index, progress, budget, effects };
        match change {
            // The two orders are nats-server's, and they decide which messages are left.
            Change::Describe { .. } => {
                remover.oldest_while(|index| removing::is_over(index, limits))?;
                limits.max_per_subject.map_or(Ok(()), |most| {
                    remover.trim_subjects(&Filter::default(), StreamSeq::MAX, most)
                })
            }
            Change::Append(append) => {
                if let Some(most) = limits.max_per_subject {
                    remover.trim_subject(append.subject, StreamSeq::MAX, most)?;
                }
                remover.oldest_while(|index| removing::is_over(index, limits))?;
                match append.rollup {
                    Rollup::None => Ok(()),
                    Rollup::Subject => remover.trim_subject(append.subject, StreamSeq::MAX, 1),
                    Rollup::All => remover.oldest_while(|index| index.messages() > 1),
                }
            }
            Change::Remove(ranges) => remover.ranges(ranges),
            Change::Erase(seq) => remover.ranges(&[*seq..=*seq]),
            Change::Purge { filter, below, keep } => remover.purge(filter, *below, *keep),
            Change::Expire(now) => {
                remover.expire(*now, limits.max_age)?;
                while self.window.forget_one(*now, limits.duplicate_window) {
                    remover.spend(1)?;
                }
                Ok(())
            }
            Change::Delete => {
                remover.everything()?;
                while self.window.forget_one(Time(i64::MAX), limits.duplicate_window) {
                    remover.spend(1)?;
                }
                self.is_deleted = true;
                Ok(())
            }
        }
    }

    /// The last sequence of all is never used, so that every message has one after it.
    #[inline]
    fn follows(&self, seq: StreamSeq) -> bool {
        self.index.last_seq() < seq && seq < StreamSeq::MAX
    }

    #[inline]
    fn in_order(&self, time: Time) -> Time {
        self.index.last_time().map_or(time, |last| last.max(time))
    }
}

/// Rebuilding from what was recorded: apply its `Describe`, restore the messages in order, and only
/// then the last sequence. No limit is enforced, and what is out of order is passed over.
impl State {
    /// In batches, which is twice as quick if their subjects are many and in no order.
    pub fn restore_messages<'a>(
        &mut self,
        mut messages: impl Iterator<Item = (StreamSeq, Time, &'a [u8], u64, Option<Time>)>,
    ) {
        const BATCH: usize = 32;
        loop {
            let batch: SmallVec<[_; BATCH]> = messages.by_ref().take(BATCH).collect();
            let subjects: SmallVec<[_; BATCH]> = batch.iter().map(|message| message.2).collect();
            self.index.warm(&subjects);
            for &(seq, time, subject, size, deadline) in &batch {
                if self.follows(seq) && size <= u32::MAX.into() {
                    self.index.push(seq, self.in_order(time), subject, size);
                    self.index.set_deadline(seq, deadline);
                }
            }
            if batch.len() < BATCH {
                return;
            }
        }
    }

    /// Neither ever goes back.
    pub fn restore_last(&mut self, seq: StreamSeq, time: Option<Time>) {
        self.index.advance(seq, time);
    }

    /// Spends so many sequences, which lost entries may have used, and returns them.
    pub fn skip(&mut self, count: u64) -> RangeInclusive<StreamSeq> {
        let before = self.index.last_seq();
        let last = StreamSeq(before.0.saturating_add(count)).min(StreamSeq::MAX.previous());
        self.restore_last(last, None);
        before.next()..=last
    }

    /// Oldest first.
    pub fn restore_id(&mut self, id: &[u8], seq: StreamSeq, time: Time) {
        self.window.remember(id, seq, time);
    }
}

/// Copying another replica, whose limits have done their work already.
impl State {
    pub fn copy_description(&mut self, description: &[u8], limits: Limits) {
        (self.description, self.limits) = (Some(description.into()), limits);
    }

    /// What is out of order is passed over.
    pub fn copy_append(&mut self, append: &Append, effects: &mut impl Effects) {
        if self.follows(append.seq) {
            let time = self.in_order(append.time);
            self.keep(append, time, !append.id.is_empty(), effects);
        }
    }

    /// Forgets the oldest id if it is before `seq`, and returns whether it was.
    pub fn forget_id_before(&mut self, seq: StreamSeq) -> bool {
        self.window.forget_one_if(|oldest, _| oldest < seq)
    }
}
