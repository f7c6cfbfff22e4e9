//! All of one shard's clients: their arrival, their places and their output.

use std::collections::BTreeSet;
use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;

use indexmap::IndexMap;
use jiff::Timestamp;
use midge_shards::{Instant, Sent, ShardId, SocketId, Sockets, Timers};
use tracing::{Level, debug};

use super::burst::Burst;
use super::devices::Depot;
use super::ending::Endings;
use super::events::Happening;
use super::figures::{Activity, Figures};
use super::traced::Traces;
use super::unheard::Unheard;
use super::{Client, Errand, Greeting, Seat, Standing, trace};
use crate::access::spec::ConnectionType;
use crate::access::spec::Entrance;
use crate::auth::exchange::{Letter, Policy};
use crate::client::report::Counters;
use crate::identity::Identity;
use crate::jetstream::Inbox;
use crate::links::Links;
use crate::links::gateway::Returns;
use crate::mqtt_store;
use crate::options::Limits;
use crate::protocol::{ClientError, Connect, Traffic};
use crate::routing::Origin;
use crate::transport::{Keepalive, Link, Outbox, State, WriteClock};

/// A connection that has been placed on this shard.
pub struct Arrival {
    pub cid: u64,
    pub address: SocketAddr,
    pub entrance: Entrance,
    /// `None` if the server is full, and the client is only to be told so.
    pub seat: Option<Seat>,
    /// Unpredictable, as the logic has no entropy of its own.
    pub nonce: [u8; 11],
}

pub struct Clients {
    pub(super) shard: ShardId,
    pub policy: Arc<Policy>,
    pub identity: Arc<Identity>,
    /// A copy of the options' own, one pointer closer to each delivery.
    pub(super) limits: Limits,
    /// The same, with the WebSocket port's ping interval.
    pub(super) websocket_limits: Limits,
    /// By socket slot.
    pub(super) slots: Vec<Option<Client>>,
    pub(super) outbox: Outbox,
    pub(super) burst: Burst,
    pub(super) unheard: Unheard,
    pub(super) timers: Timers<u32>,
    pub(super) tracing: bool,
    /// The clients have been told of lame duck mode.
    pub(super) are_warned: bool,
    /// The server is stopping, and reads no more from clients or links.
    pub is_input_stopped: bool,
    /// Bytes ever offered to subscribers or routed across accounts, whether or not anyone took them.
    /// It measures what a publisher has cost.
    pub work: u64,
    pub(super) endings: Endings,
    /// Those that have turned out to be leaves, and wait to become links.
    pub(super) leaves: Vec<SocketId>,
    /// What the system account has yet to be told.
    pub(super) happenings: Vec<(SocketId, Happening)>,
    /// Replies to service imports, which go on once the routing that met them is over.
    pub(super) replies: Vec<(Origin, Letter)>,
    pub inbox: Inbox,
    pub for_sessions: mqtt_store::Inbox,
    pub links: Links,
    pub(super) returns: Returns,
    pub(super) traces: Traces,
    pub(super) depot: Depot,
    pub wall_clock: Timestamp,
    pub errands: Vec<Errand>,
    pub(super) open: usize,
    /// The start of the turn.
    pub now: Instant,
    pub counters: Counters,
    pub figures: Figures,
    /// Publishers to hold back, each with the size of its message, and those to let go, wherever
    /// they are. The shard empties both.
    pub holds: Vec<(Origin, usize)>,
    pub releases: Vec<Origin>,
    /// Paused clients that can go on. The shard empties this too.
    pub resumed: Vec<SocketId>,
}

