//! All of one shard's clients, from arrival to close.
//!
//! Every way to end goes through [`Clients::close`]. The socket is closed only when the client's
//! interest has been withdrawn, so whoever sees the close can count on that.

use std::collections::BTreeSet;
use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;

use indexmap::IndexMap;
use midge_shards::{Instant, Sent, ShardId, SocketId, Sockets, Timers};
use tracing::{Level, debug, error};

use super::{Client, Greeting, Seat, trace};
use crate::accounts::{AccountId, GLOBAL_NAME};
use crate::identity::{GO_VERSION, Identity, MIDGE_VERSION, NATS_VERSION, PROTOCOL_LEVEL};
use crate::monitor::Counters;
use crate::options::{Limits, Options};
use crate::protocol::{ClientError, Connect, Info, Reader, Then};
use crate::routing::{Origin, Router};
use crate::transport::{Keepalive, Link, Outbox, State, WriteClock};

/// Subscriptions withdrawn in one turn. A client with a million takes many turns to leave.
const WITHDRAWALS_PER_TURN: usize = 2048;

/// A connection that has been placed on this shard.
pub struct Arrival {
    pub cid: u64,
    pub address: SocketAddr,
    /// `None` if the server is full, and the client is only to be told so.
    pub seat: Option<Seat>,
}

#[derive(Clone, Copy, Debug)]
pub enum Closed {
    ByClient,
    ReadError,
    ClientError,
    SlowConsumer,
    Shutdown,
}

pub struct Clients {
    pub(super) shard: ShardId,
    pub(super) options: Arc<Options>,
    identity: Arc<Identity>,
    /// A copy of the options' own, one pointer closer to each delivery.
    pub(super) limits: Limits,
    /// By socket slot.
    pub(super) slots: Vec<Option<Client>>,
    pub(super) outbox: Outbox,
    pub(super) timers: Timers<u32>,
    pub(super) tracing: bool,
    /// Bytes ever queued for subscribers, which measures the work done for a publisher.
    pub(super) delivered_bytes: u64,
    /// Clients whose subscriptions are all to go.
    withdrawing: Vec<SocketId>,
    open: usize,
    /// The start of the turn.
    pub now: Instant,
    pub counters: Counters,
    /// Publishers to hold back, and to let go, wherever they are. The shard empties both.
    pub holds: Vec<Origin>,
    pub releases: Vec<Origin>,
    /// Paused clients that can go on. The shard empties this too.
    pub resumed: Vec<SocketId>,
}

impl Clients {
    pub fn new(shard: ShardId, options: Arc<Options>, identity: Arc<Identity>) -> Self {
        Self {
            shard,
            limits: options.limits.clone(),
            options,
            identity,
            slots: Vec::new(),
            outbox: Outbox::default(),
            timers: Timers::default(),
            tracing: false,
            delivered_bytes: 0,
            withdrawing: Vec::new(),
            open: 0,
            now: Instant::ZERO,
            counters: Counters::default(),
            holds: Vec::new(),
            releases: Vec::new(),
            resumed: Vec::new(),
        }
    }

    pub fn begin_turn(&mut self, now: Instant) {
        self.now = now;
        self.tracing = tracing::enabled!(Level::TRACE);
        self.counters.turns += 1;
    }

