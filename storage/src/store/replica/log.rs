//! What a replica has written, less the entries that it has applied.

use std::collections::VecDeque;

use bytes::Bytes;

use super::LogStart;
use crate::log::{Entry, EntryKind, HardState, Health, Part, Point, ReplicaId, Saved, Write};

/// Its fields are those of [`Saved`], and a few more.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Log {
    pub id: ReplicaId,
    pub label: Bytes,
    pub hard: HardState,
    /// The state has it once its stream's queue is empty.
    pub applied: Point,
    pub members: Bytes,
    /// They have gaps only if it is not sound.
    pub entries: VecDeque<Entry>,
    pub importing: Option<Point>,
    pub health: Health,
    /// How many sequences may have been used by lost entries that no later one accounts for.
    pub doubt: u64,
    /// The index of the last entry that held an erase.
    pub erased_at: u64,
}

impl Log {
    pub fn blank(id: ReplicaId) -> Self {
        let (label, hard, applied, members, entries, importing) = Default::default();
        let (health, doubt, erased_at) = (Health::Sound, 0, 0);
        Self { id, label, hard, applied, members, entries, importing, health, doubt, erased_at }
    }

    pub fn saved(&self) -> Option<Saved> {
        (self.health == Health::Sound).then(|| Saved {
            id: self.id,
            hard: HardState { commit: self.hard.commit.min(self.last().index), ..self.hard },
            applied: self.applied,
            members: self.members.clone(),
            entries: self.entries.iter().cloned().collect(),
            importing: self.importing,
        })
    }

    /// Returns the entries that it drops, and its doubt.
    pub fn reopen(
        &mut self,
        id: ReplicaId,
        label: Bytes,
        start: LogStart,
    ) -> (VecDeque<Entry>, u64) {
        let doubt = self.doubt;
        match start {
            LogStart::Keep if self.health == Health::Broken => {}
            LogStart::Keep => (self.health, self.doubt) = (Health::Sound, 0),
            LogStart::Adopt | LogStart::Salvage => {
                let Point { index, term } = self.last();
                self.applied = Point { index: index.saturating_add(1), term: term.max(1) };
                (self.members, self.importing) = (Bytes::new(), None);
                (self.health, self.doubt) = (Health::Sound, 0);
            }
        }
        let term = self.hard.term.max(self.applied.term);
        self.hard = HardState { term, vote: None, commit: self.applied.index };
        (self.id, self.label) = (id, label);
        (std::mem::take(&mut self.entries), doubt)
    }

    pub fn write(&mut self, Write { hard, entries }: Write) {
        self.hard = hard;
        for entry in entries.into_iter().filter(|entry| entry.point.index > self.applied.index) {
            while self.entries.pop_back_if(|last| last.point.index >= entry.point.index).is_some() {
            }
            let last = self.entries.back().map_or(self.applied, |last| last.point);
            if entry.point.index - 1 != last.index {
                self.health = self.health.max(Health::Forgetful);
            }
            self.entries.push_back(entry);
        }
    }

    pub fn import(&mut self, part: &Part) {
        self.hard.term = self.hard.term.max(part.point.term);
        self.importing = part.members.is_none().then_some(part.point);
        if let Some(members) = &part.members {
            (self.applied, self.members) = (part.point, Bytes::copy_from_slice(members));
            (self.hard.commit, self.entries) = (part.point.index, VecDeque::new());
        }
    }

    /// The entry is about to be applied.
    pub fn pass(&mut self, entry: &Entry) {
        while self.entries.pop_front_if(|first| first.point.index <= entry.point.index).is_some() {}
        self.applied = entry.point;
        if entry.kind == EntryKind::Members {
            // A slice would keep the whole batch that it came in.
            self.members = Bytes::copy_from_slice(&entry.data);
        }
    }

    fn last(&self) -> Point {
        self.entries.back().map_or(self.applied, |entry| entry.point)
    }
}
