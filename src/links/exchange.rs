//! What links, the topology and the dialler say to each other.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use midge_shards::{ShardId, SocketId};

use super::party::Fault;
use super::{gateway, leaf, route};
use crate::options::links::spec::Kind;
use crate::protocol::{Secret, Traffic};

/// Where the topology lives.
pub const TOPOLOGY: ShardId = ShardId(0);

/// For the topology.
#[derive(Debug)]
pub enum Memo {
    Leaf(leaf::Memo),
    Route(route::Memo),
    Gateway(gateway::Memo),
}

/// For one link, from the topology or another link. It is dropped if the link has gone.
#[derive(Debug)]
pub enum Order {
    Close(Fault),
    Leaf(leaf::Order),
    Route(route::Order),
    Gateway(gateway::Order),
}

/// What crosses between shards.
#[derive(Debug)]
pub enum Mail {
    Memo(Memo),
    Order(SocketId, Order),
    /// It arrives before any order that was given after it was made.
    View(View),
}

/// What the topology tells every shard.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub leaves: Arc<leaf::View>,
    pub mesh: Arc<route::View>,
    pub gateways: Arc<gateway::View>,
}

impl View {
    /// Whether no part has been replaced.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.leaves, &other.leaves) && self.has_same_peers(other)
    }

    /// The same, but for the part that concerns only leaves.
    pub fn has_same_peers(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.mesh, &other.mesh) && Arc::ptr_eq(&self.gateways, &other.gateways)
    }
}

/// Ends in an [`Arrival`] on some shard, or in an [`Undialled`] for the topology.
#[derive(Debug)]
pub struct Dial {
    pub host: String,
    pub port: u16,
    pub timeout: Duration,
    /// A file to read first.
    pub credentials: Option<PathBuf>,
    pub purpose: Purpose,
}

/// Why a connection was dialled. Only its kind looks inside.
#[derive(Debug)]
pub enum Purpose {
    Leaf(leaf::Purpose),
    Route(route::Purpose),
    Gateway(gateway::Purpose),
}

#[derive(Debug)]
pub struct Undialled {
    pub purpose: Purpose,
    pub cause: String,
}

/// A connection that has been placed on this shard.
#[derive(Debug)]
pub struct Arrival {
    pub cid: u64,
    pub address: SocketAddr,
    pub nonce: [u8; 11],
    pub opening: Opening,
    /// Counts it against its shard, for placing the next.
    pub berth: Option<Arc<()>>,
}

#[derive(Debug)]
pub enum Opening {
    Accepted(Kind),
    /// With what the dial's `credentials` held.
    Dialled(Purpose, Option<Secret>),
}

impl Opening {
    /// The one that it must be placed on, if any.
    pub fn shard(&self) -> Option<ShardId> {
        match self {
            Self::Dialled(Purpose::Route(purpose), _) => purpose.shard(),
            _ => None,
        }
    }
}

/// One shard's links of one kind.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// Those that have finished their handshake, and are not closing.
    pub count: usize,
    /// Since the start, as are the rest.
    pub inbound: Traffic,
    pub outbound: Traffic,
    pub slow_consumers: u64,
    pub stale_connections: u64,
}
