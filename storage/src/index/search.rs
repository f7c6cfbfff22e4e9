//! Finds the messages that match a filter.
//!
//! There are two ways: scan the messages, which is quick if many match, or walk the subjects that
//! match, which is quick if there are few. Nobody knows which beforehand, so they are raced, at a
//! small multiple of the cost of the better.

use std::collections::BinaryHeap;

use super::log::Entry;
use super::subjects::Subject;
use super::walk::Walk;
use super::{Filter, Index};
use crate::StreamSeq;

/// How many messages are scanned for each subject that is walked. It is their ratio in cost.
pub const SCANS_PER_STEP: u64 = 4;

/// How many messages are scanned before the shard does something else.
pub const SCANS_PER_SLICE: u64 = if cfg!(test) { 64 } else { 2048 };

/// So few literals are simply looked up.
const LITERALS_MAX: usize = 4;

/// A scan that finds its message within so many is as good as anything.
const SHORT_SCAN: u64 = 8;

/// The most messages that one walk finds.
const AHEAD_MAX: usize = 256;

/// The most that earlier calls can add to a walk, so that it is no stall.
const CARRIED_MAX: u64 = 2048;

/// A search has used up its slice. Nothing matches before this, and with the same [`Filter`] it goes
/// on where it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unfinished(pub StreamSeq);

/// What [`Index::seek`] has learnt for a filter. It holds for ever, since a stream gains messages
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
    long_walk: Option<LongWalk>,
}

/// A walk that takes many slices.
#[derive(Clone, Debug)]
struct LongWalk {
    after: Option<Vec<u8>>,
    earliest: BinaryHeap<u64>,
    /// The stream's end as it began. It may miss what has come since.
    end: u64,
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
    /// The first message that matches, at `from` or later. With wildcards among very many subjects
    /// that can take long, and [`Index::seek`] does not.
    pub fn next(&self, filter: &Filter, from: StreamSeq) -> Option<StreamSeq> {
        loop {
            if let Ok(found) = self.seek(filter, from) {
                return found;
            }
        }
    }

    /// A slice of the same.
    #[inline]
    pub fn seek(&self, filter: &Filter, from: StreamSeq) -> Result<Option<StreamSeq>, Unfinished> {
        if from > self.last_seq {
            Ok(None)
        } else if filter.is_everything() {
            Ok(self.log.onward(from.0).next().map(|entry| StreamSeq(entry.seq())))
        } else {
            self.seek_counting(filter, from, &mut 0)
        }
    }

    /// The same, and adds to `work` how many messages it scanned.
    pub(crate) fn seek_counting(
        &self,
        filter: &Filter,
        from: StreamSeq,
        work: &mut u64,
    ) -> Result<Option<StreamSeq>, Unfinished> {
        if filter.patterns.is_empty() && (1..=LITERALS_MAX).contains(&filter.literals.len()) {
            let each =
                filter.literals.iter().filter_map(|name| self.subjects.find(name)?.next(from.0));
            return Ok(each.min().map(StreamSeq));
        }
        let ahead = &mut *filter.lookahead.borrow_mut();
        if ahead.index != self.identity {
            *ahead = Lookahead { index: self.identity, ..Lookahead::default() };
        }
        if !(ahead.from..=ahead.end).contains(&from.0) {
            ahead.found.clear();
            (ahead.end, ahead.long_walk) = (from.0, None);
        }
        ahead.from = from.0;
        while let Some(&seq) = ahead.found.last() {
            if seq >= from.0 && self.contains(StreamSeq(seq)) {
                return Ok(Some(StreamSeq(seq)));
            }
            ahead.found.pop();
        }
        Ok(self.race(filter, ahead, work)?.map(StreamSeq))
    }

