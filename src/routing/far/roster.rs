//! The links that have joined this shard's router.

use std::collections::{BTreeSet, VecDeque};
use std::ops::{Index, IndexMut};

use midge_shards::SocketId;
use slab::Slab;

use super::lanes::PartState;
use super::names::Name;
use super::rules::Ear;
use crate::accounts::AccountId;
use crate::subject::EntryId;

/// Outlives the link's socket, whose slot may be reused before its interest has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId(u32);

#[derive(Default)]
pub struct Roster {
    links: Slab<Link>,
    by_slot: Vec<LinkId>,
}

pub struct Link {
    /// `None` once it has left.
    pub socket: Option<SocketId>,
    pub ear: Ear,
    /// The origin of all that it wants, but for a route's leaves. A route has none, or its tag.
    pub origin: Name,
    pub part: PartState,
    pub account: Option<AccountId>,
    pub is_told: bool,
    pub wishes: BTreeSet<Wish>,
    /// The accounts in whose audience it is.
    pub attends: Vec<AccountId>,
    /// Those whose first telling may not be over.
    pub untold: VecDeque<AccountId>,
    /// How many of the known accounts it has been offered.
    pub offered: usize,
    /// For the message being routed.
    pub is_addressed: bool,
    pub queues: Vec<u8>,
}

/// An advert that a link has standing. Its weight is with its taker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wish {
    pub account: AccountId,
    pub entry: EntryId,
    pub queue: Name,
    pub origin: Name,
}

impl LinkId {
    pub const NONE: Self = Self(u32::MAX);
}

impl Link {
    /// For a group, or else for its plain subscribers. Returns whether it was not addressed before.
    #[inline]
    pub fn address(&mut self, queue: Option<&[u8]>) -> bool {
        if let Some(name) = queue {
            self.queues.extend_from_slice(name);
            self.queues.push(b' ');
        }
        !std::mem::replace(&mut self.is_addressed, true)
    }
}

impl Roster {
    pub fn insert(&mut self, socket: SocketId, link: Link) -> LinkId {
        let (id, slot) = (LinkId(self.links.insert(link) as u32), socket.slot as usize);
        if self.by_slot.len() <= slot {
            self.by_slot.resize(slot + 1, LinkId::NONE);
        }
        self.by_slot[slot] = id;
        id
    }

    pub fn remove(&mut self, id: LinkId) -> Link {
        self.links.remove(id.0 as usize)
    }

    /// Unless it has left.
    #[inline]
    pub fn find(&self, socket: SocketId) -> Option<LinkId> {
        let id = *self.by_slot.get(socket.slot as usize)?;
        (self.links.get(id.0 as usize)?.socket == Some(socket)).then_some(id)
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
    }
}

impl Index<LinkId> for Roster {
    type Output = Link;

    #[inline]
    fn index(&self, id: LinkId) -> &Link {
        &self.links[id.0 as usize]
    }
}

impl IndexMut<LinkId> for Roster {
    #[inline]
    fn index_mut(&mut self, id: LinkId) -> &mut Link {
        &mut self.links[id.0 as usize]
    }
}
