//! Who wants the messages on one pattern: this shard's subscriptions, other shards, and links.

use std::collections::BTreeMap;

use midge_shards::ShardId;
use smallvec::SmallVec;

use super::SubscriptionId;
use super::far::Takers;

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
    pub far: Takers,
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

    pub fn members(&self, queue: Option<&[u8]>) -> Option<&Members> {
        queue.map_or(Some(&self.plain), |name| self.queues.get(name))
    }

    /// The plain members, even if there are none, and then each queue's.
    pub fn all(&self) -> impl Iterator<Item = (Option<&[u8]>, &Members)> {
        let queues = self.queues.iter().map(|(name, members)| (Some(&name[..]), members));
        [(None, &self.plain)].into_iter().chain(queues)
    }

    pub fn is_empty(&self) -> bool {
        self.plain.is_empty() && self.queues.is_empty()
    }
}

impl Members {
    /// Returns how many more that is.
    pub fn set_remote(&mut self, shard: ShardId, count: u32) -> i64 {
        let place = self.remote.iter().position(|(other, _)| *other == shard);
        let before = place.map_or(0, |place| self.remote.remove(place).1);
        if count > 0 {
            self.remote.push((shard, count));
        }
        i64::from(count) - i64::from(before)
    }

    /// The subscriptions of this server, on all of its shards.
    pub fn own_count(&self) -> u64 {
        self.local.len() as u64 + self.remote.iter().map(|&(_, it)| u64::from(it)).sum::<u64>()
    }

    /// What links are told of those: their number in a queue, and otherwise whether there are any.
    pub fn own_weight(&self, queue: Option<&[u8]>) -> u64 {
        if queue.is_some() { self.own_count() } else { self.own_count().min(1) }
    }

    fn is_empty(&self) -> bool {
        self.local.is_empty() && self.remote.is_empty() && self.far.is_empty()
    }
}
