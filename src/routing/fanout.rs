//! Takes one message to everyone who should have it.
//!
//! The publisher's shard decides: it serves its own subscribers, sends one copy to each shard with
//! interest, and picks a shard for each queue group by its number of members. A shard that turns
//! out to have no taker for a group passes the message on.
//!
//! This is the short way, for an account in which no link wants anything.

use bytes::Bytes;
use midge_shards::{Instant, ShardId};
use slab::Slab;
use smallvec::SmallVec;

use super::crossing::{Audience, Provenance, Purpose, Refusals};
use super::far::Tier;
use super::interest::{Interest, Members};
use super::{Crowd, Origin, Recipients, Router, Subscription, SubscriptionId, Table};
use crate::accounts::AccountId;
use crate::protocol::{Message, SHARED_BODY_MIN, Stencil};
use crate::subject::{EntryId, SubjectIndex, is_mapped};

/// One queue name's members, under each of the patterns that match.
pub type Group<'a> = [(&'a [u8], &'a Members)];
pub type Groups<'a> = SmallVec<[(&'a [u8], &'a Members); 8]>;

impl Router {
    /// Routes a message from one of this shard's connections. Returns whether anyone wanted it.
    #[inline(always)]
    pub fn publish(
        &mut self,
        origin: Origin,
        account: AccountId,
        message: &Message,
        recipients: &mut impl Recipients,
    ) -> bool {
        self.publish_here(origin, account, message, false, recipients)
    }

    /// Another shard may have links that we know nothing of yet, so it is told if a message `is_fed`.
    #[inline(always)]
    pub(super) fn publish_here(
        &mut self,
        origin: Origin,
        account: AccountId,
        message: &Message,
        is_fed: bool,
        recipients: &mut impl Recipients,
    ) -> bool {
        if self.is_silent(account) {
            return false;
        }
        let Table { index, matches, takers, .. } = &mut self.tables[account.index()];
        if *takers > 0 && !is_fed {
            return self.publish_far(origin, account, message, recipients);
        }
        let entries = index.matching(message.subject, matches);
        let (copy, shared);
        let mut message = message;
        if message.body.len() >= SHARED_BODY_MIN && message.owner.is_none() && !entries.is_empty() {
            copy = Bytes::copy_from_slice(message.body);
            shared = Message { body: &copy, owner: Some(&copy), ..*message };
            message = &shared;
        }
        let (subscriptions, version, spent) =
            (&mut self.subscriptions, self.version, &mut self.spent);
        let mut offer = Offer { message, origin, subscriptions, version, spent, recipients };

        let (mut wanted, mut has_queues) = (false, false);
        for &entry in entries {
            let interest = &index[entry];
            wanted |=
                offer.make_to_all(&interest.plain.local, Instant::NEVER, &mut *self.stencil_room);
            for &(shard, count) in &interest.plain.remote {
                self.outbound.address_plain(shard, count);
            }
            has_queues |= !interest.queues.is_empty();
        }
        if has_queues {
            let mut groups = Groups::new();
            gather_groups(index, entries, &mut groups);
            for group in groups.chunk_by(|first, second| first.0 == second.0) {
                let (local, remote) =
                    (local_count(group), remote_count(group, Refusals::default()));
                let pick = self.random.u32(..local + remote);
                if pick < local && offer.make_to_one_of(group, pick) {
                    wanted = true;
                } else if let Some(shard) = pick_shard(group, Refusals::default(), &mut self.random)
                {
                    self.outbound.address_queue(shard, Tier::Cluster, group[0].0);
                }
            }
        }
        if self.outbound.is_addressed() {
            self.outbound.send(
                origin,
                account,
                message,
                Provenance { is_fed, ..Provenance::default() },
            );
            wanted = true;
        }
        self.retire_spent(recipients);
        wanted
    }

