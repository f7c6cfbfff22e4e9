//! Limits, logging, files, and what the server says of itself.

use std::fs;

use serde_json::json;

use super::{BOTH, RELOADED, reload, rewrite};
use crate::support::{Launch, assert_contains, assert_fields, eventually, on_each};

#[test]
fn monitoring_and_the_log_show_what_has_changed() {
    on_each(BOTH, "debug: false", |server| {
        let before = server.varz();
        let log = reload(
            server,
            "max_payload: 2KB, max_control_line: 512, max_connections: 9, write_deadline: '3s'
             ping_interval: '90s', ping_max: 7, server_tags: [new], server_metadata { a: b }",
        );
        for change in [
            "max_payload = 2048",
            "max_control_line = 512",
            "max_connections = 9",
            "write_deadline = 3s",
            "ping_interval = 1m30s",
            "ping_max = 7",
            "tags",
            "metadata",
        ] {
            assert_contains(&log, &format!("[INF] Reloaded: {change}\n"));
        }
        let after = server.varz();
        let expected = json!({
            "max_payload": 2048, "max_control_line": 512, "max_connections": 9, "ping_max": 7,
            "write_deadline": 3_000_000_000_u64, "ping_interval": 90_000_000_000_u64,
            "tags": ["new"], "metadata": { "a": "b" }, "start": before["start"],
        });
        assert_fields(&after, expected);
        assert_ne!(after["config_load_time"], before["config_load_time"]);
        assert_contains(
            &log,
            &format!("{RELOADED} ({})", after["config_digest"].as_str().unwrap()),
        );
    });
}

#[test]
fn lower_limits_hold_for_live_connections_on_every_shard() {
    on_each(BOTH, "debug: false", |server| {
        let (large, wordy) = (server.clients::<3>(), server.clients::<3>());
        reload(server, "max_payload: 4, max_control_line: 200");
        assert_eq!(server.dial().info["max_payload"], 4);
        for mut client in large {
            client.publish("a", "1234").sync();
            client.publish("a", "12345").expect_error("Maximum Payload Violation");
        }
        for mut client in wordy {
            client.publish(&"a".repeat(300), "").expect_error("maximum control line exceeded");
        }
    });
}

#[test]
fn a_higher_payload_limit_holds_across_shards() {
    on_each(BOTH, "max_payload: 1KB", |server| {
        let [mut reader, mut writer] = server.clients();
        reader.send("SUB a 1\r\n").sync();
        reload(server, "max_payload: 6MB");
        writer.publish("a", vec![b'x'; 6 << 20]);
        assert_eq!(reader.message().payload.len(), 6 << 20);
    });
}

#[test]
fn a_lower_connection_limit_closes_the_excess() {
    on_each(BOTH, "debug: false", |server| {
        let _clients = server.clients::<5>();
        reload(server, "max_connections: 2");
        server.expect_count("connections", 2);
        server.dial().expect_error("maximum connections exceeded");
        reload(server, "max_connections: 3");
        server.client();
    });
}

#[test]
fn new_clients_are_told_the_new_advertised_address() {
    on_each(BOTH, "debug: false", |server| {
        reload(server, "client_advertise: 'front.example:99'");
        for _ in 0..3 {
            assert_fields(&server.dial().info, json!({ "host": "front.example", "port": 99 }));
        }
    });
}

#[test]
fn tracing_comes_and_goes_for_live_connections() {
    on_each(BOTH, "debug: false", |server| {
        let mut client = server.client();
        assert_contains(&reload(server, "trace: true"), "Reloaded: trace = true");
        client.publish("traced", "").sync();
        server.expect_log("PUB traced");
        reload(server, "trace: false");
        client.publish("unseen", "").sync();
        reload(server, "trace: false");
        assert!(!server.log().contains("unseen"));
    });
}

#[test]
fn the_log_the_pid_file_and_the_ports_file_move() {
    for kind in BOTH {
        let launch = Launch::of(kind).file("old/keep", "").file("new/keep", "");
        let mut server = launch.config("ports_file_dir: old").start();
        let files_in = |name| fs::read_dir(name).unwrap().count();
        eventually("the first ports file", || files_in(server.path("old")) == 2);
        rewrite(&server, "ports_file_dir: new, pid_file: pid, log_file: log");
        server.process.signal(libc::SIGHUP);
        let read = |name| fs::read_to_string(server.path(name)).unwrap_or_default();
        eventually("the new log", || read("log").contains(RELOADED));
        assert_eq!(read("pid"), server.process.pid().to_string());
        assert_eq!(["old", "new"].map(|name| files_in(server.path(name))), [1, 2]);
    }
}

#[test]
fn flags_still_override_the_file() {
    for kind in BOTH {
        let launch = Launch::of(kind).config("debug: false").args(["--auth", "flag"]);
        let mut server = launch.start();
        let mut client = server.client_with(json!({ "auth_token": "flag" }));
        reload(&mut server, "authorization { token: file }");
        client.sync();
        super::expect_refused(&server, json!({ "auth_token": "file" }));
    }
}
