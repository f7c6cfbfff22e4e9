//! A server that a test plays by hand.

use super::*;

pub const CONNECT: &str = "CONNECT {\"verbose\":false,\"name\":\"S\",\"cluster\":\"C\"}\r\n";

/// With no system account, a server says nothing of its own accord.
pub fn quiet(inside: &str) -> Plan {
    plan(inside).beside("no_system_account: true")
}

/// The INFO of a server without a pool, but for `fields`.
pub fn info(fields: Value) -> String {
    let mut info = json!({"server_id": "S", "server_name": "S", "proto": 2, "headers": true});
    info.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    format!("INFO {info}\r\n")
}

#[track_caller]
pub fn join(node: &Node, fields: Value) -> Connection {
    let mut stranger = Connection::open(node.port.address);
    stranger.send(CONNECT).send(info(fields)).sync();
    stranger
}

/// Word of another server, which listens on `port`.
pub fn rumour(id: &str, port: &Port) -> String {
    let (ip, port) = (format!("nats-route://{port}/"), port.address.port());
    info(json!({"server_id": id, "server_name": id, "host": "127.0.0.1", "port": port, "ip": ip}))
}
