//! What a route's port makes of peers that do not keep to the protocol.

use std::io::Write;
use std::net::TcpListener;

use super::stranger::{CONNECT, info, join, quiet, rumour};
use super::*;
use crate::support::{assert_contains, assert_fields};

#[test]
fn the_greeting_describes_the_server() {
    for kind in [STOCK, MIDGE] {
        let settings = "pool_size: 2, permissions {import: a, export: {deny: b}}
            authorization {user: u, password: p}";
        let leaves = Port::reserve();
        let outside = format!("server_name: one, leafnodes {{listen: {leaves}}}");
        let node = plan(settings).beside(&outside).start(kind);
        let info = Connection::open(node.port.address).info;
        assert_fields(
            &info,
            json!({
                "server_id": node.dial().info["server_id"], "server_name": "one", "cluster": "C",
                "cluster_dynamic": null, "host": "127.0.0.1", "port": node.port.address.port(),
                "ip": null, "auth_required": true, "headers": true, "lnoc": true, "lnocu": true,
                "route_pool_size": 2, "compression": "accept", "client_id": null,
                "import": {"allow": ["a"]}, "export": {"deny": ["b"]},
                "connect_urls": [node.address.to_string()], "leafnode_urls": [leaves.to_string()],
            }),
        );
        assert_eq!(info["midge_version"].is_string(), kind == MIDGE);
    }
}

#[test]
fn clients_and_gateways_are_told_that_it_is_the_wrong_port() {
    for kind in [STOCK, MIDGE] {
        let node = quiet("").start(kind);
        for (connect, error) in [
            (json!({"lang": "go"}), "attempted to connect to route port"),
            (json!({"gateway": "G"}), "Rejecting connection from gateway \"G\" on the Route port"),
        ] {
            let mut stranger = Connection::open(node.port.address);
            stranger.send(format!("CONNECT {connect}\r\n")).expect_error(error).expect_close();
        }
    }
}

#[test]
fn a_route_to_a_client_port_is_reported() {
    for kind in [STOCK, MIDGE] {
        let other = Launch::of(kind).start();
        let node = plan("").to(other.address).start(MIDGE);
        node.expect_log("The route leads to a port that is not for routes");
        node.expect_routes(0);
    }
}

#[test]
fn what_comes_early_twice_or_malformed_ends_the_connection() {
    let node = quiet("").start(MIDGE);
    let mut reader = node.client();
    reader.send("SUB a 1\r\n").sync();
    let pooled = |index: i64| info(json!({"route_pool_size": 3, "route_pool_idx": index}));
    let greeted = |info: String| format!("{CONNECT}{info}");
    for (input, cause) in [
        (info(json!({})), "INFO came before CONNECT"),
        ("RMSG $G a 1\r\nx\r\n".into(), ""),
        ("RS+ $G a\r\n".into(), ""),
        (format!("{CONNECT}RMSG $G a 1\r\nx\r\n"), ""),
        (format!("{CONNECT}{CONNECT}"), "Unexpected CONNECT"),
        (greeted(info(json!({}))) + CONNECT, "Unexpected CONNECT"),
        ("CONNECT [\r\n".into(), "not a JSON object"),
        ("CONNECT {\"pass\":[\"s3cret\"]}\r\n".into(), "A field of CONNECT has the wrong type"),
        (greeted(info(json!({"server_id": null}))), "INFO has no server_id"),
        (greeted(info(json!({"compression": "zip"}))), "zip"),
        (greeted(info(json!({"route_pool_size": 1 << 30}))), "is too large"),
        (greeted(pooled(3)), "Invalid route pool index: 3"),
        (greeted(pooled(-1)), "Invalid route pool index: -1"),
        (greeted(info(json!({"route_account": "A"}))), "Not possible to have a dedicated route"),
        (
            greeted(info(json!({"route_pool_size": 3, "route_account": "A"}))),
            "No route for account \"A\"",
        ),
    ] {
        eprintln!("{input}");
        let mut stranger = Connection::open(node.port.address);
        stranger.send(input);
        let said: Vec<u8> = std::iter::from_fn(|| stranger.frame().unwrap()).flatten().collect();
        let said = String::from_utf8_lossy(&said);
        assert_contains(&said, "-ERR");
        assert_contains(&said, cause);
    }
    node.expect_routes(0);
    assert_eq!(reader.messages(), []);
    assert!(!node.log().contains("s3cret"));
}

