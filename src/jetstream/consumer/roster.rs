//! A stream's consumers: by key, by name, by annex and by subject.

use std::collections::{BTreeMap, BTreeSet};

use midge_storage::{AnnexKey, Removal, StreamSeq};
use slab::Slab;

use super::agenda::Queue;
use super::filters::Filters;
use super::key::Key;
use super::member::Consumer;
use super::state::Terms;
use crate::jetstream::config::ConsumerConfig;

/// What admission and retention ask of a consumer, which need not run here for that.
pub trait Member {
    fn terms(&self) -> &Terms;
    fn annex(&self) -> AnnexKey;
    /// Whether it has yet to deliver this message, which matches, or to get its ack.
    fn needs(&self, seq: StreamSeq) -> bool;
    /// Nothing before this is needed.
    fn first_needed(&self) -> StreamSeq;
    /// Nothing from here on has been delivered.
    fn first_undelivered(&self) -> StreamSeq;

    /// Whether today's filters, which this message matches, were in force when it came to that.
    fn was_offered(&self, seq: StreamSeq) -> bool {
        self.terms().filtered_from <= seq
    }

    /// Whether it must hear of the removal of messages that its filters no longer match.
    fn has_strays(&self) -> bool {
        false
    }

    #[inline]
    fn config(&self) -> &ConsumerConfig {
        &self.terms().config
    }
}

pub struct Roster<M> {
    members: Slab<Box<M>>,
    names: BTreeMap<String, Key>,
    annexes: BTreeMap<AnnexKey, Key>,
    filters: Filters,
    /// These may await acks for messages that their filters no longer match.
    refiltered: BTreeSet<Key>,
    direct_len: usize,
}

impl<M> Default for Roster<M> {
    fn default() -> Self {
        Self {
            members: Slab::new(),
            names: BTreeMap::new(),
            annexes: BTreeMap::new(),
            filters: Filters::default(),
            refiltered: BTreeSet::new(),
            direct_len: 0,
        }
    }
}

impl<M: Member> Roster<M> {
    pub fn len(&self) -> usize {
        self.members.len()
    }

