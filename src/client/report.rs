//! What a shard says about itself when asked.

use std::net::SocketAddr;
use std::ops::AddAssign;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use midge_shards::Histogram;

use crate::accounts::AccountId;
use crate::auth::exchange::{Grant, TlsFacts};
use crate::links::report::{Flow, LinkReport};
use crate::protocol::Traffic;

/// One shard's state. It reflects every operation that was handled before it was asked for.
#[derive(Clone, Debug, Default)]
pub struct ShardReport {
    pub id: usize,
    /// `None` when the shard is not pinned.
    pub cpu: Option<usize>,
    pub connections: usize,
    pub subscriptions: usize,
    /// Output that clients have yet to read.
    pub pending_bytes: usize,
    /// Traffic, slow consumers and stale connections include those of links.
    pub counters: Counters,
    /// By [`Kind`](crate::options::links::spec::Kind).
    pub links: [crate::links::exchange::Tally; 3],
    /// Batches that this shard has pushed and others have yet to hand back.
    pub ring_depth: usize,
    /// The credit that those batches use: their bytes, once for each subscriber.
    pub ring_bytes: usize,
    /// The share of the last second or so spent working, from 0 to 1. Spinning is not work.
    pub load: f64,
    /// The same, of the last five to ten seconds.
    pub sustained_load: f64,
    /// Time spent working since the start.
    pub busy: Duration,
    pub flushes: Histogram,
}

/// Totals since the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub total_connections: u64,
    pub in_msgs: u64,
    pub in_bytes: u64,
    pub out_msgs: u64,
    pub out_bytes: u64,
    pub slow_consumers: u64,
    pub stale_connections: u64,
    /// Times that a publisher was held back for a subscriber that lagged.
    pub stalled_clients: u64,
    /// Messages handed to other shards, one for each destination.
    pub cross_shard_out: u64,
    /// Messages taken from other shards.
    pub cross_shard_in: u64,
    /// Turns of the shard's loop.
    pub turns: u64,
}

/// A client or a leaf link.
#[derive(Clone, Debug)]
pub struct ConnectionReport {
    pub shard: usize,
    pub cid: u64,
    pub kind: &'static str,
    /// A client's protocol.
    pub client_type: &'static str,
    pub address: SocketAddr,
    pub started: Timestamp,
    /// When a message last went either way, or its subscriptions changed.
    pub last_active: Timestamp,
    pub round_trip: Duration,
    pub pending_bytes: usize,
    pub inbound: Traffic,
    pub outbound: Traffic,
    pub stalls: u32,
    pub subscription_count: usize,
    pub name: String,
    pub lang: String,
    pub version: String,
    pub mqtt_client: String,
    /// Its chain is empty unless that was asked for.
    pub tls: Option<TlsFacts>,
    pub is_tls_first: bool,
    /// `None` unless it is logged in, so that a stranger is in no account.
    pub grant: Option<Arc<Grant>>,
    pub end: Option<End>,
}

#[derive(Clone, Debug)]
pub struct End {
    /// Counts the whole server's closed connections, from 1.
    pub serial: usize,
    pub time: Timestamp,
    pub reason: &'static str,
    /// The first few.
    pub subscriptions: Vec<SubscriptionReport>,
}

/// A client's subscription, or a leaf's interest.
#[derive(Clone, Debug)]
pub struct SubscriptionReport {
    pub cid: u64,
    pub account: AccountId,
    pub subject: String,
    pub queue: Option<String>,
    pub sid: String,
    pub delivered: u64,
    pub max: Option<u64>,
}

/// Some of an account's figures. All but `connections` run from the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct AccountFigures {
    pub connections: usize,
    pub subscribed: u64,
    pub unsubscribed: u64,
    pub slow_consumers: u64,
    pub clients: Flow,
    /// By [`Kind`](crate::options::links::spec::Kind).
    pub links: [Flow; 3],
}

impl ConnectionReport {
    pub fn account(&self) -> Option<AccountId> {
        self.grant.as_ref().map(|grant| grant.account)
    }

    pub fn of_link(link: &LinkReport, kind: &'static str, now: Timestamp) -> Self {
        Self {
            shard: link.shard,
            cid: link.cid,
            kind,
            client_type: "",
            address: link.address,
            started: link.started,
            last_active: link.last_active(now),
            round_trip: link.round_trip,
            pending_bytes: link.pending_bytes,
            inbound: link.inbound,
            outbound: link.outbound,
            stalls: 0,
            subscription_count: link.subscription_count,
            name: link.server_name.clone(),
            lang: String::new(),
            version: link.version.clone(),
            mqtt_client: String::new(),
            tls: link.tls.clone(),
            is_tls_first: false,
            grant: link.grant.clone(),
            end: None,
        }
    }
}

impl AccountFigures {
    pub fn subscriptions(&self) -> u64 {
        self.subscribed - self.unsubscribed
    }

    pub fn total(&self) -> Flow {
        let mut total = self.clients;
        self.links.into_iter().for_each(|flow| total += flow);
        total
    }
}

impl AddAssign for AccountFigures {
    fn add_assign(&mut self, more: Self) {
        self.connections += more.connections;
        self.subscribed += more.subscribed;
        self.unsubscribed += more.unsubscribed;
        self.slow_consumers += more.slow_consumers;
        self.clients += more.clients;
        self.links.iter_mut().zip(more.links).for_each(|(flow, more)| *flow += more);
    }
}