    pub fn admit(&mut self, socket: SocketId, Arrival { cid, address, seat }: Arrival) {
        let admitted = seat.is_some();
        let slot = socket.slot as usize;
        if slot >= self.slots.len() {
            self.slots.resize_with(slot + 1, || None);
        }
        let client = self.slots[slot].insert(Client {
            link: Link::new(socket, Keepalive::new(self.now, &self.limits)),
            cid,
            address,
            _seat: seat,
            account: AccountId::GLOBAL,
            connect: Connect::default(),
            greeting: Greeting::AwaitsConnect,
            subscriptions: IndexMap::default(),
            withdrawing: false,
            holding: BTreeSet::new(),
        });
        debug!("{client} - Client connection created");
        self.open += 1;
        self.counters.total_connections += 1;
        self.send_info(socket);
        if !admitted {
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
    pub(super) fn client(&mut self, socket: SocketId) -> &mut Client {
        client(&mut self.slots, socket.slot)
    }

    /// Has the socket, and the alarm, brought into line with the client at the end of the turn.
    pub fn touch(&mut self, socket: SocketId) {
        client(&mut self.slots, socket.slot).link.list(&mut self.outbox);
    }

    pub(super) fn send_info(&mut self, socket: SocketId) {
        let client = client(&mut self.slots, socket.slot);
        let connected = client.greeting == Greeting::Done;
        let line = Info {
            server_id: &self.identity.id,
            server_name: &self.identity.name,
            version: NATS_VERSION,
            midge_version: MIDGE_VERSION,
            proto: PROTOCOL_LEVEL,
            go: GO_VERSION,
            host: &self.identity.host,
            port: self.identity.port,
            headers: self.options.headers,
            max_payload: self.limits.max_payload,
            client_id: client.cid,
            client_ip: client.address.ip(),
            connect_info: connected,
            remote_account: connected.then_some(GLOBAL_NAME),
        }
        .line();
        self.queue(socket, &line);
    }

    /// Sends one line of protocol.
    pub(super) fn send(&mut self, socket: SocketId, line: &[u8]) {
        if self.tracing {
            trace::outbound(self.client(socket), line);
        }
        self.queue(socket, line);
    }

    fn queue(&mut self, socket: SocketId, bytes: &[u8]) {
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

    /// Tells a client what it did wrong, and closes it if that calls for it.
    pub fn fail(&mut self, socket: SocketId, error: &ClientError) {
        let client = self.client(socket);
        match error {
            ClientError::Stale
            | ClientError::InvalidSubject(_)
            | ClientError::InvalidPublishSubject(_) => debug!("{client} - {error}"),
            _ => error!("{client} - {error}"),
        }
        let (text, then) = error.wire();
        if let Some(text) = text {
            self.send(socket, format!("-ERR '{text}'\r\n").as_bytes());
        }
        if then == Then::Close {
            self.close(socket, Closed::ClientError);
        }
    }

    pub fn close(&mut self, socket: SocketId, reason: Closed) {
        let client = client(&mut self.slots, socket.slot);
        if !client.link.is_closing() {
            debug!("{client} - Client connection closed: {}", reason.describe());
            (client.link.reader, client.link.paused) = (Reader::default(), false);
            self.releases.extend(mem::take(&mut client.holding));
            self.withdrawing.push(socket);
        }
        let link = &mut client.link;
        let can_flush = matches!(link.state, State::Open | State::Flushing)
            && !matches!(reason, Closed::ReadError | Closed::SlowConsumer);
        link.state = if can_flush { State::Flushing } else { State::Aborted };
        if !can_flush {
            link.write_clock = WriteClock::IDLE;
        }
        link.list(&mut self.outbox);
    }

    pub fn close_all(&mut self) {
        let sockets: Vec<_> =
            self.slots.iter().flatten().map(|client| client.link.socket).collect();
        sockets.into_iter().for_each(|socket| self.close(socket, Closed::Shutdown));
    }

    /// Ends all of a client's subscriptions, then resumes it.
    pub(super) fn withdraw(&mut self, socket: SocketId) {
        self.client(socket).withdrawing = true;
        self.withdrawing.push(socket);
    }

    /// Does a turn's share of withdrawing subscriptions.
    pub fn sweep(&mut self, router: &mut Router) {
        let mut budget = WITHDRAWALS_PER_TURN;
        while let Some(&socket) = self.withdrawing.last() {
            if let Some(client) = self.get(socket) {
                while !client.subscriptions.is_empty() {
                    let Some(left) = budget.checked_sub(1) else { return };
                    budget = left;
                    client
                        .subscriptions
                        .pop()
                        .into_iter()
                        .for_each(|(_, id)| router.unsubscribe(id));
                }
                client.withdrawing = false;
                if client.link.is_closing() {
                    self.touch(socket);
                } else {
                    self.resumed.push(socket);
                }
            }
            self.withdrawing.pop();
        }
    }

    pub fn handle_sent(&mut self, Sent { socket, parcel, written }: Sent) {
        let client = client(&mut self.slots, socket.slot);
        let link = &mut client.link;
        let count = *written.as_ref().unwrap_or(&0);
        link.output.settle(&mut self.outbox.pool, parcel, count);
        link.write_clock.wrote(count);
        if written.is_err() {
            link.state = if link.is_closing() { State::Aborted } else { State::Deaf };
            link.write_clock = WriteClock::IDLE;
        }
        if link.output.pending() > 0 || link.state != State::Open {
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
        let Outbox { pool, listed } = &mut self.outbox;
        for slot in listed.drain(..) {
            let client = client(&mut self.slots, slot);
            let link = &mut client.link;
            let flushed = link.write(sockets, pool, self.now, self.limits.write_deadline);
            if flushed && link.is_closing() && client.subscriptions.is_empty() {
                let socket = link.socket;
                self.timers.cancel(slot, &mut link.alarm);
                // The seat is freed first, so that a client that sees the close can have it.
                self.slots[slot as usize] = None;
                sockets.close(socket);
                self.open -= 1;
            } else {
                let deadline = link.deadline();
                self.timers.ring_by(slot, &mut link.alarm, deadline);
            }
        }
    }

    /// When a turn is next needed, even if no socket asks for one.
    pub fn deadline(&self) -> Instant {
        let idle = self.withdrawing.is_empty() && self.resumed.is_empty();
        if idle { self.timers.earliest() } else { Instant::ZERO }
    }

    pub fn count(&self) -> usize {
        self.open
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

impl Closed {
    fn describe(self) -> &'static str {
        match self {
            Self::ByClient => "Client Closed",
            Self::ReadError => "Read Error",
            Self::ClientError => "Protocol Violation",
            Self::SlowConsumer => "Slow Consumer",
            Self::Shutdown => "Server Shutdown",
        }
    }
}
