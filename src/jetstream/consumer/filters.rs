//! Finds the consumers that a subject concerns, without asking the others.

use super::key::Key;
use crate::subject::{Matches, Pattern, SubjectIndex};

pub struct Filters {
    index: SubjectIndex<Group>,
    matches: Matches,
    unfiltered: Group,
    /// For a subject that several filters match, of which one consumer may have more than one.
    merged: Vec<Key>,
}

/// The consumers that share a filter.
#[derive(Default)]
struct Group {
    keys: Vec<Key>,
    /// Where the last search ended. The slowest consumer is likely to answer the next one too.
    found: usize,
}

impl Default for Filters {
    fn default() -> Self {
        Self {
            index: SubjectIndex::default(),
            matches: Matches::new(true),
            unfiltered: Group::default(),
            merged: Vec::new(),
        }
    }
}

fn patterns(filters: &[String]) -> impl Iterator<Item = Pattern<'_>> {
    filters.iter().filter_map(|filter| Pattern::parse(filter.as_bytes()))
}

impl Filters {
    pub fn add(&mut self, key: Key, filters: &[String]) {
        if filters.is_empty() {
            self.unfiltered.keys.push(key);
        }
        for pattern in patterns(filters) {
            let id = self.index.entry(pattern);
            self.index[id].keys.push(key);
        }
    }

    pub fn remove(&mut self, key: Key, filters: &[String]) {
        if filters.is_empty() {
            self.unfiltered.keys.retain(|&other| other != key);
        }
        for pattern in patterns(filters) {
            let id = self.index.entry(pattern);
            self.index[id].keys.retain(|&other| other != key);
            if self.index[id].keys.is_empty() {
                self.index.remove(id);
            }
        }
    }

    /// Visits each consumer that takes `subject` once.
    #[inline]
    pub fn each(&mut self, subject: &[u8], visit: impl FnMut(Key)) {
        let filtered = match self.index.is_empty() {
            true => &[][..],
            false => match self.index.matching(subject, &mut self.matches) {
                [] => &[][..],
                &[id] => &self.index[id].keys,
                ids => {
                    self.merged.clear();
                    self.merged.extend(ids.iter().flat_map(|&id| &self.index[id].keys));
                    self.merged.sort();
                    self.merged.dedup();
                    &self.merged
                }
            },
        };
        self.unfiltered.keys.iter().chain(filtered).copied().for_each(visit);
    }

    /// Whether `accept` takes one of those consumers.
    #[inline]
    pub fn any(&mut self, subject: &[u8], mut accept: impl FnMut(Key) -> bool) -> bool {
        self.unfiltered.any(&mut accept)
            || !self.index.is_empty()
                && (self.index.matching(subject, &mut self.matches).iter())
                    .any(|&id| self.index[id].any(&mut accept))
    }
}

impl Group {
    #[inline]
    fn any(&mut self, accept: &mut impl FnMut(Key) -> bool) -> bool {
        let start = self.found.min(self.keys.len());
        let found = (start..self.keys.len()).chain(0..start).find(|&at| accept(self.keys[at]));
        self.found = found.unwrap_or(start);
        found.is_some()
    }
}
