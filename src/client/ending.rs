//! How clients end, and how their subscriptions are withdrawn.
//!
//! Every way to end goes through [`Clients::close`]. The socket is closed only when the client's
//! interest has been withdrawn, so whoever sees the close can count on that.

use std::mem;

use midge_shards::SocketId;
use tracing::{debug, error};

use super::clients::client;
use super::events::Happening;
use super::{Clients, Errand, Greeting};
use crate::auth::exchange::{Peer, Request};
use crate::protocol::{ClientError, Reader, Then};
use crate::routing::Router;
use crate::transport::{State, WriteClock};

/// Subscriptions withdrawn in one turn. A client with a million takes many turns to leave.
const WITHDRAWALS_PER_TURN: usize = 2048;

#[derive(Default)]
pub struct Endings {
    /// Clients whose subscriptions are all to go.
    withdrawing: Vec<SocketId>,
    /// How many have been closed, and still have their sockets.
    closing: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Closed {
    ByClient,
    ReadError,
    TooMuchPending,
    WriteDeadline,
    HandshakeFailed,
    Shutdown,
    Kicked,
    /// With the reason that its [`ClientError`] gives.
    AtFault(&'static str),
}

impl Endings {
    /// Whether no subscription waits to be withdrawn.
    pub fn is_swept(&self) -> bool {
        self.withdrawing.is_empty()
    }

    pub fn is_any_closing(&self) -> bool {
        self.closing > 0
    }

    pub fn note_socket_closed(&mut self) {
        self.closing -= 1;
    }
}

impl Clients {
    /// Tells a client what it did wrong, and closes it if that calls for it.
    pub fn fail(&mut self, socket: SocketId, error: &ClientError) {
        let client = self.client(socket);
        match error {
            // The authority has logged these, with their cause.
            ClientError::Unauthorized
            | ClientError::Unproxied(_)
            | ClientError::UserExpired
            | ClientError::AccountExpired
            | ClientError::Revoked
            | ClientError::AccountFull
            | ClientError::LoginTimeout
            | ClientError::Stale
            | ClientError::InvalidSubject(_)
            | ClientError::InvalidPublishSubject(_) => debug!("{client} - {error}"),
            _ => error!("{client} - {error}"),
        }
        if client.kind.is_mqtt() {
            return self.fail_device(socket, error);
        }
        let (text, then) = error.wire();
        if let Some(text) = text {
            self.send(socket, format!("-ERR '{text}'\r\n").as_bytes());
        }
        if then == Then::Close {
            self.close(socket, Closed::AtFault(error.reason()));
        }
    }

    pub fn close(&mut self, socket: SocketId, reason: Closed) {
        self.flush_burst();
        if self.client(socket).device.is_some() {
            self.close_device(socket, reason);
        }
        let client = client(&mut self.slots, socket.slot);
        if !client.link.is_closing() {
            debug!("{client} - Client connection closed: {}", reason.describe());
            (client.link.reader, client.link.paused) = (Reader::default(), false);
            self.releases.extend(mem::take(&mut client.holding));
            // The seat is free from here, so that a client that sees the close can have it.
            client.seat = None;
            self.open -= 1;
            self.endings.closing += 1;
            self.endings.withdrawing.push(socket);
            client.link.explain_close(reason.describe());
            if client.greeting != Greeting::AwaitsUpgrade {
                self.happenings.push((socket, Happening::Closed(reason)));
                self.figures.departed.push((socket, reason));
            }
            if client.has_applied {
                let peer = Peer { shard: self.shard, socket };
                self.errands.push(Errand::Authority(Request::Logout(peer)));
            }
        }
        let link = &mut client.link;
        let can_flush = matches!(link.state, State::Open | State::Flushing)
            && match reason {
                Closed::ReadError => link.owes_alert(),
                Closed::TooMuchPending | Closed::WriteDeadline => false,
                _ => true,
            };
        link.state = if can_flush { State::Flushing } else { State::Aborted };
        if !can_flush {
            link.write_clock = WriteClock::IDLE;
        }
        link.list(&mut self.outbox);
    }

    pub fn close_all(&mut self) {
        self.sockets().into_iter().for_each(|socket| self.close(socket, Closed::Shutdown));
    }

    /// Closes the `count` newest clients, for a `max_connections` that has been lowered.
    pub fn shed(&mut self, count: usize) {
        let mut sockets = self.sockets();
        sockets.sort_by_key(|&socket| self.client(socket).cid);
        for &socket in sockets.iter().rev().take(count) {
            self.fail(socket, &ClientError::TooManyConnections);
        }
    }

    /// Ends all of a client's subscriptions, then resumes it.
    pub(super) fn withdraw(&mut self, socket: SocketId) {
        let client = self.client(socket);
        (client.withdrawing, client.is_guarded) = (true, true);
        self.endings.withdrawing.push(socket);
    }

    /// Does a turn's share of withdrawing subscriptions.
    pub fn sweep(&mut self, router: &mut Router) {
        self.record_departures(router);
        let mut budget = WITHDRAWALS_PER_TURN;
        while let Some(&socket) = self.endings.withdrawing.last() {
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
            self.endings.withdrawing.pop();
        }
    }
}

impl Closed {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::ByClient => "Client Closed",
            Self::ReadError => "Read Error",
            Self::TooMuchPending => "Slow Consumer (Pending Bytes)",
            Self::WriteDeadline => "Slow Consumer (Write Deadline)",
            Self::HandshakeFailed => "TLS Handshake Failure",
            Self::AtFault(reason) => reason,
            Self::Shutdown => "Server Shutdown",
            Self::Kicked => "Kicked",
        }
    }
}