    #[inline]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut M> {
        self.members.get_mut(key.0).map(|consumer| &mut **consumer)
    }

    pub fn named(&self, name: &str) -> Option<Key> {
        self.names.get(name).copied()
    }

    pub fn owner(&self, annex: AnnexKey) -> Option<Key> {
        self.annexes.get(&annex).copied()
    }

    pub fn by_name(&self) -> impl ExactSizeIterator<Item = Key> {
        self.names.values().copied()
    }

    pub fn keys_from(&self, Key(first): Key) -> impl Iterator<Item = Key> {
        (first..self.members.capacity()).filter(|&key| self.members.contains(key)).map(Key)
    }

    /// Those that lists and counts show, by name: all but the direct ones.
    pub fn listed(&self) -> Vec<Key> {
        self.by_name().filter(|&key| self.direct_len == 0 || !self[key].config().direct).collect()
    }

    pub fn listed_len(&self) -> usize {
        self.len() - self.direct_len
    }

    pub fn iter(&self) -> impl Iterator<Item = &M> {
        self.members.iter().map(|(_, consumer)| &**consumer)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Key, &mut M)> {
        self.members.iter_mut().map(|(key, consumer)| (Key(key), &mut **consumer))
    }

    /// Its name must be free.
    pub fn insert(&mut self, start: impl FnOnce(Key) -> M) -> Key {
        let key = Key(self.members.vacant_key());
        let consumer = start(key);
        self.names.insert(consumer.config().name.clone(), key);
        self.annexes.insert(consumer.annex(), key);
        self.direct_len += usize::from(consumer.config().direct);
        self.members.insert(Box::new(consumer));
        self.list_filters(key);
        key
    }

    pub fn remove(&mut self, key: Key) -> M {
        let consumer = *self.members.remove(key.0);
        self.names.remove(&consumer.config().name);
        self.annexes.remove(&consumer.annex());
        self.filters.remove(key, consumer.config().filters());
        self.refiltered.remove(&key);
        self.direct_len -= usize::from(consumer.config().direct);
        consumer
    }

    pub fn into_members(self) -> impl Iterator<Item = M> {
        self.members.into_iter().map(|(_, consumer)| *consumer)
    }

    /// The consumer's filters have changed.
    pub fn refile(&mut self, key: Key, old_filters: &[String]) {
        self.filters.remove(key, old_filters);
        self.list_filters(key);
    }

    #[inline]
    pub fn is_wanted(&mut self, subject: &[u8]) -> bool {
        self.filters.any(subject, |_| true)
    }

    #[inline]
    pub fn is_needed(&mut self, seq: StreamSeq, subject: &[u8]) -> bool {
        self.filters.any(subject, |key| self.members[key.0].needs(seq))
    }

    /// Those that take some of `pattern`'s subjects.
    pub fn meeting(&mut self, pattern: &[u8]) -> BTreeSet<Key> {
        self.filters.search(pattern).flatten().copied().collect()
    }

    /// For each step of a search, the name of one that it has found to take some of `pattern`'s
    /// subjects from a work queue, other than `name`.
    pub fn rivals<'a>(
        &'a mut self,
        pattern: &'a [u8],
        name: &'a str,
    ) -> impl Iterator<Item = Option<&'a str>> {
        let members = &self.members;
        self.filters.search(pattern).map(move |keys| {
            let mut others = keys.iter().map(|key| members[key.0].config());
            others.find(|it| it.name != name && !it.feeds_stream()).map(|it| it.name.as_str())
        })
    }

    /// Whether it met some consumer's filters when that consumer came to it.
    pub fn was_offered(&mut self, seq: StreamSeq, subject: &[u8]) -> bool {
        self.filters.any(subject, |key| self.members[key.0].was_offered(seq))
    }

    /// No consumer has come to the messages from here on.
    pub fn furthest(&self) -> StreamSeq {
        self.iter().map(M::first_undelivered).max().unwrap_or_default()
    }

    fn list_filters(&mut self, key: Key) {
        let consumer = &self.members[key.0];
        self.filters.add(key, consumer.config().filters());
        if consumer.has_strays() {
            self.refiltered.insert(key);
        }
    }
}

impl Roster<Consumer> {
    /// Returns whether it concerns any.
    #[inline]
    pub fn stored(&mut self, seq: StreamSeq, subject: &[u8], ready: &mut Queue) -> bool {
        let mut is_wanted = false;
        self.filters.each(subject, |key| {
            is_wanted = true;
            if self.members[key.0].stored(seq, subject) {
                ready.push(key);
            }
        });
        is_wanted
    }

    #[inline]
    pub fn removed(&mut self, removal: Removal, ready: &mut Queue) {
        match removal {
            Removal::One { seq, subject } => {
                self.filters.each(subject, |key| {
                    if self.members[key.0].removed(seq, subject) {
                        ready.push(key);
                    }
                });
                if !self.refiltered.is_empty() {
                    self.orphan_strays(seq, ready);
                }
            }
            Removal::Below(seq) => {
                for (key, consumer) in self.iter_mut() {
                    if consumer.removed_below(seq) {
                        ready.push(key);
                    }
                }
            }
        }
    }

    fn orphan_strays(&mut self, seq: StreamSeq, ready: &mut Queue) {
        self.refiltered.retain(|&key| {
            let consumer = &mut self.members[key.0];
            if consumer.orphan(seq) {
                ready.push(key);
            }
            consumer.has_strays()
        });
    }
}

impl<M> std::ops::Index<Key> for Roster<M> {
    type Output = M;

    fn index(&self, key: Key) -> &M {
        &self.members[key.0]
    }
}

impl<M> std::ops::IndexMut<Key> for Roster<M> {
    fn index_mut(&mut self, key: Key) -> &mut M {
        &mut self.members[key.0]
    }
}
