//! `/varz`: settings and totals, under nats-server's names and in its order.

use std::collections::BTreeMap;
use std::ops::Not;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Number, Value};

use super::jetstream::Section;
use super::json::{Json, claims, finish};
use super::links::settings::Sections;
use super::websocket::WebSocket;
use super::{Current, Failure, Observer};
use crate::client::report::{Counters, ShardReport};
use crate::identity::{GO_VERSION, MIDGE_VERSION, NATS_VERSION, PROTOCOL_LEVEL};
use crate::jetstream::report::{Query, Report};
use crate::links::exchange::{Tally, View};
use crate::monitor::proxies::Proxies;
use crate::options::links::spec::Kind;
use crate::options::{HandshakeFirst, TlsOptions, WriteTimeout};
use crate::transport::tls::ocsp::CacheFigures;

#[derive(Serialize)]
struct Varz<'a> {
    server_id: &'a str,
    server_name: &'a str,
    version: &'a str,
    midge_version: &'a str,
    proto: u8,
    go: &'a str,
    host: &'a str,
    port: u16,
    #[serde(skip_serializing_if = "Not::not")]
    auth_required: bool,
    #[serde(skip_serializing_if = "Not::not")]
    tls_required: bool,
    #[serde(skip_serializing_if = "Not::not")]
    tls_verify: bool,
    #[serde(skip_serializing_if = "Not::not")]
    tls_ocsp_peer_verify: bool,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    connect_urls: &'a [String],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    ws_connect_urls: &'a [String],
    max_connections: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_subscriptions: Option<usize>,
    ping_interval: u128,
    ping_max: u32,
    http_host: String,
    http_port: u16,
    http_base_path: &'a str,
    https_port: u16,
    auth_timeout: Number,
    max_control_line: usize,
    max_payload: usize,
    max_pending: usize,
    #[serde(flatten)]
    links: Sections<'a>,
    mqtt: Value,
    websocket: WebSocket<'a>,
    jetstream: Section<'a>,
    tls_timeout: Number,
    write_deadline: u128,
    #[serde(skip_serializing_if = "Option::is_none")]
    write_timeout: Option<&'a str>,
    start: String,
    now: String,
    uptime: String,
    mem: u64,
    cores: usize,
    gomaxprocs: usize,
    cpu: f64,
    connections: usize,
    total_connections: u64,
    routes: usize,
    remotes: usize,
    leafnodes: usize,
    in_msgs: u64,
    in_bytes: u64,
    in_client_msgs: u64,
    in_client_bytes: u64,
    out_msgs: u64,
    out_bytes: u64,
    out_client_msgs: u64,
    out_client_bytes: u64,
    slow_consumers: u64,
    stale_connections: u64,
    stalled_clients: u64,
    subscriptions: usize,
    http_req_stats: &'a BTreeMap<&'static str, u64>,
    config_load_time: String,
    config_digest: &'a str,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    tags: &'a [String],
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    metadata: &'a BTreeMap<String, String>,
    feature_flags: BTreeMap<&'static str, bool>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    trusted_operators_jwt: &'a [String],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    trusted_operators_claim: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    system_account: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    proxies: Option<Proxies>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ocsp_peer_cache: Option<CacheFigures>,
    slow_consumer_stats: ByKind,
    stale_connection_stats: ByKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    tls_cert_not_after: Option<String>,
}

#[derive(Serialize)]
struct ByKind {
    clients: u64,
    routes: u64,
    gateways: u64,
    leafs: u64,
}

impl Observer {
    pub fn varz(&self) -> Result<Json, Failure> {
        let (shards, jetstream) = (self.survey()?, self.inspect(Query::default())?);
        let is_clustered = self.current().policy.options.links.cluster.is_some();
        let view = if is_clustered { self.view()? } else { View::default() };
        Ok(page(self, &shards, &jetstream, &view))
    }
}

