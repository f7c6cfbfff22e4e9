//! Routes, which make a full mesh of a cluster's servers.
//!
//! Two servers have several connections, each in a [slot](pool::Slot) that says which accounts it
//! carries. A connection makes its [`handshake`], claims a slot from the [`registry`], and is then a
//! [`member`] of the mesh. The registry dials whatever slots are vacant. Between midges, a busy
//! connection may be joined by [`lanes`].

mod border;
mod calls;
mod forms;
mod handshake;
mod lanes;
mod link;
mod member;
mod naming;
mod origins;
mod pool;
mod registry;
mod roster;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use midge_shards::ShardId;

use self::calls::CallId;
use self::forms::{Gossip, Info};
use self::lanes::Lane;
pub use self::link::Route;
use self::naming::Name;
use self::pool::{Connections, Slot};
pub use self::registry::Registry;
use super::exchange;
use super::party::{Fault, World};
use crate::auth::exchange::Peer;
use crate::protocol::Secret;

#[derive(Debug)]
pub enum Memo {
    /// The body of an INFO about a gateway, for one neighbour or for all.
    Relay { to: Option<String>, info: serde_json::Value },
    /// What a server calls the cluster. It comes apart from the claim, as nats-server hangs up on a
    /// name that it does not yield to.
    Named { server: String, name: Name },
    /// Answered by [`Order::Admit`], or by a close.
    Claim(Box<Claim>),
    /// The server that a link dialled has shown that it keeps it.
    Confirmed { server: String, link: Peer, call: CallId },
    /// Where a neighbour now takes clients.
    Moved {
        server: String,
        client_urls: Vec<String>,
        websocket_urls: Vec<String>,
        is_leaving: bool,
    },
    /// One neighbour's word of another server.
    Rumour(Box<Info>),
    /// A neighbour has given an account a connection of its own.
    Pinned { server: String, account: String },
    /// A shard has much to send by the connection `main`, and no lane beside it.
    Busy { main: Peer, shard: ShardId },
    /// Answered by [`Order::Escort`], or by a close.
    Lane { server: String, slot: Slot, lane: Lane },
    /// A lane that we dialled has failed its TLS handshake.
    LaneUnsecured { call: CallId, borrowed_name: bool },
    /// In place of the next, for a lane that is known as one.
    LaneClosed { server: String, link: Option<Peer> },
    /// The server is empty if it never said who it was.
    Closed { server: String, link: Option<Peer>, call: Option<CallId>, ending: Ending },
}

/// A connection's request for a slot.
#[derive(Debug)]
pub struct Claim {
    link: Peer,
    /// The peer's, with its `ip` filled in.
    info: Info,
    /// The cluster name that the peer was given.
    announced: String,
    /// The larger of the two, unless one of them has no pool.
    pool_size: Option<u32>,
    approach: Approach,
}

#[derive(Debug)]
enum Approach {
    /// Whoever dials chooses the slot.
    Dialled { call: CallId, address: IpAddr },
    Accepted {
        slot: Slot,
        /// The peer is known to have found the slot vacant at its end before it asked.
        is_reserved: bool,
    },
}

/// How a connection ended, which decides when to dial again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It had been working.
    Lost,
    /// Another holds its slot.
    Superfluous,
    Ourselves,
    /// In the TLS handshake.
    Unsecured,
    /// With an `-ERR`.
    Refused,
    Unfinished,
}

#[derive(Debug)]
pub enum Order {
    Admit(Slot),
    /// The body of an INFO to send.
    Inform(Arc<serde_json::Value>),
    /// To a lane: it goes beside `main`, which holds the slot.
    Escort {
        main: Peer,
        slot: Slot,
    },
    /// To a main connection, about its lanes.
    Attach(Lane),
    Detach(Peer),
    /// From a main connection to a lane, and back, for each run.
    Permit,
    Ended(Peer),
}

#[derive(Debug)]
pub struct Purpose {
    call: CallId,
    user: Secret,
    password: Secret,
    /// What the peer's certificate must name.
    tls_name: String,
    gossip: Gossip,
    lane: Option<Box<LanePlan>>,
}

#[derive(Debug)]
struct LanePlan {
    shard: ShardId,
    /// Those of its main connection.
    server: String,
    slot: Slot,
    /// As its call did when it was dialled.
    borrows_name: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    /// Empty without a cluster.
    pub cluster: String,
    pub is_dynamic: bool,
    /// Those that a route leads to, by id.
    pub neighbours: Vec<Neighbour>,
    /// The configured routes that lead to none of them, nor to this server.
    pub unreached: Vec<String>,
    /// What clients are told: where this server takes them, and then the others.
    pub client_urls: Vec<String>,
    /// The same for WebSocket.
    pub websocket_urls: Vec<String>,
    /// This server is in lame duck mode, and no longer among those.
    pub is_lame: bool,
    /// The accounts that have connections of their own.
    pub pinned: Arc<BTreeSet<String>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Neighbour {
    pub id: String,
    pub name: String,
    /// Where it accepts each kind of connection, as `host:port`.
    pub client_urls: Vec<String>,
    pub websocket_urls: Vec<String>,
    pub leaf_urls: Vec<String>,
    pub gateway_url: Option<String>,
    /// It is among the configured routes.
    pub is_configured: bool,
    /// It is a midge with JetStream.
    pub shares_jetstream: bool,
    /// It is a nats-server with JetStream.
    pub has_own_jetstream: bool,
    pub connections: Connections,
}

impl Purpose {
    pub fn shard(&self) -> Option<ShardId> {
        self.lane.as_ref().map(|lane| lane.shard)
    }
}

impl Memo {
    fn post(self, world: &mut World) {
        world.memos.push(exchange::Memo::Route(self));
    }
}

impl Order {
    fn send(self, to: Peer, world: &mut World) {
        world.orders.push((to, exchange::Order::Route(self)));
    }
}

impl Neighbour {
    /// The connection that carries the account's messages to it.
    pub fn link_for(&self, account: &str) -> Option<Peer> {
        self.connections.for_account(account)
    }
}

const DUPLICATE: Fault = Fault { reason: "Duplicate Route", cause: None, told: None };
const REMOVED: Fault = Fault { reason: "Route Removed", cause: None, told: None };
const RENAMED: Fault = Fault { reason: "Cluster Name Conflict", cause: None, told: None };
const ORPHANED: Fault = Fault { reason: "Lane Without Route", cause: None, told: None };
