//! What a shard says about itself when asked.

use std::time::Duration;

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
    /// By [`Kind`](crate::links::spec::Kind).
    pub links: [crate::links::exchange::Tally; 3],
    /// Batches that this shard has pushed and others have yet to hand back.
    pub ring_depth: usize,
    /// The credit that those batches use: their bytes, once for each subscriber.
    pub ring_bytes: usize,
    /// The share of the last second or so spent working, from 0 to 1. Spinning is not work.
    pub load: f64,
    /// Time spent working since the start.
    pub busy: Duration,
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