impl Clients {
    pub fn new(shard: ShardId, policy: Arc<Policy>, identity: Arc<Identity>, seed: u64) -> Self {
        Self {
            links: Links::new(shard, policy.clone(), identity.clone(), seed),
            returns: Returns::default(),
            traces: Traces::default(),
            depot: Depot::default(),
            shard,
            limits: policy.options.limits.clone(),
            websocket_limits: policy.options.websocket_limits(),
            policy,
            identity,
            slots: Vec::new(),
            outbox: Outbox::default(),
            burst: Burst::default(),
            unheard: Unheard::default(),
            timers: Timers::default(),
            tracing: false,
            are_warned: false,
            is_input_stopped: false,
            work: 0,
            endings: Endings::default(),
            leaves: Vec::new(),
            happenings: Vec::new(),
            replies: Vec::new(),
            inbox: Inbox::default(),
            for_sessions: mqtt_store::Inbox::default(),
            wall_clock: Timestamp::UNIX_EPOCH,
            errands: Vec::new(),
            open: 0,
            now: Instant::ZERO,
            counters: Counters::default(),
            figures: Figures::default(),
            holds: Vec::new(),
            releases: Vec::new(),
            resumed: Vec::new(),
        }
    }

    pub fn begin_turn(&mut self, now: Instant, wall_clock: Timestamp) {
        (self.now, self.wall_clock) = (now, wall_clock);
        self.tracing = tracing::enabled!(Level::TRACE);
        self.links.begin_turn(now, wall_clock, self.tracing);
        self.unheard.begin_turn(now);
        self.counters.turns += 1;
    }

    pub fn trim(&mut self) {
        self.outbox.pool.trim();
        self.links.trim();
    }

    pub fn admit(&mut self, socket: SocketId, arrival: Arrival) {
        let Arrival { cid, address, entrance, seat, nonce } = arrival;
        // At the other ports, it cannot be told anything until it has shown what it speaks.
        let admitted = seat.is_some() || entrance != Entrance::Client;
        let (kind, greeting, limits) = match entrance {
            Entrance::Client => (ConnectionType::Standard, Greeting::AwaitsConnect, &self.limits),
            Entrance::Mqtt => (ConnectionType::Mqtt, Greeting::AwaitsConnect, &self.limits),
            Entrance::WebSocket => {
                (ConnectionType::Websocket, Greeting::AwaitsUpgrade, &self.websocket_limits)
            }
        };
        let slot = socket.slot as usize;
        if slot >= self.slots.len() {
            self.slots.resize_with(slot + 1, || None);
        }
        let client = self.slots[slot].insert(Client {
            link: Link::new(socket, Keepalive::new(self.now, limits)),
            kind,
            cid,
            address,
            seat,
            standing: Standing::Stranger(Instant::NEVER),
            is_guarded: false,
            received: Traffic::default(),
            sent: Traffic::default(),
            activity: Activity::new(self.wall_clock),
            started: self.wall_clock,
            nonce,
            credentials: None,
            tls: None,
            is_tls_first: false,
            visit: None,
            device: None,
            has_applied: false,
            responses: None,
            connect: Connect::default(),
            greeting,
            subscriptions: IndexMap::default(),
            withdrawing: false,
            holding: BTreeSet::new(),
        });
        debug!("{client} - Client connection created");
        self.open += 1;
        self.counters.total_connections += u64::from(greeting != Greeting::AwaitsUpgrade);
        if admitted {
            self.open_link(socket);
        } else {
            self.send_info(socket);
            self.fail(socket, &ClientError::TooManyConnections);
        }
    }

    /// The client on `socket`, unless it has gone.
    #[inline]
    pub fn get(&mut self, socket: SocketId) -> Option<&mut Client> {
        let client = self.slots.get_mut(socket.slot as usize)?.as_mut()?;
        (client.link.socket == socket).then_some(client)
    }

    /// The client on `socket`, which was there earlier in this turn.
    #[inline]
    pub fn client(&mut self, socket: SocketId) -> &mut Client {
        client(&mut self.slots, socket.slot)
    }

    /// Has the socket, and the alarm, brought into line with the client at the end of the turn.
    pub fn touch(&mut self, socket: SocketId) {
        client(&mut self.slots, socket.slot).link.list(&mut self.outbox);
    }

    /// Sends one line of protocol.
    pub(super) fn send(&mut self, socket: SocketId, line: &[u8]) {
        if self.tracing {
            trace::outbound(self.client(socket), line);
        }
        self.queue(socket, line);
    }

