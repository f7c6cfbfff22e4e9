//! Finds and counts the messages that match a filter.
//!
//! There are two ways: scan the messages, which is quick if many match, or walk the subjects that
//! match, which is quick if there are few. Nobody knows which beforehand, so they are raced, at a
//! small multiple of the cost of the better.

use std::collections::BinaryHeap;

use super::log::Entry;
use super::walk::Walk;
use super::{Filter, Index};
use crate::StreamSeq;

/// How many messages are scanned for each subject that is walked. It is their ratio in cost.
const SCANS_PER_STEP: u64 = 4;

/// So few literals are simply looked up.
const LITERALS_MAX: usize = 4;

/// A scan that finds its message within so many is as good as anything.
const SHORT_SCAN: u64 = 8;

/// The most messages that one walk finds.
const AHEAD_MAX: usize = 256;

/// The most that earlier calls can add to a walk, so that it is no stall.
const CARRIED_MAX: u64 = 8192;

/// What [`Index::next`] has learnt for a filter. It holds for ever, since a stream gains messages
/// only at its end.
#[derive(Clone, Debug, Default)]
pub struct Lookahead {
    /// The identity of the index that it is about.
    index: u64,
    /// Between these two, the latter excluded, nothing matches but what is in `found`.
    from: u64,
    end: u64,
    /// Latest first. Some may have been removed since.
    found: Vec<u64>,
    /// How many the last walk looked for. That grows, so a reader who asks once pays for one.
    reach: usize,
    /// How many steps it took, if it succeeded. The next may take as many without a race.
    steps: u64,
    race: Race,
}

/// Scanning since the last walk that succeeded, or since one would have been used up.
#[derive(Clone, Copy, Debug, Default)]
struct Race {
    /// In all but short scans.
    scanned: u64,
    /// What `scanned` was when a walk last ran out of steps.
    lost_at: u64,
    calls: usize,
}

impl Index {
    /// The first message that matches, at `from` or later.
    #[inline]
    pub fn next(&self, filter: &Filter, from: StreamSeq) -> Option<StreamSeq> {
        if from > self.last_seq {
            None
        } else if filter.is_everything() {
            self.log.onward(from.0).next().map(|entry| StreamSeq(entry.seq()))
        } else {
            self.next_counting(filter, from, &mut 0)
        }
    }

    /// The same, and adds to `work` how many messages it scanned.
    pub(crate) fn next_counting(
        &self,
        filter: &Filter,
        from: StreamSeq,
        work: &mut u64,
    ) -> Option<StreamSeq> {
        if filter.patterns.is_empty() && (1..=LITERALS_MAX).contains(&filter.literals.len()) {
            let each =
                filter.literals.iter().filter_map(|name| self.subjects.find(name)?.next(from.0));
            return each.min().map(StreamSeq);
        }
        let ahead = &mut *filter.lookahead.borrow_mut();
        if ahead.index != self.identity {
            *ahead = Lookahead { index: self.identity, ..Lookahead::default() };
        }
        if !(ahead.from..=ahead.end).contains(&from.0) {
            ahead.found.clear();
            ahead.end = from.0;
        }
        ahead.from = from.0;
        while let Some(&seq) = ahead.found.last() {
            if seq >= from.0 && self.contains(StreamSeq(seq)) {
                return Some(StreamSeq(seq));
            }
            ahead.found.pop();
        }
        self.race(filter, ahead, work).map(StreamSeq)
    }

    /// Goes on from the end of what is known.
    fn race(&self, filter: &Filter, ahead: &mut Lookahead, work: &mut u64) -> Option<u64> {
        ahead.race.calls += 1;
        if ahead.race.calls > AHEAD_MAX || ahead.race.scanned > CARRIED_MAX {
            ahead.race = Race::default();
        }
        let mut is_match = self.matcher(filter);
        for (entry, scanned) in self.log.onward(ahead.end).zip(0..) {
            if is_match(entry) {
                ahead.end = entry.seq();
                return Some(ahead.end);
            }
            *work += 1;
            let race = &mut ahead.race;
            race.scanned += u64::from(scanned >= SHORT_SCAN);
            if race.scanned > 2 * race.lost_at + SHORT_SCAN {
                race.lost_at = race.scanned;
                ahead.end = entry.seq();
                if self.walk_ahead(filter, ahead) {
                    return ahead.found.last().copied();
                }
            }
        }
        ahead.end = ahead.end.max(self.last_seq.next().0);
        None
    }

