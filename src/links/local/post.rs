//! Carries memos to the topology, and its views and orders back to links.
//!
//! However often the view or the policy changes in a turn, each link follows it once.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use midge_shards::{Instant, ShardId, SocketId};

use super::Links;
use crate::auth::exchange::{Peer, Request};
use crate::links::errand::Errand;
use crate::links::exchange::{Mail, Memo, Order, TOPOLOGY, Undialled, View};
use crate::links::route;
use crate::links::topology::{Desk, Topology};
use crate::options::links::spec::Kind;
use crate::routing::{self, Router};

/// Between two requests for the same lane. Its dial and its handshake are over by then.
const LANE_PAUSE: Duration = Duration::from_secs(15);

pub struct Post {
    /// On one shard only.
    topology: Option<Box<Topology>>,
    pub deadline: Instant,
    /// The policy or the identity has changed.
    pub has_news: bool,
    /// The view that this shard's links last followed.
    followed: View,
    has_new_view: bool,
    undialled: Vec<Undialled>,
    orders: Vec<(SocketId, Order)>,
    /// Until when this shard asks for no lane beside these connections.
    asked: BTreeMap<Peer, Instant>,
}

impl Post {
    pub fn new(shard: ShardId) -> Self {
        Self {
            topology: (shard == TOPOLOGY).then(|| Box::new(Topology::new())),
            deadline: Instant::NEVER,
            has_news: true,
            followed: View::default(),
            has_new_view: false,
            undialled: Vec::new(),
            orders: Vec::new(),
            asked: BTreeMap::new(),
        }
    }
}

impl Links {
    pub fn take_mail(&mut self, mail: impl Iterator<Item = routing::Mail>) {
        for mail in mail {
            match *mail.downcast().expect("only links send any") {
                Mail::Memo(memo) => self.world.memos.push(memo),
                Mail::Order(socket, order) => self.post.orders.push((socket, order)),
                Mail::View(view) => (self.world.view, self.post.has_new_view) = (view, true),
            }
        }
    }

    pub fn undialled(&mut self, undialled: Undialled) {
        self.post.undialled.push(undialled);
    }

    pub fn ask_for_lane(&mut self, main: Peer) {
        let (asked, now) = (&mut self.post.asked, self.common.now);
        asked.retain(|_, until| now < *until);
        asked.entry(main).or_insert_with(|| {
            let memo = route::Memo::Busy { main, shard: self.common.shard };
            self.world.memos.push(Memo::Route(memo));
            now + LANE_PAUSE
        });
    }

    #[inline]
    pub fn needs_tending(&self) -> bool {
        self.has_chores() || self.next_timeout() <= self.common.now
    }

    #[inline]
    pub(super) fn has_chores(&self) -> bool {
        let Self { post, world, common, .. } = self;
        let waiting =
            post.undialled.len() + post.orders.len() + world.memos.len() + world.orders.len();
        post.has_news | post.has_new_view
            || waiting + world.letters.len() + common.doomed.len() + common.releases.len() > 0
    }

    /// Does all that waits, but for input. If the view has changed, it returns the earlier one.
    pub fn tend(&mut self, router: &mut Router) -> Option<View> {
        self.handle_timeouts(router);
        for (socket, fault) in mem::take(&mut self.common.doomed) {
            self.close(socket, fault, router);
        }
        self.consult_topology(router);
        for (to, order) in self.world.orders.drain(..) {
            if to.shard == self.common.shard {
                self.post.orders.push((to.socket, order));
            } else {
                router.outbound.send_mail(to.shard, Box::new(Mail::Order(to.socket, order)));
            }
        }
        let before = mem::take(&mut self.post.has_new_view)
            .then(|| mem::replace(&mut self.post.followed, self.world.view.clone()));
        self.follow(before.as_ref(), router);
        for (socket, order) in mem::take(&mut self.post.orders) {
            self.call(socket, router, |party, cx| party.obey(order, cx));
        }
        before
    }

    fn follow(&mut self, before: Option<&View>, router: &mut Router) {
        let has_news = mem::take(&mut self.post.has_news);
        if !has_news && before.is_none() {
            return;
        }
        let is_for_all = has_news || before.is_some_and(|it| !it.has_same_peers(&self.world.view));
        let concerned = self.connections().filter(|it| is_for_all || it.kind == Kind::Leaf);
        for socket in concerned.map(|it| it.link.socket).collect::<Vec<_>>() {
            self.call(socket, router, |party, cx| {
                if has_news {
                    cx.follow_accounts()?;
                }
                party.get().follow(cx)
            });
        }
    }

    fn consult_topology(&mut self, router: &mut Router) {
        let Self { post, world, common, .. } = self;
        if self.is_stopping {
            (world.memos, post.undialled, post.deadline) = (Vec::new(), Vec::new(), Instant::NEVER);
            return;
        }
        let Some(topology) = &mut post.topology else {
            let memos = world.memos.drain(..);
            return memos
                .for_each(|memo| router.outbound.send_mail(TOPOLOGY, Box::new(Mail::Memo(memo))));
        };
        let (mut orders, mut dials, before) = (Vec::new(), Vec::new(), world.view.clone());
        let desk = &mut Desk { world, orders: &mut orders, dials: &mut dials };
        topology.work(post.has_news, post.undialled.drain(..), desk);
        post.deadline = topology.deadline();

        let view = &world.view;
        if !view.is(&before) {
            post.has_new_view = true;
            for shard in router.outbound.port.peer_ids() {
                router.outbound.send_mail(shard, Box::new(Mail::View(view.clone())));
            }
        }
        if !Arc::ptr_eq(&view.mesh, &before.mesh) {
            let name = view.mesh.cluster.clone();
            let neighbours = view.mesh.neighbours.iter().map(|it| it.id.clone()).collect();
            common.errands.push(Errand::Authority(Request::Cluster { name, neighbours }));
        }
        world.orders.append(&mut orders);
        common.errands.extend(dials.into_iter().map(Errand::Dial));
    }
}
