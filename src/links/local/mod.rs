//! All of one shard's links, from arrival to close.
//!
//! Every way to end goes through [`Links::close`], which takes the link out of the router.

mod deadlines;
mod far;
mod figures;
mod intake;
mod member;
mod post;
mod securing;
mod traced;

use std::mem;
use std::sync::Arc;

use jiff::Timestamp;
use midge_shards::{Instant, Sent, ShardId, SocketId, Sockets, Timers};
use tracing::{error, info};

use super::exchange::{Arrival, Tally, View};
use super::gateway::{self, Way};
use super::party::{Context, Fault, Outcome, World};
use super::wire::{Common, Connection, Wire};
use crate::accounts::AccountId;
use crate::auth::exchange::{Denial, Grant, Letter, Policy, Request, TlsFacts};
use crate::identity::Identity;
use crate::links::errand::Errand;
use crate::options::links::spec::Kind;
use crate::protocol::ClientInfo;
use crate::protocol::Reader;
use crate::routing::{Origin, Router};
use crate::system::ClientEnd;
use crate::transport::{Keepalive, Link, State};
use figures::Figures;
pub use intake::{Host, resume, take_input};
use member::{AnyParty, Member};
use post::Post;

pub struct Links {
    /// By socket slot.
    slots: Vec<Option<Box<Member>>>,
    count: usize,
    common: Common,
    world: World,
    timers: Timers<u32>,
    post: Post,
    figures: Figures,
    /// For whichever link is being read: a chunk's contents, and what its party needs to borrow.
    unpacked: Vec<u8>,
    room: Vec<u8>,
    /// The server is shutting down, so nothing more is read or dialled.
    is_stopping: bool,
    pub has_more_to_tell: bool,
}

impl Links {
    pub fn new(shard: ShardId, policy: Arc<Policy>, identity: Arc<Identity>, seed: u64) -> Self {
        Self {
            slots: Vec::new(),
            count: 0,
            common: Common::new(shard, policy.options.limits.clone()),
            world: World {
                now: Instant::ZERO,
                wall_clock: Timestamp::UNIX_EPOCH,
                policy,
                identity,
                view: View::default(),
                random: fastrand::Rng::with_seed(seed),
                memos: Vec::new(),
                orders: Vec::new(),
                letters: Vec::new(),
                shunned: Vec::new(),
            },
            timers: Timers::default(),
            post: Post::new(shard),
            figures: Figures::default(),
            unpacked: Vec::new(),
            room: Vec::new(),
            is_stopping: false,
            has_more_to_tell: false,
        }
    }

    #[inline]
    pub fn begin_turn(&mut self, now: Instant, wall_clock: Timestamp, tracing: bool) {
        (self.world.now, self.world.wall_clock) = (now, wall_clock);
        (self.common.now, self.common.tracing) = (now, tracing);
    }

    pub fn trim(&mut self) {
        self.common.outbox.pool.trim();
    }

    pub fn adopt_policy(&mut self, policy: Arc<Policy>) {
        self.common.limits = policy.options.limits.clone();
        self.world.policy = policy;
        self.post.has_news = true;
    }

    pub fn rename(&mut self, identity: Arc<Identity>) {
        self.world.identity = identity;
        self.post.has_news = true;
    }

    pub fn shun(&mut self, boots: &[u64]) {
        self.world.shunned = boots.into();
    }

    pub fn view(&self) -> &View {
        &self.world.view
    }

    pub fn cluster(&self) -> &str {
        self.world.cluster()
    }

    /// For a message that was made here on a mapped subject.
    pub fn way(&self, subject: &[u8], account: AccountId) -> Option<Way> {
        gateway::way(subject, account, None, &self.world)
    }

    pub fn admit(&mut self, socket: SocketId, arrival: Arrival, router: &mut Router) {
        let link = Link::new(socket, Keepalive::new(self.common.now, &self.common.limits));
        self.adopt(link, None, arrival, router);
    }

