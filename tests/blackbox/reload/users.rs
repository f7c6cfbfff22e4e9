//! Users and their permissions.

use serde_json::json;

use super::{BOTH, expect_dropped, expect_refused, expect_thrown_out, log_in, passed, reload};
use crate::support::{Kind, assert_contains, on_each};

fn users(list: &str) -> String {
    format!("authorization {{ users: [{list}] }}")
}

fn ann_may(permissions: &str) -> String {
    users(&format!("{{ user: root }}, {{ user: ann, permissions {{ {permissions} }} }}"))
}

#[test]
fn only_those_whose_login_no_longer_holds_are_dropped() {
    let before = "{ user: kept }, { user: gone }, { user: changed }, { user: confined }";
    let after = "{ user: kept }, { user: new }, { user: changed, password: hunter2 }
                 { user: confined, allowed_connection_types: [MQTT] }";
    on_each(BOTH, &users(before), |server| {
        let mut kept = log_in(server, ["kept"; 3]);
        let mut gone = log_in(server, ["gone"; 3]);
        let mut refused = log_in(server, ["changed", "confined"]);
        kept.iter_mut().for_each(|client| _ = client.send("SUB news 1\r\n").sync());
        expect_refused(server, json!({ "user": "new" }));

        let log = reload(server, &users(after));
        assert_contains(&log, "Reloaded: authorization users");
        assert!(!log.contains("hunter2"), "{log}");
        gone.iter_mut().for_each(expect_dropped);
        refused.iter_mut().for_each(expect_thrown_out);
        expect_refused(server, json!({ "user": "gone" }));
        expect_refused(server, json!({ "user": "changed" }));
        server.client_with(json!({ "user": "changed", "pass": "hunter2" }));
        let [mut new] = log_in(server, ["new"]);
        new.publish("news", "x");
        kept.iter_mut().for_each(|client| _ = client.expect("MSG news 1 1\r\nx\r\n"));
    });
}

#[test]
fn a_login_can_be_demanded_changed_and_given_up() {
    on_each(BOTH, "debug: false", |server| {
        let mut anonymous = server.clients::<3>();
        reload(server, "authorization { token: first }");
        anonymous.iter_mut().for_each(expect_thrown_out);
        assert_eq!(server.dial().info["auth_required"], true);

        let mut first = server.client_with(json!({ "auth_token": "first" }));
        assert_contains(&reload(server, "authorization { token: second }"), "authorization token");
        expect_thrown_out(&mut first);

        let mut second = server.client_with(json!({ "auth_token": "second" }));
        reload(server, "debug: false");
        second.send("SUB a 1\r\n").sync();
        assert_eq!(passed(&mut server.client(), &["a"], &mut second), ["a"]);
    });
}

#[test]
fn a_client_of_an_open_server_stays_if_what_it_offered_is_now_valid() {
    on_each(BOTH, "debug: false", |server| {
        let [mut ann] = log_in(server, ["ann"]);
        reload(server, &ann_may("publish: a"));
        ann.publish("b", "x").expect_error(r#"Permissions Violation for Publish to "b""#).sync();
    });
}

#[test]
fn a_password_that_turns_into_its_hash_drops_nobody() {
    let with = |password: &str| users(&format!("{{ user: ann, password: '{password}' }}"));
    on_each(BOTH, &with("hunter2"), |server| {
        let mut ann = server.client_with(json!({ "user": "ann", "pass": "hunter2" }));
        reload(server, &with(&bcrypt::hash("hunter2", 4).unwrap()));
        ann.sync();
        reload(server, &with(&bcrypt::hash("another", 4).unwrap()));
        expect_thrown_out(&mut ann);
    });
}

#[test]
fn new_publish_permissions_reach_live_connections() {
    on_each(BOTH, &ann_may("publish: a"), |server| {
        let [mut ann, mut root] = log_in(server, ["ann", "root"]);
        root.send("SUB * 1\r\n").sync();
        assert_eq!(passed(&mut ann, &["a"], &mut root), ["a"]);
        reload(server, &ann_may("publish: b"));
        ann.publish("a", "x").expect_error(r#"Permissions Violation for Publish to "a""#);
        assert_eq!(passed(&mut ann, &["b"], &mut root), ["b"]);
    });
}

#[test]
fn a_subscription_that_is_no_longer_allowed_ends() {
    for (request, named) in [("b", r#""b""#), ("b q", r#""b" using queue "q""#)] {
        on_each(BOTH, &ann_may(""), |server| {
            let [mut ann, mut root] = log_in(server, ["ann", "root"]);
            ann.send(format!("SUB a 1\r\nSUB {request} 2\r\n")).sync();
            reload(server, &ann_may("subscribe: a"));
            ann.expect_error(&format!(
                r#"Permissions Violation for Subscription to {named} (sid "2")"#
            ));
            assert_eq!(passed(&mut root, &["a", "b"], &mut ann), ["a"]);
            root.send("SUB inbox 1\r\nPUB b inbox 0\r\n\r\n");
            assert!(root.message().is_no_responders());
        });
    }
}

#[test]
fn a_deny_comes_and_goes_under_a_live_wildcard() {
    for request in ["a.*", "a.* q"] {
        on_each(BOTH, &ann_may(""), |server| {
            let [mut ann, mut root] = log_in(server, ["ann", "root"]);
            ann.send(format!("SUB {request} 1\r\n")).sync();
            for (permissions, expected) in [
                ("subscribe { deny: a.1 }", &["a.2"][..]),
                ("subscribe { deny: a.2 }", &["a.1"]),
                ("", &["a.1", "a.2"]),
            ] {
                reload(server, &ann_may(permissions));
                assert_eq!(passed(&mut root, &["a.1", "a.2"], &mut ann), expected);
            }
        });
    }
}

/// nats-server forgets the request.
#[test]
fn the_right_to_answer_outlasts_a_reload_that_keeps_it() {
    on_each([Kind::Midge(3)], &ann_may("allow_responses { max: 5 }"), |server| {
        let [mut ann, mut root] = log_in(server, ["ann", "root"]);
        ann.send("SUB ask 1\r\n").sync();
        root.send("SUB inbox 1\r\nPUB ask inbox 0\r\n\r\n");
        ann.message();
        reload(server, &ann_may("allow_responses { max: 5 }, publish: a"));
        assert_eq!(passed(&mut ann, &["inbox"], &mut root), ["inbox"]);
        reload(server, &ann_may("publish: a"));
        ann.publish("inbox", "x").expect_error(r#"Permissions Violation for Publish to "inbox""#);
    });
}
