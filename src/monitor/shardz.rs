//! `/shardz`: each shard's share of the work.

use std::ops::Not;

use jiff::Timestamp;
use serde::Serialize;

use super::json::{Json, finish};
use super::{Failure, Observer};
use crate::client::report::ShardReport;
use crate::jetstream::report::{Depth, Query, StreamReport};
use crate::options::links::spec::Kind;

#[derive(Serialize)]
struct Shardz<'a> {
    server_id: &'a str,
    now: String,
    shards: Vec<Shard<'a>>,
}

#[derive(Serialize)]
struct Shard<'a> {
    id: usize,
    cpu: Option<usize>,
    connections: usize,
    total_connections: u64,
    leafnodes: usize,
    routes: usize,
    gateways: usize,
    subscriptions: usize,
    pending_bytes: usize,
    load: f64,
    /// In nanoseconds, as are all of nats-server's durations.
    busy: u128,
    turns: u64,
    ring_depth: usize,
    ring_bytes: usize,
    cross_shard_in: u64,
    cross_shard_out: u64,
    in_msgs: u64,
    in_bytes: u64,
    out_msgs: u64,
    out_bytes: u64,
    slow_consumers: u64,
    stale_connections: u64,
    stalled_clients: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    streams: Vec<Stream<'a>>,
}

#[derive(Serialize)]
struct Stream<'a> {
    account: &'a str,
    name: &'a str,
    #[serde(skip_serializing_if = "Not::not")]
    dormant: bool,
}

impl Observer {
    pub fn shardz(&self) -> Result<Json, Failure> {
        let reports = self.survey()?;
        let jetstream = self.inspect(Query { depth: Depth::Names, ..Query::default() })?;
        let mut shards: Vec<_> = reports.iter().map(Shard::new).collect();
        shards.sort_by_key(|shard| shard.id);
        for StreamReport { account, name, shard, is_dormant, .. } in &jetstream.streams {
            shards[*shard].streams.push(Stream { account, name, dormant: *is_dormant });
        }
        let now = Timestamp::now().to_string();
        Ok(finish(&Shardz { server_id: &self.current().identity.id, now, shards }))
    }
}

impl Shard<'_> {
    fn new(report: &ShardReport) -> Self {
        let counters = &report.counters;
        Self {
            id: report.id,
            cpu: report.cpu,
            connections: report.connections,
            total_connections: counters.total_connections,
            leafnodes: report.links[Kind::Leaf as usize].count,
            routes: report.links[Kind::Route as usize].count,
            gateways: report.links[Kind::Gateway as usize].count,
            subscriptions: report.subscriptions,
            pending_bytes: report.pending_bytes,
            load: (report.load * 1000.0).round() / 1000.0,
            busy: report.busy.as_nanos(),
            turns: counters.turns,
            ring_depth: report.ring_depth,
            ring_bytes: report.ring_bytes,
            cross_shard_in: counters.cross_shard_in,
            cross_shard_out: counters.cross_shard_out,
            in_msgs: counters.in_msgs,
            in_bytes: counters.in_bytes,
            out_msgs: counters.out_msgs,
            out_bytes: counters.out_bytes,
            slow_consumers: counters.slow_consumers,
            stale_connections: counters.stale_connections,
            stalled_clients: counters.stalled_clients,
            streams: Vec::new(),
        }
    }
}