fn page(server: &Observer, shards: &[ShardReport], jetstream: &Report, view: &View) -> Json {
    let Current { policy, identity, loaded, ocsp } = &server.current();
    let (site, usage, requests) = (server.site(), server.usage(), server.requests().clone());
    let options = &policy.options;
    let tls = options.tls.as_ref();
    let system = policy.accounts.system().and_then(|id| policy.accounts.get(id));
    let port_if = |served: bool| site.monitor.filter(|_| served).map_or(0, |it| it.port());
    let operators = options.security.operators.as_ref().map_or(&[][..], |it| &it.operators);
    let limits = &options.limits;
    let total = |count: fn(&Counters) -> u64| -> u64 {
        shards.iter().map(|shard| count(&shard.counters)).sum()
    };
    let (in_msgs, in_bytes) = (total(|c| c.in_msgs), total(|c| c.in_bytes));
    let (out_msgs, out_bytes) = (total(|c| c.out_msgs), total(|c| c.out_bytes));
    let slow_consumers = total(|c| c.slow_consumers);
    let stale_connections = total(|c| c.stale_connections);
    let of_clients = |total, count| ByKind::split(total, shards, count).clients;
    let link_count = |kind: Kind| shards.iter().map(|shard| shard.links[kind as usize].count).sum();
    finish(&Varz {
        server_id: &identity.id,
        server_name: &identity.name,
        version: NATS_VERSION,
        midge_version: MIDGE_VERSION,
        proto: PROTOCOL_LEVEL,
        go: GO_VERSION,
        host: &identity.host,
        port: identity.port,
        auth_required: policy.auth_required,
        tls_required: tls.is_some_and(|tls| {
            !options.allow_non_tls || tls.handshake_first == HandshakeFirst::Always
        }),
        tls_verify: tls.is_some_and(|tls| tls.verify),
        tls_ocsp_peer_verify: tls.is_some_and(TlsOptions::verifies_peers_by_ocsp),
        connect_urls: &view.mesh.client_urls,
        ws_connect_urls: &view.mesh.websocket_urls,
        max_connections: limits.max_connections,
        max_subscriptions: limits.max_subscriptions,
        ping_interval: limits.ping_interval.as_nanos(),
        ping_max: limits.ping_max,
        http_host: match &options.monitor {
            Some(listen) => listen.host.clone(),
            None => site.monitor.map(|it| it.ip().to_string()).unwrap_or_default(),
        },
        http_port: port_if(!options.monitor_tls),
        http_base_path: &options.http_base_path,
        https_port: port_if(options.monitor_tls),
        auth_timeout: seconds(policy.auth_timeout),
        max_control_line: limits.max_control_line,
        max_payload: limits.max_payload,
        max_pending: limits.max_pending,
        links: Sections::new(options, &view.mesh.cluster, site.link_ports),
        mqtt: super::mqtt::section(options.mqtt.as_ref(), identity.addresses.mqtt_port),
        websocket: WebSocket::new(options, identity),
        jetstream: Section::new(policy, jetstream),
        tls_timeout: seconds(tls.map_or(TlsOptions::DEFAULT_TIMEOUT, |tls| tls.timeout)),
        write_deadline: limits.write_deadline.as_nanos(),
        write_timeout: (limits.write_timeout == WriteTimeout::Retry).then_some("retry"),
        start: server.start().to_string(),
        now: Timestamp::now().to_string(),
        uptime: uptime(server.uptime()),
        mem: usage.resident_bytes,
        cores: usage.cores,
        gomaxprocs: shards.len(),
        cpu: usage.cpu_percent,
        connections: shards.iter().map(|shard| shard.connections).sum(),
        total_connections: total(|c| c.total_connections),
        routes: link_count(Kind::Route),
        remotes: view.mesh.neighbours.len(),
        leafnodes: link_count(Kind::Leaf),
        in_msgs,
        in_bytes,
        in_client_msgs: of_clients(in_msgs, |it| it.inbound.msgs),
        in_client_bytes: of_clients(in_bytes, |it| it.inbound.bytes),
        out_msgs,
        out_bytes,
        out_client_msgs: of_clients(out_msgs, |it| it.outbound.msgs),
        out_client_bytes: of_clients(out_bytes, |it| it.outbound.bytes),
        slow_consumers,
        stale_connections,
        stalled_clients: total(|c| c.stalled_clients),
        subscriptions: shards.iter().map(|shard| shard.subscriptions).sum(),
        http_req_stats: &requests,
        config_load_time: Timestamp::try_from(*loaded).unwrap_or(server.start()).to_string(),
        config_digest: options.config_digest.as_deref().unwrap_or_default(),
        tags: &options.tags,
        metadata: &options.metadata,
        feature_flags: options.feature_flags(),
        trusted_operators_jwt: operators,
        trusted_operators_claim: operators.iter().filter_map(|jwt| claims(jwt)).collect(),
        system_account: system.map(|account| account.name.as_str()),
        proxies: Proxies::of(options),
        ocsp_peer_cache: ocsp.cache_figures(),
        slow_consumer_stats: ByKind::split(slow_consumers, shards, |it| it.slow_consumers),
        stale_connection_stats: ByKind::split(stale_connections, shards, |it| it.stale_connections),
        tls_cert_not_after: tls.and_then(TlsOptions::not_after).map(|time| time.to_string()),
    })
}

impl ByKind {
    fn split(total: u64, shards: &[ShardReport], count: fn(&Tally) -> u64) -> Self {
        let [routes, gateways, leafs] = [Kind::Route, Kind::Gateway, Kind::Leaf]
            .map(|kind| shards.iter().map(|shard| count(&shard.links[kind as usize])).sum::<u64>());
        Self { clients: total.saturating_sub(routes + gateways + leafs), routes, gateways, leafs }
    }
}

/// As Go writes a float: a whole number has no fraction.
pub fn seconds(duration: Duration) -> Number {
    let fractional = Number::from_f64(duration.as_secs_f64());
    fractional.filter(|_| duration.subsec_nanos() != 0).unwrap_or(duration.as_secs().into())
}

/// From the largest unit that is reached down to seconds: `1h0m5s`.
pub fn uptime(elapsed: Duration) -> String {
    let mut rest = elapsed.as_secs();
    let mut text = String::new();
    for (unit, seconds) in [('y', 365 * 86_400), ('d', 86_400), ('h', 3600), ('m', 60)] {
        if elapsed.as_secs() >= seconds {
            text += &format!("{}{unit}", rest / seconds);
            rest %= seconds;
        }
    }
    format!("{text}{rest}s")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uptime_keeps_the_zeros_after_its_largest_unit() {
        for (seconds, expected) in [
            (0, "0s"),
            (59, "59s"),
            (60, "1m0s"),
            (3605, "1h0m5s"),
            (90_061, "1d1h1m1s"),
            (366 * 86_400, "1y1d0h0m0s"),
        ] {
            assert_eq!(uptime(Duration::from_secs(seconds)), expected);
        }
    }
}
