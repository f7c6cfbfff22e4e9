//! The ways in which messages go, each of which can stop when its budget is spent and go on later.

use std::ops::RangeInclusive;

use super::{Budget, Effects};
use crate::{Filter, Index, Limits, Removal, StreamSeq};

/// The work that an entry may do whatever the budget.
const FREE: u64 = 8;

/// How many of the oldest messages an entry names before it gives only a bound.
const NAMED_MAX: u64 = 64;

pub struct Paused;

/// How far an entry has come.
#[derive(Default)]
pub struct Progress {
    pub removed: u64,
    spent: u64,
    ranges_done: usize,
    /// Nothing before it is left to remove.
    from: StreamSeq,
    subject_done: Option<Box<[u8]>>,
    /// How many a filtered purge is to remove.
    quota: Option<u64>,
}

#[inline]
pub fn is_over(index: &Index, limits: &Limits) -> bool {
    limits.max_messages.is_some_and(|most| index.messages() > most)
        || limits.max_bytes.is_some_and(|most| index.bytes() > most)
}

pub struct Remover<'a, E> {
    pub index: &'a mut Index,
    pub progress: &'a mut Progress,
    pub budget: &'a mut Budget,
    pub effects: &'a mut E,
}

impl<E: Effects> Remover<'_, E> {
    /// Pays for work that has been done, so every slice gets somewhere.
    #[inline]
    pub fn spend(&mut self, work: u64) -> Result<(), Paused> {
        self.progress.spent += work;
        if self.progress.spent <= FREE {
            return Ok(());
        }
        self.budget.0 = self.budget.0.saturating_sub(work);
        if self.budget.0 == 0 { Err(Paused) } else { Ok(()) }
    }

    pub fn oldest_while(&mut self, is_due: impl Fn(&Index) -> bool) -> Result<(), Paused> {
        let (mut outcome, mut has_unnamed) = (Ok(()), false);
        while outcome.is_ok() && self.index.messages() > 0 && is_due(self.index) {
            has_unnamed = self.progress.removed >= NAMED_MAX;
            outcome = self.remove(self.index.first_seq(), !has_unnamed);
        }
        if has_unnamed {
            self.effects.removed(Removal::Below(self.index.first_seq()));
        }
        outcome
    }

    pub fn everything(&mut self) -> Result<(), Paused> {
        while self.index.messages() > 0 {
            self.remove(self.index.first_seq(), false)?;
        }
        Ok(())
    }

    pub fn trim_subject(&mut self, subject: &[u8], keep: u64) -> Result<(), Paused> {
        while let Some(summary) = self.index.summary(subject).filter(|summary| summary.count > keep)
        {
            self.remove(summary.first, true)?;
            if summary.count - 1 == keep {
                break;
            }
        }
        Ok(())
    }

    pub fn trim_subjects(&mut self, keep: u64) -> Result<(), Paused> {
        const BATCH: usize = 32;
        let everything = Filter::default();
        loop {
            let batch = self.index.subjects(&everything, self.progress.subject_done.as_deref());
            let found = batch
                .take(BATCH)
                .enumerate()
                .find(|(place, (_, summary))| summary.count > keep || place + 1 == BATCH);
            let Some((place, (subject, _))) = found else { return Ok(()) };
            let subject = Box::from(subject);
            self.trim_subject(&subject, keep)?;
            self.progress.subject_done = Some(subject);
            self.spend(place as u64 + 1)?;
        }
    }

    pub fn ranges(&mut self, ranges: &[RangeInclusive<StreamSeq>]) -> Result<(), Paused> {
        while let Some(range) = ranges.get(self.progress.ranges_done) {
            let (start, end) = (*range.start(), *range.end());
            if start <= self.index.first_seq() && end.0.saturating_sub(start.0) >= NAMED_MAX {
                self.oldest_while(|index| index.first_seq() <= end)?;
            }
            loop {
                let Some(seq) = self.index.live(start..=end).next() else { break };
                self.remove(seq, true)?;
            }
            self.progress.ranges_done += 1;
        }
        Ok(())
    }

    pub fn purge(&mut self, pattern: &[u8], below: StreamSeq, keep: u64) -> Result<(), Paused> {
        let filter = Filter::new((!pattern.is_empty()).then_some(pattern));
        if filter.is_everything() {
            return self.oldest_while(|index| index.messages() > keep && index.first_seq() < below);
        }
        let quota = *self.progress.quota.get_or_insert_with(|| match keep {
            0 => u64::MAX,
            _ => self.index.count(&filter, StreamSeq::ZERO).saturating_sub(keep),
        });
        while self.progress.removed < quota {
            let Some(seq) = self.index.next(&filter, self.progress.from).filter(|seq| *seq < below)
            else {
                break;
            };
            self.progress.from = seq;
            self.remove(seq, true)?;
        }
        Ok(())
    }

    #[inline]
    fn remove(&mut self, seq: StreamSeq, is_named: bool) -> Result<(), Paused> {
        let was_there = self.index.remove(seq, |subject, size| {
            self.effects.released(seq, size);
            if is_named {
                self.effects.removed(Removal::One { seq, subject });
            }
        });
        self.progress.removed += u64::from(was_there);
        self.spend(1)
    }
}
