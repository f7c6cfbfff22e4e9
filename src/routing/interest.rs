//! Who wants the messages on one pattern: this shard's subscriptions, and other shards.

use std::collections::BTreeMap;

use midge_shards::ShardId;
use smallvec::SmallVec;

use super::SubscriptionId;
use crate::jetstream::Want;

#[derive(Default)]
pub struct Interest {
    pub plain: Members,
    pub queues: BTreeMap<Box<[u8]>, Members>,
}

#[derive(Default)]
pub struct Members {
    pub local: SmallVec<[SubscriptionId; 2]>,
    /// How many each other shard has: exactly for a queue, and otherwise at most.
    pub remote: SmallVec<[(ShardId, u32); 2]>,
}

impl Interest {
    /// Changes the members of a queue, or the plain ones.
    pub fn change<R>(&mut self, queue: Option<&[u8]>, change: impl FnOnce(&mut Members) -> R) -> R {
        let Some(name) = queue else { return change(&mut self.plain) };
        let members = match self.queues.get_mut(name) {
            Some(members) => members,
            None => self.queues.entry(name.into()).or_default(),
        };
        let result = change(members);
        if members.is_empty() {
            self.queues.remove(name);
        }
        result
    }

    pub fn has(&self, want: Want) -> bool {
        match want {
            Want::Any => !self.is_empty(),
            Want::Plain => !self.plain.is_empty(),
            Want::Queue(name) => self.queues.contains_key(name),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.plain.is_empty() && self.queues.is_empty()
    }
}

impl Members {
    pub fn set_remote(&mut self, shard: ShardId, count: u32) {
        self.remote.retain(|(other, _)| *other != shard);
        if count > 0 {
            self.remote.push((shard, count));
        }
    }

    fn is_empty(&self) -> bool {
        self.local.is_empty() && self.remote.is_empty()
    }
}
