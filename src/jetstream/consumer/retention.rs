//! Finds the messages that an interest or work-queue stream no longer keeps.
//!
//! An ack names its message. Anything else that can free messages starts a sweep, in slices.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use midge_shards::Instant;
use midge_storage::{AnnexKey, Filter, Index, StreamSeq};

use super::roster::{Member, Roster};

const MESSAGES_PER_SLICE: usize = 4096;
/// More sweeps than these become one.
const QUEUED_MAX: usize = 4096;
/// After a removal has failed.
const RETRY_AFTER: Duration = Duration::from_millis(250);

/// Sequences, of which neighbours share a range.
#[derive(Default)]
pub struct Runs(Vec<RangeInclusive<StreamSeq>>);

impl Runs {
    #[inline]
    pub fn add(&mut self, seq: StreamSeq) {
        extend(&mut self.0, seq);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Some consumer is done with each of these. Moves to `spent` those that nobody else needs.
    pub fn collect(
        &mut self,
        roster: &mut Roster<impl Member>,
        index: &Index,
        spent: &mut Vec<RangeInclusive<StreamSeq>>,
    ) {
        for run in self.0.drain(..) {
            for seq in (run.start().0..=run.end().0).map(StreamSeq) {
                if index.subject(seq).is_some_and(|subject| !roster.is_needed(seq, subject)) {
                    extend(spent, seq);
                }
            }
        }
    }
}

#[inline]
fn extend(runs: &mut Vec<RangeInclusive<StreamSeq>>, seq: StreamSeq) {
    match runs.last_mut() {
        Some(run) if run.end().next() == seq => *run = *run.start()..=seq,
        _ => runs.push(seq..=seq),
    }
}

/// Which of the messages that no consumer needs a sweep takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Those that some consumer has been through.
    #[default]
    Consumed,
    All,
}

pub struct Sweep {
    pub reach: Reach,
    pub filter: Filter,
    pub from: StreamSeq,
    /// It stops before this, or else where its reach ends.
    pub before: Option<StreamSeq>,
    /// The annexes of the consumers whose deletion, or change of filters, is complete only after it.
    pub awaited_by: Vec<AnnexKey>,
}

impl Sweep {
    pub fn whole(reach: Reach) -> Self {
        let (filter, from) = (Filter::default(), StreamSeq::ZERO);
        Self { reach, filter, from, before: None, awaited_by: Vec::new() }
    }

    /// Takes some of the steps that are `left`. Returns whether it has come to its `end`.
    fn advance(
        &mut self,
        end: StreamSeq,
        left: &mut usize,
        roster: &mut Roster<impl Member>,
        index: &Index,
        spent: &mut Vec<RangeInclusive<StreamSeq>>,
    ) -> bool {
        while *left > 0 {
            *left -= 1;
            let seq = match index.seek(&self.filter, self.from) {
                Ok(Some(seq)) if seq < end => seq,
                Err(unfinished) if unfinished.0 < end => break,
                _ => return true,
            };
            if let Some(subject) = index.subject(seq)
                && !roster.is_needed(seq, subject)
                && (self.reach == Reach::All || roster.was_offered(seq, subject))
            {
                extend(spent, seq);
            }
            self.from = seq.next();
        }
        *left = 0;
        false
    }

    fn merge(mut self, mut other: Self) -> Self {
        self.awaited_by.append(&mut other.awaited_by);
        let (reach, from) = (self.reach.max(other.reach), self.from.min(other.from));
        let before = self.before.zip(other.before).map(|(one, other)| one.max(other));
        Self { reach, from, before, filter: Filter::default(), awaited_by: self.awaited_by }
    }
}

/// Many narrow sweeps are cheapest one by one, and many wide ones as one of the whole stream. So
/// they go one by one until that has cost as much as the other way would.
#[derive(Default)]
pub struct Retainer {
    /// With the sequence that it stops before.
    current: Option<(Sweep, StreamSeq)>,
    queued: VecDeque<Sweep>,
    /// Since none was queued, or they were merged.
    steps: u64,
    /// Of the sweeps so far, which a retry must repeat.
    widest: Reach,
    has_failed: bool,
    not_before: Instant,
}

impl Retainer {
    pub fn sweep(&mut self, sweep: Sweep) {
        self.widest = self.widest.max(sweep.reach);
        // It takes in all the others anyway, and finding its end costs a look at every consumer.
        let is_whole = sweep.reach == Reach::Consumed && sweep.before.is_none();
        self.queued.push_back(sweep);
        if is_whole || self.queued.len() > QUEUED_MAX {
            self.merge();
        }
    }

    pub fn removal_failed(&mut self) {
        self.sweep(Sweep::whole(self.widest));
        self.has_failed = true;
    }

    /// The stream keeps everything from now on. Returns the annexes that were waiting.
    pub fn cancel(&mut self) -> Vec<AnnexKey> {
        let Self { current, queued, .. } = std::mem::take(self);
        let sweeps = current.map(|(sweep, _)| sweep).into_iter().chain(queued);
        sweeps.flat_map(|sweep| sweep.awaited_by).collect()
    }

    pub fn deadline(&self) -> Instant {
        if self.has_failed {
            Instant::ZERO
        } else if self.current.is_some() || !self.queued.is_empty() {
            self.not_before
        } else {
            Instant::NEVER
        }
    }

    /// Does a slice of sweeping. Returns the annexes whose sweeps have ended.
    pub fn sweep_on(
        &mut self,
        roster: &mut Roster<impl Member>,
        index: &Index,
        now: Instant,
        spent: &mut Vec<RangeInclusive<StreamSeq>>,
    ) -> Vec<AnnexKey> {
        if std::mem::take(&mut self.has_failed) {
            self.not_before = now + RETRY_AFTER;
        }
        let (mut swept, mut left) = (Vec::new(), MESSAGES_PER_SLICE);
        while left > 0
            && self.not_before <= now
            && let Some((mut sweep, end)) = self.current.take().or_else(|| self.next(roster, index))
        {
            let before = left;
            if sweep.advance(end, &mut left, roster, index, spent) {
                swept.append(&mut sweep.awaited_by);
            } else {
                self.current = Some((sweep, end));
            }
            self.steps += (before - left) as u64;
        }
        swept
    }

    fn next(&mut self, roster: &Roster<impl Member>, index: &Index) -> Option<(Sweep, StreamSeq)> {
        if self.queued.len() <= 1 || self.steps > index.messages() {
            self.merge();
        }
        let sweep = self.queued.pop_front()?;
        let end = sweep.before.unwrap_or_else(|| match sweep.reach {
            Reach::Consumed => roster.furthest(),
            Reach::All => index.last_seq().next(),
        });
        Some((sweep, end))
    }

    fn merge(&mut self) {
        let all = std::mem::take(&mut self.queued).into_iter().reduce(Sweep::merge);
        (self.queued, self.steps) = (all.into_iter().collect(), 0);
    }
}