    pub(super) fn queue(&mut self, socket: SocketId, bytes: &[u8]) {
        self.flush_burst();
        let link = &mut client(&mut self.slots, socket.slot).link;
        if link.state == State::Open {
            // Replies count too: a client can ask for them without ever reading.
            if link.output.pending() > self.limits.max_pending {
                return self.cut_off(socket);
            }
            link.output.append(&mut self.outbox.pool, bytes);
            link.list(&mut self.outbox);
        }
    }

    /// Forgets a connection that has done nothing as a client, unless it is closing.
    pub(super) fn give_up(&mut self, socket: SocketId) -> Option<Client> {
        self.get(socket).filter(|client| !client.link.is_closing())?;
        let mut client = self.slots[socket.slot as usize].take()?;
        self.timers.cancel(socket.slot, &mut client.link.alarm);
        client.link.unlist(&mut self.outbox);
        self.open -= 1;
        Some(client)
    }

    /// The clients that are not yet closing.
    pub(super) fn sockets(&self) -> Vec<SocketId> {
        let links = self.slots.iter().flatten().map(|client| &client.link);
        links.filter(|link| !link.is_closing()).map(|link| link.socket).collect()
    }

    pub fn handle_sent(&mut self, Sent { socket, parcel, written }: Sent) {
        let client = client(&mut self.slots, socket.slot);
        let link = &mut client.link;
        let count = *written.as_ref().unwrap_or(&0);
        link.settle(&mut self.outbox.pool, parcel, count);
        if written.is_err() {
            link.state = if link.is_closing() { State::Aborted } else { State::Deaf };
            link.write_clock = WriteClock::IDLE;
        }
        if link.is_writing() || link.state != State::Open {
            link.list(&mut self.outbox);
        }
        let caught_up = link.output.pending() <= self.limits.max_pending / 2;
        if !client.holding.is_empty() && (caught_up || written.is_err()) {
            self.releases.extend(mem::take(&mut client.holding));
        }
        if let Err(error) = written {
            debug!("{client} - Error flushing: {error}");
        }
    }

    /// Starts this turn's sends and closes.
    pub fn write(&mut self, sockets: &mut impl Sockets) {
        self.end_burst();
        let Outbox { pool, listed } = &mut self.outbox;
        for slot in listed.drain(..) {
            let client = client(&mut self.slots, slot);
            client.note_activity(self.wall_clock);
            let link = &mut client.link;
            let flushed = link.write(sockets, pool, self.now, self.limits.write_deadline);
            let is_done = flushed && link.is_closing() && client.subscriptions.is_empty();
            if is_done && link.may_close(sockets, self.now, self.limits.write_deadline) {
                let socket = link.socket;
                self.timers.cancel(slot, &mut link.alarm);
                self.figures.leave(client);
                self.slots[slot as usize] = None;
                sockets.close(socket);
                self.endings.note_socket_closed();
            } else {
                let deadline = client.deadline();
                self.timers.ring_by(slot, &mut client.link.alarm, deadline);
            }
        }
    }

    /// When a turn is next needed, even if no socket asks for one.
    pub fn deadline(&self) -> Instant {
        let idle = self.endings.is_swept() && self.resumed.is_empty() && self.depot.is_idle();
        if idle { self.timers.earliest().min(self.returns.deadline()) } else { Instant::ZERO }
    }

    pub fn count(&self) -> usize {
        self.open
    }

    /// Whether even the closing clients have gone.
    pub fn is_empty(&self) -> bool {
        self.open == 0 && !self.endings.is_any_closing()
    }

    pub fn subscription_count(&self) -> usize {
        self.slots.iter().flatten().map(|client| client.subscriptions.len()).sum()
    }

    pub fn pending_bytes(&self) -> usize {
        self.slots.iter().flatten().map(|client| client.link.output.pending()).sum()
    }
}

/// Borrows the slots alone, where [`Clients::client`] would borrow everything.
#[inline(always)]
pub(super) fn client(slots: &mut [Option<Client>], slot: u32) -> &mut Client {
    slots[slot as usize].as_mut().expect("a client outlives its subscriptions, alarm and sends")
}
