//! What monitoring is told of a link.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use midge_shards::SocketId;

use crate::access::spec::PermissionsSpec;
use crate::auth::exchange::{Grant, TlsFacts};
use crate::protocol::Traffic;

#[derive(Clone, Debug)]
pub struct LinkReport {
    pub shard: usize,
    pub socket: SocketId,
    pub cid: u64,
    pub address: SocketAddr,
    pub was_dialled: bool,
    pub started: Timestamp,
    pub idle: Duration,
    pub round_trip: Duration,
    pub pending_bytes: usize,
    pub inbound: Traffic,
    pub outbound: Traffic,
    pub compression: &'static str,
    pub tls: Option<TlsFacts>,
    pub subscription_count: usize,

    /// From here on, its kind's to fill in.
    pub server_id: String,
    pub server_name: String,
    pub version: String,
    /// The peer's.
    pub cluster: String,
    /// A leaf's, or the one that a route is pinned to.
    pub account: String,
    /// The peer is in the config file, and was not just learned of.
    pub is_configured: bool,
    pub is_lane: bool,
    pub is_spoke: bool,
    pub is_isolated: bool,
    pub permissions: Option<PermissionsSpec>,
    /// A leaf's.
    pub grant: Option<Arc<Grant>>,
}

impl LinkReport {
    pub fn last_active(&self, now: Timestamp) -> Timestamp {
        now.checked_sub(self.idle).unwrap_or(now).max(self.started)
    }
}