    /// Finds the next few by subject, unless that takes longer than the scanning has.
    fn walk_ahead(&self, filter: &Filter, ahead: &mut Lookahead) -> bool {
        let reach = (ahead.reach * 16).clamp(1, AHEAD_MAX);
        let allowed = ahead.race.scanned / SCANS_PER_STEP + std::mem::take(&mut ahead.steps);
        let mut steps = 0;
        let mut earliest = BinaryHeap::from(std::mem::take(&mut ahead.found));
        for (subject, is_match) in Walk::new(&self.subjects, filter, None) {
            if steps == allowed {
                return false;
            }
            steps += 1;
            let mut from = ahead.end;
            while is_match && let Some(seq) = subject.seqs.next(from) {
                if earliest.len() < reach {
                    earliest.push(seq);
                } else if let Some(mut latest) = earliest.peek_mut().filter(|latest| seq < **latest)
                {
                    *latest = seq;
                } else {
                    break;
                }
                from = seq + 1;
            }
        }
        let latest = earliest.peek().filter(|_| earliest.len() == reach);
        ahead.end = latest.unwrap_or(&self.last_seq.0).saturating_add(1);
        ahead.found = earliest.into_vec();
        ahead.found.sort_unstable_by(|one, other| other.cmp(one));
        (ahead.reach, ahead.steps, ahead.race) = (reach, steps.min(CARRIED_MAX), Race::default());
        true
    }

    /// The last message that matches, at `up_to` or earlier.
    pub fn last(&self, filter: &Filter, up_to: StreamSeq) -> Option<StreamSeq> {
        let mut is_match = self.matcher(filter);
        let (mut walk, mut latest) = (None, None);
        for (entry, scanned) in self.log.backward(up_to.0).zip(1..) {
            if is_match(entry) {
                return Some(StreamSeq(entry.seq()));
            }
            if scanned % SCANS_PER_STEP == 0 {
                match walk.get_or_insert_with(|| Walk::new(&self.subjects, filter, None)).next() {
                    Some((subject, true)) => latest = latest.max(subject.seqs.last_up_to(up_to.0)),
                    Some((_, false)) => {}
                    None => return latest.map(StreamSeq),
                }
            }
        }
        None
    }

    /// How many messages match, at `from` or later.
    ///
    /// Unless the filter plainly takes in every subject, this looks at the subjects that match or
    /// at the messages from `from` on, whichever is quicker.
    pub fn count(&self, filter: &Filter, from: StreamSeq) -> u64 {
        let candidates =
            if from <= self.first_seq() { self.messages } else { self.log.count_from(from.0) };
        if candidates == 0 || self.is_covered_by(filter) {
            return candidates;
        }
        let mut walk = Walk::new(&self.subjects, filter, None);
        let steps = walk.by_ref().take(candidates.div_ceil(SCANS_PER_STEP) as usize);
        let count = steps
            .filter(|(_, is_match)| *is_match)
            .map(|(subject, _)| subject.seqs.count_from(from.0))
            .sum();
        if walk.next().is_none() {
            return count;
        }
        let mut is_match = self.matcher(filter);
        self.log.onward(from.0).filter(|entry| is_match(*entry)).count() as u64
    }

    /// Whether every subject plainly matches, as when a filter repeats its stream's `orders.*`.
    pub(crate) fn is_covered_by(&self, filter: &Filter) -> bool {
        let mut outlines = filter.patterns.iter().filter_map(|pattern| pattern.outline());
        filter.is_everything()
            || outlines.any(|(prefix, dots)| self.subjects.are_all(prefix, &dots))
    }

    /// Judges a subject once for each run of its messages.
    #[inline]
    fn matcher(&self, filter: &Filter) -> impl FnMut(Entry) -> bool {
        let mut judged = None;
        move |entry| match (entry.subject(), judged) {
            (subject, Some((last, is_match))) if subject == last => is_match,
            (subject, _) => {
                judged.insert((subject, filter.matches(&self.subjects.get(subject).name))).1
            }
        }
    }
}
