//! The figures in a heartbeat, and in the reply to a ping.

use serde_json::{Value, json};

use crate::links::report::LinkReport;
use crate::monitor::{AccstatzOptions, Failure, Observer};
use crate::options::links::spec::Kind;
use crate::protocol::Traffic;

/// These are as in `/varz`.
const ALWAYS: [&str; 9] = [
    "start",
    "mem",
    "cores",
    "cpu",
    "connections",
    "total_connections",
    "subscriptions",
    "slow_consumers",
    "gomaxprocs",
];
const UNLESS_NOTHING: [&str; 5] = [
    "slow_consumer_stats",
    "stale_connections",
    "stale_connection_stats",
    "stalled_clients",
    "jetstream",
];
/// With what their fields start with in `/varz`.
const TRAFFIC: [(&str, &str); 4] = [
    ("sent", "out"),
    ("sent_to_clients", "out_client"),
    ("received", "in"),
    ("received_from_clients", "in_client"),
];

pub fn gather(observer: &Observer, active_servers: usize) -> Result<Value, Failure> {
    let mut varz: Value = serde_json::from_str(observer.varz()?.get()).expect("we wrote it");
    if let Some(Value::Object(config)) = varz.pointer_mut("/jetstream/config") {
        config.remove("store_dir");
    }
    let accounts = observer.accstatz(&AccstatzOptions::default(), None)?.account_statz;
    let mut stats = json!({"active_servers": active_servers, "active_accounts": accounts.len()});
    for name in ALWAYS {
        stats[name] = varz[name].take();
    }
    for (name, start) in TRAFFIC {
        let count = |unit| &varz[format!("{start}_{unit}")];
        stats[name] = json!({"msgs": count("msgs"), "bytes": count("bytes")});
    }

    let options = &observer.current().policy.options;
    let links = |kind, is_possible| match is_possible {
        true => observer.links(kind),
        false => Ok(Vec::new()),
    };
    let routes = routes(&links(Kind::Route, options.links.cluster.is_some())?);
    let gateways = gateways(&links(Kind::Gateway, options.links.gateway.is_some())?);
    let optional = UNLESS_NOTHING.map(|name| (name, varz[name].take()));
    for (name, value) in optional.into_iter().chain([("routes", routes), ("gateways", gateways)]) {
        if !is_nothing(&value) {
            stats[name] = value;
        }
    }
    Ok(stats)
}

fn routes(links: &[LinkReport]) -> Value {
    let route = |link: &LinkReport| {
        json!({
            "rid": link.cid,
            "name": link.server_name,
            "sent": link.outbound,
            "received": link.inbound,
            "pending": link.pending_bytes,
        })
    };
    links.iter().map(route).collect()
}

/// One for each cluster that has been dialled, with all that comes in from there.
fn gateways(links: &[LinkReport]) -> Value {
    let gateway = |outbound: &LinkReport| {
        let inbound = links.iter().filter(|it| !it.was_dialled && it.cluster == outbound.cluster);
        let received = Traffic {
            msgs: inbound.clone().map(|link| link.inbound.msgs).sum(),
            bytes: inbound.clone().map(|link| link.inbound.bytes).sum(),
        };
        json!({
            "gwid": outbound.cid,
            "name": outbound.cluster,
            "sent": outbound.outbound,
            "received": received,
            "inbound_connections": inbound.count(),
        })
    };
    links.iter().filter(|link| link.was_dialled).map(gateway).collect()
}

fn is_nothing(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_nothing),
        other => other.is_null() || *other == 0,
    }
}
