//! This turn's batches for the other shards, as routing fills them.

use std::time::Duration;

use midge_shards::ShardId;
use midge_shards::mesh::Port;

use super::crossing::{
    Audience, Change, Mail, Notice, Provenance, Purpose, Refusals, Setback, list_group,
    listed_groups,
};
use super::far::Tier;
use super::{Consignment, Crossing, Origin};
use crate::accounts::AccountId;
use crate::auth::exchange::Peer;
use crate::jetstream::Memo;
use crate::protocol::Message;
use crate::trace::Leg;

pub struct Outbound {
    pub port: Port<Crossing>,
    /// A destination that has run out of credit since this was last cleared.
    pub overdrawn: Option<ShardId>,
    pub messages_sent: u64,
    /// That of the message being routed, if it is traced.
    pub leg: Option<Leg>,
    /// The shards that want the message being routed. Each gets one copy, whatever it wants it for.
    addressed: Vec<ShardId>,
    wants: Box<[Wants]>,
    /// By shard, our own too: it has asked to be woken for changes of interest.
    watching: Box<[bool]>,
}

#[derive(Default)]
struct Wants {
    plain: bool,
    queues: Vec<u8>,
    /// The most subscriptions that it can reach there.
    deliveries: usize,
    /// See [`Outbound::mark`].
    mark: u64,
}

impl Wants {
    #[inline]
    fn clear(&mut self) {
        (self.plain, self.deliveries) = (false, 0);
        self.queues.clear();
    }
}

impl Outbound {
    pub fn new(port: Port<Crossing>) -> Self {
        let wants: Box<[_]> = (0..=port.peer_ids().count()).map(|_| Wants::default()).collect();
        let watching = vec![false; wants.len()].into();
        Self {
            port,
            overdrawn: None,
            messages_sent: 0,
            leg: None,
            addressed: Vec::new(),
            wants,
            watching,
        }
    }

    pub fn announce(&mut self, change: Change) {
        for shard in self.port.peer_ids() {
            let cargo = self.port.cargo(shard);
            cargo.add_change(change);
            cargo.is_awaited |= self.watching[shard.index()];
            self.check_credit(shard);
        }
    }

    pub(super) fn announce_rank(&mut self, gateway: &[u8], round_trip: Option<Duration>) {
        for shard in self.port.peer_ids() {
            self.port.cargo(shard).add_rank(gateway, round_trip);
        }
    }

    /// Tells the other shards whether to wake this one for changes of interest.
    pub(super) fn set_watching(&mut self, is_watching: bool) {
        let own = self.port.id();
        if std::mem::replace(&mut self.watching[own.index()], is_watching) != is_watching {
            for shard in self.port.peer_ids() {
                self.port.cargo(shard).add_notice(Notice::Watching(own, is_watching));
            }
        }
    }

    pub fn heed_watching(&mut self, shard: ShardId, is_watching: bool) {
        self.watching[shard.index()] = is_watching;
        if is_watching {
            // It may have gone to sleep on changes that we sent before we knew.
            self.port.cargo(shard).is_awaited = true;
        }
    }

    pub fn send_memo(&mut self, shard: ShardId, memo: Memo) {
        self.port.cargo(shard).add_memo(memo);
        self.check_credit(shard);
    }

    pub fn send_mail(&mut self, shard: ShardId, mail: Mail) {
        self.port.cargo(shard).add_mail(mail);
        self.check_credit(shard);
    }

    #[inline]
    pub fn address_plain(&mut self, shard: ShardId, subscriptions: u32) {
        let wants = self.wants(shard);
        wants.plain = true;
        wants.deliveries += subscriptions as usize;
    }

    pub fn address_queue(&mut self, shard: ShardId, tier: Tier, name: &[u8]) {
        let wants = self.wants(shard);
        list_group(&mut wants.queues, tier, name);
        wants.deliveries += 1;
    }

    #[inline]
    pub fn is_addressed(&self) -> bool {
        !self.addressed.is_empty()
    }

    pub(super) fn addressed(&self) -> &[ShardId] {
        &self.addressed
    }

