//! A replica's entries in memory: all that are not applied, and those before that a peer may need.
//!
//! `raft` reads only this, so it never waits for a disk. What is flushed is counted elsewhere.

use std::collections::VecDeque;
use std::ops::Range;

use midge_storage::rare;
use raft::{GetEntriesContext, RaftState, StorageError, eraftpb};

use crate::{Entry, EntryKind, Point};

/// About what keeping an entry costs, beyond its data.
const OVERHEAD: u64 = 96;

pub(crate) struct Log {
    /// The entry before the first.
    base: Point,
    /// Each with the weight of all up to its end, counted from some earlier time.
    entries: VecDeque<(Entry, u64)>,
    base_weight: u64,
}

impl Log {
    pub fn new(base: Point) -> Self {
        Self { base, entries: VecDeque::new(), base_weight: 0 }
    }

    pub fn base(&self) -> Point {
        self.base
    }

    pub fn last(&self) -> Point {
        self.entries.back().map_or(self.base, |(entry, _)| entry.point)
    }

    pub fn point(&self, index: u64) -> Option<Point> {
        if index == self.base.index { Some(self.base) } else { Some(self.get(index)?.point) }
    }

    /// Whether it shows that it never had this entry. Below its base it knows only that terms never
    /// fall.
    pub fn excludes(&self, point: Point) -> bool {
        self.point(point.index).map_or(self.base.term < point.term, |held| held != point)
    }

    pub fn get(&self, index: u64) -> Option<&Entry> {
        let place = index.checked_sub(self.base.index + 1)?;
        Some(&self.entries.get(place as usize)?.0)
    }

    /// `index` must not be before the base.
    pub fn after(&self, index: u64) -> impl Iterator<Item = &Entry> {
        self.entries.range((index - self.base.index) as usize..).map(|(entry, _)| entry)
    }

    /// Takes the place of all from its index on.
    pub fn put(&mut self, entry: Entry) {
        let previous = entry.point.index - 1;
        assert!((self.base.index..=self.last().index).contains(&previous), "a gap in the log");
        rare!("entries that were not committed are overwritten" if previous < self.last().index);
        self.entries.truncate((previous - self.base.index) as usize);
        let weight = self.weight_to(previous) + OVERHEAD + entry.data.len() as u64;
        self.entries.push_back((entry, weight));
    }

    /// Of those that it has after `indexes.start`, up to and with `indexes.end`.
    pub fn weight(&self, indexes: Range<u64>) -> usize {
        self.weight_to(indexes.end).saturating_sub(self.weight_to(indexes.start)) as usize
    }

    /// Drops the oldest for as long as `is_spare` says so of the next one's index.
    pub fn truncate_while(&mut self, is_spare: impl Fn(&Self, u64) -> bool) {
        while !self.entries.is_empty() && is_spare(self, self.base.index + 1) {
            let (entry, weight) = self.entries.pop_front().expect("it is not empty");
            (self.base, self.base_weight) = (entry.point, weight);
        }
    }

    pub fn shrink(&mut self) {
        self.entries.shrink_to_fit();
    }

    fn weight_to(&self, index: u64) -> u64 {
        match index.min(self.last().index).checked_sub(self.base.index + 1) {
            Some(place) => self.entries[place as usize].1,
            None => self.base_weight,
        }
    }
}

impl raft::Storage for Log {
    /// The group gives `raft` its state and members itself.
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::default())
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<eraftpb::Entry>> {
        if low <= self.base.index {
            return Err(StorageError::Compacted.into());
        }
        let most = max_size.into().unwrap_or(u64::MAX);
        let fits = |entry: &&Entry| {
            let index = entry.point.index;
            index < high && (index == low || self.weight(low - 1..index) as u64 <= most)
        };
        Ok(self.after(low - 1).take_while(fits).cloned().map(to_raft).collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        Ok(self.point(index).ok_or(StorageError::Unavailable)?.term)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last().index)
    }

    /// A laggard is offered one outside `raft`, which hears only of its acknowledgement.
    fn snapshot(&self, _: u64, _: u64) -> raft::Result<eraftpb::Snapshot> {
        Err(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}

/// `raft` looks only at the type of a change of members, so the data is in our own form.
pub(crate) fn to_raft(Entry { point, kind, data }: Entry) -> eraftpb::Entry {
    let entry_type = match kind {
        EntryKind::Data => eraftpb::EntryType::EntryNormal,
        EntryKind::Members => eraftpb::EntryType::EntryConfChange,
    };
    eraftpb::Entry { entry_type, term: point.term, index: point.index, data, ..Default::default() }
}

pub(crate) fn from_raft(entry: eraftpb::Entry) -> Entry {
    let is_data = entry.entry_type == eraftpb::EntryType::EntryNormal;
    let kind = if is_data { EntryKind::Data } else { EntryKind::Members };
    Entry { point: Point { index: entry.index, term: entry.term }, kind, data: entry.data }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_term_at_an_index_is_another_entry_whether_higher_or_lower() {
        let log = Log::new(Point { index: 10, term: 7 });
        let excluded = |index| [6, 7, 8].map(|term| log.excludes(Point { index, term }));
        assert_eq!(excluded(10), [true, false, true]);
        assert_eq!(excluded(9), [false, false, true]);
    }
}
