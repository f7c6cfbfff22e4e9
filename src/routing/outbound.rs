//! This turn's batches for the other shards, as routing fills them.

use midge_shards::ShardId;
use midge_shards::mesh::Port;

use super::crossing::{Audience, Change, Refusals};
use super::{Crossing, Origin};
use crate::accounts::AccountId;
use crate::protocol::Message;

pub struct Outbound {
    pub port: Port<Crossing>,
    /// A destination that has run out of credit since this was last cleared.
    pub overdrawn: Option<ShardId>,
    pub messages_sent: u64,
    /// The shards that want the message being routed. Each gets one copy, whatever it wants it for.
    addressed: Vec<ShardId>,
    wants: Box<[Wants]>,
}

#[derive(Default)]
struct Wants {
    plain: bool,
    queues: Vec<u8>,
    /// The most subscriptions that it can reach there.
    deliveries: usize,
}

impl Outbound {
    pub fn new(port: Port<Crossing>) -> Self {
        let wants = (0..=port.peer_ids().count()).map(|_| Wants::default()).collect();
        Self { port, overdrawn: None, messages_sent: 0, addressed: Vec::new(), wants }
    }

    pub fn announce(&mut self, change: Change) {
        for shard in self.port.peer_ids() {
            self.port.cargo(shard).add_change(change);
            self.check_credit(shard);
        }
    }

    #[inline]
    pub fn address_plain(&mut self, shard: ShardId, subscriptions: u32) {
        let wants = self.wants(shard);
        wants.plain = true;
        wants.deliveries += subscriptions as usize;
    }

    pub fn address_queue(&mut self, shard: ShardId, name: &[u8]) {
        let wants = self.wants(shard);
        wants.queues.extend_from_slice(name);
        wants.queues.push(b' ');
        wants.deliveries += 1;
    }

    #[inline]
    pub fn is_addressed(&self) -> bool {
        !self.addressed.is_empty()
    }

    /// Sends `message` to the shards that have been addressed.
    pub fn send(
        &mut self,
        origin: Origin,
        account: AccountId,
        message: &Message,
        refusals: Refusals,
    ) {
        while let Some(shard) = self.addressed.pop() {
            let wants = &mut self.wants[shard.index()];
            let audience = Audience { plain: wants.plain, queues: &wants.queues, refusals };
            self.port.cargo(shard).add_message(
                origin,
                account,
                message,
                audience,
                wants.deliveries,
            );
            (wants.plain, wants.deliveries) = (false, 0);
            wants.queues.clear();
            self.messages_sent += 1;
            self.check_credit(shard);
        }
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