    pub(super) fn groups_for(&self, shard: ShardId) -> impl Iterator<Item = (Tier, &[u8])> {
        listed_groups(&self.wants[shard.index()].queues)
    }

    /// Leaves out the shard at this place among the addressed.
    pub(super) fn withdraw(&mut self, place: usize) {
        self.wants[self.addressed.swap_remove(place).index()].clear();
    }

    /// Goes up by one with each message for `shard`, which no later one may overtake by joining a run.
    #[inline]
    pub(super) fn mark(&self, shard: ShardId) -> u64 {
        self.wants[shard.index()].mark
    }

    /// Moves this shard's own mark, for something that it has given to its links.
    #[inline]
    pub(super) fn interrupt_here(&mut self) {
        self.wants[self.port.id().index()].mark += 1;
    }

    /// Leaves the mark as it is, or the run would end with its first message.
    pub(super) fn announce_run(&mut self, main: Peer, lane: Peer, account: AccountId) {
        let (purpose, (refusals, provenance)) = (Purpose::Run(main.socket), Default::default());
        let audience = Audience { purpose, queues: b"", refusals, provenance };
        self.add_one(main.shard, (lane, account, &Message::default()), audience);
    }

    /// Sends `message` to the shards that have been addressed.
    pub fn send(
        &mut self,
        origin: Origin,
        account: AccountId,
        message: &Message,
        provenance: Provenance,
    ) {
        while let Some(shard) = self.addressed.pop() {
            let wants = &mut self.wants[shard.index()];
            let purpose = if wants.plain { Purpose::All } else { Purpose::Queues };
            let refusals = Refusals::default();
            let audience = Audience { purpose, queues: &wants.queues, refusals, provenance };
            let cargo = self.port.cargo(shard);
            cargo.add_message(origin, account, message, audience, wants.deliveries);
            self.leg.iter().for_each(|leg| cargo.add_leg(leg));
            wants.clear();
            wants.mark += 1;
            self.messages_sent += 1;
            self.check_credit(shard);
        }
    }

    /// Sends a message on for one group, which this shard could not serve.
    pub fn pass_on(
        &mut self,
        shard: ShardId,
        message: (Origin, AccountId, &Message),
        (tier, name): (Tier, &[u8]),
        (setback, refusals): (Setback, Refusals),
        provenance: Provenance,
    ) {
        let queues = &mut Vec::new();
        list_group(queues, tier, name);
        self.send_one(
            shard,
            message,
            Audience { purpose: Purpose::PassedOn(setback), queues, refusals, provenance },
        );
    }

    pub(super) fn consign(&mut self, to: Peer, consignment: Consignment) {
        let Consignment { account, message, origin, queues, publisher } = consignment;
        let (purpose, refusals) = (Purpose::Link(to.socket), Refusals::default());
        let provenance = Provenance { cluster: origin, ..Provenance::default() };
        let audience = Audience { purpose, queues, refusals, provenance };
        self.send_one(to.shard, (publisher, account, message), audience);
    }

    #[inline(never)]
    fn send_one(
        &mut self,
        shard: ShardId,
        message: (Origin, AccountId, &Message),
        audience: Audience,
    ) {
        self.add_one(shard, message, audience);
        self.leg.iter().for_each(|leg| self.port.cargo(shard).add_leg(leg));
        self.wants[shard.index()].mark += 1;
    }

    fn add_one(
        &mut self,
        shard: ShardId,
        (origin, account, message): (Origin, AccountId, &Message),
        audience: Audience,
    ) {
        self.port.cargo(shard).add_message(origin, account, message, audience, 1);
        self.messages_sent += 1;
        self.check_credit(shard);
    }

    #[inline]
    fn wants(&mut self, shard: ShardId) -> &mut Wants {
        let wants = &mut self.wants[shard.index()];
        if wants.deliveries == 0 {
            self.addressed.push(shard);
        }
        wants
    }

    #[inline]
    fn check_credit(&mut self, shard: ShardId) {
        if self.port.is_overdrawn(shard) {
            self.overdrawn = Some(shard);
        }
    }
}
