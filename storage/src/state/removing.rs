//! The ways in which messages go, each of which can stop when its budget is spent and go on later.

use std::ops::RangeInclusive;

use smallvec::SmallVec;

use super::{Budget, Effects};
use crate::{Filter, Index, Limits, Removal, StreamSeq, Summary, Unfinished};

/// The work that an entry may do whatever the budget.
const FREE: u64 = 32;

/// How many of the oldest messages an entry names before it gives only a bound.
const NAMED_MAX: u64 = 64;

/// How many subjects are looked at between two looks at the budget.
const BATCH: u64 = 32;

/// What it costs to find a subject among many, or to drop one, where a message costs one.
const SUBJECT_WORK: u64 = 8;

/// So many subjects stay in the processor's cache.
const CACHED_SUBJECTS: usize = 2048;

type Subject = SmallVec<[u8; 32]>;

pub struct Paused;

/// How far an entry has come.
#[derive(Default)]
pub struct Progress {
    pub removed: u64,
    spent: u64,
    ranges_done: usize,
    /// Nothing before it is left to remove.
    from: StreamSeq,
    subject_done: Option<Subject>,
    /// How many messages a purge's filter matches, on the subjects that are done.
    matching: u64,
    is_counted: bool,
}

#[inline]
pub fn is_over(index: &Index, limits: &Limits) -> bool {
    limits.max_messages.is_some_and(|most| index.messages() > most)
        || limits.max_bytes.is_some_and(|most| index.bytes() > most)
}

#[inline]
fn is_trimmed(summary: &Summary, below: StreamSeq, keep: u64) -> bool {
    summary.count > keep && summary.first < below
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
        if self.progress.spent <= FREE || self.budget.spend(work) { Ok(()) } else { Err(Paused) }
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

    /// Removes the oldest on `subject` that are before `below`, but for the last `keep`.
    #[inline]
    pub fn trim_subject(
        &mut self,
        subject: &[u8],
        below: StreamSeq,
        keep: u64,
    ) -> Result<(), Paused> {
        while let Some(summary) =
            self.index.summary(subject).filter(|summary| is_trimmed(summary, below, keep))
        {
            self.remove(summary.first, true)?;
            if summary.count - 1 == keep {
                break;
            }
        }
        Ok(())
    }

    /// The same for each subject that matches.
    pub fn trim_subjects(
        &mut self,
        filter: &Filter,
        below: StreamSeq,
        keep: u64,
    ) -> Result<(), Paused> {
        loop {
            let mut batch =
                self.index.steps(filter, self.progress.subject_done.as_deref()).zip(1..);
            let Some(((subject, summary), steps)) = batch.find(|((_, summary), steps)| {
                *steps == BATCH || summary.is_some_and(|summary| is_trimmed(&summary, below, keep))
            }) else {
                return Ok(());
            };
            let subject = Subject::from_slice(subject);
            drop(batch);
            if summary.is_some() {
                self.trim_subject(&subject, below, keep)?;
            }
            self.progress.subject_done = Some(subject);
            self.spend(steps + SUBJECT_WORK)?;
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
        if self.index.is_covered_by(&filter) {
            return self.oldest_while(|index| index.messages() > keep && index.first_seq() < below);
        }
        if keep == 0 {
            return self.trim_subjects(&filter, below, 0);
        }
        let quota = self.count(&filter)?.saturating_sub(keep);
        while self.progress.removed < quota {
            let mut work = 0;
            let next = self.index.seek_counting(&filter, self.progress.from, &mut work);
            self.budget.spend(work);
            let seq = match next {
                Ok(Some(seq)) if seq < below => seq,
                Err(Unfinished(from)) if from < below => {
                    self.progress.from = from;
                    return Err(Paused);
                }
                _ => break,
            };
            self.progress.from = seq;
            self.remove(seq, true)?;
        }
        Ok(())
    }

    /// How many messages matched before any was removed.
    fn count(&mut self, filter: &Filter) -> Result<u64, Paused> {
        while !self.progress.is_counted {
            let progress = &mut *self.progress;
            let batch = self.index.steps(filter, progress.subject_done.as_deref());
            // Only a full batch goes on. After any other, each would look at one more subject in vain.
            let last = batch.zip(1..=BATCH).fold(None, |_, ((subject, summary), step)| {
                progress.matching += summary.map_or(0, |summary| summary.count);
                (step == BATCH).then_some(subject)
            });
            progress.is_counted = last.is_none();
            progress.subject_done = last.map(Subject::from_slice);
            self.spend(BATCH)?;
        }
        Ok(self.progress.matching)
    }

    #[inline]
    pub fn remove(&mut self, seq: StreamSeq, is_named: bool) -> Result<(), Paused> {
        let subjects = self.index.subject_count();
        let was_there = self.index.remove(seq, |subject, size| {
            self.effects.released(seq, size);
            if is_named {
                self.effects.removed(Removal::One { seq, subject });
            }
        });
        self.progress.removed += u64::from(was_there);
        let is_cold = subjects > CACHED_SUBJECTS || self.index.subject_count() < subjects;
        self.spend(if is_cold { SUBJECT_WORK } else { 1 })
    }
}
