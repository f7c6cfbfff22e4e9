//! A replica's state machine and its disk.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use midge_raft::*;

use crate::history::value;

pub struct Replica {
    pub shard: usize,
    pub state: State,
    pub disk: Disk,
    /// Each with the time at which it ends.
    pub unflushed: VecDeque<(Duration, Change)>,
    pub role: Role,
    /// Each of these with what had been shown when it was asked for.
    pub proposals: VecDeque<(u64, usize)>,
    pub reads: VecDeque<(Barrier, usize)>,
    pub notices: Vec<Notice>,
}

#[derive(Clone, Default)]
pub struct State {
    pub values: Vec<u64>,
    pub applied: Point,
    pub members: Bytes,
}

#[derive(Clone)]
pub struct Disk {
    pub saved: Saved,
    pub values: Vec<u64>,
}

pub enum Change {
    Write(Write),
    Part(Part),
}

impl Disk {
    pub fn blank(id: ReplicaId) -> Self {
        Self { saved: Saved::blank(id), values: Vec::new() }
    }
}

impl Replica {
    pub fn new(shard: usize, disk: Disk) -> Self {
        let Saved { applied, members, .. } = disk.saved.clone();
        let state = State { values: disk.values.clone(), applied, members };
        let (unflushed, proposals, reads, notices) = Default::default();
        Self { shard, state, disk, unflushed, role: Role::Leaderless, proposals, reads, notices }
    }

    pub fn apply(&mut self, entry: &Entry) {
        assert_eq!(entry.point.index, self.state.applied.index + 1);
        assert_eq!(self.disk.saved.importing, None, "a state that is half imported takes no entry");
        self.state.applied = entry.point;
        self.state.values.extend(value(entry));
        if entry.kind == EntryKind::Members {
            self.state.members = entry.data.clone();
        }
    }

    /// Saves the state in the place of the entries that made it, if the disk has those.
    pub fn checkpoint(&mut self) {
        let State { values, applied, members } = self.state.clone();
        let saved = &mut self.disk.saved;
        if saved.entries.iter().any(|entry| entry.point == applied) {
            saved.entries.retain(|entry| entry.point.index > applied.index);
            (saved.applied, saved.members, self.disk.values) = (applied, members, values);
        }
    }

    pub fn flush(&mut self, change: Change) {
        match change {
            Change::Write(Write { hard, entries }) => {
                let saved = &mut self.disk.saved;
                if let Some(first) = entries.first() {
                    assert!(
                        first.point.index > saved.applied.index,
                        "it overwrites what is applied"
                    );
                    saved.entries.retain(|entry| entry.point.index < first.point.index);
                }
                saved.entries.extend(entries);
                saved.hard = hard;
            }
            Change::Part(Part { point, members, data }) => {
                self.checkpoint();
                let saved = &mut self.disk.saved;
                assert!(saved.importing <= Some(point), "a part is older than the one before");
                self.state
                    .values
                    .extend(data.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)));
                self.disk.values.clone_from(&self.state.values);
                saved.importing = members.is_none().then_some(point);
                if let Some(members) = members {
                    (self.state.applied, self.state.members) = (point, members.clone());
                    (saved.applied, saved.members, saved.entries) = (point, members, Vec::new());
                }
            }
        }
    }

    pub fn export(&self, cursor: &[u8], bytes: usize) -> Export {
        let from = usize::from_le_bytes(cursor.try_into().expect("it was made here"));
        let rest = &self.state.values[from..];
        let part = rest.iter().take(bytes / 8).flat_map(|value| value.to_le_bytes()).collect();
        if rest.len() <= bytes / 8 { Export::Last(part) } else { Export::Part(part) }
    }

    /// All the entries that it has written or is writing.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        let unflushed = self.unflushed.iter().flat_map(|(_, change)| match change {
            Change::Write(write) => &write.entries[..],
            Change::Part(_) => &[],
        });
        self.disk.saved.entries.iter().chain(unflushed)
    }
}
