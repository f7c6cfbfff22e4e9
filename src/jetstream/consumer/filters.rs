//! Finds the consumers that a subject concerns, without asking the others.

use super::key::Key;
use crate::subject::{EntryId, Matches, Pattern, PatternTree, SubjectIndex};

pub struct Filters {
    index: SubjectIndex<Group>,
    matches: Matches,
    unfiltered: Group,
    /// For a subject that several filters match, of which one consumer may have more than one.
    merged: Vec<Key>,
    /// The same patterns, once a search has needed them. Few streams have one.
    tree: Option<PatternTree<EntryId>>,
}

/// The consumers that share a filter.
#[derive(Default)]
struct Group {
    /// In order.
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
            tree: None,
        }
    }
}

fn patterns(filters: &[String]) -> impl Iterator<Item = Pattern<'_>> {
    filters.iter().filter_map(|filter| Pattern::parse(filter.as_bytes()))
}

impl Filters {
    pub fn add(&mut self, key: Key, filters: &[String]) {
        if filters.is_empty() {
            self.unfiltered.add(key);
        }
        for pattern in patterns(filters) {
            let id = self.index.entry(pattern);
            if let Some(tree) = self.tree.as_mut().filter(|_| self.index[id].keys.is_empty()) {
                tree.add(pattern.as_bytes(), id);
            }
            self.index[id].add(key);
        }
    }

    /// Undoes [`Filters::add`].
    pub fn remove(&mut self, key: Key, filters: &[String]) {
        if filters.is_empty() {
            self.unfiltered.remove(key);
        }
        for pattern in patterns(filters) {
            let id = self.index.entry(pattern);
            self.index[id].remove(key);
            if self.index[id].keys.is_empty() {
                self.index.remove(id);
                self.tree.iter_mut().for_each(|tree| tree.remove(pattern.as_bytes(), id));
            }
        }
    }

    /// The consumers that take some of `pattern`'s subjects, as [`PatternTree::search`] gives them.
    pub fn search<'a>(&'a mut self, pattern: &'a [u8]) -> impl Iterator<Item = &'a [Key]> {
        let index = &self.index;
        let tree = self.tree.get_or_insert_with(|| {
            let mut tree = PatternTree::default();
            index.iter().for_each(|(id, _)| tree.add(index.pattern(id).as_bytes(), id));
            tree
        });
        let keys = move |ids: &[EntryId]| ids.first().map_or(&[][..], |&id| &index[id].keys[..]);
        [&self.unfiltered.keys[..]].into_iter().chain(tree.search(pattern).map(keys))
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
    fn add(&mut self, key: Key) {
        self.keys.insert(self.keys.partition_point(|&other| other < key), key);
    }

    fn remove(&mut self, key: Key) {
        if let Ok(place) = self.keys.binary_search(&key) {
            self.keys.remove(place);
        }
    }

    #[inline]
    fn any(&mut self, accept: &mut impl FnMut(Key) -> bool) -> bool {
        let start = self.found.min(self.keys.len());
        let found = (start..self.keys.len()).chain(0..start).find(|&at| accept(self.keys[at]));
        self.found = found.unwrap_or(start);
        found.is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_search_follows_the_consumers_that_come_and_go() {
        let (mut filters, own) = (Filters::default(), |it: &str| [it.to_owned()]);
        let found = |filters: &mut Filters| {
            BTreeSet::from_iter(filters.search(b"a.*").flatten().map(|key| key.0))
        };
        filters.add(Key(0), &own("*.b"));
        filters.add(Key(1), &own("b.>"));
        assert_eq!(found(&mut filters), [0].into());
        filters.add(Key(4), &own("*.b"));
        filters.add(Key(3), &own("a.c"));
        filters.add(Key(2), &[]);
        filters.remove(Key(0), &own("*.b"));
        assert_eq!(found(&mut filters), [2, 3, 4].into());
        filters.remove(Key(4), &own("*.b"));
        filters.remove(Key(2), &[]);
        filters.add(Key(0), &own("c"));
        assert_eq!(found(&mut filters), [3].into());
    }
}