    /// The same, for a connection that may have its layers, and input, already.
    pub fn adopt(
        &mut self,
        link: Link,
        tls: Option<Box<TlsFacts>>,
        arrival: Arrival,
        router: &mut Router,
    ) {
        let (socket, slot) = (link.socket, link.socket.slot as usize);
        if slot >= self.slots.len() {
            self.slots.resize_with(slot + 1, || None);
        }
        let connection = Connection::new(link, tls, &arrival, self.world.wall_clock, &self.common);
        let noun = match connection.kind {
            Kind::Leaf => "Leafnode",
            Kind::Route => "Route",
            Kind::Gateway => "Gateway",
        };
        info!("{connection} - {noun} connection created");
        self.slots[slot] = Some(Box::new(Member::new(connection, arrival)));
        self.count += 1;
        self.wire(socket.slot).wake();
        if self.is_stopping {
            return self.close(socket, Fault::new("Server Shutdown"), router);
        }
        self.call(socket, router, |party, cx| party.get().open(cx));
    }

    /// Whether `socket` is one of these, and not a client's.
    #[inline]
    pub fn has(&self, socket: SocketId) -> bool {
        self.connection(socket).is_some()
    }

    #[inline]
    fn connection(&self, socket: SocketId) -> Option<&Connection> {
        let member = self.slots.get(socket.slot as usize)?.as_ref()?;
        Some(&member.connection).filter(|it| it.link.socket == socket)
    }

    /// The link on `socket`, unless it has closed.
    #[inline(always)]
    fn open(&mut self, socket: SocketId) -> Option<(&mut AnyParty, Wire<'_>, &mut World)> {
        let Member { connection, party, .. } =
            &mut **self.slots.get_mut(socket.slot as usize)?.as_mut()?;
        let is_open = connection.link.socket == socket && !connection.link.is_closing();
        is_open.then_some((party, Wire { connection, common: &mut self.common }, &mut self.world))
    }

