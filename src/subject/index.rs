//! A map from patterns to values, that also finds every pattern that matches a subject.
//!
//! Most subscriptions are literal, and take one hash lookup. Only the others go in the trie.

use std::ops::{Index, IndexMut};

use ahash::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use super::trie::{Trie, Walk};
use super::{Pattern, is_literal, same};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryId(u32);

impl EntryId {
    pub const FIRST: Self = Self(0);
}

#[derive(Default)]
pub struct SubjectIndex<T> {
    entries: Slab<Entry<T>>,
    literals: HashTable<EntryId>,
    wildcards: Trie,
    hasher: RandomState,
    /// Changes when a pattern comes or goes, and not when its value does.
    generation: u64,
}

struct Entry<T> {
    pattern: Box<[u8]>,
    value: T,
}

/// The entries that match a subject. Publishers repeat their subjects, so it is also a cache of
/// one: a larger cache costs about as much to look up as the index does.
pub struct Matches {
    entries: Vec<EntryId>,
    walk: Walk,
    caches: bool,
    subject: Vec<u8>,
    generation: u64,
}

impl Matches {
    /// The result belongs to one index.
    pub fn new(caches: bool) -> Self {
        Self {
            entries: Vec::new(),
            walk: Walk::default(),
            caches,
            subject: Vec::new(),
            generation: 0,
        }
    }
}

impl<T: Default> SubjectIndex<T> {
    /// The entry for `pattern`, made empty if there was none.
    pub fn entry(&mut self, pattern: Pattern) -> EntryId {
        let bytes = pattern.as_bytes();
        let vacant = EntryId(self.entries.vacant_key() as u32);
        let id = if is_literal(bytes) {
            let pattern = |id: &EntryId| &*self.entries[id.0 as usize].pattern;
            let rehash = |id: &EntryId| self.hasher.hash_one(pattern(id));
            let hash = self.hasher.hash_one(bytes);
            *self.literals.entry(hash, |id| pattern(id) == bytes, rehash).or_insert(vacant).get()
        } else {
            *self.wildcards.place(pattern).get_or_insert(vacant)
        };
        if id == vacant {
            self.entries.insert(Entry { pattern: bytes.into(), value: T::default() });
            self.generation += 1;
        }
        id
    }

    pub fn remove(&mut self, id: EntryId) {
        let Entry { pattern, .. } = self.entries.remove(id.0 as usize);
        self.generation += 1;
        if is_literal(&pattern) {
            let entry =
                self.literals.find_entry(self.hasher.hash_one(&*pattern), |&other| other == id);
            entry.expect("a literal entry is in the table").remove();
        } else {
            self.wildcards.remove(Pattern(&pattern));
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (EntryId, &T)> {
        self.entries.iter().map(|(key, entry)| (EntryId(key as u32), &entry.value))
    }

    pub fn pattern(&self, id: EntryId) -> Pattern<'_> {
        Pattern(&self.entries[id.0 as usize].pattern)
    }

    /// The entries whose patterns match `subject`, in which wildcards are ordinary tokens.
    #[inline(always)]
    pub fn matching<'a>(&self, subject: &[u8], matches: &'a mut Matches) -> &'a [EntryId] {
        if matches.generation != self.generation || !same(&matches.subject, subject) {
            self.search(subject, matches);
        }
        &matches.entries
    }

    /// Whether `accept` takes an entry that matches `subject`, which must have no empty token.
    #[inline]
    pub fn any_matching(&self, subject: &[u8], mut accept: impl FnMut(EntryId) -> bool) -> bool {
        self.literal(subject).is_some_and(&mut accept)
            || !self.wildcards.is_empty() && self.wildcards.any(subject, accept)
    }

    #[inline]
    fn literal(&self, subject: &[u8]) -> Option<EntryId> {
        if self.literals.is_empty() {
            return None;
        }
        let is_it = |id: &EntryId| *self.entries[id.0 as usize].pattern == *subject;
        self.literals.find(self.hasher.hash_one(subject), is_it).copied()
    }

    fn search(&self, subject: &[u8], matches: &mut Matches) {
        matches.entries.clear();
        matches.entries.extend(self.literal(subject));
        if !self.wildcards.is_empty() {
            self.wildcards.collect(subject, &mut matches.walk, &mut matches.entries);
        }
        if matches.caches {
            subject.clone_into(&mut matches.subject);
            matches.generation = self.generation;
        }
    }
}

impl<T> Index<EntryId> for SubjectIndex<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: EntryId) -> &T {
        &self.entries[id.0 as usize].value
    }
}

impl<T> IndexMut<EntryId> for SubjectIndex<T> {
    fn index_mut(&mut self, id: EntryId) -> &mut T {
        &mut self.entries[id.0 as usize].value
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn model_matches(pattern: &[&str], subject: &[&str]) -> bool {
        match (pattern, subject) {
            ([], []) | ([">"], [_, ..]) => true,
            ([wanted, pattern @ ..], [token, subject @ ..]) => {
                (*wanted == "*" || wanted == token) && model_matches(pattern, subject)
            }
            _ => false,
        }
    }

    fn split(subject: &str) -> Vec<&str> {
        subject.split('.').collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_index_agrees_with_trying_every_pattern(
            toggled in prop::collection::vec(r"([ab*]\.){0,3}[ab*>]", 1..60),
            subjects in prop::collection::vec(r"([aabb*>]?\.){0,1}([ab]\.){0,3}[aabb*>]?", 1..4),
            caches: bool,
        ) {
            let (mut index, mut matches) = (SubjectIndex::<String>::default(), Matches::new(caches));
            let mut model = BTreeMap::new();
            for pattern in toggled {
                let id = index.entry(Pattern::parse(pattern.as_bytes()).unwrap());
                if let Some(known) = model.remove(&pattern) {
                    prop_assert_eq!(id, known);
                    index.remove(id);
                } else {
                    index[id] = pattern.clone();
                    model.insert(pattern, id);
                }
                // Forth and back, so that the cache is asked for the same subject after a change.
                for subject in subjects.iter().chain(subjects.iter().rev()) {
                    let found = index.matching(subject.as_bytes(), &mut matches);
                    let mut found: Vec<_> = found.iter().map(|&id| &index[id]).collect();
                    found.sort();
                    let tokens = split(subject);
                    let expected = model.keys().filter(|pattern| {
                        !tokens.contains(&"") && model_matches(&split(pattern), &tokens)
                    });
                    prop_assert_eq!(found, expected.collect::<Vec<_>>());
                }
            }
            model.into_values().for_each(|id| index.remove(id));
            prop_assert!(index.wildcards.is_empty() && index.literals.is_empty());
        }
    }

    #[test]
    fn a_very_deep_pattern_needs_no_stack() {
        let (pattern, subject) = ("*.".repeat(200_000) + ">", "a.".repeat(200_000) + "a");
        let mut index = SubjectIndex::<()>::default();
        let id = index.entry(Pattern::parse(pattern.as_bytes()).unwrap());
        assert_eq!(index.matching(subject.as_bytes(), &mut Matches::new(true)), [id]);
        index.remove(id);
    }
}