    /// Delivers a message from a shard that knew our subscriptions up to `cutoff`.
    #[inline]
    pub fn deliver(
        &mut self,
        (origin, account, message, audience): (Origin, AccountId, Message, Audience),
        cutoff: Instant,
        recipients: &mut impl Recipients,
    ) {
        let is_for_link = matches!(audience.purpose, Purpose::Link(_) | Purpose::Run(_));
        let is_near = |table: &&mut Table| table.takers == 0 && !is_for_link;
        let Some(Table { index, matches, .. }) =
            self.tables.get_mut(account.index()).filter(is_near)
        else {
            return self.deliver_far((origin, account, message, audience), cutoff, recipients);
        };
        let entries = index.matching(message.subject, matches);
        let (subscriptions, version, spent) =
            (&mut self.subscriptions, self.version, &mut self.spent);
        let mut offer =
            Offer { message: &message, origin, subscriptions, version, spent, recipients };
        if audience.purpose == Purpose::All {
            for &entry in entries {
                offer.make_to_all(&index[entry].plain.local, cutoff, &mut *self.stencil_room);
            }
        }
        for (tier, name) in audience.groups() {
            let members = entries.iter().filter_map(|&entry| index[entry].queues.get(name));
            let group: Groups = members.map(|members| (name, members)).collect();
            let (mut refusals, mut room) = (audience.refusals, Vec::new());
            if let local @ 1.. = local_count(&group) {
                if offer.make_to_one_of(&group, self.random.u32(..local)) {
                    continue;
                }
                // Our interest stands, so without this the message could come back for ever.
                refusals = refusals.and(self.outbound.port.id(), &mut room);
            }
            if let Some(shard) = pick_shard(&group, refusals, &mut self.random) {
                let message = (origin, account, &message);
                let why = (audience.setback(offer.has_filtered(&group)), refusals);
                self.outbound.pass_on(shard, message, (tier, name), why, audience.provenance);
            }
        }
        self.retire_spent(recipients);
    }

    #[inline]
    pub(super) fn retire_spent(&mut self, recipients: &mut impl Recipients) {
        while let Some(id) = self.spent.pop() {
            recipients.spent(&self.subscriptions[id.0 as usize].subscriber);
            self.unsubscribe(id);
        }
    }
}

impl Subscription {
    /// Returns whether that was its last.
    #[inline(always)]
    fn count_delivery(&mut self) -> bool {
        self.delivered += 1;
        self.delivered == self.max
    }
}

/// A message being offered to this shard's subscriptions.
pub struct Offer<'a, R> {
    pub message: &'a Message<'a>,
    pub origin: Origin,
    pub(super) subscriptions: &'a mut Slab<Subscription>,
    pub version: u64,
    pub spent: &'a mut Vec<SubscriptionId>,
    pub recipients: &'a mut R,
}