#[test]
fn a_peer_that_does_not_log_in_is_timed_out() {
    for kind in [STOCK, MIDGE] {
        let node = quiet("authorization {user: u, password: p, timeout: 0.1}").start(kind);
        Connection::open(node.port.address).expect_error("Authentication Timeout").expect_close();
    }
}

#[test]
fn a_dialled_peer_may_not_speak_before_its_info() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let node = quiet("").to(listener.local_addr().unwrap()).start(MIDGE);
    for input in [CONNECT, "RS+ $G a\r\n"] {
        let (mut stream, _) = listener.accept().unwrap();
        stream.write_all(input.as_bytes()).unwrap();
        Connection::through(Box::new(stream), Value::Null).expect_close_after_backlog();
    }
    node.expect_log("Unexpected CONNECT");
    node.expect_routes(0);
}

#[test]
fn a_peer_that_has_lost_a_connection_gets_its_slot_back_at_once() {
    let node = quiet("").start(MIDGE);
    let [mut lost, mut new] = [(); 2].map(|()| join(&node, json!({"route_pool_size": 3})));
    lost.expect_close();
    new.sync();
    node.expect_routes(1);
}

#[test]
fn of_two_midges_that_dial_at_once_the_lower_id_keeps_its_connection() {
    // A server's own id starts with N.
    for (id, is_lower) in [("A", true), ("Z", false)] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let node = quiet("").to(listener.local_addr().unwrap()).start(MIDGE);
        let info = info(json!({"server_id": id, "midge_version": "1"}));
        let mut dialled = Connection::through(Box::new(listener.accept().unwrap().0), Value::Null);
        assert!(dialled.send(&info).next().starts_with(b"CONNECT "));
        dialled.expect_info();
        let mut accepted = Connection::open(node.port.address);
        accepted.send(CONNECT).send(&info);
        let (mut kept, mut closed) =
            if is_lower { (accepted, dialled) } else { (dialled, accepted) };
        closed.expect_close();
        kept.sync();
    }
}

#[test]
fn a_second_connection_without_a_pool_is_a_duplicate() {
    for kind in [STOCK, MIDGE] {
        let node = quiet("").start(kind);
        let (mut first, mut second) = (join(&node, json!({})), Connection::open(node.port.address));
        second.send(CONNECT).send(info(json!({}))).expect_close();
        first.sync();
    }
}

#[test]
fn a_flood_of_gossip_makes_few_dials_at_a_time() {
    const AT_ONCE: usize = 16;
    let node = quiet("").start(MIDGE);
    let mut stranger = join(&node, json!({}));
    // They take connections and never speak, so that each dial stays under way.
    let ports: Vec<_> = (0..3 * AT_ONCE).map(|_| Port::reserve()).collect();
    let listeners: Vec<_> = ports.iter().map(|it| TcpListener::bind(it.address).unwrap()).collect();
    listeners.iter().for_each(|listener| listener.set_nonblocking(true).unwrap());
    for (number, port) in ports.iter().cycle().take(500).enumerate() {
        stranger.send(rumour(&format!("{number:05000}"), port));
    }
    stranger.sync();
    let mut dials = Vec::new();
    eventually("dials", || {
        dials.extend(listeners.iter().filter_map(|listener| listener.accept().ok()));
        dials.len() >= AT_ONCE
    });
    // Those that have timed out have made room for others.
    let is_open = |(stream, _): &&(std::net::TcpStream, _)| {
        stream.set_nonblocking(true).unwrap();
        std::io::copy(&mut &*stream, &mut std::io::sink()).is_err()
    };
    assert!(dials.iter().filter(is_open).count() <= AT_ONCE);
    node.expect_serving();
}
