//! Finds the messages that an interest or work-queue stream no longer keeps.
//!
//! An ack names its message. Anything else that can free messages starts a sweep, in slices.

use std::ops::RangeInclusive;
use std::time::Duration;

use midge_shards::Instant;
use midge_storage::{AnnexKey, Filter, Index, StreamSeq};

use super::roster::{Member, Roster};

const MESSAGES_PER_SLICE: usize = 4096;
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
    /// The deletions that are written after it.
    pub then_delete: Vec<AnnexKey>,
}

impl Sweep {
    pub fn whole(reach: Reach) -> Self {
        Self { reach, filter: Filter::default(), from: StreamSeq::ZERO, then_delete: Vec::new() }
    }

    fn merge(mut self, mut other: Self) -> Self {
        self.then_delete.append(&mut other.then_delete);
        let (reach, from) = (self.reach.max(other.reach), self.from.min(other.from));
        Self { reach, from, filter: Filter::default(), then_delete: self.then_delete }
    }
}

#[derive(Default)]
pub struct Retainer {
    /// With the sequence that it stops before.
    current: Option<(Sweep, StreamSeq)>,
    /// All that were asked for since the current one began, as one.
    next: Option<Sweep>,
    /// Of the sweeps so far, which a retry must repeat.
    widest: Reach,
    has_failed: bool,
    not_before: Instant,
}

impl Retainer {
    pub fn sweep(&mut self, sweep: Sweep) {
        self.widest = self.widest.max(sweep.reach);
        self.next = Some(match self.next.take() {
            Some(next) => next.merge(sweep),
            None => sweep,
        });
    }

    pub fn removal_failed(&mut self) {
        self.sweep(Sweep::whole(self.widest));
        self.has_failed = true;
    }

    /// The stream keeps everything from now on. Returns the deletions that were waiting.
    pub fn cancel(&mut self) -> Vec<AnnexKey> {
        let Self { current, next, .. } = std::mem::take(self);
        let sweeps = current.map(|(sweep, _)| sweep).into_iter().chain(next);
        sweeps.flat_map(|sweep| sweep.then_delete).collect()
    }

    pub fn deadline(&self) -> Instant {
        if self.has_failed {
            Instant::ZERO
        } else if self.current.is_some() || self.next.is_some() {
            self.not_before
        } else {
            Instant::NEVER
        }
    }

    /// Does a slice of sweeping. Returns the deletions that may now be written.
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
        if now < self.not_before {
            return Vec::new();
        }
        let Some((mut sweep, end)) = self.current.take().or_else(|| {
            let sweep = self.next.take()?;
            let end = match sweep.reach {
                Reach::Consumed => roster.furthest(),
                Reach::All => index.last_seq().next(),
            };
            Some((sweep, end))
        }) else {
            return Vec::new();
        };
        for _ in 0..MESSAGES_PER_SLICE {
            let seq = match index.seek(&sweep.filter, sweep.from) {
                Ok(Some(seq)) if seq < end => seq,
                Err(unfinished) if unfinished.0 < end => break,
                _ => return sweep.then_delete,
            };
            if let Some(subject) = index.subject(seq)
                && !roster.is_needed(seq, subject)
                && (sweep.reach == Reach::All || roster.was_offered(seq, subject))
            {
                extend(spent, seq);
            }
            sweep.from = seq.next();
        }
        self.current = Some((sweep, end));
        Vec::new()
    }
}
