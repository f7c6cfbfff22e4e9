//! A shard's replicas, by each of their names.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use midge_raft::GroupId;
use midge_storage::StreamKey;

use super::replica::Replica;
use super::{Kind, Label};

#[derive(Default)]
pub(super) struct Table {
    by_key: Vec<Option<Box<Replica>>>,
    /// Without those that are being discarded.
    by_group: BTreeMap<GroupId, StreamKey>,
    /// After their streams' groups.
    consumers: BTreeSet<(GroupId, StreamKey)>,
    metadata: Option<StreamKey>,
}

impl Table {
    pub fn insert(&mut self, key: StreamKey, label: Label) {
        let index = key.0 as usize;
        if self.by_key.len() <= index {
            self.by_key.resize_with(index + 1, || None);
        }
        self.by_key[index] = Some(Box::new(Replica::new(label)));
        self.by_group.insert(label.group, key);
        match label.kind {
            Kind::Metadata => self.metadata = Some(key),
            Kind::Stream => {}
            Kind::Consumer { stream } => _ = self.consumers.insert((stream, key)),
        }
    }

    /// Only its key finds it from here on.
    pub fn hide(&mut self, key: StreamKey) {
        let Label { group, kind } = self[key].label;
        if self.key(group) == Some(key) {
            self.by_group.remove(&group);
        }
        if let Kind::Consumer { stream } = kind {
            self.consumers.remove(&(stream, key));
        }
    }

    pub fn remove(&mut self, key: StreamKey) {
        self.hide(key);
        self.by_key[key.0 as usize] = None;
    }

    pub fn regroup(&mut self, key: StreamKey, group: GroupId) {
        let old = std::mem::replace(&mut self[key].label.group, group);
        self.by_group.remove(&old);
        self.by_group.insert(group, key);
    }

    #[inline]
    pub fn get(&self, key: StreamKey) -> Option<&Replica> {
        self.by_key.get(key.0 as usize)?.as_deref()
    }

    pub fn get_mut(&mut self, key: StreamKey) -> Option<&mut Replica> {
        self.by_key.get_mut(key.0 as usize)?.as_deref_mut()
    }

    pub fn key(&self, group: GroupId) -> Option<StreamKey> {
        self.by_group.get(&group).copied()
    }

    pub fn keys(&self) -> impl Iterator<Item = StreamKey> {
        self.by_group.values().copied()
    }

    pub fn consumers_of(&self, stream: GroupId) -> impl Iterator<Item = StreamKey> {
        let all = (stream, StreamKey(0))..=(stream, StreamKey(u32::MAX));
        self.consumers.range(all).map(|(_, key)| *key)
    }

    pub fn metadata(&self) -> Option<StreamKey> {
        self.metadata
    }
}

impl Index<StreamKey> for Table {
    type Output = Replica;

    fn index(&self, key: StreamKey) -> &Replica {
        self.get(key).expect("it names a replica")
    }
}

impl IndexMut<StreamKey> for Table {
    fn index_mut(&mut self, key: StreamKey) -> &mut Replica {
        self.get_mut(key).expect("it names a replica")
    }
}
