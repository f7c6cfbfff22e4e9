//! What monitoring is told of a link.

use std::net::SocketAddr;
use std::ops::{AddAssign, Neg};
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

/// Messages to and from the server.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flow {
    pub inbound: Traffic,
    pub outbound: Traffic,
}

/// The sums wrap, since a part may be a correction that is less than zero.
impl AddAssign for Flow {
    fn add_assign(&mut self, more: Self) {
        let add = |total: &mut Traffic, more: Traffic| {
            total.msgs = total.msgs.wrapping_add(more.msgs);
            total.bytes = total.bytes.wrapping_add(more.bytes);
        };
        add(&mut self.inbound, more.inbound);
        add(&mut self.outbound, more.outbound);
    }
}

impl Neg for Flow {
    type Output = Self;

    fn neg(self) -> Self {
        let negate = |Traffic { msgs, bytes }| Traffic {
            msgs: msgs.wrapping_neg(),
            bytes: bytes.wrapping_neg(),
        };
        Self { inbound: negate(self.inbound), outbound: negate(self.outbound) }
    }
}
