//! The server's pings, and connections that go stale.

use serde_json::json;

use crate::support::{assert_fields, on_every_server};

#[test]
fn a_silent_client_is_closed_after_ping_max_pings() {
    for ping_max in [1, 3] {
        on_every_server(&format!("ping_interval: '100ms', ping_max: {ping_max}"), |server| {
            let mut client = server.dial().hearing_pings();
            client.expect("PING\r\n".repeat(ping_max));
            client.expect_error("Stale Connection").expect_close();
            server.expect_count("connections", 0);
            assert_fields(&server.varz(), json!({"stale_connections": 1, "slow_consumers": 0}));
        });
    }
}

#[test]
fn one_pong_answers_every_ping_so_far() {
    on_every_server("ping_interval: '50ms', ping_max: 30", |server| {
        let mut client = server.dial().hearing_pings();
        client.send("CONNECT {\"verbose\":false}\r\n");
        for _ in 0..12 {
            client.expect("PING\r\n".repeat(3)).send("PONG\r\n");
        }
        assert_eq!(server.varz()["stale_connections"], 0);
    });
}

#[test]
fn a_new_client_is_pinged_long_before_the_interval() {
    on_every_server("ping_interval: '1h'", |server| {
        let mut client = server.dial().hearing_pings();
        client.send("CONNECT {\"verbose\":false}\r\n").expect("PING\r\n");
    });
}
