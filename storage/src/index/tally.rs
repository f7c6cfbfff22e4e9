//! Counts the messages that match a filter, a slice at a time.
//!
//! It walks the subjects and scans the messages by turns, and the first to finish has the answer.

use super::search::{SCANS_PER_SLICE, SCANS_PER_STEP};
use super::walk::Walk;
use super::{Filter, Index};
use crate::StreamSeq;

/// A count that is under way. It is exact if it is told of what changes between its steps, among the
/// messages that it is to count.
#[derive(Default)]
pub struct Tally {
    /// The last subject that has been walked, and the matches up to it.
    walked: Option<(Vec<u8>, u64)>,
    /// The earliest message that has been scanned, and the matches from it on. The scan goes
    /// backward, so that the removal of the oldest messages does not undo it.
    scanned: Option<(StreamSeq, u64)>,
}

impl Tally {
    /// How many messages match at `from` or later, once that is known. Every step must be given
    /// the same.
    pub fn step(&mut self, index: &Index, filter: &Filter, from: StreamSeq) -> Option<u64> {
        let candidates = index.count_from(from);
        if candidates == 0 || index.is_covered_by(filter) {
            return Some(candidates);
        }
        let steps = candidates.min(SCANS_PER_SLICE).div_ceil(SCANS_PER_STEP);
        self.walk(index, filter, from, steps).or_else(|| self.scan(index, filter, from))
    }

    /// The matches that it has found so far.
    pub fn at_least(&self) -> u64 {
        let walked = self.walked.as_ref().map_or(0, |(_, count)| *count);
        walked.max(self.scanned.map_or(0, |(_, count)| count))
    }

    pub fn stored(&mut self, seq: StreamSeq, subject: &[u8]) {
        self.counts_of(seq, subject).for_each(|count| *count += 1);
    }

    pub fn removed(&mut self, seq: StreamSeq, subject: &[u8]) {
        self.counts_of(seq, subject).for_each(|count| *count = count.saturating_sub(1));
    }

    pub fn removed_below(&mut self, seq: StreamSeq) {
        self.walked = None;
        self.scanned.take_if(|(earliest, _)| *earliest < seq);
    }

    /// Those that have passed this message's place.
    fn counts_of(&mut self, seq: StreamSeq, subject: &[u8]) -> impl Iterator<Item = &mut u64> {
        let walked = self.walked.as_mut().filter(|(last, _)| subject <= &last[..]);
        let scanned = self.scanned.as_mut().filter(|(earliest, _)| *earliest <= seq);
        walked.map(|(_, count)| count).into_iter().chain(scanned.map(|(_, count)| count))
    }

    fn walk(&mut self, index: &Index, filter: &Filter, from: StreamSeq, steps: u64) -> Option<u64> {
        let (after, mut count) = self.walked.take().map_or((None, 0), |it| (Some(it.0), it.1));
        let mut walk = Walk::new(&index.subjects, filter, after.as_deref());
        let mut last = None;
        for (subject, is_match) in walk.by_ref().take(steps as usize) {
            count += if is_match { subject.seqs.count_from(from.0) } else { 0 };
            last = Some(subject);
        }
        let Some((last, _)) = last.zip(walk.next()) else { return Some(count) };
        self.walked = Some((last.name.to_vec(), count));
        None
    }

    fn scan(&mut self, index: &Index, filter: &Filter, from: StreamSeq) -> Option<u64> {
        let (earliest, mut count) = self.scanned.unwrap_or((StreamSeq::MAX, 0));
        let mut is_match = index.matcher(filter);
        let entries = index.log.backward(earliest.previous().0);
        for (entry, scanned) in entries.take_while(|entry| entry.seq() >= from.0).zip(1..) {
            count += u64::from(is_match(entry));
            if scanned == SCANS_PER_SLICE {
                self.scanned = Some((StreamSeq(entry.seq()), count));
                return None;
            }
        }
        Some(count)
    }
}
