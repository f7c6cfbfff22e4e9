//! The monitoring port.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::support::{
    KIB, Kind, Launch, MIB, PATIENCE, assert_fields, eventually, get, on_every_server,
};

#[test]
fn healthz_says_ok_and_other_paths_are_not_found() {
    on_every_server("", |server| {
        for path in ["/healthz", "/healthz?js-enabled-only=false"] {
            assert_eq!(get(server.monitor_address(), path).json(), json!({"status": "ok"}));
        }
        assert_eq!(get(server.monitor_address(), "/nothingz").status, 404);
    });
}

#[test]
fn http_base_path_moves_every_route() {
    on_every_server("http_base_path: '/nats/'", |server| {
        assert_eq!(get(server.monitor_address(), "/nats/healthz").status, 200);
        assert_eq!(get(server.monitor_address(), "/nats/varz").status, 200);
        assert_eq!(get(server.monitor_address(), "/healthz").status, 404);
    });
}

#[test]
fn varz_shows_the_defaults() {
    on_every_server("", |server| {
        let id = server.dial().info["server_id"].take();
        let varz = server.varz();
        let expected = json!({
            "server_id": id, "server_name": id, "version": "2.14.10", "proto": 1,
            "host": "127.0.0.1", "port": server.address.port(), "http_host": "127.0.0.1",
            "max_connections": 65536, "max_control_line": 4096, "max_payload": MIB,
            "max_pending": 64 * MIB, "ping_interval": 120_000_000_000_u64, "ping_max": 2,
            "write_deadline": 10_000_000_000_u64, "tags": null, "metadata": null,
            "routes": 0, "remotes": 0, "leafnodes": 0,
        });
        assert_fields(&varz, expected);
        let time = |name: &str| varz[name].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        assert!(time("start") < time("now"), "{varz}");
        assert!(varz["mem"].as_u64() > Some(MIB as u64), "{varz}");
        assert!(varz["cores"].as_u64() > Some(0) && varz["cpu"].is_number(), "{varz}");
        assert!(varz["uptime"].as_str().unwrap().ends_with('s'), "{varz}");
    });
}

#[test]
fn varz_shows_the_configuration() {
    let config = r#"
        server_name: edge-1
        server_tags: ["Region:EU", " fast ", "fast"]
        server_metadata { rack: "R7", "odd key": "a \"quoted\" value" }
        max_connections: 10, max_subscriptions: 20, max_control_line: 1K, max_payload: 2KB
        max_pending: 3MB, ping_interval: "1m30s", ping_max: 5, write_deadline: "1.5s"
    "#;
    on_every_server(config, |server| {
        let expected = json!({
            "server_name": "edge-1", "tags": ["region:eu", "fast"],
            "metadata": {"rack": "R7", "odd key": "a \"quoted\" value"},
            "max_connections": 10, "max_subscriptions": 20, "max_control_line": 1000,
            "max_payload": 2 * KIB, "max_pending": 3 * MIB, "ping_interval": 90_000_000_000_u64,
            "ping_max": 5, "write_deadline": 1_500_000_000,
        });
        assert_fields(&server.varz(), expected);
    });
}

