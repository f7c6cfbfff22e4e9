//! An account's limits.

use super::*;
use crate::support::on_every_server;

const FULL: &str = "maximum account active connections exceeded";

fn limited(limit: &str) -> String {
    format!(
        "authorization {{ {PATIENT} }}
        accounts {{
            A {{ users: [{{user: ann, password: a}}, {{user: al, password: a}}], limits {{ {limit} }} }}
            B {{ users: [{{user: bob, password: b}}] }}
        }}"
    )
}

#[test]
fn connections_are_counted_across_users_and_shards() {
    on_every_server(&limited("max_connections: 2"), |server| {
        let mut first = server.client_with(user("ann", "a"));
        let second = server.client_with(user("al", "a"));
        offer(server.dial(), user("ann", "a")).expect_error(FULL).expect_close();
        server.expect_log(FULL);
        // Only those who could log in learn that it is full.
        expect_refusal(server, user("ann", "wrong"));
        server.client_with(user("bob", "b"));

        second.reset();
        server.expect_count("connections", 1);
        let _third = server.client_with(user("al", "a"));
        offer(server.dial(), user("al", "a")).expect_error(FULL).expect_close();
        first.sync();
    });
}

#[test]
fn subscriptions_are_limited_for_each_connection() {
    on_every_server(&limited("max_subscriptions: 2"), |server| {
        let three = "SUB a 1\r\nSUB b 2\r\nSUB c 3\r\n";
        let mut clients = [(); 2].map(|()| server.client_with(user("ann", "a")));
        for client in &mut clients {
            client.send(three).expect_error("maximum subscriptions exceeded").sync();
        }
        clients[0].send("UNSUB 1\r\nSUB c 3\r\n").sync();
        server.client_with(user("bob", "b")).send(three).sync();
    });
}

#[test]
fn payloads_are_limited() {
    on_every_server(&limited("max_payload: 4"), |server| {
        server.client_with(user("bob", "b")).publish("a", "12345").sync();
        let mut client = server.client_with(user("ann", "a"));
        client.publish("a", "1234").sync();
        client.publish("a", "12345").expect_error("Maximum Payload Violation").expect_close();

        // The limit holds for what was sent before the login was granted, too.
        let mut hasty = server.dial();
        hasty.send(
            "CONNECT {\"user\":\"ann\",\"pass\":\"a\",\"verbose\":false}\r\nPUB a 5\r\n12345\r\n",
        );
        hasty.expect_error("Maximum Payload Violation").expect_close();
    });
}

#[test]
fn a_client_that_takes_updates_is_told_its_accounts_payload_limit() {
    on_every_server(&limited("max_payload: 4"), |server| {
        let mut client = server.client_with(json!({"user": "ann", "pass": "a", "protocol": 1}));
        assert_eq!(client.expect_info()["max_payload"], 4);
    });
}
