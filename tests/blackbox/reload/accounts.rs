//! Accounts, what they import, and mappings.

use serde_json::json;

use super::{BOTH, expect_dropped, expect_refused, log_in, passed, reload};
use crate::support::{Kind, on_each};

/// `a` is in `A`, and `b` in `B`.
fn accounts(in_a: &str, in_b: &str) -> String {
    format!(
        "accounts {{ A {{ users: [{{ user: a }}], {in_a} }}, B {{ users: [{{ user: b }}], {in_b} }} }}"
    )
}

#[test]
fn an_account_comes_and_another_goes() {
    on_each(BOTH, &accounts("", ""), |server| {
        let [mut a, mut b] = log_in(server, ["a", "b"]);
        a.send("SUB > 1\r\n").sync();
        b.send("SUB > 1\r\n").sync();
        reload(server, "accounts { C { users: [{ user: c }] }, A { users: [{ user: a }] } }");
        expect_dropped(&mut b);
        expect_refused(server, json!({ "user": "b" }));
        let [mut c, mut other_a] = log_in(server, ["c", "a"]);
        assert_eq!(passed(&mut c, &["x"], &mut a), [""; 0]);
        assert_eq!(passed(&mut other_a, &["x"], &mut a), ["x"]);
    });
}

#[test]
fn a_user_that_moves_to_another_account_must_connect_again() {
    on_each(BOTH, &accounts("", ""), |server| {
        let [mut a, mut b] = log_in(server, ["a", "b"]);
        a.send("SUB x 1\r\n").sync();
        reload(server, "accounts { A { users: [{ user: a }, { user: b }] }, B {} }");
        expect_dropped(&mut b);
        let [mut b] = log_in(server, ["b"]);
        assert_eq!(passed(&mut b, &["x"], &mut a), ["x"]);
    });
}

#[test]
fn a_stream_import_comes_changes_and_goes_under_a_live_subscription() {
    on_each(BOTH, &accounts("", ""), |server| {
        let [mut a, mut b] = log_in(server, ["a", "b"]);
        b.send("SUB > 1\r\n").sync();
        for prefix in ["first", "second"] {
            let import =
                format!("imports: [{{ stream {{ account: A, subject: x }}, prefix: {prefix} }}]");
            reload(server, &accounts("exports: [{ stream: x }]", &import));
            assert_eq!(passed(&mut a, &["x"], &mut b), [format!("{prefix}.x")]);
        }
        reload(server, &accounts("", ""));
        assert_eq!(passed(&mut a, &["x"], &mut b), [""; 0]);
    });
}

#[test]
fn a_service_import_comes_and_goes_and_a_request_in_flight_is_answered() {
    let linked = accounts(
        "exports: [{ service: ask }]",
        "imports: [{ service { account: A, subject: ask } }]",
    );
    on_each(BOTH, &accounts("", ""), |server| {
        let [mut a, mut b] = log_in(server, ["a", "b"]);
        a.send("SUB ask 1\r\n").sync();
        reload(server, &linked);
        b.send("SUB inbox 1\r\nPUB ask inbox 0\r\n\r\n");
        let reply = a.message().reply.unwrap();
        reload(server, &format!("{linked}, ping_max: 3"));
        a.publish(&reply, "x");
        b.expect("MSG inbox 1 1\r\nx\r\n");

        reload(server, &accounts("", ""));
        b.send("PUB ask inbox 0\r\n\r\n");
        assert!(b.message().is_no_responders());
        a.sync();
    });
}

#[test]
fn mappings_come_change_and_go() {
    on_each(BOTH, &accounts("", ""), |server| {
        let [mut writer, mut reader] = log_in(server, ["a", "a"]);
        reader.send("SUB * 1\r\n").sync();
        for (mappings, expected) in [("maps { x: y }", "y"), ("maps { x: z }", "z"), ("", "x")] {
            reload(server, &accounts(mappings, ""));
            assert_eq!(passed(&mut writer, &["x"], &mut reader), [expected]);
        }
    });
}

#[test]
fn so_do_those_of_the_global_account() {
    on_each(BOTH, "debug: false", |server| {
        let [mut writer, mut reader] = server.clients();
        reader.send("SUB * 1\r\n").sync();
        for (config, expected) in [("maps { x: y }", "y"), ("maps { x: z }", "z"), ("maps {}", "x")]
        {
            reload(server, config);
            assert_eq!(passed(&mut writer, &["x"], &mut reader), [expected]);
        }
    });
}

#[test]
fn an_accounts_connection_limit_can_be_raised() {
    on_each(BOTH, &accounts("limits { max_connections: 1 }", ""), |server| {
        let [mut first] = log_in(server, ["a"]);
        let mut second = server.dial();
        second.send("CONNECT {\"user\":\"a\"}\r\n");
        second.expect_error("maximum account active connections exceeded");
        reload(server, &accounts("limits { max_connections: 2 }", ""));
        log_in(server, ["a"]);
        first.sync();
    });
}

#[test]
fn an_accounts_lower_payload_limit_reaches_live_connections() {
    on_each(BOTH, &accounts("", ""), |server| {
        let [mut a, mut b] = log_in(server, ["a", "b"]);
        reload(server, &accounts("limits { max_payload: 4 }", ""));
        b.publish("x", "12345").sync();
        a.publish("x", "12345").expect_close_after_backlog();
        server.expect_log("maximum payload");
    });
}

/// nats-server closes any of them.
#[test]
fn an_accounts_lower_connection_limit_closes_the_newest() {
    on_each([Kind::Midge(3)], &accounts("", ""), |server| {
        let [mut oldest, mut second, mut third, mut b] = log_in(server, ["a", "a", "a", "b"]);
        reload(server, &accounts("limits { max_connections: 1 }", ""));
        for newer in [&mut second, &mut third] {
            newer.expect_error("maximum account active connections exceeded").expect_close();
        }
        oldest.sync();
        b.sync();
    });
}

#[test]
fn an_accounts_lower_subscription_limit_reaches_live_connections() {
    on_each(BOTH, &accounts("", ""), |server| {
        let [mut a] = log_in(server, ["a"]);
        a.send("SUB x 1\r\n").sync();
        reload(server, &accounts("limits { max_subscriptions: 1 }", ""));
        a.send("SUB y 2\r\n").expect_error("maximum subscriptions exceeded");
    });
}
