//! What has happened in one group, as no replica can see it, and the rules that must hold of that.
//!
//! The state is a list to which each entry adds a value. So a read is linearizable if it is a prefix
//! of the one true list, and no shorter than any that an earlier answer has shown.

use std::collections::BTreeMap;

use midge_raft::{Entry, EntryKind, ServerId};

#[derive(Default)]
pub struct History {
    pub assigned: Vec<ServerId>,
    /// As whoever was first applied them.
    pub entries: Vec<Entry>,
    pub values: Vec<u64>,
    /// The length of the longest list that a client has been told of.
    pub shown: usize,
    pub acknowledged: Vec<u64>,
    pub reads: u64,
    pub leaders: BTreeMap<u64, ServerId>,
}

impl History {
    pub fn applied(&mut self, entry: &Entry) -> Result<(), String> {
        let index = entry.point.index as usize;
        match self.entries.get(index - 1) {
            Some(first) if first == entry => Ok(()),
            Some(first) if value(first).is_some_and(|it| self.acknowledged.contains(&it)) => {
                Err(format!("an acknowledged write is lost: {entry:?} replaces {first:?}"))
            }
            Some(first) => Err(format!("replicas differ: {first:?} and {entry:?}")),
            None if index > self.entries.len() + 1 => Err(format!("a gap before {entry:?}")),
            None => {
                self.entries.push(entry.clone());
                self.values.extend(value(entry));
                Ok(())
            }
        }
    }

    /// A replica's values after a snapshot of this index.
    pub fn installed(&self, index: u64, values: &[u64]) -> Result<(), String> {
        let expected = self.entries[..index as usize].iter().filter_map(value);
        match expected.eq(values.iter().copied()) {
            true => Ok(()),
            false => Err(format!("the snapshot of {index} is wrong")),
        }
    }

    /// It has made the list so long. `least` is what had been shown when it was proposed.
    pub fn acknowledge(&mut self, value: u64, length: usize, least: usize) -> Result<(), String> {
        self.acknowledged.push(value);
        self.shown = self.shown.max(length);
        if length > least { Ok(()) } else { Err(format!("{value} comes before an earlier write")) }
    }

    /// `least` is what had been shown when it was asked for.
    pub fn read(&mut self, values: &[u64], least: usize) -> Result<(), String> {
        (self.reads, self.shown) = (self.reads + 1, self.shown.max(values.len()));
        match values.len() >= least && self.values.starts_with(values) {
            true => Ok(()),
            false => Err(format!("a read is stale: {} values, after {least}", values.len())),
        }
    }

    pub fn elected(&mut self, term: u64, server: ServerId) -> Result<(), String> {
        match self.leaders.insert(term, server) {
            Some(other) => Err(format!("{other:?} and {server:?} both lead term {term}")),
            None => Ok(()),
        }
    }

    pub fn last_members(&self) -> Option<&Entry> {
        self.entries.iter().rfind(|entry| entry.kind == EntryKind::Members)
    }
}

/// The rest of an entry is filler.
pub fn value(entry: &Entry) -> Option<u64> {
    let bytes = entry.data.first_chunk().filter(|_| entry.kind == EntryKind::Data)?;
    Some(u64::from_le_bytes(*bytes))
}
