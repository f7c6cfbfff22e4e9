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
        Self { leaves, mesh, gateways }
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
            self.handle_timeout(desk);
        }
        while !desk.world.memos.is_empty() || !desk.world.view.is(&followed) {
            mem::take(&mut desk.world.memos).into_iter().for_each(|memo| self.hear(memo, desk));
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
        match memo {
            Memo::Leaf(memo) => self.leaves.hear(memo, desk),
            Memo::Route(memo) => self.mesh.hear(memo, desk),
            Memo::Gateway(memo) => self.gateways.hear(memo, desk),
        }
    }

    fn undialled(&mut self, Undialled { purpose, cause }: Undialled, desk: &mut Desk) {
        match purpose {
            Purpose::Leaf(purpose) => self.leaves.undialled(purpose, &cause, desk),
            Purpose::Route(purpose) => self.mesh.undialled(purpose, &cause, desk),
            Purpose::Gateway(purpose) => self.gateways.undialled(purpose, &cause, desk),
        }
    }

    fn handle_timeout(&mut self, desk: &mut Desk) {
        self.mesh.handle_timeout(desk);
        self.gateways.handle_timeout(desk);
        self.leaves.handle_timeout(desk);
    }

    pub fn deadline(&self) -> Instant {
        self.leaves.deadline().min(self.mesh.deadline()).min(self.gateways.deadline())
    }
}