impl<R: Recipients> Offer<'_, R> {
    /// A subscription newer than `cutoff` is passed by. The sender may have left out its next
    /// message, not knowing of that subscription, which must not see one and miss the next.
    #[inline(always)]
    fn make_to(&mut self, id: SubscriptionId, cutoff: Instant) -> bool {
        let subscription = &mut self.subscriptions[id.0 as usize];
        self.recipients.consider(subscription.entry);
        let taken = subscription.stamp <= cutoff
            && self.recipients.deliver(&subscription.subscriber, self.message, self.origin);
        if taken && !self.recipients.is_rehearsal() && subscription.count_delivery() {
            self.spent.push(id);
        }
        taken
    }

    #[inline(always)]
    pub fn make_to_all(
        &mut self,
        ids: &[SubscriptionId],
        cutoff: Instant,
        room: &mut [u8],
    ) -> bool {
        match *ids {
            [] => false,
            [id] => self.make_to(id, cutoff),
            _ => self.make_to_many(ids, cutoff, room),
        }
    }

    /// Kept apart, so that its loop has the registers to itself.
    #[inline(never)]
    fn make_to_many(&mut self, ids: &[SubscriptionId], cutoff: Instant, room: &mut [u8]) -> bool {
        // Each subscriber's deny rules must see the subject that is shown, and each is spared
        // what gateways add to a reply subject.
        let Message { subject, shown, reply, .. } = self.message;
        if !shown.is_empty() || is_mapped(subject) || is_mapped(reply) {
            return self.make_to_each(ids, cutoff);
        }
        let subscribers = ids.iter().map(|id| {
            let Subscription { subscriber, stamp, max, .. } = &self.subscriptions[id.0 as usize];
            (*stamp <= cutoff && *max == u64::MAX).then_some(subscriber)
        });
        let crowd = Crowd { first: ids[0], version: self.version, cutoff };
        if self.recipients.deliver_to_all(crowd, subscribers, self.message) {
            ids.iter().for_each(|id| self.subscriptions[id.0 as usize].delivered += 1);
            return true;
        }
        let Some(stencil) = Stencil::new(self.message, room) else {
            return self.make_to_each(ids, cutoff);
        };
        let mut taken = false;
        for &id in ids {
            let subscription = &mut self.subscriptions[id.0 as usize];
            if subscription.stamp <= cutoff
                && self.recipients.try_deliver(&subscription.subscriber, &stencil)
            {
                taken = true;
                if subscription.count_delivery() {
                    self.spent.push(id);
                }
            } else {
                taken |= self.make_to_another(id, cutoff);
            }
        }
        taken
    }

    fn make_to_each(&mut self, ids: &[SubscriptionId], cutoff: Instant) -> bool {
        ids.iter().fold(false, |taken, &id| taken | self.make_to_another(id, cutoff))
    }

    #[inline(never)]
    fn make_to_another(&mut self, id: SubscriptionId, cutoff: Instant) -> bool {
        self.make_to(id, cutoff)
    }

    /// Whether permissions may keep a message from one of the group's local members.
    pub fn has_filtered(&self, group: &Group) -> bool {
        let mut ids = group.iter().flat_map(|(_, members)| &members.local);
        ids.any(|id| self.subscriptions[id.0 as usize].subscriber.is_filtered)
    }

    /// Offers it to the group's local members in turn, from the `first`th, until one takes it.
    pub fn make_to_one_of(&mut self, group: &Group, first: u32) -> bool {
        let member = |mut position: usize| {
            group.iter().find_map(|(_, members)| {
                let found = members.local.get(position).copied();
                position = position.wrapping_sub(members.local.len());
                found
            })
        };
        let mut order = (first..local_count(group)).chain(0..first);
        order.any(|position| {
            member(position as usize).is_some_and(|id| self.make_to(id, Instant::NEVER))
        })
    }
}

/// Lists the queues of `entries`, in order of name.
#[inline(always)]
pub fn gather_groups<'a>(
    index: &'a SubjectIndex<Interest>,
    entries: &[EntryId],
    groups: &mut Groups<'a>,
) {
    for &entry in entries {
        for (name, members) in &index[entry].queues {
            groups.push((name, members));
        }
    }
    if entries.len() > 1 {
        groups.sort_by_key(|(name, _)| *name);
    }
}

#[inline]
pub fn local_count(group: &Group) -> u32 {
    group.iter().map(|(_, members)| members.local.len() as u32).sum()
}

#[inline]
pub fn remote<'a>(
    group: &'a Group,
    refusals: Refusals<'a>,
) -> impl Iterator<Item = (ShardId, u32)> {
    let all = group.iter().flat_map(|(_, members)| &members.remote).copied();
    all.filter(move |(shard, _)| !refusals.contains(*shard))
}

#[inline]
fn remote_count(group: &Group, refusals: Refusals) -> u32 {
    remote(group, refusals).map(|(_, count)| count).sum()
}

/// Picks another shard, each as often as it has members.
fn pick_shard(group: &Group, refusals: Refusals, random: &mut fastrand::Rng) -> Option<ShardId> {
    let mut pick = random.u32(..remote_count(group, refusals).max(1));
    remote(group, refusals).find_map(|(shard, count)| {
        let found = (pick < count).then_some(shard);
        pick = pick.wrapping_sub(count);
        found
    })
}
