//! What the server as a whole knows of its peers: whom to dial, and which links may stay.

use std::mem;

use midge_shards::Instant;

use super::exchange::{Dial, Memo, Order, Purpose, Undialled};
use super::party::World;
use super::{gateway, leaf, route};
use crate::auth::exchange::Peer;

pub struct Topology {
    leaves: leaf::Registry,
    mesh: route::Registry,
    gateways: gateway::Registry,
    /// The mesh or the gateways have had news since they last settled.
    is_unsettled: bool,
}

/// What a registry works with. One that replaces its part of `world.view` has it sent to every
/// shard, and the other registries follow it. It reaches them by `world.memos`.
pub struct Desk<'a> {
    pub world: &'a mut World,
    pub orders: &'a mut Vec<(Peer, Order)>,
    pub dials: &'a mut Vec<Dial>,
}

impl Topology {
    pub fn new() -> Self {
        let (leaves, mesh, gateways) = Default::default();
        Self { leaves, mesh, gateways, is_unsettled: false }
    }

    /// Does all that there is to do. `has_news` if the server has just started, or the policy or the
    /// identity has changed.
    pub fn work(
        &mut self,
        has_news: bool,
        undialled: impl Iterator<Item = Undialled>,
        desk: &mut Desk,
    ) {
        let mut followed = desk.world.view.clone();
        if has_news {
            self.follow(desk);
        }
        undialled.for_each(|undialled| self.undialled(undialled, desk));
        if self.deadline() <= desk.world.now {
            self.is_unsettled = true;
            self.leaves.handle_timeout(desk);
        }
        self.settle(desk);
        while !desk.world.memos.is_empty() || !desk.world.view.is(&followed) {
            mem::take(&mut desk.world.memos).into_iter().for_each(|memo| self.hear(memo, desk));
            self.settle(desk);
            if !desk.world.view.is(&followed) {
                followed = desk.world.view.clone();
                self.follow(desk);
            }
        }
    }

    fn follow(&mut self, desk: &mut Desk) {
        self.mesh.follow(desk);
        self.gateways.follow(desk);
        self.leaves.follow(desk);
    }

    fn hear(&mut self, memo: Memo, desk: &mut Desk) {
        self.is_unsettled |= !matches!(memo, Memo::Leaf(_));
        match memo {
            Memo::Leaf(memo) => self.leaves.hear(memo, desk),
            Memo::Route(memo) => self.mesh.hear(memo, desk),
            Memo::Gateway(memo) => self.gateways.hear(memo, desk),
        }
    }

    fn undialled(&mut self, Undialled { purpose, cause }: Undialled, desk: &mut Desk) {
        self.is_unsettled |= !matches!(purpose, Purpose::Leaf(_));
        match purpose {
            Purpose::Leaf(purpose) => self.leaves.undialled(purpose, &cause, desk),
            Purpose::Route(purpose) => self.mesh.undialled(purpose, &cause, desk),
            Purpose::Gateway(purpose) => self.gateways.undialled(purpose, &cause, desk),
        }
    }

    /// It visits all that they know, so it comes once for any number of memos: otherwise a peer's
    /// gossip could hold the shard.
    fn settle(&mut self, desk: &mut Desk) {
        if mem::take(&mut self.is_unsettled) {
            self.mesh.settle(desk);
            self.gateways.settle(desk);
        }
    }

    pub fn deadline(&self) -> Instant {
        self.leaves.deadline().min(self.mesh.deadline()).min(self.gateways.deadline())
    }
}