#[test]
fn varz_counts_exactly() {
    on_every_server("", |server| {
        // nats-server starts with subscriptions of its own.
        let own = server.varz()["subscriptions"].as_u64().unwrap();
        let [mut writer, mut plain, mut member, leaver] = server.clients();
        let mut old = server.client_with(json!({"headers": false, "no_responders": false}));
        plain.send("SUB a 1\r\nSUB > 2\r\nUNSUB 2 1\r\n").sync();
        member.send("SUB a q 1\r\nSUB a q 2\r\n").sync();
        old.send("SUB a 1\r\n").sync();
        drop(leaver);

        // 5 bytes, delivered four times.
        writer.publish("a", "hello");
        // 14 bytes, delivered three times, and counted whole even where the headers are stripped.
        writer.send("HPUB a 12 14\r\nNATS/1.0\r\n\r\nhi\r\n");
        // These come in and do not go out; nor is the status in reply counted.
        writer.publish("nobody", "abc").publish("$NRG.a", "abcd");
        writer.expect_error("Permissions Violation for Publish to \"$NRG.a\"");
        // A request that raced the end of `>` could go without its status.
        plain.messages();
        assert_eq!(writer.send("SUB in 1\r\nPUB nobody in 0\r\n\r\n").messages().len(), 1);

        server.expect_count("connections", 4);
        server.expect_count("in_msgs", 5);
        let expected = json!({
            "total_connections": 5, "subscriptions": own + 5,
            "in_bytes": 5 + 14 + 3 + 4, "out_msgs": 4 + 3, "out_bytes": 4 * 5 + 3 * 14,
            "slow_consumers": 0, "stale_connections": 0, "stalled_clients": 0,
        });
        assert_fields(&server.varz(), expected.clone());

        drop((writer, plain, member, old));
        server.expect_count("connections", 0);
        server.expect_count("subscriptions", own as usize);
        let mut totals = expected;
        totals["subscriptions"] = own.into();
        assert_fields(&server.varz(), totals);
    });
}

#[test]
fn varz_reflects_all_that_a_pong_has_confirmed() {
    let server = Launch::of(Kind::Midge(3)).monitored().start();
    let [mut writer, mut reader] = server.clients();
    reader.send("SUB a 1\r\n").sync();
    for count in 1..100 {
        writer.publish("a", "x").sync();
        assert_fields(&server.varz(), json!({"in_msgs": count, "out_msgs": count}));
    }
}

#[test]
fn shardz_counts_one_copy_for_each_interested_shard() {
    let server = Launch::of(Kind::Midge(4)).monitored().start();
    let [mut writer, mut twice, mut once, _bystander] = server.clients();
    twice.send("SUB a 1\r\nSUB * 2\r\n").sync();
    once.send("SUB a 1\r\n").sync();
    writer.send("PUB a 1\r\nx\r\nPUB no.body 0\r\n\r\n".repeat(10)).sync();
    assert_eq!((twice.messages().len(), once.messages().len()), (20, 10));

    for (name, expected) in [
        ("id", [0, 1, 2, 3]),
        ("connections", [1, 1, 1, 1]),
        ("subscriptions", [0, 2, 1, 0]),
        ("in_msgs", [20, 0, 0, 0]),
        ("out_msgs", [0, 20, 10, 0]),
        ("cross_shard_out", [20, 0, 0, 0]),
        ("cross_shard_in", [0, 10, 10, 0]),
    ] {
        assert_eq!(server.per_shard::<u64>(name), expected, "{name}");
    }
    eventually("the rings to empty", || server.per_shard::<u64>("ring_depth") == [0; 4]);
    let loads = server.per_shard::<f64>("load");
    assert!(loads.iter().all(|load| (0.0..=1.0).contains(load)), "{loads:?}");
}

#[test]
fn bad_requests_harm_nothing() {
    on_every_server("", |server| {
        let _silent = TcpStream::connect(server.monitor_address()).unwrap();
        let endless = format!("GET /varz HTTP/1.1\r\nFiller: {}", "x".repeat(2 * MIB));
        for (request, status) in [
            ("nonsense\r\n\r\n", b"HTTP/1.1 400"),
            ("GET\r\n\r\n", b"HTTP/1.1 400"),
            ("\0\u{1}\u{2}\r\n\r\n", b"HTTP/1.1 400"),
            (&endless, b"HTTP/1.1 431"),
        ] {
            let mut stream = TcpStream::connect(server.monitor_address()).unwrap();
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            // The server may answer and hang up before it has taken everything.
            let _ = stream.write_all(request.as_bytes());
            let mut answer = [0; 12];
            stream.read_exact(&mut answer).unwrap();
            assert_eq!(&answer, status, "{request:.30}");
        }
        assert_eq!(server.varz()["total_connections"], 0);
    });
}