    /// The link in `slot`, closing or not.
    #[inline(always)]
    fn wire(&mut self, slot: u32) -> Wire<'_> {
        let member =
            self.slots[slot as usize].as_mut().expect("a link outlives its alarm and sends");
        Wire { connection: &mut member.connection, common: &mut self.common }
    }

    fn connections(&self) -> impl Iterator<Item = &Connection> {
        let all = self.slots.iter().flatten().map(|member| &member.connection);
        all.filter(|connection| !connection.link.is_closing())
    }

    /// Calls on a party whose input is not being read, unless its link has closed.
    fn call(
        &mut self,
        socket: SocketId,
        router: &mut Router,
        work: impl FnOnce(&mut AnyParty, &mut Context) -> Outcome,
    ) {
        let Some((party, wire, world)) = self.open(socket) else { return };
        match work(party, &mut Context { wire, world, router }) {
            Ok(()) => self.finish_switch(socket, router),
            Err(fault) => self.close(socket, fault, router),
        }
    }

    /// The authority's answer to a login, or a later change to it.
    pub fn judge(
        &mut self,
        socket: SocketId,
        verdict: Result<Arc<Grant>, Denial>,
        router: &mut Router,
    ) {
        self.call(socket, router, |party, cx| {
            cx.wire.connection.is_trusted |= verdict.is_ok();
            if mem::take(&mut cx.wire.connection.awaits_verdict) {
                cx.wire.wake();
            }
            party.get().verdict(verdict, cx)
        });
    }

    fn close(&mut self, socket: SocketId, fault: Fault, router: &mut Router) {
        self.note_departure(socket, fault.reason, router);
        let Some((party, mut wire, world)) = self.open(socket) else { return };
        if let Some(cause) = &fault.cause {
            error!("{wire} - {cause}");
        }
        party.get().closing(&mut wire);
        if let Some(text) = &fault.told {
            wire.send_error(text);
        }
        let noun = match wire.connection.kind {
            Kind::Leaf => "Leafnode",
            Kind::Route => "Router",
            Kind::Gateway => "Gateway",
        };
        info!("{wire} - {noun} connection closed: {}", fault.reason);
        router.leave(socket);
        if wire.connection.has_applied {
            let Connection { inbound: sent, outbound: received, .. } = *wire.connection;
            let end = Box::new(ClientEnd { sent, received, reason: fault.reason });
            wire.common.errands.push(Errand::Authority(Request::Farewell(wire.peer(), end)));
        }

        let Connection { link, chunks, .. } = wire.connection;
        (link.reader, *chunks, link.paused) = (Reader::default(), Reader::default(), false);
        link.explain_close(fault.reason);
        let is_broken = link.input_ended == Some(false) && !link.owes_alert();
        let can_flush = link.state == State::Open && !is_broken;
        link.state = if can_flush { State::Flushing } else { State::Aborted };
        if can_flush {
            wire.release_publishers();
        } else {
            wire.drop_output();
        }
        wire.touch();
        party.get().closed(&fault, world);
    }

    /// Closes the leaf link with this id, and returns whether there was one.
    pub fn kick(&mut self, cid: u64, router: &mut Router) -> bool {
        let leaf = self.connections().find(|it| it.cid == cid && it.kind == Kind::Leaf);
        let Some(socket) = leaf.map(|it| it.link.socket) else { return false };
        self.close(socket, Fault::new("Kicked"), router);
        true
    }

    /// Reads and dials no more.
    pub fn stop(&mut self) {
        self.is_stopping = true;
    }

    pub fn close_all(&mut self, router: &mut Router) {
        self.stop();
        let sockets: Vec<_> = self.connections().map(|it| it.link.socket).collect();
        for socket in sockets {
            self.close(socket, Fault::new("Server Shutdown"), router);
        }
    }

    pub fn handle_sent(&mut self, sent: Sent) {
        self.wire(sent.socket.slot).handle_sent(sent);
    }

    /// Starts this turn's sends and closes, and hands over its errands.
    #[inline]
    pub fn write(&mut self, sockets: &mut impl Sockets, errands: &mut Vec<Errand>) {
        errands.append(&mut self.common.errands);
        while let Some(slot) = self.common.outbox.listed.pop() {
            let member = self.slots[slot as usize].as_mut().expect("only this removes a link");
            let connection = &mut member.connection;
            let is_flushed = Wire { connection, common: &mut self.common }.write(sockets);
            let Connection { link, patience, .. } = connection;
            if is_flushed
                && link.is_closing()
                && link.may_close(sockets, self.common.now, patience.write_deadline)
            {
                self.timers.cancel(slot, &mut link.alarm);
                sockets.close(link.socket);
                self.slots[slot as usize] = None;
                self.count -= 1;
            } else {
                let deadline = connection.deadline();
                self.timers.ring_by(slot, &mut connection.link.alarm, deadline);
            }
        }
    }

    pub fn take_letters(&mut self) -> Vec<Letter> {
        mem::take(&mut self.world.letters)
    }

    pub fn take_releases(&mut self, into: &mut Vec<Origin>) {
        into.append(&mut self.common.releases);
    }

    pub fn sockets_written(&self) -> usize {
        self.common.outbox.listed.len()
    }

    /// Whether even the closing links have gone.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn tallies(&self) -> [Tally; 3] {
        let mut tallies = self.common.tallies;
        for connection in self.connections().filter(|it| it.is_established) {
            tallies[connection.kind as usize].count += 1;
        }
        tallies
    }

    /// A leaf link as a service is told of it, when a request came by it.
    pub fn describe(&self, socket: SocketId, is_detailed: bool) -> ClientInfo {
        let Some(link) = self.connection(socket) else { return ClientInfo::default() };
        let rtt = link.pulse.round_trip().as_nanos() as u64;
        let outline = ClientInfo { rtt, ..ClientInfo::default() };
        if !is_detailed {
            return outline;
        }
        ClientInfo {
            start: link.started.to_string(),
            host: link.address.ip().to_string(),
            id: link.cid,
            server: self.world.identity.name.clone(),
            kind: "Leafnode".into(),
            ..outline
        }
    }
}