    /// Goes on from the end of what is known.
    fn race(
        &self,
        filter: &Filter,
        ahead: &mut Lookahead,
        work: &mut u64,
    ) -> Result<Option<u64>, Unfinished> {
        ahead.race.calls += 1;
        if ahead.race.calls > AHEAD_MAX || ahead.race.scanned > CARRIED_MAX {
            ahead.race = Race::default();
        }
        let mut is_match = self.matcher(filter);
        for (entry, scanned) in self.log.onward(ahead.end).zip(0..) {
            if is_match(entry) {
                ahead.end = entry.seq();
                return Ok(Some(ahead.end));
            }
            *work += 1;
            if scanned == SCANS_PER_SLICE {
                ahead.end = entry.seq();
                let unfinished = Unfinished(StreamSeq(ahead.end));
                self.walk_further(filter, ahead);
                return Err(unfinished);
            }
            let race = &mut ahead.race;
            race.scanned += u64::from(scanned >= SHORT_SCAN);
            if race.scanned > 2 * race.lost_at + SHORT_SCAN {
                race.lost_at = race.scanned;
                ahead.end = entry.seq();
                if self.walk_ahead(filter, ahead) {
                    return Ok(ahead.found.last().copied());
                }
            }
        }
        ahead.end = ahead.end.max(self.last_seq.next().0);
        Ok(None)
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
            if is_match {
                gather(&mut earliest, reach, subject, ahead.end);
            }
        }
        ahead.learn(earliest, reach, self.last_seq.next().0);
        (ahead.reach, ahead.steps) = (reach, steps.min(CARRIED_MAX));
        true
    }

    /// A slice of a walk that is too long for one.
    fn walk_further(&self, filter: &Filter, ahead: &mut Lookahead) {
        let end = self.last_seq.next().0;
        let fresh = LongWalk { after: None, earliest: BinaryHeap::new(), end };
        let mut long = ahead.long_walk.take().unwrap_or(fresh);
        let walk = Walk::new(&self.subjects, filter, long.after.as_deref());
        for ((subject, is_match), steps) in walk.zip(1..) {
            if is_match {
                gather(&mut long.earliest, AHEAD_MAX, subject, ahead.end);
            }
            if steps == SCANS_PER_SLICE / SCANS_PER_STEP {
                ahead.long_walk = Some(LongWalk { after: Some(subject.name.to_vec()), ..long });
                return;
            }
        }
        ahead.learn(long.earliest, AHEAD_MAX, long.end);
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

    /// Whether every subject plainly matches, as when a filter repeats its stream's `orders.*`.
    pub(crate) fn is_covered_by(&self, filter: &Filter) -> bool {
        let mut outlines = filter.patterns.iter().filter_map(|pattern| pattern.outline());
        filter.is_everything()
            || outlines.any(|(prefix, dots)| self.subjects.are_all(prefix, &dots))
    }

    /// Judges a subject once for each run of its messages.
    #[inline]
    pub(super) fn matcher(&self, filter: &Filter) -> impl FnMut(Entry) -> bool {
        let mut judged = None;
        move |entry| match (entry.subject(), judged) {
            (subject, Some((last, is_match))) if subject == last => is_match,
            (subject, _) => {
                judged.insert((subject, filter.matches(&self.subjects.get(subject).name))).1
            }
        }
    }
}

impl Lookahead {
    /// Takes what a walk has found, which looked for `reach` messages before `end`.
    fn learn(&mut self, earliest: BinaryHeap<u64>, reach: usize, end: u64) {
        let latest = earliest.peek().filter(|_| earliest.len() == reach);
        let news = self.end..latest.map_or(end, |latest| end.min(latest + 1));
        self.found = earliest.into_vec();
        self.found.retain(|seq| news.contains(seq));
        self.found.sort_unstable_by(|one, other| other.cmp(one));
        (self.end, self.race) = (self.end.max(news.end), Race::default());
    }
}

/// Keeps the `reach` earliest, of those that it has and the subject's from `from` on.
#[inline]
fn gather(earliest: &mut BinaryHeap<u64>, reach: usize, subject: &Subject, mut from: u64) {
    while let Some(seq) = subject.seqs.next(from) {
        if earliest.len() < reach {
            earliest.push(seq);
        } else if let Some(mut latest) = earliest.peek_mut().filter(|latest| seq < **latest) {
            *latest = seq;
        } else {
            break;
        }
        from = seq + 1;
    }
}
